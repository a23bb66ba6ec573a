"""Which of the places that have a value it came from. In doubt, none is chosen."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from scrapy_history.rules.locating.blocks import Block, Blocks
from scrapy_history.rules.locating.matches import Sought, finders, is_whole, names
from scrapy_history.rules.locating.page_text import PageText, Span

# "only": there is no other. "replaced": the previous page had the old value there. "new": it had the value
# in the other places, and not there. "others": the other places are other items'. The rest: it is nearest to
# that name of the item.
Reason = Literal["only", "replaced", "new", "others", "variant", "key", "label"]
# Why none of the places is proof. "others": they are other items'. "unchanged": the value changed, and they
# didn't. "aside": the only one is in a part that the page sets apart, without the item's name.
Doubt = Literal["others", "unchanged", "aside"]

_SET_APART = ("aside", "nav", "footer")
# These bound the work on a big page: the places looked at for one value, the occurrences of a name that
# still tell something, and the characters whose blocks are read.
_LOOKS = 600
_NAMED = 60
_OUTLINED = 240_000
_DEPTH = 12
_IN_ENTRY = 8
# In characters. Beyond this, a place doesn't stand by a name, whatever block they share.
_AROUND_KEY = 4000
# How many characters before and after a place must agree for it to be the same place in two pages.
_SURROUNDINGS = ((160, 160), (160, 0), (60, 60), (0, 160), (60, 0), (0, 60), (24, 24), (32, 0), (12, 12))
# What introduces a value: its tag, its attribute or its JSON name.
_LEAD_IN = re.compile(r"""(?:<[^<>]*>[^<>"]{0,20}|[\w:-]+=["']?[^\s"'<>]*|"[^"]*"\s*:\s*"?)$""")

# Every link has an href, so that alone names nothing.
_NAMING = re.compile(r"""(?<!href)(?<!src)=|":|href=.+/.+""")
_ENDS_A_VALUE = re.compile('[<",]')
_Entries = dict[Block | None, list[tuple[str, list[tuple[str, str | None]]]]]


@dataclass(frozen=True)
class Located:
    """`places` are spans of the source: the best of the `total` that have the value.

    If the search was not `complete`, there may be more.
    """

    places: list[Span]
    total: int
    reasons: list[Reason]
    complete: bool = True
    doubt: Doubt | None = None

    @property
    def is_proof(self) -> bool:
        return len(self.places) == 1 and bool(self.reasons)


class _Matches(NamedTuple):
    spans: list[Span]
    complete: bool


