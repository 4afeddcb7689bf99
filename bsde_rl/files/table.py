"""The one reader of users' tables: CSV files as people and spreadsheets save them. A file is read once, in order."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from bsde_rl.errors import InputError
from bsde_rl.files.cells import decimal_marks, doubtful_mark, is_number, parse

DECIMAL_MARKS = {"point": ".", "comma": ","}
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 60  # room for titles, a header and enough numbers to show how they are written
_SAMPLE_LENGTH = 2000  # characters of a line that are searched for those numbers; more would only slow a wide file
_MOST_CELL_LINES = 100  # a quote that stays open for longer is a slip, not a note


class Row(NamedTuple):
    """A row that is not empty. Whatever the file's separator, `text` has tabs between its cells, and no quoting."""

    line: int
    text: str

    @property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.text.split("\t")]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if line.strip(_SEPARATORS + " \n"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _separator(lines: list[str]) -> str:
    """The mark that cuts the most text into numbers. Spaces separate only in lines that have no other mark."""

    def numeric_length(mark: str) -> int:
        rivals = _SEPARATORS if mark == " " else ""
        cut = [line for line in lines if mark in line and not any(rival in line for rival in rivals)]
        cells = [cell.strip(' "') for line in cut for cell in line.split(mark)]
        return sum(len(cell) for cell in cells if is_number(cell))

    if numeric_length(best := max(_SEPARATORS + " ", key=numeric_length)):
        return best
    return max(_SEPARATORS, key=lines[-1].count)


class Table:
    """`head` holds the first rows, and `rows()` goes once through all.

    `decimal` is the user's word on the decimal mark, and `option` is how they would give it.
    """

    def __init__(self, path: Path, decimal: str | None = None, option: str = "") -> None:
        if decimal is not None and decimal not in DECIMAL_MARKS:
            raise InputError(f"The decimal mark is given as {option}point or {option}comma, not {decimal!r}.")
        self.path, self._option = path, option
        lines = _lines(path)
        first = list(islice(lines, _HEAD_ROWS))
        if not first:
            raise InputError(f"{path} is empty.")
        self.separator = _separator([line[:_SAMPLE_LENGTH].strip(" \n") for _, line in first])
        self._rest = self._split(chain(first, lines))
        self.head = list(islice(self._rest, _HEAD_ROWS))
        self._declared = decimal is not None
        self.decimal = DECIMAL_MARKS[decimal] if decimal else None
        self.learn_decimal(self.head)

    def learn_decimal(self, rows: list[Row]) -> None:
        """Settle the decimal mark, if it is still open and these rows show it."""
        if self.decimal is None:
            samples = (row.text[:_SAMPLE_LENGTH].split("\t") for row in rows)
            marks = decimal_marks(cell.strip() for sample in samples for cell in sample)
            if len(marks) == 1:
                self.decimal = marks.pop()
            elif not marks and self.separator in ", ":  # where the comma is decimal, neither separates cells
                self.decimal = "."

    def _split(self, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
        # Quotes round a whole cell with no separator in it, as R puts round row names, need no parser.
        mark = re.escape(self.separator)
        needless = re.compile(rf'"(?<![^{mark}]")[^"{mark}\t]+"(?![^{mark}\n])')
        for number, line in lines:
            if '"' in line and line.count('"') == 2 * len(needless.findall(line)):
                line = line.replace('"', "")
            if '"' in line:
                text = "\t".join(self._unquote(number, line, lines))
            elif self.separator == " ":
                text = "\t".join(line.split())
            elif self.separator == "\t":
                text = line
            else:
                text = line.replace("\t", " ").replace(self.separator, "\t")
            if text := text.rstrip():
                yield Row(number, text)

    def _unquote(self, number: int, line: str, following: Iterator[tuple[int, str]]) -> list[str]:
        """The cells of the row that starts with this line, which takes more lines while a quote is open."""
        unclosed = 'a quote (") opens here and is not closed within its row. Close it, or remove it.'
        lines = chain([line.removesuffix("\n") + "\n"], (more for _, more in islice(following, _MOST_CELL_LINES)))
        end = "\0"  # reaches a cell only if the lines run out inside a quote
        try:
            cells = next(csv.reader(chain(lines, [end]), delimiter=self.separator, skipinitialspace=True))
        except csv.Error as error:  # a cell of 128 KB
            raise self.fault(number, unclosed) from error
        if cells[-1].endswith(end):
            raise self.fault(number, unclosed)
        joined = "".join(cells)
        if "\n" not in joined and "\t" not in joined:
            return cells
        for cell in cells:
            # Two stray quotes make one cell of the rows between them.
            inside = cell.replace("\n", self.separator).split(self.separator)
            if "\n" in cell and len(inside) > len(cells) and any(is_number(part.strip()) for part in inside):
                raise self.fault(number, unclosed)
        return [" ".join(cell.split()) for cell in cells]

    def rows(self, after: int = 0) -> Iterator[Row]:
        """The rows below this line of the head."""
        return chain((row for row in self.head if row.line > after), self._rest)

    def fault(self, line: int, cause: str, column: str | None = None) -> InputError:
        place = f", column {column if column.isprintable() else repr(column)}" if column else ""
        return InputError(f"{self.path}, line {line}{place}: {cause}")

    def number(self, cell: str, line: int, column: str) -> float:
        mark = doubtful_mark(cell)
        if mark and mark != self.decimal:
            if not self._declared:
                remedy = f"Name the decimal mark: {self._option}point or {self._option}comma."
                raise self.fault(line, f"{cell!r} may be a decimal or thousands. {remedy}", column)
            cell = cell.replace(mark, "")
        number = parse(cell)
        if number is None:
            raise self.fault(line, f"{cell!r} is not a finite number." if cell else "the cell is empty.", column)
        return number

    def skip_titles(self, before: int, numbers_in_row: int) -> list[str]:
        """Notes on the rows above this line, none of which may hold as many numbers as a row of data."""
        titles = [row for row in self.head if row.line < before]
        for row in titles:
            numeric = [is_number(cell) for cell in row.cells if cell]
            if all(numeric) or sum(numeric) >= numbers_in_row:
                raise self.fault(row.line, f"this row of numbers is above the header, on line {before}. Move it below.")
        lines = ", ".join(str(row.line) for row in titles)
        return [f"{self.path}: skipped the text above the table, on line {lines}."] if titles else []
