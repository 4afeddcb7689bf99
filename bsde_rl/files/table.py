"""The one reader of users' tables: CSV files as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bsde_rl.errors import InputError

_HEAD_LINES = 60
_CELLS_AT_ONCE = 500_000
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # three decimals, or thousands
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def _tidy(cell: str) -> str:
    return " ".join(cell.replace("\N{MINUS SIGN}", "-").split()).removesuffix("%").strip()


def _parse(text: str) -> float | None:
    if not _EITHER.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) and math.isfinite(float(text)) else None


def is_number(cell: str) -> bool:
    return _parse(_tidy(cell)) is not None


class Table:
    """A file's separator and decimal mark, found from its first lines, and its rows by line number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            lines = list(islice((line for line in file if line.strip(" ,;|\t\r\n")), _HEAD_LINES))
        if not lines:
            raise InputError(f"{path} is empty.")
        unquoted = [re.sub(r'"[^"]*"', "q", line).strip(" \r\n") for line in lines]
        marks = [mark for mark in "\t;|," if 2 * sum(mark in line for line in unquoted) >= len(lines)]
        marks = [mark for mark in marks if mark in unquoted[-1]] or marks
        self.separator = marks[0] if marks else " " if " " in unquoted[-1] else ","
        cells = [_tidy(cell) for row in self._split(lines) for cell in row]
        commas = [cell for cell in cells if "," in cell and "." not in cell.rpartition(",")[2] and is_number(cell)]
        decimal_comma = any(self.separator == ";" or not _EITHER.fullmatch(cell) for cell in commas)
        self.decimal = "," if decimal_comma else "."

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(f"{self.path} is not a CSV table: {error}") from error

    def _split(self, lines: list[str]) -> Iterator[list[str]]:
        for line in lines:
            yield next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])

    def fault(self, line: int, cause: str, column: str | None = None) -> InputError:
        return InputError(f"{self.path}, line {line}{f', column {column}' if column else ''}: {cause}")

    def number(self, cell: str, line: int, column: str) -> float:
        text = _tidy(cell)
        if not text:
            raise self.fault(line, "the cell is empty.", column)
        if _EITHER.fullmatch(text) and self.decimal not in text:
            raise self.fault(line, f"{cell!r} may be a decimal or thousands. Write it with no thousands mark.", column)
        number = _parse(text)
        if number is None:
            raise self.fault(line, f"{cell!r} is not a finite number.", column)
        return number / 100 if cell.strip().endswith("%") else number

    def _blocks(self, after: int, numeric: bool) -> Iterator[pd.DataFrame]:
        """The rows after this line that are not empty, indexed by line number."""
        with self._open() as file:
            numbered = islice(enumerate(file, 1), after, None)
            size = _HEAD_LINES
            while block := list(islice(numbered, size)):
                lines = {number: line for number, line in block if line.strip(' ,;|"\t\r\n')}
                if not lines:
                    continue
                width = 1 + max(line.count(self.separator) for line in lines.values())
                size = max(_HEAD_LINES, _CELLS_AT_ONCE // width)
                # Pandas reads plain numbers quickly. Any other cell stays text, for `number`.
                frame = pd.read_csv(
                    io.BytesIO("".join(lines.values()).encode()),
                    sep=self.separator,
                    header=None,
                    names=range(width),
                    dtype=None if numeric else str,
                    decimal=self.decimal if self.separator != "," else ".",
                    keep_default_na=False,
                    skipinitialspace=True,
                    low_memory=False,
                )
                if len(frame) != len(lines):
                    raise self.fault(min(lines), "a quoted cell here or below runs over several lines.")
                yield frame.set_axis(list(lines))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, as trimmed text with no empty cells at its end."""
        for frame in self._blocks(0, numeric=False):
            for line, row in zip(frame.index, frame.fillna("").to_numpy(), strict=True):
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield int(line), cells

    def numbers(
        self, after: int, columns: dict[int, str], width: int
    ) -> Iterator[tuple[list[int], NDArray[np.float64]]]:
        """Line numbers and these columns as numbers, a block at a time. No row may go beyond the width."""
        for frame in self._blocks(after, numeric=True):
            lines = frame.index.tolist()
            for extra in range(width, frame.shape[1]):
                if filled := [line for line, cell in zip(lines, frame[extra], strict=True) if str(cell).strip()]:
                    raise self.fault(filled[0], f"the row has more than {width} cells.")
            block = np.empty((len(frame), len(columns)))
            for place, (index, name) in enumerate(columns.items()):
                column = frame[index] if index in frame else pd.Series("", frame.index)
                if column.dtype.kind in "fiu" and np.isfinite(values := column.to_numpy()).all():
                    block[:, place] = values
                else:
                    block[:, place] = [
                        self.number(str(cell), line, name) for line, cell in zip(lines, column, strict=True)
                    ]
            yield lines, block