class Locator:
    """Serves one item on one page. `previous` is the page from before a change, if there was one."""

    def __init__(self, source: str, previous: str | None, key: Sequence[str], label: str | None) -> None:
        self._page = PageText(source)
        self._previous_source = previous
        self._key = key
        self._label = label
        self._named: dict[str, list[Span]] = {}
        self._known_entries: dict[str, _Entries] = {}

    def locate(
        self, sought: Sought, variant: Sequence[str] = (), changed: bool = False, old: Sought | None = None
    ) -> Located:
        found, complete = self._matches(self._page, sought)
        own = [*variant, *self._key]
        ours = [span for span in found if not any(self._is_anothers(span, name, True) for name in own)]
        if found and not ours:
            return self._located(found, len(found), [], complete, "others")
        replaced, new = self._by_change(ours, sought, old) if changed and complete and ours else ([], ours)
        if ours and not (replaced or new):
            return self._located(ours, len(found), [], complete, "unchanged")
        if len(ours) == 1 and not replaced and self._is_set_apart(ours[0], variant):
            return self._located(ours, len(found), [], complete, "aside")
        if len(found) < 2 and complete:
            return self._located(found, len(found), ["only"] if found else [], complete)
        near, reasons = self._by_names(ours, variant, sought.text)
        if not reasons and len(ours) < len(found):
            reasons = ["others"]
        elif not (reasons or complete) and len(near) == 1 and self._shares_an_entry(near[0]):
            reasons = ["key"]
        if len(moved := replaced or new) < len(ours):
            if both := [span for span in near if span in moved]:
                near, reasons = both, ["replaced" if replaced else "new", *reasons]
            else:
                near, reasons = sorted([*near, *moved]), []  # the evidence is at odds
        return self._located(near, len(found), reasons, complete)

    def _located(
        self, spans: list[Span], total: int, reasons: list[Reason], complete: bool, doubt: Doubt | None = None
    ) -> Located:
        spans = sorted(spans, key=lambda span: not is_whole(self._page.text, span))
        return Located([self._page.in_source(span) for span in spans], total, reasons, complete, doubt)

    def _matches(self, page: PageText, sought: Sought) -> _Matches:
        """Where a value is too common to list, the places around the item's key."""
        everywhere = _find(page, sought, [Span(0, len(page.text))])
        if everywhere.complete or page is not self._page or not self._anchors:
            return everywhere
        return _Matches(_find(page, sought, self._around_anchors(_AROUND_KEY)).spans, complete=False)

    def _by_names(
        self, spans: list[Span], variant: Sequence[str], text: str
    ) -> tuple[list[Span], list[Reason]]:
        reasons: list[Reason] = []
        steps: list[tuple[Reason, str]] = [("variant", name) for name in variant]
        steps += [("key", name) for name in self._key]
        labelled = _tightest(self._nearest(spans, self._label), len(spans)) if self._label != text else []
        for reason, name in steps:
            groups = _tightest(self._nearest(spans, name), len(spans))
            if groups and reason == "key":
                # A code in the small print may stand nearer to another product than the heading does.
                groups = _tightest([*groups, *(group for group in labelled if group < {*spans})], len(spans))
            near = sorted(set().union(*groups)) or spans
            near = [span for span in near if not self._is_anothers(span, name, False)] or near
            if len(near) < len(spans):
                spans, reasons = near, [*reasons, reason]
        if not reasons and 0 < len(near := sorted(set().union(*labelled))) < len(spans):
            return near, ["label"]
        return spans, list(dict.fromkeys(reasons))

    def _is_set_apart(self, span: Span, variant: Sequence[str]) -> bool:
        named = [*self._anchors, *(each for name in variant for each in self._occurrences(name))]
        return any(
            block.name in _SET_APART and not any(block.start <= at < block.end for at, _ in named)
            for block in self._blocks.around(span.start)
        )

    def _shares_an_entry(self, span: Span) -> bool:
        """With the key, in a block so small that all its places were listed."""
        keys = [at for name in self._key for at, _ in self._occurrences(name)]
        small = [block for block in self._blocks.around(span.start) if block.end - block.start < _AROUND_KEY]
        return any(block.start <= at < block.end for block in small for at in keys)

    def _nearest(self, spans: list[Span], name: str | None) -> list[frozenset[Span]]:
        """For each occurrence of the name, those in the smallest block around it that has any."""
        groups, is_near = [], False
        for occurrence in self._occurrences(name) if name and spans else ():
            for block in self._blocks.around(occurrence.start):
                first, last = (bisect_left(spans, (at,)) for at in (block.start, block.end))
                if last > first:
                    groups.append(frozenset(spans[first:last]))
                    is_near |= any(abs(at - occurrence.start) < _AROUND_KEY for at, _ in spans[first:last])
                    break
        return groups if is_near else []

    def _is_anothers(self, span: Span, name: str, surely: bool) -> bool:
        """Whether a block around it has another name where the item has this one.

        It `surely` is if that block and the item's own are entries of one list, and are built alike.
        """
        occurrences = self._occurrences(name)
        for block in self._blocks.around(span.start) if occurrences else ():
            index = bisect_left(occurrences, (block.start,))
            if index < len(occurrences) and occurrences[index].start < block.end:
                break
            for lead_in, way in self._entries(name).get(block.parent if surely else None, ()):
                for at in self._after_each(lead_in, block):
                    leads_to_span = at <= span.start and not _ENDS_A_VALUE.search(
                        self._page.text, at, span.start
                    )
                    if not leads_to_span and (not surely or self._blocks.way_to(at, block) == way):
                        return True
        return False

    def _after_each(self, lead_in: str, block: Block) -> list[int]:
        found = re.compile(re.escape(lead_in)).finditer(self._page.text, block.start, block.end)
        return [each.end() for each in islice(found, _IN_ENTRY) if each.end() < block.end]

    def _entries(self, name: str) -> _Entries:
        """By each list that may have the item: what introduces the name there, and the way to it.

        Under None are the introductions that name something, and so mean the same wherever they stand.
        """
        if name not in self._known_entries:
            entries = self._known_entries[name] = {}
            for at, _ in self._occurrences(name):
                if lead_in := _lead_in(self._page.text, at):
                    for block in self._blocks.around(at)[:_DEPTH]:
                        if block.may_be_entry:
                            entries.setdefault(block.parent, []).append(
                                (lead_in, self._blocks.way_to(at, block))
                            )
                    if _NAMING.search(lead_in) and (lead_in, []) not in entries.setdefault(None, []):
                        entries[None].append((lead_in, []))
        return self._known_entries[name]

    def _by_change(self, spans: list[Span], new: Sought, old: Sought | None) -> tuple[list[Span], list[Span]]:
        """Those where the previous page had the old value, and those where it may have had neither."""
        if self._previous is None:
            return [], spans
        kept, complete = self._matches(self._previous, new)
        gone = self._matches(self._previous, old).spans if old else []
        text, earlier = self._page.text, self._previous.text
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
        return sorted(replaced), left if complete else spans

    def _occurrences(self, name: str) -> list[Span]:
        if name not in self._named:
            found = sorted(islice(names(self._page.text, name), _LOOKS))
            if name == self._label or name.isdigit() or len(found) > _NAMED:
                # "Kettle" names this item, and "Kettle descaler" another.
                found = [span for span in found if is_whole(self._page.text, span)]
            self._named[name] = found if len(found) <= _NAMED else []
        return self._named[name]

    @cached_property
    def _previous(self) -> PageText | None:
        return None if self._previous_source is None else PageText(self._previous_source)

    @cached_property
    def _anchors(self) -> list[Span]:
        return sorted(span for name in (*self._key, self._label) if name for span in self._occurrences(name))

    @cached_property
    def _blocks(self) -> Blocks:
        size = len(self._page.text)
        if size <= _OUTLINED or not self._anchors:
            return Blocks(self._page.text, [Span(0, min(size, _OUTLINED))])
        return Blocks(self._page.text, self._around_anchors(_OUTLINED // 2 // len(self._anchors)))

    def _around_anchors(self, reach: int) -> list[Span]:
        size = len(self._page.text)
        return _merged(Span(max(start - reach, 0), min(end + reach, size)) for start, end in self._anchors)


def _find(page: PageText, sought: Sought, stretches: list[Span]) -> _Matches:
    found, complete = [], True
    for finder in finders(page, sought):
        looks = list(islice((each for stretch in stretches for each in finder(stretch)), _LOOKS + 1))
        found += [span for span in looks if span]
        complete &= len(looks) <= _LOOKS
    return _Matches(_merged(found), complete)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and merged[-1].overlaps(span):
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def _tightest(groups: Iterable[frozenset[Span]], total: int) -> list[frozenset[Span]]:
    """A group that has them all tells nothing, and one that has another in it tells less than that."""
    telling = {group for group in groups if len(group) < total}
    return [group for group in telling if not any(other < group for other in telling)]


def _lead_in(text: str, at: int) -> str:
    found = _LEAD_IN.search(text, max(at - 120, 0), at)
    return found[0] if found else ""


def _surroundings(text: str, span: Span, widths: tuple[int, int]) -> tuple[str, str]:
    return text[max(span.start - widths[0], 0) : span.start], text[span.end : span.end + widths[1]]
