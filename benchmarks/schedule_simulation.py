"""Drives the scheduling rules through two years of daily runs, and checks them against their targets.

    python benchmarks/schedule_simulation.py TRACES

TRACES holds releases.csv (from endoflife.date, MIT) and terms.csv (from Open Terms Archive, ODC-By 1.0):
rows of `page,unix_time`, where a page's first row is the start of the window and the others are changes.

Freshness is the share of all page-time for which the stored copy was right. A change is caught when a check
finds the page changed. Requests include first visits, and one for the sitemap in each run that has one.
Runs start up to ten minutes late. The multiplicative policy has the default 14-day ceiling and the others
30 days; the comparison at one ceiling is shown too. To compare like with like, a policy's scale is fitted
until it just reaches the multiplicative policy's freshness, or its number of changes caught.
"""

import argparse
import csv
import math
import random
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist, fmean

from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.policies import Events, Freshness, Multiplicative, Policy
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler, usual_gap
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


@dataclass(frozen=True)
class Outcome:
    fetched: list[list[str]]  # the pages that each run asked for
    requests: int
    caught: int
    freshness: float


def simulate(
    changes: Changes,
    runs: Sequence[int],
    scheduler: Scheduler,
    *,
    sitemap: Sitemap | None = None,
    host_of: Callable[[str], str] = lambda url: "",
) -> Outcome:
    """`changes` has each page's sorted change times, and `runs` the runs' starts, all in microseconds.

    A page's name seeds its spread: to match a real crawl, name pages by their addresses.
    """
    pages: dict[str, PageSchedule] = {}
    hosts: defaultdict[str, HostRate] = defaultdict(HostRate)
    feeds: defaultdict[str, FeedTrust] = defaultdict(FeedTrust)
    site = [(url, host_of(url), times) for url, times in changes.items()]
    fetched: list[list[str]] = []
    caught = stale = 0
    for number, now in enumerate(runs):
        scheduler = replace(scheduler, run_gap=usual_gap(runs[: number + 1]))
        fetched.append([])
        for url, host, times in site:
            lastmod = sitemap(times[: bisect_right(times, now)], now) if sitemap else None
            if (page := pages.get(url)) is None:
                pages[url] = scheduler.first_visit(now, lastmod=lastmod)
            elif scheduler.decide(url, page, hosts[host], feeds[host], now, lastmod=lastmod).due:
                since = _first_change(times, page.checked_at, now)
                learned = scheduler.learn(page, hosts[host], now, changed=since is not None, lastmod=lastmod)
                pages[url] = learned.page
                hosts[host] += learned.host
                feeds[host] += learned.feed
                if since is not None:
                    caught += 1
                    stale += now - since
            else:
                continue
            fetched[-1].append(url)
    for url, _, times in site:
        if (since := _first_change(times, pages[url].checked_at, runs[-1])) is not None:
            stale += runs[-1] - since
    requests = sum(map(len, fetched)) + (len(runs) if sitemap else 0)
    return Outcome(fetched, requests, caught, 1 - stale / max(1, len(site) * (runs[-1] - runs[0])))


def _first_change(times: Sequence[int], after: int, until: int) -> int | None:
    index = bisect_right(times, after)
    return times[index] if index < len(times) and times[index] <= until else None


def daily_runs(start: int = START, days: int = DAYS) -> list[int]:
    draw = random.Random(0)
    return [start + day * DAY + draw.randrange(10 * MINUTE) for day in range(days + 1)]


def poisson_pages(count: int = 500, days: int = DAYS, seed: int = 0) -> Changes:
    """Lognormal rates with sigma 2, scaled so that 5% of the pages change on an average day."""
    rates = [math.exp(2 * NormalDist().inv_cdf((page + 0.5) / count)) for page in range(count)]
    for _ in range(50):
        share = fmean(-math.expm1(-rate) for rate in rates)
        rates = [rate * 0.05 / share for rate in rates]
    draw = random.Random(seed)
    draw.shuffle(rates)
    changes: dict[str, list[int]] = {}
    for page, rate in enumerate(rates):
        times = changes[f"poisson/{page}"] = []
        day = 0.0
        while (day := day + draw.expovariate(rate)) < days:
            times.append(START + round(day * DAY))
    return changes


def read_trace(path: Path) -> Changes:
    """The trace, moved in time so that it opens with the first run."""
    rows = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rows[row["page"]].append(int(row["unix_time"]) * SECOND)
    return {page: sorted(START + time - times[0] for time in times[1:]) for page, times in rows.items()}


def _play(changes: Changes, policy: Policy | None, ceiling: int = 30, sitemap: str = "") -> Outcome:
    scheduler = Scheduler(policy, ceiling=ceiling * DAY)
    return simulate(changes, daily_runs(), scheduler, sitemap=SITEMAPS.get(sitemap))


