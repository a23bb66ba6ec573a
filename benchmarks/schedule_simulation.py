"""Drives the scheduling rules through runs over pages whose times of change are known."""

import csv
import math
import random
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist, fmean

from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.rules.schedule.policies import Freshness
from scrapy_history.rules.schedule.run_review import RunReview
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler, usual_gap
from scrapy_history.rules.schedule.target import Estimate, estimate, scale_for
from scrapy_history.rules.times import DAY, MINUTE, SECOND

DAYS = 730
START = 1_724_284_800 * SECOND
Changes = Mapping[str, Sequence[int]]
Sitemap = Callable[[Sequence[int], int], int]
SITEMAPS: dict[str, Sitemap] = {
    "honest": lambda past_changes, now: past_changes[-1] if past_changes else 0,
    "stamps everything": lambda past_changes, now: now,
    "never changes": lambda past_changes, now: 0,
}


@dataclass
class Outcome:
    fetched: list[list[str]] = field(default_factory=list)  # the pages that each run asked for
    right: list[float] = field(default_factory=list)  # the share of pages, when each run ended
    estimates: list[Estimate] = field(default_factory=list)  # of the same, with a target
    bursts: list[int] = field(default_factory=list)  # the runs that found one
    requests: int = 0  # with first visits, and one for the sitemap in each run that has one
    caught: int = 0  # checks that found their page changed
    freshness: float = 1.0  # the share of all page-time for which the stored copy was right


def simulate(
    changes: Changes,
    runs: Sequence[int],
    scheduler: Scheduler,
    *,
    target: float | None = None,
    sitemap: Sitemap | None = None,
    host_of: Callable[[str], str] = lambda url: "",
) -> Outcome:
    """`changes` has each page's sorted change times, and `runs` the runs' starts, all in microseconds.

    A page's name seeds its spread: to match a real crawl, name pages by their addresses.
    """
    crawler, outcome, stale = _Crawler(changes, scheduler, target, sitemap, host_of), Outcome(), 0
    for number, now in enumerate(runs):
        was_stale = crawler.stale_since(now)
        stale += sum(now - max(since, runs[number - 1]) for since in was_stale.values())
        fetched = crawler.run(now, usual_gap(runs[max(0, number - 10) : number + 1]), was_stale)
        caught = sum(url in was_stale for url in fetched)
        outcome.fetched.append(fetched)
        outcome.right.append(1 - (len(was_stale) - caught) / len(changes))
        outcome.requests += len(fetched) + (sitemap is not None)
        outcome.caught += caught
        outcome.bursts += [number for trust in crawler.hosts.values() if trust.bursts.at == now]
        if found := crawler.estimate(now, set(fetched)):
            outcome.estimates.append(found)
    outcome.freshness = 1 - stale / max(1, len(changes) * (runs[-1] - runs[0]))
    return outcome


class _Crawler:
    """Takes the steps of `Plan` and the learner, with dicts for a store."""

    def __init__(
        self,
        changes: Changes,
        scheduler: Scheduler,
        target: float | None,
        sitemap: Sitemap | None,
        host_of: Callable[[str], str],
    ) -> None:
        self._changes, self._scheduler, self._target, self._sitemap = changes, scheduler, target, sitemap
        self._host_of = {url: host_of(url) for url in changes}
        self._pages: dict[str, PageSchedule] = {}
        self._lastmods: dict[str, int] = {}
        self.hosts: defaultdict[str, HostTrust] = defaultdict(HostTrust)

    def stale_since(self, now: int) -> dict[str, int]:
        changes, pages = self._changes, self._pages.items()
        return {url: at for url, page in pages if (at := _first_change(changes[url], page.checked_at, now))}

    def run(self, now: int, gap: int, changed: Mapping[str, int]) -> list[str]:
        self._scheduler = replace(self._scheduler, run_gap=gap)
        if self._target is not None:
            pages = ((self._decide(url, now), False) for url in self._pages)
            scale = scale_for(self._target, self._scheduler, pages, 0)
            self._scheduler = replace(self._scheduler, policy=Freshness(scale))
        if self._sitemap:
            for url, times in self._changes.items():
                self._lastmods[url] = self._sitemap(times[: bisect_right(times, now)], now)
        due = [url for url in self._changes if url not in self._pages or self._decide(url, now).due]
        self._learn(due, now, changed)
        return due

    def estimate(self, now: int, fetched: set[str]) -> Estimate | None:
        pages = ((self._decide(url, now), Why.DUE if url in fetched else Why.NOT_DUE) for url in self._pages)
        target = self._target
        return None if target is None else estimate(target, self._scheduler, pages, 0, budgeted=False)

    def _decide(self, url: str, now: int) -> Decision:
        host, page, lastmod = self.hosts[self._host_of[url]], self._pages[url], self._lastmods.get(url)
        return self._scheduler.decide(
            url, page, host.rate, host.feed, now, lastmod=lastmod, bursts=host.bursts
        )

    def _learn(self, due: list[str], now: int, changed: Mapping[str, int]) -> None:
        scheduler, review = self._scheduler, RunReview(self._scheduler, now)
        before = defaultdict(HostTrust, self.hosts)
        for url in due:
            name, lastmod = self._host_of[url], self._lastmods.get(url)
            if (page := self._pages.get(url)) is None:
                self._pages[url] = scheduler.first_visit(now, lastmod=lastmod)
                continue
            host, found = before[name], url in changed
            learned = scheduler.learn(
                page, host.rate, now, changed=found, lastmod=lastmod, bursts=host.bursts
            )
            if scheduler.follows_bursts:
                review.see(name, host, page, now, found, lastmod)
            self._pages[url], so_far = learned.page, self.hosts[name]
            self.hosts[name] = replace(
                so_far, rate=so_far.rate + learned.host, feed=so_far.feed + learned.feed
            )
        bursts, calibration = review.conclude(self.hosts)
        for name, each in bursts.items():
            self.hosts[name] += HostTrust(bursts=each)
        self._scheduler = replace(scheduler, calibration=calibration)


