"""A basket's file of assets."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bsde_rl.errors import InputError
from bsde_rl.files.cells import is_number
from bsde_rl.files.header import Header, plain_name
from bsde_rl.files.table import Row, Table

MOST_ASSETS = 2000  # the correlations are a dense matrix
# Beyond these, a fraction a year is more likely a percentage that lost its sign.
MOST_USUAL = {"volatility": 3.0, "dividend": 0.5}
_MOST_LEVERAGE = 10.0  # weights whose sizes add up to more are not fractions of a portfolio
_HEADINGS = {
    "ticker": r"tickers?|symbols?",
    "spot": r"spots?( (usd|eur|gbp|jpy|chf|[$€£¥]))?",
    "volatility": r"volatilit(y|ies)|vols?",
    "weight": r"weights?",
    "dividend": r"divs?|dividends?( yields?)?",
}
_OPTIONAL = ("weight", "dividend")
_FIELDS = {"spot": "spots", "volatility": "volatilities", "weight": "weights", "dividend": "dividends"}

Notes = dict[str, list[str]]  # what was ignored or assumed, by the field of the basket that it concerns


def _role(heading: str) -> str | None:
    return next((role for role, pattern in _HEADINGS.items() if re.fullmatch(pattern, plain_name(heading))), None)


def _header_row(table: Table, named: Mapping[str, str]) -> Row:
    """The row that names the most columns."""
    wanted = {name.casefold() for name in named.values()}

    def known(row: Row) -> int:
        return sum(cell.casefold() in wanted or _role(cell) is not None for cell in row.cells)

    if not any(map(known, table.head)):
        raise InputError(f"{table.path} has no header row with the columns ticker, spot and volatility.")
    return max(table.head, key=known)


def _roles(header: Header, named: Mapping[str, str], ignore: Sequence[str]) -> dict[str, int]:
    """The place of each column that has a role."""
    table, line = header.table, header.line
    places = {role: header.find(name) for role, name in named.items()}
    settled = [*places.values(), *{header.find(name) for name in ignore}]
    if len(set(settled)) < len(settled):
        raise table.fault(line, "pde.columns and pde.ignore name one column twice.")
    for place in header.others(settled):
        role = _role(header.headings[place])
        if role and role not in named and places.setdefault(role, place) != place:
            raise table.fault(line, f"the column {role} appears twice. Choose one with pde.columns.{role}=POSITION.")
    for role in _HEADINGS:
        if role not in places and role not in _OPTIONAL:
            raise table.fault(line, f"the column {role} is missing. Name its heading with pde.columns.{role}=HEADING.")
    empty = [role for role in _OPTIONAL if role not in places]
    unknown = [place for place in header.others([*settled, *places.values()]) if header.holds_quantities(place)]
    if empty and unknown:
        uses = " or ".join(f'"pde.columns.{role}={header.name(unknown[0])!r}"' for role in empty)
        ignored = ", ".join([*map(repr, ignore), header.names(unknown)])
        raise table.fault(
            line,
            f"the column {header.name(unknown[0])!r} is unknown, and its numbers could be the {' or '.join(empty)}. "
            f'Use it with {uses}, or leave out what is unknown with "pde.ignore=[{ignored}]".',
        )
    return places


def _tickers(table: Table, cells: dict[int, str]) -> list[str]:
    seen: dict[str, int] = {}
    for line, ticker in cells.items():
        if not ticker:
            raise table.fault(line, "the cell is empty.", "ticker")
        if seen.setdefault(ticker.casefold(), line) != line:
            raise table.fault(line, f"the ticker {ticker!r} is repeated from line {seen[ticker.casefold()]}.")
    return list(cells.values())


def _means_percent(header: Header, role: str, heading: str, bare: list[float], percent: bool | None) -> bool:
    """Whether numbers with no sign of their own are percentages. Spreadsheets keep fractions under a heading with %."""
    if "%" not in heading or not any(bare):
        return False
    sizes = [abs(number) for number in bare]
    if sum(sizes) > _MOST_LEVERAGE if role == "weight" else max(sizes) > MOST_USUAL[role]:
        return True
    if percent is None:
        size = max(sizes)
        raise header.table.fault(
            header.line,
            f"under {heading!r}, {size:g} may mean {size:g}% or {100 * size:g}%. "
            "Give pde.percent=true for the first, or pde.percent=false for the second.",
        )
    return percent


def _numbers(header: Header, role: str, heading: str, cells: dict[int, str], percent: bool | None) -> list[float]:
    table = header.table
    numbers = {line: table.number(cell, line, role) for line, cell in cells.items()}
    for line, number in numbers.items():
        if role == "spot" and "%" in heading + cells[line]:
            raise table.fault(line, "a spot must be a price, not a percentage.", role)
        if (role == "spot" and number <= 0) or (role == "volatility" and number < 0):
            raise table.fault(line, f"{cells[line]!r} must be a positive number.", role)
    bare = {line: number for line, number in numbers.items() if "%" not in cells[line]}
    if _means_percent(header, role, heading, list(bare.values()), percent):
        return [number / 100 if line in bare else number for line, number in numbers.items()]
    for line, number in bare.items():
        if role in MOST_USUAL and abs(number) > MOST_USUAL[role]:
            remedy = f"Write {number / 100:g} or {cells[line]}%."
            raise table.fault(line, f"{cells[line]!r} would mean {number:.0%} a year. {remedy}", role)
    return list(numbers.values())


def read_assets(
    path: Path,
    columns: Mapping[str, str | int | None] | None = None,
    ignore: Sequence[str | int] | str | int | None = None,
    decimal: str | None = None,
    percent: bool | None = None,
) -> tuple[dict[str, Any], Notes]:
    """The basket's fields. The options are those of `Basket.from_files`."""
    if columns is not None and not (isinstance(columns, Mapping) and set(columns) <= set(_HEADINGS)):
        raise InputError(f"pde.columns gives headings for {', '.join(_HEADINGS)}, so it cannot be {columns!r}.")
    if percent not in (None, True, False):
        raise InputError(f"pde.percent must be true or false, not {percent!r}.")
    named = {role: str(name) for role, name in (columns or {}).items() if name is not None}
    ignored = [ignore] if isinstance(ignore, str | int | float) else ignore or []

    table = Table(path, decimal, "pde.decimal=")
    top = _header_row(table, named)
    rows = list(islice(table.rows(after=top.line), MOST_ASSETS + 1))
    if len(rows) > MOST_ASSETS:
        raise table.fault(rows[-1].line, f"a basket may hold {MOST_ASSETS} assets at most.")
    table.learn_decimal(rows)
    header = Header(table, top.line, top.cells, rows)
    places, width = _roles(header, named, [str(name) for name in ignored]), len(top.cells)
    for row in rows:
        if len(row.cells) > width:
            raise table.fault(row.line, f"the row has {len(row.cells)} cells, but the header has {width}.")
    padded = {row.line: row.cells + [""] * width for row in rows}
    # A row with only a remark, in a column that has no role, is not an asset.
    padded = {
        line: row
        for line, row in padded.items()
        if any(row[place] for place in places.values()) or any(map(is_number, row))
    }
    if not padded:
        raise InputError(f"{path} has a header but no assets.")

    market: dict[str, Any] = {}
    for role, place in places.items():
        cells = {line: row[place] for line, row in padded.items()}
        if role == "ticker":
            market["tickers"] = _tickers(table, cells)
        else:
            market[_FIELDS[role]] = _numbers(header, role, header.headings[place], cells, percent)
    notes = {"tickers": table.skip_titles(top.line, numbers_in_row=2) + header.note_ignored(places.values())}
    if "weight" not in places:
        market["weights"] = [1 / len(padded)] * len(padded)
        notes["weights"] = [f"{path}: no weight column, so the assets have equal weights."]
    if "dividend" not in places:
        market["dividends"] = [0.0] * len(padded)
        notes["dividends"] = [f"{path}: no dividend column, so the assets pay no dividends."]
    return market, notes
