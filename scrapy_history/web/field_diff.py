"""Two sets of values, compared field by field."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from scrapy_history.rules.values.amounts import last_amount, read_amount, signed_percent
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.differences import Differences, Leaf, differences
from scrapy_history.rules.values.nesting import outer_field
from scrapy_history.rules.values.text_diff import Differ, Piece, left_out, shorten
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.version_list import ComparedVersion
from scrapy_history.web.words import clip, text_of

# Shorter values read best whole: the old one struck out, then the new.
_SHORT = 24
_MOST = 1500
_UNCHANGED = 300
_UNCHANGED_LINES = 8
_MOST_DECIMALS = 10


class Field(NamedTuple):
    name: str
    changed: bool
    pieces: list[Piece]
    movement: str = ""

    @property
    def is_cut(self) -> bool:
        return any(piece.kind == "gap" for piece in self.pieces)

    @property
    def query(self) -> str:
        """What names it in an address of the values page."""
        return urlencode({"field": storable(self.name)})


def unchanged(differ: Differ, values: Mapping[str, Any]) -> list[Field]:
    return [field(differ, name, value, value) for name, value in values.items()]


def pairs_of_version(before: ComparedVersion | None, version: ComparedVersion) -> Differences:
    """The changed first. A value that was compared as equal, however it was spelled, is its own old one."""
    found = differences(version.declarations, before.side, version.side) if before else {}
    if version.changed is not None:
        found = {n: pair for n, pair in found.items() if {n, outer_field(n)} & {*version.changed}}
    new_members = tuple(f"{name}." for name in found if name.endswith("]"))
    return found | {
        name: (leaf, leaf)
        for name, leaf in version.leaves.items()
        if name not in found and not name.startswith(new_members)
    }


def fields_of(
    differ: Differ,
    amounts: Amounts,
    pairs: Differences,
    past: Callable[[str], Iterable[Leaf]] | None = None,
    most: int = _MOST,
) -> list[Field]:
    """`past` gives a field's earlier values, the latest first."""
    fields = []
    for name, (old, new) in pairs.items():
        start = last_amount(old, past(name)) if past and old is not new and amounts.of(new) else old
        difference, percent = (old is not new and amounts.movement(start, new)) or (None, None)
        earlier = None if start is old else start.scraped
        fields.append(field(differ, name, old.scraped, new.scraped, most, percent, difference, earlier))
    return fields


def field(
    differ: Differ,
    name: str,
    old: Any,
    new: Any,
    most: int = _MOST,
    moved: float | None = None,
    difference: float | None = None,
    measured_from: Any = None,
) -> Field:
    """An amount has `moved` by so many percent, and by that `difference`, from `old` or `measured_from`."""
    after = text_of(new)
    before = after if old is new else text_of(old)
    if before == after:
        return Field(name, False, _beginning(after, min(most // 2, _UNCHANGED)))
    pieces = shorten(whole_pieces(differ, before, after), min(120, max(most // 25, 30)), most)
    movement = _movement(old if measured_from is None else measured_from, new, moved, difference)
    if movement and measured_from is not None:
        movement += f" from {clip(text_of(measured_from), 40)}"
    return Field(name, True, pieces, movement)


def _beginning(text: str, most: int) -> list[Piece]:
    """Cut at the end of a line, or else of a word."""
    head = "\n".join(text[:most].split("\n")[:_UNCHANGED_LINES])
    if len(head) == most:
        head = head[: head.rfind("\n", most // 2) + 1] or head[: head.rfind(" ", most // 2) + 1] or head
    if len(text) - len(head) <= _SHORT:
        return [Piece("same", text)] if text else []
    return [Piece("same", head), left_out(len(text) - len(head))]


def whole_pieces(differ: Differ, before: str, after: str) -> list[Piece]:
    if before and after and "\n" in before + after:
        return differ.lines(before, after)
    if max(len(before), len(after)) <= _SHORT or not (before and after):
        return [Piece("old", before or "(empty)"), Piece("new", after or "(empty)")]
    return differ.words(before, after)


def _movement(old: Any, new: Any, percent: float | None, difference: float | None) -> str:
    """Like "down 2.00 (10%)", with as many decimals as the values have."""
    if not (signed := difference or percent):
        return ""
    direction, share = "up" if signed > 0 else "down", signed_percent(percent)[1:] if percent else ""
    if not difference:
        return f"{direction} {share}"
    printed = [f"{abs(difference):.{_MOST_DECIMALS}f}".rstrip("0")] if abs(difference) < 1000 else []
    printed += [str(price.amount) for price in map(read_amount, (old, new)) if price]
    decimals = min(max((len(each.partition(".")[2]) for each in printed), default=2), _MOST_DECIMALS)
    return f"{direction} {abs(difference):,.{decimals}f}" + (f" ({share})" if share else "")
