"""A page's source with its entities and JSON escapes decoded, and the way back to the source."""

import html
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

# JSON may lie in HTML or in more JSON, and HTML in JSON, so each kind of escape may be escaped again.
_ENTITY = r"(?:amp;){0,2}(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});"
_ESCAPE = re.compile(
    rf"(&{_ENTITY}|\\\\{{0,6}}+(?:u0026{_ENTITY}|[\"'/nrt]"
    r"|u[dD][89abAB][0-9a-fA-F]{2}\\{1,4}u[0-9a-fA-F]{4}|u[0-9a-fA-F]{4}))"
)
_BACKSLASHES = re.compile(r"\\+")
# No-break, narrow, thin and figure spaces.
_SPACES = "\xa0\u202f\u2009\u2007"


class Span(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


def merged(spans: Iterable[Span]) -> list[Span]:
    found: list[Span] = []
    for span in sorted(spans):
        if found and found[-1].overlaps(span):
            found[-1] = Span(found[-1].start, max(found[-1].end, span.end))
        else:
            found.append(span)
    return found


class PageText:
    """Tags stay in `text`. No parser serves here: lxml keeps no offsets, and html.parser is too slow."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._stored = _ESCAPE.split(source)
        self._decoded = self._stored.copy()
        self._decoded[1::2] = map(_unescaped, self._stored[1::2])
        self.text = "".join(self._decoded)
        for space in _SPACES:
            self.text = self.text.replace(space, " ")

    @cached_property
    def lowered(self) -> str:
        return lower(self.text)

    def in_source(self, span: Span) -> Span:
        stored, decoded = self._starts
        first, last = bisect_right(decoded, span.start) - 1, bisect_left(decoded, span.end)
        return Span(stored[first] + span.start - decoded[first], stored[last] - (decoded[last] - span.end))

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        stored, decoded = (accumulate(map(len, each), initial=0) for each in (self._stored, self._decoded))
        return list(stored), list(decoded)


def lower(text: str) -> str:
    """Of the same length, which only a dotted capital I would change."""
    return text.replace("İ", "i").lower()


@lru_cache(maxsize=8192)
def _unescaped(escape: str) -> str:
    if escape.startswith("\\"):
        escape = "'" if escape.endswith("'") else json.loads('"' + _BACKSLASHES.sub(r"\\", escape) + '"')
    while (plainer := html.unescape(escape)) != escape:
        escape = plainer
    return escape
