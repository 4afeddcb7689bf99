import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl.files.atomic import replacing
from bsde_rl.runs.formats import to_csv, to_latex, to_markdown


@given(st.text("=+-@\t ,\"'a1\n", min_size=1))
def test_no_text_cell_is_a_formula_and_none_is_lost(text):
    _, (cell, number) = csv.reader(io.StringIO(to_csv([{"name": text, "number": -1.5}])))
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert cell in (text, f"'{text}")
    assert number == "-1.5"


def test_markup_stays_text():
    rows = [{"a_b": r"\input{x} & 5% | <b>_y_"}]
    assert r"\textbackslash{}input\{x\} \& 5\% \textbar{}" in to_latex(rows)
    assert to_markdown(rows).splitlines()[::2] == ["| a_b |", r"| \\input{x} \& 5% \| \<b\>\_y\_ |"]


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
