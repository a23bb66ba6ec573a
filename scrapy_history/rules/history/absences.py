"""When a page has failed, when a missing item is unknown, and when absences make a removal."""

from collections.abc import Callable, Collection, Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from scrapy_history.rules.terms import Doubt, Flag, Outcome
from scrapy_history.rules.times import DAY

# A page that gives this many items is a listing, whether or not it links on.
SEVERAL = 3
# A start request that no run has made for this long no longer holds back a removal.
RETIRED_AFTER = 45 * DAY

GONE = (404, 410)
MOVED_FOR_GOOD = (301, 308)
REFRESH = "meta refresh"  # as Scrapy names that reason for a redirect
# These blame the request, as some APIs do past a list's last page. They say nothing of load or access.
OUT_OF_RANGE = (400, 416, 422)
# Once one of these is believed, its list has ended there.
MAY_BE_EMPTY = (Doubt.EMPTIED, Doubt.BARREN)
_OUTCOMES = {
    Outcome.UNFINISHED: "it never finished",
    Outcome.DOWNLOAD_ERROR: "download error",
    Outcome.ROBOTS: "blocked by robots.txt",
    Outcome.EXCEPTION: "its callback raised an exception",
}
_DOUBTS = {
    Doubt.CUT: "its body was cut short",
    Doubt.WALL: "a captcha, a login or an error stands in its place",
    Doubt.STRANGE: "it is unlike the page that it was, and unlike its host's other pages",
    Doubt.HOLLOW: "its own content has gone from the site's frame; the next run will tell",
    Doubt.TWIN: "several pages have lost their own content at once; that is believed after three days",
    Doubt.ODD: "it is unlike what was expected there; that is believed after three days",
    Doubt.RELOADED: "a waiting room reloaded it, which turned its POST into a GET",
    Doubt.BARREN: "it still has its content, and the spider now takes nothing from it",
    Doubt.EMPTIED: "it was a listing, and has nothing left for the spider; that is believed after three days",
    Doubt.LONE: "it is unlike the page that it was and its host's others; that is believed after 45 days",
}
_NO_NEWS = Flag.NOT_DUE | Flag.CACHED | Flag.INLINE_FAILED
_SUSPECT = _NO_NEWS | Flag.CHALLENGE | Flag.TRUNCATED


def is_listing(items: Any, links: Any) -> Any:
    """By how many of each a page gave. Written with `|` and `&`, so that it takes SQL columns too."""
    return (items >= SEVERAL) | ((items == 0) & (links > 0))


class Answer(NamedTuple):
    """What a run got from a page."""

    page: int
    parent: int | None
    source: int
    status: int | None
    outcome: int
    flags: int
    items: int
    links: int
    body: int | None
    input: int | None
    process: int
    redirects: int | None = None
    doubt: int | None = None

    @property
    def is_listing(self) -> bool:
        return bool(is_listing(self.items, self.links))

    @property
    def gave(self) -> bool:
        return bool(self.items or self.links)

    @property
    def is_gone(self) -> bool:
        return self.outcome == Outcome.ANSWERED and (self.status in GONE or self.doubt == Doubt.END)

    @property
    def lists_nothing(self) -> bool:
        """By the server's own word, which a blank page is not."""
        return self.is_gone or bool(self.flags & Flag.EMPTY_LIST)

    @property
    def seemed_empty(self) -> bool:
        return self.lists_nothing or self.doubt in MAY_BE_EMPTY

    @property
    def is_bare(self) -> bool:
        """It gave nothing, and may be a page past its list's last."""
        plain = self.outcome == Outcome.ANSWERED and not self.flags & _SUSPECT and not self.doubt
        return plain and self.status in (200, *OUT_OF_RANGE) and not self.gave

    @property
    def was_refused(self) -> bool:
        """The answer came, and didn't get past the downloader middlewares."""
        return self.outcome == Outcome.IGNORED and self.status is not None

    @property
    def was_withheld(self) -> bool:
        """Silent through a failure, its own or that of an inline download."""
        return self.was_refused or bool(self.flags & Flag.INLINE_FAILED)

    @property
    def is_silent(self) -> bool:
        """Not failed, yet no news of what lies behind it."""
        return self.outcome in (Outcome.IGNORED, Outcome.UNSTORED) or bool(self.flags & _NO_NEWS)


def is_failure(status: int | None) -> bool:
    return status is not None and status >= 400 and status not in GONE


def why_failed(now: Answer, was_listing: bool, gave_anything: bool, was_gone: bool) -> str | None:
    if now.was_refused and gave_anything:
        return "a middleware or a page object refused its answer, or raised an exception"
    if now.outcome != Outcome.ANSWERED:
        return _OUTCOMES.get(Outcome(now.outcome))
    believed = was_gone and now.lists_nothing and (now.parent is not None or now.doubt == Doubt.END)
    # A blank page or a 404 may be a glitch. The very error with which the list used to end is none.
    believed |= now.doubt == Doubt.END and now.status in OUT_OF_RANGE
    if now.is_gone:
        what = "it answers as the page past its list's last did" if now.doubt == Doubt.END else None
        return (what or f"status {now.status} on a listing") if was_listing and not believed else None
    if is_failure(now.status):
        return f"status {now.status}"
    if now.flags & Flag.TRUNCATED:
        return _DOUBTS[Doubt.CUT]
    if now.doubt:
        return _DOUBTS[Doubt(now.doubt)]
    if now.flags & Flag.CHALLENGE and (gave_anything or now.items):
        return "it was taken for a block page"
    if was_listing and not now.gave and not believed:
        return "it led to pages or items before, and now yields nothing"
    return None


class Obstacle(IntEnum):
    """What keeps a run from telling whether a missing item is there. The greatest counts."""

    NONE = 0
    SILENCE = 1
    EXTRACTOR = 2
    FAILURE = 3


def obstacle_on_path(now: Answer, then: Answer, own: bool, was_gone: bool) -> Obstacle:
    """Of a page on the path that last led to the item."""
    # Wider than a listing: whatever led on can hide items, unless it is the item's own page and is gone.
    led_to_others = then.items >= SEVERAL or (then.links > 0 and not (own and now.is_gone)) or not own
    if now.is_silent:
        return Obstacle.FAILURE if now.was_withheld else Obstacle.SILENCE
    return Obstacle.FAILURE if why_failed(now, led_to_others, True, was_gone) else Obstacle.NONE


def obstacle_on_own_page(now: Answer, then: Answer, gave_keyless: bool, other_extractor: bool) -> Obstacle:
    # Where a product now redirects to its category, the spider finds no key there.
    if (gave_keyless and now.redirects in (None, then.redirects)) or now.flags & (
        Flag.LOSSY | Flag.UNTRACKED
    ):
        return Obstacle.SILENCE
    unchanged = now.body is not None and (now.body, now.input) == (then.body, then.input)
    return Obstacle.EXTRACTOR if other_extractor and unchanged else Obstacle.NONE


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
