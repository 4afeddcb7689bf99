"""A basket's two files: the assets and their correlations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bsde_rl.errors import InputError
from bsde_rl.files.table import Table

MOST_ASSETS = 2000
_MOST_VOLATILITY = 3.0
_COLUMNS = ("ticker", "spot", "volatility", "weight", "dividend")
_OTHER_NAMES = {"symbol": "ticker", "vol": "volatility", "div": "dividend", "dividend yield": "dividend"}

Rows = Iterator[tuple[int, list[str]]]


def _column_name(heading: str) -> str:
    name = " ".join(re.sub(r"[_%()\[\]]", " ", heading.casefold()).split())
    name = re.sub(r"ies$", "y", name).removesuffix("s")
    return _OTHER_NAMES.get(name, name)


def _asset_header(table: Table, rows: Rows) -> list[str]:
    for line, cells in rows:
        names = [_column_name(cell) for cell in cells]
        if len(set(names) & set(_COLUMNS)) < 2:
            continue
        for column in _COLUMNS:
            if names.count(column) > 1:
                raise table.fault(line, f"the column {column} appears twice.")
            if column in _COLUMNS[:3] and column not in names:
                raise table.fault(line, f"the column {column} is missing.")
        for name, cell in zip(names, cells, strict=True):
            # Ignoring a misspelt optional column would change the price without a word.
            if name not in _COLUMNS and re.search("^w(ei|ie|gt|t)|^div|yield", name):
                raise table.fault(line, f"the column {cell!r} is unknown. Name it weight or dividend, or remove it.")
        return cells
    raise InputError(f"{table.path} has no header row with the columns ticker, spot and volatility.")


def _asset_number(table: Table, line: int, heading: str, cell: str) -> float:
    column = _column_name(heading)
    number = table.number(cell, line, column)
    if "%" in heading and "%" not in cell:
        number /= 100
    if (column == "spot" and (number <= 0 or "%" in cell)) or (column == "volatility" and number < 0):
        raise table.fault(line, f"{cell!r} must be a positive number.", column)
    if "%" not in cell + heading and abs(number) > {"volatility": _MOST_VOLATILITY, "dividend": 0.5}.get(
        column, np.inf
    ):
        raise table.fault(line, f"{cell!r} would mean {number:.0%} a year. Write {number / 100:g} or {cell}%.", column)
    return number


def read_assets(path: Path) -> dict[str, Any]:
    table = Table(path)
    rows = table.rows()
    header = _asset_header(table, rows)
    places = {_column_name(heading): index for index, heading in enumerate(header)}
    tickers: list[str] = []
    seen: dict[str, int] = {}
    numbers: dict[str, list[float]] = {column: [] for column in _COLUMNS[1:] if column in places}
    for line, cells in rows:
        if len(cells) > len(header):
            raise table.fault(line, f"the row has {len(cells)} cells, but the header has {len(header)}.")
        cells += [""] * (len(header) - len(cells))
        ticker = cells[places["ticker"]]
        if not ticker:
            raise table.fault(line, "the cell is empty.", "ticker")
        if seen.setdefault(ticker.casefold(), line) != line:
            raise table.fault(line, f"the ticker {ticker!r} is repeated from line {seen[ticker.casefold()]}.")
        if len(tickers) == MOST_ASSETS:
            raise table.fault(line, f"a basket may hold {MOST_ASSETS} assets at most.")
        tickers.append(ticker)
        for column, values in numbers.items():
            values.append(_asset_number(table, line, header[places[column]], cells[places[column]]))
    if not tickers:
        raise InputError(f"{path} has a header but no assets.")
    return {
        "tickers": tickers,
        "spots": numbers["spot"],
        "volatilities": numbers["volatility"],
        "weights": numbers.get("weight", [1 / len(tickers)] * len(tickers)),
        "dividends": numbers.get("dividend", [0.0] * len(tickers)),
    }


class _Labels:
    """The tickers along one side of the matrix: each of the assets, once."""

    def __init__(self, table: Table, tickers: list[str], side: str) -> None:
        self.table, self.tickers, self.side = table, tickers, side
        self.index = {ticker.casefold(): index for index, ticker in enumerate(tickers)}
        self.seen: dict[int, int] = {}  # to the line

    def place(self, label: str, line: int) -> int:
        index = self.index.get(label.casefold())
        if index is None:
            raise self.table.fault(line, f"the ticker {label!r} is unknown: the assets file does not list it.")
        if index in self.seen:
            raise self.table.fault(line, f"the ticker {label!r} is repeated.")
        self.seen[index] = line
        return index

    def require_all(self) -> None:
        if missing := [ticker for index, ticker in enumerate(self.tickers) if index not in self.seen]:
            raise InputError(f"{self.table.path}: the {self.side} for the ticker {missing[0]!r} is missing.")


def read_correlation(path: Path, tickers: list[str]) -> list[list[float]]:
    """The matrix in the order of these tickers. Either triangle is enough."""
    table = Table(path)
    rows, across, down = table.rows(), _Labels(table, tickers, "column"), _Labels(table, tickers, "row")
    for line, cells in rows:
        if any(cell.casefold() in across.index for cell in cells[len(tickers) > 1 :]):
            corner = cells[0].casefold() not in across.index or len(cells) > len(tickers)
            columns = [across.place(label, line) for label in cells[corner:]]
            break
    else:
        raise InputError(f"{path} has no header row that names the assets' tickers, such as {tickers[0]!r}.")
    across.require_all()
    matrix = np.full((len(tickers), len(tickers)), np.nan)
    for line, (label, *cells) in rows:
        row = down.place(label, line)
        if len(cells) > len(columns):
            raise table.fault(line, f"the row has {len(cells)} numbers for {len(columns)} tickers.")
        for column, cell in zip(columns, cells, strict=False):
            if cell:
                matrix[row, column] = number = table.number(cell, line, tickers[column])
                if abs(number) > 1 + 1e-9 or (row == column and abs(number - 1) > 1e-6):
                    rule = "1, on the diagonal" if row == column else "between -1 and 1"
                    raise table.fault(line, f"{cell!r} must be {rule}.", tickers[column])
    down.require_all()
    return _complete(table, matrix, down)


def _complete(table: Table, matrix: Any, down: _Labels) -> list[list[float]]:
    def fault(row: int, column: int, cause: str) -> InputError:
        return table.fault(down.seen[row], cause, down.tickers[column])

    np.fill_diagonal(matrix, 1.0)
    empty = np.isnan(matrix)
    # In a triangle every pair is given once. Otherwise an empty cell is a slip.
    triangle = not (~empty & ~empty.T)[np.triu_indices(len(matrix), 1)].any()
    for row, column in np.argwhere(empty & empty.T if triangle else empty)[:1]:
        raise fault(row, column, "the cell is missing.")
    matrix = np.where(empty, matrix.T, matrix)
    for row, column in np.argwhere(abs(matrix - matrix.T) > 1e-6)[:1]:
        other = f"{matrix[column, row]:g} on line {down.seen[column]}"
        raise fault(row, column, f"the matrix is not symmetric: {matrix[row, column]:g} here, but {other}.")
    matrix = (matrix + matrix.T) / 2
    levels, axes = np.linalg.eigh(matrix)
    if levels[0] < -1e-6 * len(matrix) ** 0.5:
        worst = ", ".join(down.tickers[index] for index in sorted(np.argsort(-abs(axes[:, 0]))[:3]))
        raise InputError(
            f"{table.path}: the matrix is not positive semi-definite (its smallest eigenvalue is {levels[0]:.3g}), "
            f"so no assets can have these correlations. Look first at the rows of {worst}."
        )
    completed: list[list[float]] = matrix.tolist()
    return completed
