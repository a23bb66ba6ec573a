"""Whether a place that has a value proves it. That takes evidence: being the only one is none."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from scrapy_history.rules.locating.blocks import Block
from scrapy_history.rules.locating.matches import Sought, finders, is_whole
from scrapy_history.rules.locating.page_text import PageText, Span, merged
from scrapy_history.rules.locating.records import Records
from scrapy_history.rules.locating.slots import Fit, Slot, Words, is_struck, slot_of, words

# "replaced": the other page has the item's other value there. The rest are values of their own in the item's
# record. "named": the page calls it as the field is called. "alone": nothing there competes with it.
Reason = Literal["replaced", "named", "alone"]
# "others": the places are other items'. "unchanged": the value changed, and they didn't.
Doubt = Literal["others", "unchanged"]

_SET_APART = ("aside", "nav", "header", "footer")
# These bound the work on a big page: the places looked at for one value, and those weighed as its proof.
_LOOKS = 600
_WEIGHED = 12
_SLOTS = 100
# In characters: how far around the item's names a value is listed that is too common to list everywhere.
_AROUND_KEY = 4000
# A text this long says the same whatever stands around it.
_PASSAGE = 80
# How many characters before and after a place must agree for it to be the same place in two pages.
_SURROUNDINGS = ((160, 160), (160, 0), (60, 60), (0, 160), (60, 0), (0, 60), (24, 24), (32, 0), (12, 12))
_BOUNDS = re.compile('[<>",\n]')
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_A_NUMBER = re.compile(r"\s*(?:[^\w<]{0,3}|[A-Za-z]{2,3} )\d")


@dataclass(frozen=True)
class Located:
    """`places` are spans of the source: with a `reason` the one that is proof, else all that may be.

    `total` places have the value. If the search was not `complete`, there may be more.
    """

    places: list[Span]
    total: int
    complete: bool = True
    reason: Reason | None = None
    doubt: Doubt | None = None


class _Matches(NamedTuple):
    spans: list[Span]
    complete: bool


class _Asked(NamedTuple):
    sought: Sought
    field: Words
    variant: Sequence[str]


class _Place(NamedTuple):
    """`between` has the blocks around it that are inside its `record`."""

    span: Span
    record: Block
    between: list[Block]
    slot: Slot
    fit: Fit


class Locator:
    """Serves one item on one page."""

    def __init__(self, source: str, key: Sequence[str], label: str | None) -> None:
        self._page = PageText(source)
        self._text = self._page.text
        self._records = Records(self._text, key, label)
        self._others: dict[str, PageText] = {}

    def locate(
        self,
        sought: Sought,
        field: str,
        variant: Sequence[str] = (),
        other_page: str | None = None,
        other_value: Sought | None = None,
    ) -> Located:
        """`other_page` is that of a neighbouring version, in which the field had the `other_value`."""
        asked = _Asked(sought, words(field), variant)
        found, complete = self._matches(sought)
        ours = [span for span in found if not self._records.is_anothers(span, variant)]
        if not ours:
            return self._located(found, len(found), complete, doubt="others" if found else None)
        replaced: list[Span] = []
        left = ours
        if other_page is not None and complete:
            replaced, left = self._by_change(ours, sought, other_page, other_value)
            if not (replaced or left):
                return self._located(ours, len(found), complete, doubt="unchanged")
        replaced, left = ([span for span in each if self._is_read(span)] for each in (replaced, left))
        live = [span for span in (*replaced, *left) if not self._is_struck(span.start)]
        # What is struck out may be the field's, such as a list price, but not while the value also stands.
        replaced = [span for span in replaced if span in live or not live]
        if len(replaced) == 1:
            place = self._place(replaced[0], asked)
            if not (self._is_in_a_card(place, asked) or (_is_set_apart(place) and len(ours) > 1)):
                return self._located(replaced, len(found), complete, "replaced")
        proof = self._own_value(replaced or live, asked, complete) if replaced or live else None
        if proof:
            return self._located([proof.span], len(found), complete, "named" if proof.fit else "alone")
        return self._located(ours, len(found), complete)

    def _located(
        self,
        spans: list[Span],
        total: int,
        complete: bool,
        reason: Reason | None = None,
        doubt: Doubt | None = None,
    ) -> Located:
        spans = sorted(spans, key=lambda span: not is_whole(self._text, span))
        return Located([self._page.in_source(span) for span in spans], total, complete, reason, doubt)

    def _matches(self, sought: Sought) -> _Matches:
        """Where a value is too common to list, the places around the item's key."""
        everywhere = _find(self._page, sought)
        if everywhere.complete or not self._records.anchors:
            return everywhere
        return _Matches(_find(self._page, sought, self._records.around_anchors(_AROUND_KEY)).spans, False)

    def _own_value(self, spans: list[Span], asked: _Asked, complete: bool) -> _Place | None:
        """The one that the page names best, or else the only one."""
        if not self._records.is_printed(asked.variant):
            return None
        records = {span: self._records.record(span.start, asked.variant)[0] for span in spans}
        if asked.variant:  # the other variants may well have the same value
            least = min(map(_size, records.values()))
            spans = [span for span in spans if _size(records[span]) == least]
        spans = sorted(spans, key=lambda span: _size(records[span]))
        places = [self._place(span, asked) for span in spans[:_WEIGHED]]
        best = [
            place
            for place in places
            if (complete or _size(place.record) < _AROUND_KEY)
            and self._is_a_value(place, asked, len(spans) == 1)
            and (place.fit >= Fit.SHOWN or len(spans) == 1 or self._is_best_named(place, places, len(spans)))
        ]
        top = max((place.fit for place in best), default=Fit.NONE)
        best = [
            place
            for place in best
            if place.fit == top and not (self._has_twin(place, asked) or self._has_rival(place, asked))
        ]
        # A page may well give its data twice, but of two things that it shows, one may be something else.
        return best[0] if len(best) == 1 or (best and top == Fit.DATA) else None

    def _is_best_named(self, place: _Place, places: list[_Place], total: int) -> bool:
        """The others are parts of some other text, and not called like the field."""
        others = [each for each in places if each is not place]
        return bool(place.fit) and total == len(places) and all(not each.fit for each in others)

    def _place(self, span: Span, asked: _Asked) -> _Place:
        record, between = self._records.record(span.start, asked.variant)
        slot = self._slot(span, between or [record], asked)
        return _Place(span, record, between, slot, slot.fit(asked.field))

    def _slot(self, span: Span, around: list[Block], asked: _Asked) -> Slot:
        currency = asked.sought.amount and asked.sought.amount.currency
        unsaid = [*self._records.names, *asked.variant, *([currency] if currency else [])]
        return slot_of(self._text, span, around, unsaid)

    def _is_a_value(self, place: _Place, asked: _Asked, is_only: bool) -> bool:
        """Of its own: not a part of a sentence, nor of something that the page sets apart."""
        slot, (start, end) = place.slot, place.span
        if _is_set_apart(place) and place.fit < Fit.DATA:
            return False
        if len(asked.sought.text) >= _PASSAGE:
            return True
        if slot.before and slot.before != asked.field:
            return False
        if slot.after:  # "incl. VAT" may follow the element, but so may "per kg"
            return is_only and place.fit >= Fit.SHOWN and self._text.startswith("</", end)
        if slot.is_data and place.between and place.record.name != "{":
            # Data away from the item's name may be about anything, unless the page's own tags declare it.
            return bool(place.fit) and place.between[0].name in ("meta", "link")
        return bool(place.fit) or not self._text[start:end].isdigit()  # bare digits may count anything

    def _is_in_a_card(self, place: _Place, asked: _Asked) -> bool:
        """One of several that are built alike, on a page that names the item elsewhere."""
        return bool(self._records.anchors) and len(place.between) > 1 and self._has_twin(place, asked)

    def _has_twin(self, place: _Place, asked: _Asked) -> bool:
        """Whether its record has another slot just like it, and so is a list and not one item."""
        slot, record, blocks = place.slot, place.record, self._records.blocks
        if not slot.opener:
            return False
        way = blocks.way_to(place.span.start, record)
        own = blocks.around(place.span.start)[:1]
        is_plain = not (slot.is_data or place.fit or any(name for _, name in way[: len(place.between)]))
        if is_plain and len(place.between) < 2 and not asked.sought.amount:
            return False  # any two paragraphs are alike
        for at in self._slots(slot.opener, record, own[0] if own and not slot.is_data else None):
            around = blocks.around(at)
            is_itself = at <= place.span.start < at + 3 if slot.is_data else around[:1] == own
            if is_itself or blocks.way_to(at, record) != way:
                continue
            twin = self._slot(Span(at, at), around[: max(len(place.between), 1)], asked)
            is_alike = twin.names == slot.names and twin.fit(asked.field) == place.fit
            if is_alike and not (is_plain and asked.sought.amount and not _A_NUMBER.match(self._text, at)):
                return True
        return False

    def _slots(self, opener: str, record: Block, like: Block | None) -> Iterator[int]:
        """Where their values begin. Those nearest to the block that they should be `like` come first."""
        pattern = re.compile(opener)
        middle = like.start if like else record.start
        before = [
            each.end() for each in pattern.finditer(self._text, max(record.start, middle - 50_000), middle)
        ]
        yield from before[: -_SLOTS - 1 : -1]
        yield from (each.end() for each in islice(pattern.finditer(self._text, middle, record.end), _SLOTS))

    def _has_rival(self, place: _Place, asked: _Asked) -> bool:
        """Whether the item has another slot with as good a claim to the field, whatever that holds."""
        start, end = place.record.start, place.record.end
        if not (asked.variant or place.slot.is_data):  # a rival need not stand as near to the item's name
            start, end = max(start - _AROUND_KEY, 0), end + _AROUND_KEY
        found = re.compile(self._rivals(place, asked)).finditer(self._page.lowered, start, end)
        return any(self._competes(Span(*each.span()), place, asked) for each in islice(found, _SLOTS))

    def _competes(self, span: Span, place: _Place, asked: _Asked) -> bool:
        record, between = self._records.record(span.start, asked.variant)
        inner = (between or [record])[0]
        if place.fit == Fit.DATA:
            if record is not place.record or len(between) >= len(place.between):
                return False
        elif span.overlaps(place.span) or inner.name == "style":
            return False
        elif (
            inner.has(place.span.start)
            and span.start < self._text.find(">", inner.start, inner.end)
            and inner.name not in "{["
        ):
            return False  # it names what the place is in
        if (
            not self._is_read(span)
            or self._is_struck(span.start)
            or self._records.is_anothers(span, asked.variant)
        ):
            return False
        content = max(self._text.find(">", inner.start, inner.end), inner.start)
        return inner.name in "{[" or not self._is_in_a_card(self._place(Span(content, content), asked), asked)

    def _rivals(self, place: _Place, asked: _Asked) -> str:
        """A pattern. The worse the page names a place, the more there is to compete with it."""
        name = r"[\s_-]?".join(map(re.escape, asked.field)) or "(?!)"
        if place.fit:
            return rf"""["']{name}(?=["']\s*:)""" if place.slot.is_data else rf"""=["']{name}(?=["'])"""
        named = rf"""{name}(?=[\w-]*["']?\s*[:=]|[^<>]{{0,200}}>)"""
        if not asked.sought.amount:
            return named
        printed = self._page.lowered[place.span.start : place.span.end]
        signs = re.split(r"\d(?:[\d.,' ]*\d)?", printed)
        alike = r"\d[\d.,' ]{0,20}".join(map(re.escape, signs))
        return rf"{named}|(?<=>)\s*+{alike}(?=\s*<)" if any(signs) else named

    def _is_read(self, span: Span) -> bool:
        """Not in a comment, nor in a part of a big page whose blocks are unknown."""
        index = bisect_right(self._comments, (span.start,))
        is_comment = index > 0 and span.start < self._comments[index - 1].end
        return not is_comment and self._records.blocks.covers(span.start)

    def _is_struck(self, at: int) -> bool:
        return is_struck(self._text, self._records.record(at)[1])

    @cached_property
    def _comments(self) -> list[Span]:
        return [Span(*found.span()) for found in _COMMENT.finditer(self._text)]

    def _by_change(
        self, spans: list[Span], value: Sought, source: str, other_value: Sought | None
    ) -> tuple[list[Span], list[Span]]:
        """Those where the other page has the other value, and those where it may have neither."""
        if source not in self._others:
            self._others[source] = PageText(source)
        other = self._others[source]
        kept, complete = _find(other, value)
        gone = _find(other, other_value).spans if other_value else []
        text, earlier = self._text, other.text
        left, replaced = spans, []
        for widths in _SURROUNDINGS:
            now = {span: _surroundings(text, span, widths) for span in left}
            had_old, had_new = (
                {_surroundings(earlier, span, widths) for span in each} for each in (gone, kept)
            )
            replaced += [span for span in left if now[span] in had_old]
            left = [span for span in left if now[span] not in had_old | had_new]
            paired = set(now.values())
            gone, kept = (
                [span for span in each if _surroundings(earlier, span, widths) not in paired]
                for each in (gone, kept)
            )
        return sorted(replaced), left if complete else [span for span in spans if span not in replaced]


def _find(page: PageText, sought: Sought, within: list[Span] | None = None) -> _Matches:
    stretches = within or [Span(0, len(page.text))]
    found, complete = [], True
    for finder in finders(page, sought):
        looks = list(islice((each for stretch in stretches for each in finder(stretch)), _LOOKS + 1))
        found += [span for span in looks if span]
        complete &= len(looks) <= _LOOKS
    return _Matches(merged(found), complete)


def _is_set_apart(place: _Place) -> bool:
    return any(block.name in _SET_APART for block in place.between)


def _size(block: Block) -> int:
    return block.end - block.start


def _surroundings(text: str, span: Span, widths: tuple[int, int]) -> tuple[str, str]:
    """A side of no width still has the rest of the value, so that "Save €20" is not where "€40" was."""
    before, after = (
        text[max(span.start - (widths[0] or 24), 0) : span.start],
        text[span.end : span.end + (widths[1] or 24)],
    )
    return before if widths[0] else _BOUNDS.split(before)[-1], after if widths[1] else _BOUNDS.split(after)[0]
