"""A long table's numbers, a block of rows at a time."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bsde_rl.files.table import Row, Table

_CELLS_AT_ONCE = 200_000  # a few MB: enough to hide the cost of each call
_MOST_ROWS = 20_000  # a row costs as much memory as many cells
_THREE_DECIMALS = re.compile(r"[.,]\d{3}(?!\d)")


def _plain_numbers(table: Table, rows: list[Row], places: list[int], width: int) -> NDArray[np.float64]:
    """The cells that need no judgement, with NaN for the rest. Polars reads them many times faster than Python."""
    text = "\n".join(row.text for row in rows)
    if table.decimal is None and _THREE_DECIMALS.search(text):
        table.learn_decimal(rows)
    if table.decimal == ",":
        text = text.replace(".", "?").replace(",", ".")
    elif table.decimal is None:
        text = _THREE_DECIMALS.sub("?", text)
    names = [str(place) for place in range(width)]
    frame = pl.read_csv(
        ("\t".join(names) + "\n" + text).encode(),
        separator="\t",
        quote_char=None,
        schema=dict.fromkeys(names, pl.Float64),
        ignore_errors=True,
    )
    return frame.to_numpy().take(places, axis=1)


def read_blocks(
    table: Table, after: int, columns: dict[int, str], width: int
) -> Iterator[tuple[list[int], NDArray[np.float64]]]:
    """Line numbers and these columns of the rows below a line. No row may go beyond the width."""
    remaining, places = table.rows(after), list(columns)
    while rows := list(islice(remaining, min(_MOST_ROWS, 1 + _CELLS_AT_ONCE // width))):
        for row in rows:
            if row.text.count("\t") >= width:
                raise table.fault(row.line, f"the row has more than {width} cells.")
        block = _plain_numbers(table, rows, places, width)
        unread = ~np.isfinite(block)
        for index in np.flatnonzero(unread.any(1)):
            row = rows[index]
            cells = row.text.split("\t") + [""] * width
            for column in np.flatnonzero(unread[index]):
                place = places[column]
                block[index, column] = table.number(cells[place].strip(), row.line, columns[place])
        yield [row.line for row in rows], block
