"""Whether a row with names of columns in it is an item, or the header of a feed that `-o` appended.

The names alone prove little, since a glossary's rows have them too. The rows around it tell more.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from scrapy_history.importing.readers.names import FieldNames, fold

NUMBER = re.compile(r"\W{0,2}\d[\d.,\s]*\W?")
# A row that describes a table's own columns may have `name` under name, and `description` under description.
_MOST_OWN_NAMES = 2

Cells = Sequence[str]


@dataclass(frozen=True)
class Suspect:
    """A `row` that fits under the `header`, with items `above` it and rows `below`. All are equally wide."""

    header: Cells
    row: Cells
    above: Sequence[Cells]
    below: Sequence[Cells]

    def is_header(self, known: FieldNames) -> bool | None:
        """None where it could as well be either."""
        if not self.below:
            return False  # An exporter writes its header with its first item.
        if len(self.header) == 1:
            stands_out = _shape(self.row[0]) not in _shapes([*self.above, *self.below], 0)
            return stands_out or self._items_recur({0: 0}) or None
        columns = {fold(name): at for at, name in enumerate(self.header) if name}
        names = {at: fold(cell) for at, cell in enumerate(self.row) if cell}
        # From the place of a name in the row to its place in the header.
        shared = {at: columns[name] for at, name in names.items() if name in columns}
        strange = [at for at in names if at not in shared and not known.knows(self.row[at])]
        if any(self.row[at] in _values(self.below, at) for at in strange) or any(
            self.row[at] in _values(self.above, at) for at in names
        ):
            return False  # A column has that very value in another row.
        blank = [at for at in columns.values() if at not in names]
        if any(_values(self.below, at) for at in blank):
            return False  # As a header, it would leave values without a name.
        moved = {at: was for at, was in shared.items() if at != was}
        gain = sum(self._looks_like(at, was) - self._looks_like(at, at) for at, was in moved.items())
        if not strange and len(names) >= len(columns):
            return gain >= 0
        if len(shared) < 2:
            return False
        kept = len(shared) - len(moved)
        # A spreadsheet pads a narrower feed to the width of the first.
        is_narrower = not strange and any(_values(self.above, at) for at in blank)
        if is_narrower or gain > 0 or kept > _MOST_OWN_NAMES or self._items_recur(shared):
            return True
        if kept < 2 or 2 * len(shared) <= min(len(names), len(columns)):
            return False
        renamed = (at for at in columns.values() if shared.get(at) != at)
        return None if any(map(self._goes_on, renamed)) else True

    def _items_recur(self, shared: dict[int, int]) -> bool:
        """Whether most rows on one side are met again on the other, as when a site is crawled twice."""
        before = {tuple(cells[was] for was in shared.values()) for cells in self.above}
        after = {tuple(cells[at] for at in shared) for cells in self.below}
        are_distinct = len(before) == len(self.above)
        return are_distinct and 2 * len(before & after) > min(len(before), len(after))

    def _looks_like(self, below: int, above: int) -> bool:
        return not _shapes(self.below, below).isdisjoint(_shapes(self.above, above))

    def _goes_on(self, at: int) -> bool:
        """Whether a column has numbers on both sides of the row, or one value."""
        before, after = _values(self.above, at), _values(self.below, at)
        return bool(before & after) or all(any(map(NUMBER.fullmatch, side)) for side in (before, after))


def _values(rows: Sequence[Cells], at: int) -> set[str]:
    return {cells[at] for cells in rows if cells[at]}


def _shapes(rows: Sequence[Cells], at: int) -> set[frozenset[str]]:
    return set(map(_shape, _values(rows, at)))


def _shape(cell: str) -> frozenset[str]:
    """Its kinds of character, which tell a code from a name, a word or a number."""
    return frozenset(map(unicodedata.category, "0" if NUMBER.fullmatch(cell) else cell.replace(" ", "")))
