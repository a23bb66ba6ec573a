"""How often pages change, learned from checks that only tell whether they did. Rates are changes a day."""

import math
from dataclasses import dataclass

from scrapy_history.rules.times import DAY


def fade(elapsed: int, half_life: int) -> float:
    return math.exp2(-elapsed / half_life)


def fade_to_later(one: int, other: int, half_life: int) -> tuple[int, float, float]:
    """The later of two times, and what a count made at each is worth by then.

    Counters that are added this way give the same sum in any order, so each process can gather an
    increment of its own and add it to a shared row.
    """
    later = max(one, other)
    return later, fade(later - one, half_life), fade(later - other, half_life)


@dataclass(frozen=True, slots=True)
class HostRate:
    """Changes found and page-days checked on a host: the prior for its pages. Increments add with `+`."""

    changes: float = 0.0
    days: float = 0.0
    as_of: int = 0

    def __add__(self, other: "HostRate") -> "HostRate":
        as_of, mine, theirs = fade_to_later(self.as_of, other.as_of, 60 * DAY)
        return HostRate(
            mine * self.changes + theirs * other.changes, mine * self.days + theirs * other.days, as_of
        )

    @property
    def rate(self) -> float:
        return (self.changes + 1) / (self.days + 7)


@dataclass(frozen=True, slots=True)
class Calibration:
    """Changes found on pages that had been left alone, beside those that their rates foretold.

    Most pages have too few changes to learn much from, so their rates err alike. Increments add with `+`.
    """

    found: float = 0.0
    foretold: float = 0.0
    as_of: int = 0

    def __add__(self, other: "Calibration") -> "Calibration":
        as_of, mine, theirs = fade_to_later(self.as_of, other.as_of, 60 * DAY)
        return Calibration(
            mine * self.found + theirs * other.found, mine * self.foretold + theirs * other.foretold, as_of
        )

    @property
    def factor(self) -> float:
        return (self.found + 10) / (self.foretold + 10)

    @property
    def caution(self) -> float:
        """By how much rates may be too low while few changes have been found. Only checks would show it."""
        return (self.found + 3) / (self.found + 1)


@dataclass(frozen=True, slots=True)
class Estimator:
    half_life: int
    prior: float  # how many changes the host's rate counts for

    def rate(self, changes: float, days: float, host_rate: float) -> float:
        return (changes + self.prior) / (days + self.prior / host_rate)

    def learn(
        self, changes: float, days: float, host_rate: float, gap: int, changed: bool
    ) -> tuple[float, float]:
        kept = fade(gap, self.half_life)
        found = 0.0
        if changed:
            # A check can't tell one change from several, so it counts the number to expect given one.
            expected = self.rate(changes, days, host_rate) * gap / DAY
            found = expected / -math.expm1(-expected)
        return kept * changes + found, kept * days + gap / DAY


STEADY = Estimator(half_life=60 * DAY, prior=0.5)
RECENT = Estimator(half_life=14 * DAY, prior=0.25)


def chance_of_change(rate: float, gap: float) -> float:
    return -math.expm1(-rate * gap / DAY)


def freshness(rate: float, interval: float) -> float:
    """The share of the time for which a copy that is renewed at this interval is right."""
    expected = rate * interval / DAY
    return -math.expm1(-expected) / expected if expected > 0 else 1.0


def changes_per_interval(checks: int, changed_checks: int) -> float:
    """Cho and Garcia-Molina's estimate for evenly spaced checks ("Estimating frequency of change", 2003)."""
    return math.log((checks + 0.5) / (checks - changed_checks + 0.5))
