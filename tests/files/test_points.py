import numpy as np
import pytest

from bsde_rl import InputError
from bsde_rl.files.points import read_points


def read(tmp_path, text, dim=2, tickers=None):
    (tmp_path / "points.csv").write_text(text, encoding="utf-8")
    blocks = list(read_points(tmp_path / "points.csv", dim, 1.0, tickers))
    return np.vstack([np.column_stack(block) for block in blocks]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,0.25\n",
        "x1,x2\n1.5,2\n-3,0.25",
        "\ufeffMy points\n\nX2;X1\r\n2;1,5\r\n;\r\n0,25;\N{MINUS SIGN}3\r\n",
        "Points, today\nid,x_0,x_1,t\na,1.5,2,0\nb,-3,25%,0\n",
        ",a,b\n0,1.5,2\n1,-3,0.25\n",
        "1.5e+00 2.0e+00\n-3.0e+00 2.5e-01\n",
    ],
)
def test_points_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [[0, 1.5, 2], [0, -3, 0.25]]


def test_tickers_times_and_a_single_column(tmp_path):
    assert read(tmp_path, "7203,Time,na\n1,0.5,2\n", tickers=["NA", "7203"]) == [[0.5, 2, 1]]
    assert read(tmp_path, "T,F\n1,2\n", tickers=["F", "T"]) == [[0, 2, 1]]
    assert read(tmp_path, "spot\n90\n100.5\n", dim=1) == [[0, 90], [0, 100.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,2\n", "line 1: the row has 3 cells, but the solution has d = 2"),
        ("a,b,c\n0,1,2\n", "names 3 coordinates"),
        ("x1,x3\n1,2\n", "needs the columns x1 to x2"),
        ("x1,x2\n1,2\n\n1\n", "line 4, column x2: the cell is empty"),
        ("x1,x2\n" + "1,2\n" * 60 + "1,2,3\n", "line 62: the row has more than 2 cells"),
        ("x1,x2\n1,2\n1,inf\n", "line 3, column x2: 'inf' is not a finite"),
        ("oops,oops\n1,2\n1,True\n", "'True' is not a finite"),
        ("t,x1,x2\n2,1,1\n", "line 2, column t: 2 is not between 0 and the horizon"),
        ("x1,x2\n", "holds no rows"),
    ],
)
def test_bad_points(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
