"""Two sets of values, compared field by field."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values.differences import Leaf, differences
from scrapy_history.rules.values.nesting import outer_field
from scrapy_history.rules.values.text_diff import Differ, Piece, shorten
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.version_list import ComparedVersion
from scrapy_history.web.words import percent, text_of

# Shorter values read best whole: the old one struck out, then the new.
_SHORT = 24
_MOST = 1500


class Field(NamedTuple):
    name: str
    changed: bool
    pieces: list[Piece]
    movement: str = ""


def compare(differ: Differ, old: Mapping[str, Any] | None, new: Mapping[str, Any]) -> list[Field]:
    before = new if old is None else old
    return [field(differ, name, before.get(name), new.get(name)) for name in {**new, **before}]


def fields_of_version(
    differ: Differ,
    amounts: Amounts,
    before: ComparedVersion | None,
    version: ComparedVersion,
    most: int = _MOST,
) -> list[Field]:
    """The changed first. Values that were compared as equal are no change, however they were spelled."""
    found = differences(version.declarations, before.side, version.side) if before else {}
    if version.changed is not None:
        found = {n: pair for n, pair in found.items() if {n, outer_field(n)} & {*version.changed}}
    fields = [
        field(differ, name, old.scraped, new.scraped, most, _percent(amounts, old, new))
        for name, (old, new) in found.items()
    ]
    new_members = tuple(f"{name}." for name in found if name.endswith("]"))
    return fields + [
        field(differ, name, leaf.scraped, leaf.scraped, most)
        for name, leaf in version.leaves.items()
        if name not in found and not name.startswith(new_members)
    ]


def field(
    differ: Differ, name: str, old: Any, new: Any, most: int = _MOST, moved: float | None = None
) -> Field:
    """An amount has `moved` by so many percent."""
    before, after = text_of(old), text_of(new)
    if before == after:
        return Field(name, False, shorten([Piece("same", after)] if after else [], min(most // 4, 150)))
    if max(len(before), len(after)) <= _SHORT or not (before and after):
        pieces = [Piece("old", before or "(empty)"), Piece("new", after or "(empty)")]
    else:
        pieces = differ.words(before, after)
    movement = f"{'up' if moved > 0 else 'down'} {percent(abs(moved) / 100)}" if moved else ""
    return Field(name, True, shorten(pieces, min(120, max(most // 25, 30)), most), movement)


def _percent(amounts: Amounts, old: Leaf, new: Leaf) -> float | None:
    moved = amounts.movement(old, new)
    return moved.percent if moved else None