def _fit(play: Callable[[float], Outcome], enough: Callable[[Outcome], bool]) -> tuple[float, Outcome]:
    """The largest scale, to within 2%, whose outcome is enough."""
    low, high, best = 0.05, 2.5, None
    while high / low > 1.02:
        scale = math.sqrt(low * high)
        if enough(outcome := play(scale)):
            low, best = scale, outcome
        else:
            high = scale
    return low, best or play(low)


def _figures(outcome: Outcome, against: Outcome, scale: float | None = None) -> dict[str, float]:
    return {
        "requests": outcome.requests,
        "share": outcome.requests / against.requests,
        "freshness": outcome.freshness,
        "caught": outcome.caught,
        **({} if scale is None else {"scale": scale}),
    }


def compare_policies(changes: Changes) -> dict[str, dict[str, float]]:
    """Shares are of the multiplicative policy's requests."""
    base = _play(changes, Multiplicative(), ceiling=14)
    rows = {
        "sweep": _figures(_play(changes, None), base),
        "multiplicative": _figures(base, base),
        "freshness as shipped": _figures(_play(changes, Freshness()), base, Freshness().scale),
        "events as shipped": _figures(_play(changes, Events()), base, Events().scale),
    }
    scale, best = _fit(lambda k: _play(changes, Freshness(k)), lambda got: got.freshness >= base.freshness)
    rows["freshness"] = _figures(best, base, scale)
    scale, best = _fit(
        lambda k: _play(changes, Freshness(k), 14), lambda got: got.freshness >= base.freshness
    )
    rows["freshness, 14-day ceiling"] = _figures(best, base, scale)
    scale, best = _fit(lambda k: _play(changes, Events(k)), lambda got: got.caught >= base.caught)
    rows["events"] = _figures(best, base, scale)
    return rows


def compare_sitemaps(changes: Changes) -> dict[str, dict[str, float]]:
    """The freshness policy as shipped. Shares are of a daily sweep's requests."""
    sweep = _play(changes, None)
    rows = {"sweep": _figures(sweep, sweep)}
    for name in ("", *SITEMAPS):
        rows[name or "none"] = _figures(_play(changes, Freshness(), sitemap=name), sweep)
    return rows


def check_targets(figures: Mapping[str, Mapping[str, Mapping[str, float]]]) -> dict[str, bool]:
    targets = {}
    for name, most in {"poisson": 0.82, "releases": 0.82, "terms": 0.87}.items():
        base, fresh, events = (figures[name][row] for row in ("multiplicative", "freshness", "events"))
        targets[f"{name}: multiplicative's freshness for at most {most} of its requests"] = (
            fresh["freshness"] >= base["freshness"] and fresh["share"] <= most
        )
        targets[f"{name}: events catches as many changes with fewer requests"] = (
            events["caught"] >= base["caught"] and events["share"] < 1
        )
    rows = figures["sitemaps"]
    targets["honest sitemap: a sweep's freshness, to 0.05 points, for at most 9% of its requests"] = (
        rows["honest"]["freshness"] >= rows["sweep"]["freshness"] - 0.0005 and rows["honest"]["share"] <= 0.09
    )
    for name in ("stamps everything", "never changes"):
        targets[f"sitemap that {name}: at most 3% more requests and 0.2 points less fresh than none"] = (
            rows[name]["requests"] <= 1.03 * rows["none"]["requests"]
            and rows[name]["freshness"] >= rows["none"]["freshness"] - 0.002
        )
    return targets


def run(path: str | Path) -> dict[str, dict]:
    """`{"figures": {table: {row: {figure: value}}}, "targets": {target: met}}`"""
    workloads = {"poisson": poisson_pages()}
    workloads |= {name: read_trace(Path(path, f"{name}.csv")) for name in ("releases", "terms")}
    figures = {name: compare_policies(changes) for name, changes in workloads.items()}
    figures["sitemaps"] = compare_sitemaps(workloads["poisson"])
    return {"figures": figures, "targets": check_targets(figures)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, help="the folder with releases.csv and terms.csv")
    result = run(parser.parse_args().traces)
    for table, rows in result["figures"].items():
        print(f"\n{table:28}{'requests':>9}{'share':>8}{'fresh':>9}{'caught':>8}{'scale':>7}")
        for name, row in rows.items():
            scale = f"{row['scale']:7.2f}" if "scale" in row else ""
            print(
                f"  {name:26}{row['requests']:9}{row['share']:8.3f}{row['freshness']:9.2%}"
                f"{row['caught']:8}{scale}"
            )
    print()
    for target, met in result["targets"].items():
        print("met   " if met else "MISSED", target)
    return 0 if all(result["targets"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
