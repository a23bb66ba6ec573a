"""Policies: how long to leave a page alone. The scheduler adds the floor, the ceiling and the spread."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass(slots=True)
class PageStats:
    """What a policy knows about a page. Rates are changes a day, and always above zero."""

    url: str
    rate: float
    recent_rate: float  # forgets faster, so it follows bursts
    weight: float  # the request's history_weight
    unannounced: float  # the share of changes that no trusted feed would flag; 1 without a feed
    checks: int
    changed_checks: int
    backoff_days: float  # starts at 1, halves on a change and grows by half otherwise


class Policy(ABC):
    """Subclass this, and name the class in HISTORY_SCHEDULE."""

    @abstractmethod
    def interval_days(self, page: PageStats) -> float:
        """Days from one check to the next. It is asked often, so keep it quick and free of side effects."""


@dataclass(frozen=True)
class Freshness(Policy):
    """Keeps copies right for as much of the time as possible, so it doesn't chase the fastest pages."""

    scale: float = 1.0

    def interval_days(self, page: PageStats) -> float:
        return self.scale / math.sqrt(page.weight * page.unannounced * page.rate)


@dataclass(frozen=True)
class Events(Policy):
    """Catches as many separate changes as possible."""

    scale: float = 0.3

    def interval_days(self, page: PageStats) -> float:
        return self.scale / (page.weight * page.unannounced * page.recent_rate)


@dataclass(frozen=True)
class Multiplicative(Policy):
    def interval_days(self, page: PageStats) -> float:
        return page.backoff_days / page.weight


POLICIES: dict[str, type[Policy]] = {
    "freshness": Freshness,
    "events": Events,
    "multiplicative": Multiplicative,
}
