"""A table of points at which to evaluate a solution, read a block at a time."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bsde_rl.errors import InputError
from bsde_rl.files.table import Table, is_number

_TIME = ("t", "time")


def _named_columns(table: Table, line: int, header: list[str], dim: int, tickers: list[str] | None) -> dict[int, str]:
    """The places of the d coordinates, in order."""
    names = [cell.casefold() for cell in header]
    if tickers is not None:
        wanted = [ticker.casefold() for ticker in tickers]
        if any(name in wanted for name in names):
            for ticker, name in zip(tickers, wanted, strict=True):
                if names.count(name) != 1:
                    raise table.fault(line, f"the column {ticker!r} is missing or repeated.")
            return {names.index(name): ticker for ticker, name in zip(tickers, wanted, strict=True)}
    numbered = sorted(
        (int(found[1]), index) for index, name in enumerate(names) if (found := re.fullmatch(r"x[_ ]?(\d+)", name))
    )
    if len(numbered) > 1 or (numbered and dim == 1):
        if [number - min(numbered[0][0], 1) for number, _ in numbered] != list(range(dim)):
            raise table.fault(line, f"the solution has d = {dim}, so it needs the columns x1 to x{dim}, once each.")
        return {index: header[index] for _, index in numbered}
    columns = {index: header[index] for index, name in enumerate(names) if name and name not in _TIME}
    if len(columns) != dim:
        raise table.fault(line, f"the header names {len(columns)} coordinates, but the solution has d = {dim}.")
    return columns


def _layout(table: Table, dim: int, tickers: list[str] | None) -> tuple[int, dict[int, str], int]:
    """The line that the data follows, the columns (with any time last) and the width of a row."""
    for line, cells in islice(table.rows(), 50):
        filled = [cell for cell in cells if cell]
        numbers = sum(map(is_number, filled))
        names = [cell.casefold() for cell in filled]
        # A frame with no column names is saved under the header 0, 1, 2, ...
        counting = dim > 2 and filled == [str(index) for index in range(dim)]
        if counting and cells[0]:
            raise table.fault(line, "this row may be a header or a point. Put x1, x2, ... above the columns.")
        by_ticker = tickers is not None and {ticker.casefold() for ticker in tickers} <= set(names)
        if numbers and 2 * numbers >= len(filled) and not (counting or by_ticker or set(names) & set(_TIME)):
            if len(cells) != dim:
                raise table.fault(
                    line,
                    f"the row has {len(cells)} cells, but the solution has d = {dim}. Times need the header t.",
                )
            return line - 1, {index: str(index + 1) for index in range(dim)}, dim
        following = next((row for number, row in table.rows() if number > line), [])
        if any(map(is_number, following)) and len(filled) > (dim > 1) and len(cells) >= min(len(following), dim):
            if tickers is not None and {ticker.casefold() for ticker in tickers} <= {
                cell.casefold() for cell in following
            }:
                continue
            columns = _named_columns(table, line, cells, dim, tickers)
            times = {
                index: cell for index, cell in enumerate(cells) if cell.casefold() in _TIME and index not in columns
            }
            if len(times) > 1:
                raise table.fault(line, "there is more than one time column.")
            return line, columns | times, len(cells)
    raise InputError(f"{table.path} holds no rows of {dim} numbers under a header that names them.")


def read_points(
    path: Path, dim: int, horizon: float, tickers: list[str] | None = None
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Blocks of times (rows,) and points (rows, d). With no time column, t is 0."""
    table = Table(path)
    for lines, block in table.numbers(*_layout(table, dim, tickers)):
        t = block[:, dim] if block.shape[1] > dim else np.zeros(len(block))
        for row in np.flatnonzero((t < 0) | (t > horizon))[:1]:
            raise table.fault(lines[row], f"{t[row]:g} is not between 0 and the horizon, {horizon:g}.", "t")
        yield t, block[:, :dim]
