"""A basket's file of correlations."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bsde_rl.errors import InputError
from bsde_rl.files.cells import decimals
from bsde_rl.files.definite import SLACK, Matrix, impossibility, possible_within
from bsde_rl.files.table import Row, Table

_FEWEST_DECIMALS = 2  # a figure such as 0.9 or 1 was chosen, not rounded from 0.85 or 0.5


def _layout(table: Table, top: Row, rows: list[Row]) -> tuple[dict[str, int], dict[str, Row]]:
    """The place of each ticker's column, and each ticker's row, by the ticker in lower case."""
    headings, first = [cell.casefold() for cell in top.cells], rows[0].cells
    filled = [place for place, cell in enumerate(first) if cell]
    side = next((place for place in filled if first[place].casefold() in headings), filled[0])  # the rows' tickers
    labels = ["".join(row.cells[side : side + 1]) for row in rows]
    headings += [""] * (side + 1 - len(headings))
    corner = headings[side]
    if corner and corner in map(str.casefold, labels) and headings.count(corner) == 1:  # R writes no corner cell
        headings.insert(side, "")
    across: dict[str, int] = {}
    for place, heading in enumerate(headings):
        if place != side and heading and across.setdefault(heading, place) != place:
            raise table.fault(top.line, f"the ticker {heading.upper()!r} is repeated.")
    down: dict[str, Row] = {}
    for label, row in zip(labels, rows, strict=True):
        if label.casefold() not in across:
            raise table.fault(row.line, f"the ticker {label!r} is unknown: line {top.line} does not list it.")
        if down.setdefault(label.casefold(), row) is not row:
            raise table.fault(row.line, f"the ticker {label!r} is repeated.")
        if (width := row.text.count("\t") + 1) > len(headings):
            raise table.fault(row.line, f"the row has {width} cells, but the header has {len(headings)}.")
    return across, down


def _symmetric(table: Table, cells: list[list[str]], lines: list[int], tickers: Sequence[str]) -> Matrix:
    def fault(row: int, column: int, cause: str) -> InputError:
        return table.fault(lines[row], cause, tickers[column])

    matrix = np.full((len(tickers), len(tickers)), np.nan)
    for row, line in enumerate(lines):
        # No correlation has thousands, so every mark is decimal.
        written = zip((cell.replace(",", ".") for cell in cells[row]), tickers, strict=True)
        matrix[row] = [table.number(cell, line, ticker) if cell else np.nan for cell, ticker in written]
    for row in np.flatnonzero(abs(matrix.diagonal() - 1) > SLACK)[:1]:
        raise fault(int(row), int(row), f"{cells[row][row]!r} must be 1, on the diagonal.")
    np.fill_diagonal(matrix, 1.0)
    for row, column in np.argwhere(abs(matrix) > 1 + SLACK)[:1]:
        raise fault(row, column, f"{cells[row][column]!r} must be between -1 and 1.")
    empty = np.isnan(matrix)
    # In a triangle every pair is given once. Otherwise an empty cell is a slip.
    triangle = not (~empty & ~empty.T)[np.triu_indices(len(matrix), 1)].any()
    for row, column in np.argwhere(empty & empty.T if triangle else empty)[:1]:
        raise fault(row, column, "the cell is missing.")
    matrix = np.where(empty, matrix.T, matrix)
    for row, column in np.argwhere(abs(matrix - matrix.T) > SLACK)[:1]:
        other = f"{matrix[column, row]:g} on line {lines[column]}"
        raise fault(row, column, f"the matrix is not symmetric: {matrix[row, column]:g} here, but {other}.")
    return (matrix + matrix.T) / 2


def _rounding(matrix: Matrix, cells: list[list[str]]) -> Matrix:
    """Half a unit in each entry's last place. Spreadsheets drop final zeros, so none has fewer places than most."""
    places = np.array([[decimals(cell) if cell else 0 for cell in row] for row in cells])
    places = np.maximum(places, places.T)
    off_diagonal = ~np.eye(len(matrix), dtype=bool)
    usual = np.ceil(np.median(places[off_diagonal & (matrix != 0)]))
    return off_diagonal * 0.5 * 0.1 ** np.maximum(places, max(usual, _FEWEST_DECIMALS))


def read_correlation(path: Path, tickers: Sequence[str]) -> tuple[list[list[float]], list[str]]:
    """The matrix of these tickers in their order, and notes on what was ignored or repaired."""
    table, keys = Table(path, decimal="point"), [ticker.casefold() for ticker in tickers]
    wanted = set(keys)
    top = max(table.head, key=lambda row: len(wanted.intersection(map(str.casefold, row.cells))), default=None)
    if top is None or wanted.isdisjoint(map(str.casefold, top.cells)):
        raise InputError(f"{path} has no header row that names the assets' tickers, such as {tickers[0]!r}.")
    rows = list(table.rows(after=top.line))
    if not rows:
        raise InputError(f"{path} has a header but no correlations.")
    notes = table.skip_titles(top.line, numbers_in_row=2)
    across, down = _layout(table, top, rows)
    for side, found in (("column", across), ("row", down)):
        if missing := [ticker for ticker in tickers if ticker.casefold() not in found]:
            raise InputError(f"{path}: the {side} for the ticker {missing[0]!r} is missing.")
    if others := [cell for cell in top.cells if cell.casefold() in across and cell.casefold() not in wanted]:
        notes.append(f"{path}: ignored {', '.join(map(repr, others))}, which the basket does not hold.")

    padded = (down[key].cells + [""] * (len(top.cells) + 1) for key in keys)
    cells = [[row[across[key]] for key in keys] for row in padded]
    matrix = _symmetric(table, cells, [down[key].line for key in keys], tickers)
    if cause := impossibility(matrix, tickers):
        repaired = possible_within(matrix, _rounding(matrix, cells))
        if repaired is None:
            raise InputError(f"{path}: the matrix is {cause}")
        notes.append(
            f"{path}: the matrix is not positive semi-definite as written, so it was repaired within its rounding. "
            f"No correlation moved by more than {abs(repaired - matrix).max():.2g}."
        )
        matrix = repaired
    return matrix.tolist(), notes
