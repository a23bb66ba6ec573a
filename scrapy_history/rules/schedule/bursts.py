"""Telling a burst of changes on a host, such as a new template or a sale, from chance."""

import math
from dataclasses import dataclass, replace

from scrapy_history.rules.schedule.change_rate import STEADY

_DEVIATIONS = 4
# On a large host, a slight error in the rates is many deviations.
_LEAST_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Surprise:
    """How many checks found a change, beside how many were expected to. Increments add with `+`."""

    checks: int = 0
    changed: int = 0
    expected: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Surprise") -> "Surprise":
        return Surprise(
            self.checks + other.checks,
            self.changed + other.changed,
            self.expected + other.expected,
            self.variance + other.variance,
        )

    @property
    def share(self) -> float:
        """Of the pages that were expected to be unchanged, those that had changed."""
        excess = self.changed - self.expected
        return excess / (self.checks - self.expected) if excess > 0 else 0.0

    @property
    def is_burst(self) -> bool:
        beyond_chance = self.changed - self.expected > _DEVIATIONS * math.sqrt(self.variance + 1)
        return beyond_chance and self.share >= _LEAST_SHARE


@dataclass(frozen=True, slots=True)
class Bursts:
    """A host's latest burst, and the signs of another."""

    at: int = 0  # the start of the run that found it
    found: Surprise = Surprise()
    recurs: bool = False
    signs: Surprise = Surprise()
    as_of: int = 0

    def outdates(self, checked_at: int, now: int) -> bool:
        return checked_at < self.at <= now

    def after_run(self, seen: Surprise, started_at: int) -> "Bursts":
        """Signs add up while they last, since one run may check too few of the host's pages to tell."""
        signs = self.signs + seen
        for found in (seen, signs):
            if found.is_burst:
                recurs = bool(self.at) and started_at - self.at < STEADY.half_life
                return Bursts(started_at, found, recurs, as_of=started_at)
        return replace(self, signs=signs if signs.share >= _LEAST_SHARE else Surprise(), as_of=started_at)

    @property
    def reason(self) -> str:
        found = self.found
        return (
            f"{found.changed:,} of {found.checks:,} quiet pages had changed, "
            f"where {found.expected:,.0f} were expected to"
        )


NO_BURSTS = Bursts()
