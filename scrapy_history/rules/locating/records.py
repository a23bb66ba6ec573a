"""Which part of a page is an item's own record, and which parts are other items'."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from scrapy_history.rules.locating.blocks import Block, Blocks
from scrapy_history.rules.locating.matches import is_whole, names
from scrapy_history.rules.locating.page_text import Span, merged

# These bound the work on a big page: the occurrences of a name that are looked at, those that still tell
# something, and the characters whose blocks are read.
_LOOKS = 600
_NAMED = 60
_OUTLINED = 240_000
_DEPTH = 12
_IN_ENTRY = 8
# What introduces a value: its tag, its attribute or its JSON name.
_LEAD_IN = re.compile(r"""(?:<[^<>]*>[^<>"]{0,20}|[\w:-]+=["']?[^\s"'<>]*|"[^"]*"\s*:\s*"?)$""")

# Every link has an href, so that alone names nothing.
_NAMING = re.compile(r"""(?<!href)(?<!src)=|":|href=.+/.+""")
_ENDS_A_VALUE = re.compile('[<",]')
_Entries = dict[Block | None, list[tuple[str, int, list[tuple[str, str | None]]]]]
_LINK = re.compile(r"""<a\s[^<>]*?\bhref=["']?+(?![#"']|javascript:|mailto:|tel:)""", re.IGNORECASE)
_IN_QUERY = re.compile(r"""\?[^\s"'<>]*=$""")
_HEADING = re.compile("<h1", re.IGNORECASE)
_WHOLE_PAGE = ("html", "body", "main")


class Records:
    """Serves one item on one page. Its names only tell items apart: they rank no places of its own."""

    def __init__(self, text: str, key: Sequence[str], label: str | None) -> None:
        self._text = text
        self._key = key
        self._label = label
        self.names = [name for name in (*key, label) if name]
        self._page = Block("", 0, len(text), None)
        self._named: dict[str, list[Span]] = {}
        self._known_entries: dict[str, _Entries] = {}

    def record(self, at: int, variant: Sequence[str] = ()) -> tuple[Block, list[Block]]:
        """The smallest block around a place that names the item or variant, and the blocks in between."""
        anchors = self._occurrences(variant[0]) if variant else self.anchors or self._headings
        around = self.blocks.around(at)
        for index, block in enumerate(around):
            if _has_one(block, anchors):
                return block, around[:index]
        return self._page, around

    def is_printed(self, variant: Sequence[str]) -> bool:
        return all(map(self._occurrences, variant))

    def is_anothers(self, span: Span, variant: Sequence[str]) -> bool:
        return (
            self._is_in_another_line(span)
            or self._is_under_a_link(span)
            or any(self._has_another_name(span, name, True) for name in (*variant, *self.names))
            or any(self._has_another_name(span, name, False) for name in (*variant, *self._key))
        )

    def _is_in_another_line(self, span: Span) -> bool:
        """Of a text without markup, such as a CSV file."""
        return bool(self.anchors) and any(not block.name for block in self.record(span.start)[1])

    def _is_under_a_link(self, span: Span) -> bool:
        """A card leads to its own page before it gives a value. A box to buy from has its links after."""
        between = [block for block in self.record(span.start)[1] if block.name not in _WHOLE_PAGE]
        return bool(between and _LINK.search(self._text, between[-1].start, span.start))

    def _has_another_name(self, span: Span, name: str, in_list: bool) -> bool:
        """Whether a block around it has another name where the item has this one.

        `in_list`, that block and the item's own must be entries of one list, and be built alike.
        """
        occurrences = self._occurrences(name)
        for block in self.blocks.around(span.start) if occurrences else ():
            if _has_one(block, occurrences):
                break
            for lead_in, nth, way in self._entries(name).get(block.parent if in_list else None, ()):
                for at in self._after_each(lead_in, block)[slice(nth, nth + 1) if in_list else slice(None)]:
                    leads_to_span = at <= span.start and not _ENDS_A_VALUE.search(self._text, at, span.start)
                    if not leads_to_span and (not in_list or self.blocks.way_to(at, block) == way):
                        return True
        return False

    def _after_each(self, lead_in: str, block: Block) -> list[int]:
        found = re.compile(re.escape(lead_in)).finditer(self._text, block.start, block.end)
        return [each.end() for each in islice(found, _IN_ENTRY) if each.end() < block.end]

    def _entries(self, name: str) -> _Entries:
        """By each list that may have the item: what introduces the name there, the how-manyth, and the way.

        Under None are the introductions that name something, and so mean the same wherever they stand.
        """
        if name not in self._known_entries:
            entries = self._known_entries[name] = {}
            for at, _ in self._occurrences(name):
                if found := _LEAD_IN.search(self._text, max(at - 120, 0), at):
                    lead_in = found[0]
                    for block in self.blocks.around(at)[:_DEPTH]:
                        if block.may_be_entry:
                            nth = self._text.count(lead_in, block.start, found.start())
                            entry = lead_in, nth, self.blocks.way_to(at, block)
                            entries.setdefault(block.parent, []).append(entry)
                    if _NAMING.search(lead_in) and (lead_in, 0, []) not in entries.setdefault(None, []):
                        entries[None].append((lead_in, 0, []))
        return self._known_entries[name]

    def _occurrences(self, name: str) -> list[Span]:
        if name not in self._named:
            text = self._text
            found = sorted(islice(names(text, name), _LOOKS))
            if name == self._label or name.isdigit() or len(found) > _NAMED:
                # "Kettle" names this item, and "Kettle descaler" another.
                found = [span for span in found if is_whole(text, span)]
            # A link to another item may say where it came from.
            plain = [
                span for span in found if not _IN_QUERY.search(text, max(span.start - 120, 0), span.start)
            ]
            found = plain or found
            self._named[name] = found if len(found) <= _NAMED else []
        return self._named[name]

    @cached_property
    def anchors(self) -> list[Span]:
        return sorted(span for name in self.names for span in self._occurrences(name))

    @cached_property
    def _headings(self) -> list[Span]:
        return [Span(*found.span()) for found in islice(_HEADING.finditer(self._text), 1)]

    @cached_property
    def blocks(self) -> Blocks:
        size = len(self._text)
        if size <= _OUTLINED or not self.anchors:
            return Blocks(self._text, [Span(0, min(size, _OUTLINED))])
        return Blocks(self._text, self.around_anchors(_OUTLINED // 2 // len(self.anchors)))

    def around_anchors(self, reach: int) -> list[Span]:
        size = len(self._text)
        return merged(Span(max(start - reach, 0), min(end + reach, size)) for start, end in self.anchors)


def _has_one(block: Block, spans: list[Span]) -> bool:
    index = bisect_left(spans, (block.start,))
    return index < len(spans) and spans[index].start < block.end
