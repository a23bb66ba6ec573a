"""Whether what a feed or a listing says of a page would contradict a 304 for it.

A date or a value that moves in every run says nothing, so after one full fetch it must stand still to count.
"""

from typing import NamedTuple

from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import Check


class LastRequest(NamedTuple):
    """A page's latest request: why it was made, and the date and the callback's input that came with it."""

    why: int | None = None
    listed: int | None = None
    input: int | None = None
    check: Check | None = None


class Claim(NamedTuple):
    """`moved` and `moved_before` are about this request and the last. `unproven`: no full fetch followed."""

    moved: bool
    moved_before: bool
    unproven: bool

    def disputes(self, *, host_contradicted: bool) -> bool:
        return host_contradicted or not self.moved_before if self.moved else self.unproven


def date_claim(listed: int, last: LastRequest, fetched_at: int) -> Claim:
    """Dates cut to the day may lie before the fetch that they outdate, so any new date is news."""
    if last.listed is None:
        return Claim(listed > fetched_at, last.why == Why.FLAGGED, unproven=False)
    unproven = last.listed > fetched_at
    return Claim(listed != last.listed, unproven or last.why == Why.FLAGGED, unproven)


def input_claim(given: int, last: LastRequest, *, last_was_304: bool) -> Claim:
    moved_before = last.why == Why.OTHER_INPUT
    return Claim(last.input not in (None, given), moved_before, moved_before and last_was_304)
