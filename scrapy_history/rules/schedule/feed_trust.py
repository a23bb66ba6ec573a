"""How far a host's sitemaps and feeds are believed, from what fetching their pages then showed."""

from dataclasses import dataclass
from typing import Literal

from scrapy_history.rules.schedule.change_rate import fade_to_later
from scrapy_history.rules.times import DAY

FeedLabel = Literal["none", "unknown", "trusted", "ignored"]

_HALF_LIFE = 14 * DAY
_FOLLOW_FROM = 0.3
_TRUSTED_UP_TO = 0.5
# Dates are often local time passed off as UTC, or cut to the day.
_DATE_SLACK = DAY


@dataclass(frozen=True, slots=True)
class FeedTrust:
    """Counts checks of pages that had a lastmod. Increments add with `+`, in any order."""

    hits: float = 0.0  # flagged, and changed
    bumps: float = 0.0  # flagged
    misses: float = 0.0  # not flagged, yet changed
    expected: float = 0.0  # the misses that a feed which knows nothing would have had
    as_of: int = 0

    def __add__(self, other: "FeedTrust") -> "FeedTrust":
        as_of, mine, theirs = fade_to_later(self.as_of, other.as_of, _HALF_LIFE)
        return FeedTrust(
            mine * self.hits + theirs * other.hits,
            mine * self.bumps + theirs * other.bumps,
            mine * self.misses + theirs * other.misses,
            mine * self.expected + theirs * other.expected,
            as_of,
        )

    @property
    def follows(self) -> bool:
        return (self.hits + 5) / (self.bumps + 10) >= _FOLLOW_FROM

    @property
    def unannounced(self) -> float:
        """The share of changes that the feed is not relied on to flag: 1 until it has earned trust."""
        if not self.follows:
            return 1.0
        return min(1.0, max((self.misses + 5) / (self.expected + 5), 5 / (self.hits + 5)))

    @property
    def label(self) -> FeedLabel:
        if not self.as_of:
            return "none"
        if not self.follows or (self.misses >= 5 and self.misses > 4 * self.hits):
            return "ignored"
        return "trusted" if self.unannounced <= _TRUSTED_UP_TO else "unknown"


def feed_check(*, flagged: bool, changed: bool, chance: float, now: int) -> FeedTrust:
    if flagged:
        return FeedTrust(hits=float(changed), bumps=1.0, as_of=now)
    return FeedTrust(misses=float(changed), expected=chance, as_of=now)


def believable(lastmod: int | None, now: int) -> int | None:
    """A date in the future counts as no date: one that moves with the clock would flag its page for ever."""
    return None if lastmod is None or lastmod > now + _DATE_SLACK else lastmod


def is_flagged(lastmod: int, stored: int | None, checked_at: int) -> bool:
    if stored is None:
        return lastmod > checked_at - _DATE_SLACK
    return lastmod != stored
