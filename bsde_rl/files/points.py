"""A table of points at which to evaluate a solution: which rows are points, and which columns are what."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bsde_rl.errors import InputError
from bsde_rl.files.blocks import read_blocks
from bsde_rl.files.cells import is_missing, is_number
from bsde_rl.files.header import Header, is_row_label, plain_name
from bsde_rl.files.table import Row, Table

_TIME = re.compile(r"(t|time)( (in )?(y|yrs?|years?))?")
_LIKE_TIME = re.compile(r"(t|time|tau|date)\b.*")  # never taken for a coordinate
_COORDINATE = re.compile(r"(?:#\s*)?x[_ .]?[\[(]?(\d+)[\])]?\s*(?:[\[(][^%]*[\])])?", re.IGNORECASE)  # x1, x_1 (m)
_LIKE_HEADER = re.compile(r"\b(x_?\d+|t)\b", re.IGNORECASE)
_LIKE_NUMBER = re.compile(r"\W*\d")
_NAME_THEM = "Name the coordinates in order with --columns A,B,..."


@dataclass(frozen=True)
class Layout:
    """What the user says about the file: the flags of bsde-eval. A column is a heading, or a position from 1."""

    columns: Sequence[str] = ()
    time_column: str | None = None
    ignore: Sequence[str] = ()
    no_header: bool = False
    decimal: str | None = None


class Points:
    """Reading the header fills `notes`. Iterating yields blocks of times (rows,) and points (rows, d), once."""

    def __init__(
        self, path: Path, dim: int, horizon: float, tickers: Sequence[str] | None = None, layout: Layout | None = None
    ) -> None:
        self.dim, self.horizon, self.tickers, self.layout = dim, horizon, tickers or (), layout or Layout()
        self.table = table = Table(path, self.layout.decimal, "--decimal ")
        first = next((row for row in table.head if any(map(is_number, row.cells))), None)
        if first is None:
            raise InputError(f"{path} holds no rows of {dim} numbers.")
        top = self._header_row(first)
        self.notes = table.skip_titles((top or first).line, numbers_in_row=max(dim, 2))
        self.after = top.line if top else first.line - 1
        headings = self._headings(top) if top else [str(place + 1) for place in range(len(first.cells))]
        below = [row for row in table.head if row.line > self.after]
        if not below:
            raise InputError(f"{path} holds no rows of {dim} numbers.")
        self.header = header = Header(table, (top or first).line, headings, below)

        settled = [header.find(name) for name in self.layout.ignore]
        times = [] if self.layout.time_column is None else [header.find(self.layout.time_column)]
        places = self._named(settled + times) if top or self.layout.columns else None
        places = places or self._in_order(settled + times, headed=top is not None)
        if len({*places, *times, *settled}) < len(places) + len(times) + len(set(settled)):
            raise table.fault(header.line, "--columns, --time-column and --ignore name one column twice.")
        units = self._skip_units(below[0], places) if top else []
        places += times or self._time(places + settled, units)
        self.columns = {place: headings[place] for place in places}
        self.notes += header.note_ignored(places)
        if len(places) == dim:
            self.notes.append(f"{path}: no time column, so t = 0.")

    def _headings(self, row: Row) -> list[str]:
        """NumPy starts its header with '# '."""
        first, *others = row.cells
        if first == "#" and self.table.separator == " ":
            return others
        return [first.removeprefix("# "), *others]

    def _names_coordinates(self, row: Row) -> bool:
        headings = self._headings(row)
        present = {heading.casefold() for heading in headings}
        wanted = {name.casefold() for name in self.layout.columns or self.tickers}
        if wanted and wanted <= present:
            return True
        if sum(bool(_COORDINATE.fullmatch(heading)) for heading in headings) >= self.dim:
            return True
        # A frame with no column names is saved under 0, 1, 2, ..., which its index or a time marks as a header.
        counted = [cell for cell in headings if not is_row_label(cell) and not _TIME.fullmatch(plain_name(cell))]
        return len(headings) > self.dim and counted == [str(index) for index in range(self.dim)]

    def _header_row(self, first: Row) -> Row | None:
        """The row that names the coordinates, or else the one row of text that spans the first row of numbers."""
        table, no_header = self.table, self.layout.no_header
        if not no_header and (named := next(filter(self._names_coordinates, table.head), None)):
            return named
        if not no_header and (columns := self.layout.columns) and not all(map(str.isdecimal, columns)):
            raise InputError(f"{table.path} has no header row with all of {', '.join(map(repr, columns))}.")
        above = [row for row in table.head if row.line < first.line]
        spanning = [row for row in above if len(self._headings(row)) >= len(first.cells)]
        for row in above:
            cells = [cell for cell in self._headings(row) if cell]
            if cells and all(map(is_missing, cells)):
                raise table.fault(row.line, "this row has neither names nor numbers. Fill it in, or remove it.")
            if row in spanning and all(_LIKE_NUMBER.match(cell) or is_missing(cell) for cell in cells):
                raise table.fault(row.line, f"this row may be a header or a mistyped point. {_NAME_THEM}")
        if no_header:
            return None
        if len(spanning) > 1:
            raise table.fault(spanning[0].line, f"this row or line {spanning[1].line} may be the header. {_NAME_THEM}")
        if spanning:
            return spanning[0]
        for row in above:
            if _LIKE_HEADER.search(row.text):
                raise table.fault(row.line, "this header does not fit the rows below. Mend it, or give --no-header.")
        counts = first.cells == [str(index) for index in range(self.dim)]
        like_tickers = all(map(str.isdecimal, first.cells)) and any(ticker[0].isdecimal() for ticker in self.tickers)
        if counts or like_tickers:
            raise table.fault(first.line, f"this row may be a header. If it is a point, give --no-header. {_NAME_THEM}")
        return None

    def _named(self, settled: list[int]) -> list[int] | None:
        """The coordinates' places, if the user, the tickers or x1 to xd name them."""
        header, dim = self.header, self.dim
        if self.layout.columns:
            if len(self.layout.columns) != dim:
                raise InputError(f"--columns names {len(self.layout.columns)}, but the solution has d = {dim}.")
            return [header.find(name) for name in self.layout.columns]
        free = {place: header.headings[place] for place in header.others(settled)}
        by_name: dict[str, list[int]] = {}
        for place, heading in free.items():
            if heading != "t" or "t" in self.tickers:  # a small t is the time, even beside the ticker T
                by_name.setdefault(heading.casefold(), []).append(place)
        absent = [ticker for ticker in self.tickers if len(by_name.get(ticker.casefold(), ())) != 1]
        if self.tickers and not absent:
            return [by_name[ticker.casefold()][0] for ticker in self.tickers]
        matches = {place: _COORDINATE.fullmatch(heading) for place, heading in free.items()}
        if numbered := sorted((int(match[1]), place) for place, match in matches.items() if match):
            if [number for number, _ in numbered] not in (list(range(dim)), list(range(1, dim + 1))):
                cause = f"the solution has d = {dim}, so it needs the columns x1 to x{dim}, once each."
                raise self.table.fault(header.line, f"{cause} {_NAME_THEM}")
            return [place for _, place in numbered]
        if absent:
            raise self.table.fault(header.line, f"the column {absent[0]!r} is missing or repeated. {_NAME_THEM}")
        return None

    def _in_order(self, settled: list[int], headed: bool) -> list[int]:
        """The coordinates' places, if exactly d columns can be coordinates."""
        header, dim = self.header, self.dim
        names = {place: plain_name(header.headings[place]) for place in header.others(settled)}
        places = [place for place, name in names.items() if not is_row_label(name) and not _LIKE_TIME.fullmatch(name)]
        if len(places) != dim:
            found = f"the header names {len(places)} coordinates" if headed else f"the row has {len(places)} cells"
            remedy = _NAME_THEM if headed else "Name a column of times by its position, as in --time-column 1."
            raise self.table.fault(header.line, f"{found}, but the solution has d = {dim}. {remedy}")
        if not headed:
            self.notes.append(f"{self.table.path}: no header, so the columns are the coordinates in order.")
            return places
        numbers = [int(match[0]) for place in places if (match := re.search(r"\d+$", names[place]))]
        if len(numbers) == dim and numbers != sorted(numbers):
            raise self.table.fault(header.line, f"the columns are numbered out of order. {_NAME_THEM}")
        self.notes.append(f"{self.table.path}: took {header.names(places)} as the coordinates, in that order.")
        return places

    def _skip_units(self, row: Row, places: list[int]) -> list[str]:
        """The row below the header, if it holds units: words, where a point would have numbers or marks for none."""
        cells = row.cells + [""] * len(self.header.headings)
        words = all(cells[place] and not is_missing(cells[place]) for place in places)
        if not words or re.search(r"[\d%]", row.text) or row is self.table.head[-1]:
            return []
        self.after = row.line
        self.notes.append(f"{self.table.path}: skipped line {row.line}, as a row of units.")
        return cells

    def _time(self, settled: list[int], units: list[str]) -> list[int]:
        """The place of the time, or none if no column could hold it."""
        header = self.header
        others = header.others(settled)
        names = [f"{header.headings[place]} {units[place] if units else ''}" for place in others]
        times = [place for place, name in zip(others, names, strict=True) if _TIME.fullmatch(plain_name(name))]
        if len(times) > 1:
            raise self.table.fault(header.line, "there is more than one time column. Choose with --time-column.")
        if not times and (unknown := list(filter(header.holds_quantities, others))):
            name = header.name(unknown[0])
            raise self.table.fault(
                header.line,
                f"the column {name!r} is unknown, and its numbers could be the time. If they are, in the horizon's "
                f"units, give --time-column {name!r}. Leave it out with --ignore {name!r}.",
            )
        return times

    def __iter__(self) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        dim, horizon = self.dim, self.horizon
        for lines, block in read_blocks(self.table, self.after, self.columns, len(self.header.headings)):
            t = block[:, dim] if block.shape[1] > dim else np.zeros(len(block))
            for row in np.flatnonzero((t < 0) | (t > horizon))[:1]:
                raise self.table.fault(lines[row], f"{t[row]:g} is not between 0 and the horizon, {horizon:g}.", "t")
            yield t, block[:, :dim]