def round_robin_requests(changes: Changes, runs: Sequence[int], freshness: float) -> float:
    """What it takes to be as fresh by asking for an equal part of the pages in each run, in turn."""
    low, high = 1.0, float(len(runs))
    while high / low > 1.002:
        period = math.sqrt(low * high)
        # Where in its turn a page starts is luck, which is averaged out.
        reached = fmean(_round_robin_freshness(changes, runs, period, seed) for seed in range(4))
        low, high = (period, high) if reached >= freshness else (low, period)
    return len(changes) * (1 + (len(runs) - 1) / low)


def _round_robin_freshness(changes: Changes, runs: Sequence[int], period: float, seed: int) -> float:
    draw, stale = random.Random(seed), 0
    for times in changes.values():
        phase, checked_at = draw.random(), runs[0]
        while since := _first_change(times, checked_at, runs[-1]):
            turn = math.floor((bisect_left(runs, since) - 1) / period + phase) + 1
            checked_at = runs[min(len(runs) - 1, math.ceil((turn - phase) * period))]
            stale += checked_at - since
    return 1 - stale / (len(changes) * (runs[-1] - runs[0]))


def _first_change(times: Sequence[int], after: int, until: int) -> int | None:
    index = bisect_right(times, after)
    return times[index] if index < len(times) and times[index] <= until else None


def daily_runs(start: int = START, days: int = DAYS) -> list[int]:
    draw = random.Random(0)
    return [start + day * DAY + draw.randrange(10 * MINUTE) for day in range(days + 1)]


def poisson_pages(count: int = 500, days: int = DAYS, seed: int = 0, daily: float = 0.05) -> Changes:
    """Lognormal rates with sigma 2, scaled so that the share `daily` change on an average day."""
    rates = [math.exp(2 * NormalDist().inv_cdf((page + 0.5) / count)) for page in range(count)]
    for _ in range(50):
        share = fmean(-math.expm1(-rate) for rate in rates)
        rates = [rate * daily / share for rate in rates]
    draw = random.Random(seed)
    draw.shuffle(rates)
    changes: dict[str, list[int]] = {}
    for page, rate in enumerate(rates):
        times = changes[f"poisson/{page}"] = []
        day = 0.0
        while (day := day + draw.expovariate(rate)) < days:
            times.append(START + round(day * DAY))
    return changes


def with_mass_edit(changes: Changes, day: float, share: float = 0.8) -> Changes:
    draw, at = random.Random(day), START + round(day * DAY)
    return {page: sorted([*times, *[at] * (draw.random() < share)]) for page, times in changes.items()}


def read_trace(path: Path) -> Changes:
    """Rows of `page,unix_time`. A page's first is the start of the window, which is moved to `START`."""
    rows = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows[row["page"]].append(int(row["unix_time"]) * SECOND)
    return {page: sorted(START + time - times[0] for time in times[1:]) for page, times in rows.items()}
