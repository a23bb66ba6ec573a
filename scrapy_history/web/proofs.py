"""Where a page has an item's values, for templates/evidence.html."""

from collections.abc import Mapping, Sequence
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
    "replaced": "the previous page had the old value there",
    "new": "the others were on the previous page already",
    "others": "the others belong to other items",
    "variant": "it stands by the variant's name",
    "key": "it stands by the item's key",
    "label": "it stands by the item's name",
}
_DOUBTS: dict[Doubt, str] = {
    "others": "Found only where it seems to belong to another item, which proves nothing.",
    "unchanged": "Found only where the previous page had it too, which doesn't show the change.",
    "aside": "Found only in a sidebar, menu or footer that doesn't name the item. It may be another's.",
}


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
    previous: str | None,
    key: Key,
    label: str | None,
    values: Mapping[str, Leaf],
    replaced: Mapping[str, Leaf],
) -> list[Proof]:
    """`replaced` has the old values of those that changed since the `previous` page."""
    locator = Locator(source, previous, [key] if isinstance(key, str) else key, label)
    found = []
    for name, leaf in values.items():
        old = replaced.get(name)
        sought, is_part = sought_of(leaf, old)
        if sought is None:
            found.append(Proof(name, False, "Not looked for: it is no text, number or date."))
            continue
        variant = [part for _, member in parse_path(name).only[::-1] for part in member.split(", ")]
        # The part that is sought may be one that stayed.
        changed = old is not None and not is_part
        located = locator.locate(sought, variant, changed, sought_of(old)[0] if old and changed else None)
        verdict = _verdict(located)
        if is_part:
            verdict += f" Only a part of the value was looked for: “{clip(sought.text, 40)}”."
        places = [_place(source, span, located.is_proof) for span in located.places[:_SHOWN]]
        found.append(Proof(name, located.is_proof, verdict, places))
    return found


def _verdict(found: Located) -> str:
    left, of = len(found.places), f"{found.total:,}" if found.complete else "many"
    if not left:
        if not found.complete:
            return "Not found, but the page has too much that is like it to search it all."
        return "Not found on this page. The spider may have worked it out, or taken it from another page."
    if found.doubt:
        return _DOUBTS[found.doubt]
    if found.reasons == ["only"]:
        return "The only place on the page with this value."
    why = ", and ".join(_REASONS[reason] for reason in found.reasons)
    if found.is_proof:
        return f"Chosen from {of} places: {why}."
    if left == 1:
        return "The page has too much that is like it to search it all, so there may be other places."
    some = f"{left:,} of {of}" if found.complete and left < found.total else of
    first = f" These are the first {_SHOWN}." if left > _SHOWN else ""
    return f"{some.capitalize()} places have this value and can't be told apart.{first}"


def _place(source: str, span: Span, sure: bool) -> Place:
    start, end = span
    left = source[max(start - 70, 0) : start].rpartition("\n")[2]
    right = source[end : end + 50].partition("\n")[0]
    marked = Piece("found" if sure else "candidate", clip(source[start:end], 600))
    pieces = [Piece("same", left.lstrip()), marked, Piece("same", right)]
    return Place(source.count("\n", 0, start) + 1, start - len(left), pieces)
