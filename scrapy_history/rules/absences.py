"""When a page has failed, when a missing item is unknown, and when absences make a removal."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.rules.times import DAY

# A page that gives this many items is a listing, whether or not it links on.
SEVERAL = 3
# A start request that no run has made for this long no longer holds back a removal.
RETIRED_AFTER = 45 * DAY

_GONE = (404, 410)
_OUTCOMES = {
    Outcome.UNFINISHED: "it never finished",
    Outcome.DOWNLOAD_ERROR: "download error",
    Outcome.ROBOTS: "blocked by robots.txt",
    Outcome.EXCEPTION: "its callback raised an exception",
}
_NO_WORD = Flag.CARRIED | Flag.CACHED | Flag.INLINE_FAILED
_SUSPECT = _NO_WORD | Flag.CHALLENGE | Flag.TRUNCATED


class Answer(NamedTuple):
    """What a run got from a page."""

    page: int
    parent: int | None
    source: int
    status: int | None
    outcome: int
    flags: int
    items: int
    leads: int
    body: int | None
    input: int | None
    leg: int

    @property
    def is_listing(self) -> bool:
        return self.items >= SEVERAL or (self.leads > 0 and not self.items)

    @property
    def is_gone(self) -> bool:
        return self.outcome == Outcome.ANSWERED and self.status in _GONE

    @property
    def lists_nothing(self) -> bool:
        """By the server's own word, which a blank page is not."""
        return self.is_gone or bool(self.flags & Flag.EMPTY_LIST)

    @property
    def is_bare(self) -> bool:
        """A plain 200 that gave nothing."""
        plain = self.outcome == Outcome.ANSWERED and self.status == 200 and not self.flags & _SUSPECT
        return plain and not self.items and not self.leads

    @property
    def is_silent(self) -> bool:
        """Not failed, yet no word on what lies behind it."""
        return self.outcome in (Outcome.IGNORED, Outcome.UNSTORED) or bool(self.flags & _NO_WORD)


def is_failure(status: int | None) -> bool:
    return status is not None and status >= 400 and status not in _GONE


def why_failed(now: Answer, was_listing: bool, gave_anything: bool, was_gone: bool) -> str | None:
    if now.outcome != Outcome.ANSWERED:
        return _OUTCOMES.get(Outcome(now.outcome))
    believed = was_gone and now.lists_nothing and now.parent is not None
    if now.is_gone:
        return f"status {now.status} on a listing" if was_listing and not believed else None
    if is_failure(now.status):
        return f"status {now.status}"
    if now.flags & Flag.TRUNCATED:
        return "its body was cut short"
    if now.flags & Flag.CHALLENGE and (gave_anything or now.items):
        return "it looks like a captcha or a block page"
    if was_listing and not now.items and not now.leads and not believed:
        return "it led to pages or items before, and now yields nothing"
    return None


def hides(now: Answer, then: Answer, own: bool, was_gone: bool) -> bool:
    """Whether a page on the path that last led to an item keeps this run from telling if it is there."""
    was_listing = then.items >= SEVERAL or (then.leads > 0 and not (own and now.is_gone)) or not own
    return now.is_silent or why_failed(now, was_listing, True, was_gone) is not None


def own_page_hides(now: Answer, then: Answer, gave_keyless: bool, other_extractor: bool) -> bool:
    if gave_keyless or now.flags & (Flag.LOSSY | Flag.UNTRACKED):
        return True
    return other_extractor and now.body is not None and (now.body, now.input) == (then.body, then.input)


class Absence(NamedTuple):
    started_at: int
    ended_at: int
    covers: Callable[[int], bool]  # whether its run made a given start request


def removal_date(
    absences: Sequence[Absence], last_present: int, sources: Collection[int], remove_after: int
) -> int | None:
    """The date of the item's removal, once each of the sources that reach it has missed it often enough."""
    since = sorted((a for a in absences if a.started_at > last_present), key=lambda a: a[:2])
    if since and all(_count(a for a in since if a.covers(source)) >= remove_after for source in sources):
        return since[0].started_at
    return None


def _count(absences: Iterable[Absence]) -> int:
    """Runs that overlap saw the same glitch, so they count once."""
    counted, free_from = 0, None
    for absence in absences:
        if free_from is None or absence.started_at > free_from:
            counted, free_from = counted + 1, absence.ended_at
    return counted
