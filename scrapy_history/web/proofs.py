"""Where a page has an item's values, for templates/evidence.html."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from scrapy_history.rules.locating.choosing import Doubt, Located, Locator, Reason
from scrapy_history.rules.locating.page_text import Span
from scrapy_history.rules.locating.sought import sought_of
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.field_paths import parse_path
from scrapy_history.rules.values.text_diff import Piece
from scrapy_history.store.queries.lookups import Key
from scrapy_history.web.words import clip

_SHOWN = 3
_REASONS: dict[Reason, str] = {
    "replaced": "The previous page had the old value in this spot.",
    "named": "The item's part of the page has it as a value of its own, under this field's name.",
    "alone": "The item's part of the page has it as a value of its own, with no rival.",
}
_REPLACED_NEXT = "The next version's page has its new value in this spot."
_DOUBTS: dict[Doubt, str] = {
    "others": "Found only where it seems to belong to something else, which proves nothing.",
    "unchanged": "Found only where the previous page had it too, which doesn't show the change.",
}


class Neighbour(NamedTuple):
    """A version before or after: how to read its page, and those of its values that differ."""

    page: Callable[[], str | None]
    values: Mapping[str, Leaf]


class Place(NamedTuple):
    """`start` is where to open the stored page."""

    line: int
    start: int
    pieces: list[Piece]


class Proof(NamedTuple):
    """Unless it is `sure`, its places are only candidates."""

    name: str
    sure: bool
    verdict: str
    places: Sequence[Place] = ()


def proofs(
    source: str,
    key: Key,
    label: str | None,
    values: Mapping[str, Leaf],
    previous: Neighbour | None = None,
    following: Neighbour | None = None,
) -> list[Proof]:
    locator = Locator(source, [key] if isinstance(key, str) else key, label)
    return [_proof(source, locator, name, leaf, previous, following) for name, leaf in values.items()]


def _proof(
    source: str,
    locator: Locator,
    name: str,
    leaf: Leaf,
    previous: Neighbour | None,
    following: Neighbour | None,
) -> Proof:
    sought, is_part = sought_of(leaf, previous.values.get(name) if previous else None)
    if sought is None:
        return Proof(name, False, "Not looked for: it is no text, number or date.")
    field = leaf.field.rpartition(".")[2]
    variant = [part for _, member in parse_path(name).only[::-1] for part in member.split(", ")]

    def beside(other: Neighbour | None) -> Located | None:
        # The part that is sought may be one that stayed.
        if is_part or not other or name not in other.values or (page := other.page()) is None:
            return None
        return locator.locate(sought, field, variant, page, sought_of(other.values[name])[0])

    located = beside(previous) or locator.locate(sought, field, variant)
    verdict = _verdict(located)
    if located.places and not (located.reason or located.doubt):
        later = beside(following)
        if later and later.reason == "replaced":
            located, verdict = later, _REPLACED_NEXT
    if is_part:
        verdict += f" Only a part of the value was looked for: “{clip(sought.text, 40)}”."
    sure = located.reason is not None
    return Proof(name, sure, verdict, [_place(source, span, sure) for span in located.places[:_SHOWN]])


def _verdict(found: Located) -> str:
    if not found.places:
        if not found.complete:
            return "Not found, but the page has too much that is like it to search it all."
        return "Not found on this page. The spider may have worked it out, or taken it from another page."
    if found.reason:
        return _REASONS[found.reason]
    if found.doubt and found.complete:
        return _DOUBTS[found.doubt]
    if found.complete and found.total == 1:
        return "The page has such a value in one place, but nothing ties it to this item."
    count = f"{found.total:,}" if found.complete else "many"
    shown = min(len(found.places), _SHOWN)
    some = "" if shown == found.total else " Here is one." if shown == 1 else f" Here are {shown}."
    return f"The page has such a value in {count} places, but nothing ties one of them to this item.{some}"


def _place(source: str, span: Span, sure: bool) -> Place:
    start, end = span
    left = source[max(start - 70, 0) : start].rpartition("\n")[2]
    right = source[end : end + 50].partition("\n")[0]
    marked = Piece("found" if sure else "candidate", clip(source[start:end], 600))
    pieces = [Piece("same", left.lstrip()), marked, Piece("same", right)]
    return Place(source.count("\n", 0, start) + 1, start - len(left), pieces)
