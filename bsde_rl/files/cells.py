"""Numbers as people write them in a cell."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?", re.IGNORECASE)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # three decimals, or thousands
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_MISSING = re.compile(
    r"[+-]?(n[./]?a\.?|na[nt]|<na>|null|none|nil|missing|inf(inity)?)|[#\\].*|[-\N{EN DASH}\N{EM DASH}?.*]+",
    re.IGNORECASE,
)


def _tidy(cell: str) -> str:
    signs = cell.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(signs.removesuffix("%").split())


def _ungrouped(cell: str) -> str:
    text = _tidy(cell)
    if not _EITHER.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        return text.replace(grouped[1], "")
    return text


def parse(cell: str) -> float | None:
    """The cell's finite number, if it holds one. A doubtful mark is read as decimal."""
    text = cell if _PLAIN.fullmatch(cell) else _ungrouped(cell).replace(",", ".")
    if not _PLAIN.fullmatch(text) or not math.isfinite(number := float(text)):
        return None
    return number / 100 if cell.endswith("%") else number


def is_number(cell: str) -> bool:
    return parse(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether the cell is one of the words that programs write in place of a number, such as NA or #DIV/0!."""
    return bool(_MISSING.fullmatch(cell))


def doubtful_mark(cell: str) -> str | None:
    """The mark of a number such as 1.040 or 1,040, which may set off decimals or thousands."""
    either = not cell.endswith("%") and _EITHER.fullmatch(_tidy(cell))
    return either[1] if either else None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells prove to be decimal."""
    certain = "".join(_ungrouped(cell) for cell in cells if is_number(cell) and not doubtful_mark(cell))
    return {mark for mark in ".," if mark in certain}


def decimals(cell: str) -> int:
    """To how many places this number is written: 2 for 0.50 and for 50%."""
    exponent = Decimal(_ungrouped(cell).replace(",", ".")).as_tuple().exponent
    return 2 * cell.endswith("%") - int(exponent)
