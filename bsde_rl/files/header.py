"""A table's columns: finding one by name, and deciding which may be left out."""

import re
from collections.abc import Collection, Iterable

from bsde_rl.files.cells import is_number
from bsde_rl.files.table import Row, Table

# The headings under which programs number or identify rows. Pandas leaves its index unnamed.
_ROW_LABEL = re.compile(r"|unnamed \d+|(row |point )?(id|index|idx|no|nr)|row|isin|cusip|sedol")


def plain_name(heading: str) -> str:
    """The heading's words, in lower case."""
    return " ".join(re.sub(r"[-_%#()\[\],.:]", " ", heading.casefold()).split())


def is_row_label(heading: str) -> bool:
    return "%" not in heading and bool(_ROW_LABEL.fullmatch(plain_name(heading)))


class Header:
    """The headings on this line, with a sample of the rows below. Columns are known by their place, from 0."""

    def __init__(self, table: Table, line: int, headings: list[str], sample: Iterable[Row]) -> None:
        self.table, self.line, self.headings = table, line, headings
        self._sample = [row.cells for row in sample]

    def places(self, name: str) -> list[int]:
        """The columns with this heading, in whatever case."""
        return [place for place, heading in enumerate(self.headings) if heading.casefold() == name.casefold()]

    def find(self, name: str) -> int:
        """The column that a user names: by its heading, or else by its position from 1."""
        places = self.places(name)
        if not places and name.isdecimal() and 1 <= int(name) <= len(self.headings):
            return int(name) - 1
        if len(places) != 1:
            raise self.table.fault(self.line, f"the column {name!r} {'appears twice' if places else 'is missing'}.")
        return places[0]

    def name(self, place: int) -> str:
        """What `find` takes for this column."""
        heading = self.headings[place]
        return heading if heading and self.headings.count(heading) == 1 else str(place + 1)

    def names(self, places: Iterable[int]) -> str:
        return ", ".join(repr(self.name(place)) for place in places)

    def _cells(self, place: int) -> list[str]:
        return [cells[place] for cells in self._sample if place < len(cells) and cells[place]]

    def holds_quantities(self, place: int) -> bool:
        """Whether the column has numbers, other than the whole numbers of an index."""
        numbers = [cell for cell in self._cells(place) if is_number(cell.strip("$€£¥() "))]
        if is_row_label(self.headings[place]):
            return not all(map(str.isdecimal, numbers))
        return bool(numbers)

    def others(self, used: Collection[int]) -> list[int]:
        """The remaining columns that are not wholly empty."""
        remaining = sorted(set(range(len(self.headings))) - set(used))
        return [place for place in remaining if self.headings[place] or self._cells(place)]

    def note_ignored(self, used: Collection[int]) -> list[str]:
        others = self.others(used)
        return (
            [f"{self.table.path}: ignored the column{'s' * (len(others) > 1)} {self.names(others)}."] if others else []
        )
