"""What scheduling would save and what it would cost in freshness, from the rates learned so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from scrapy_history.rules.schedule.change_rate import HostRate, freshness
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler


@dataclass(frozen=True, slots=True)
class Forecast:
    """For an average run, over the schedulable pages. Freshness is the share of time that a copy is right."""

    pages: int
    requests_saved: float
    bytes_saved: float
    freshness_now: float
    freshness_scheduled: float


def forecast(
    scheduler: Scheduler, pages: Iterable[tuple[str, PageSchedule, HostRate, int]]
) -> Forecast | None:
    """Each page comes with its address, its host's rate and the bytes that a check of it costs.

    Feeds, weights and pins are left out. None until there are pages, and a usual gap between runs.
    """
    gap = scheduler.run_gap
    if gap <= 0:
        return None
    count, requests_saved, bytes_saved, fresh_now, fresh_scheduled = 0, 0.0, 0.0, 0.0, 0.0
    for url, page, host, size in pages:
        decision = scheduler.decide(url, replace(page, in_step=False), host, FeedTrust(), page.checked_at)
        runs = max(1, math.ceil((decision.due_at - page.checked_at) / gap))
        count += 1
        requests_saved += 1 - 1 / runs
        bytes_saved += size * (1 - 1 / runs)
        fresh_now += freshness(decision.page.rate, gap)
        fresh_scheduled += freshness(decision.page.rate, runs * gap)
    if not count:
        return None
    return Forecast(count, requests_saved, bytes_saved, fresh_now / count, fresh_scheduled / count)
