"""Rows of cells as CSV, Markdown and LaTeX. Text stays text in each: no formula, markup or command."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bsde_rl.files.atomic import write_text

Row = dict[str, Any]

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}

# Control characters but the line feed, marks that reverse the direction of text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With whatever could command a terminal spelled out, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _inert(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def columns_of(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def to_csv(rows: Sequence[Row], quote_text: bool = False) -> str:
    text, columns = io.StringIO(), columns_of(rows)
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()


def as_text(rows: Sequence[Row]) -> list[list[str]]:
    """The header and then each row, on one line a cell."""
    columns = columns_of(rows)
    grid = [columns, *(["" if row.get(key) is None else str(row[key]) for key in columns] for row in rows)]
    return [[printable(" ".join(cell.split())) for cell in cells] for cells in grid]


def to_markdown(rows: Sequence[Row]) -> str:
    special = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is plain
    header, *body = ([special.sub(r"\\\g<0>", cell) for cell in cells] for cells in as_text(rows))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *body])


def to_latex(rows: Sequence[Row]) -> str:
    grid = as_text(rows)
    header, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\" for cells in grid)
    lines = [rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def write_tables(stem: Path, shown: Sequence[Row], numbers: Sequence[Row] | None = None) -> None:
    """stem.md and stem.tex hold the rows as shown, and stem.csv the plain numbers behind them."""
    write_text(stem.with_suffix(".md"), to_markdown(shown))
    write_text(stem.with_suffix(".tex"), to_latex(shown))
    write_text(stem.with_suffix(".csv"), to_csv(numbers or shown))


def mean_and_spread(mean: float | None, spread: float | None, percent: bool = False) -> str:
    if mean is None:
        return ""
    factor, unit = (100, "%") if percent else (1, "")
    shown = [f"{float(f'{factor * number:.{digits}g}'):g}{unit}" for number, digits in ((mean, 3), (spread or 0, 2))]
    return shown[0] if spread is None else " ± ".join(shown)
