"""Scheduling with the settings that users get, beside round-robin. Nothing here depends on the machine."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from scrapy import Spider
from scrapy.settings import Settings

from benchmarks.measure import Bench, Figure
from benchmarks.schedule_simulation import (
    DAYS,
    SITEMAPS,
    START,
    Changes,
    Outcome,
    daily_runs,
    poisson_pages,
    read_trace,
    round_robin_requests,
    simulate,
    with_mass_edit,
)
from scrapy_history.rules.times import DAY
from scrapy_history.scheduling.schedule_settings import read_schedule

ASKED = 0.98
AT_MOST = {"Poisson": 0.65, "releases": 0.93, "terms": 0.73, "mass edit": 0.65}


def compare(bench: Bench) -> Iterator[Figure]:
    days = bench.size(DAYS)
    workloads = {
        "Poisson": poisson_pages(days=days),
        "mass edit": with_mass_edit(poisson_pages(days=days, daily=0.001), days / 2 + 0.5),
    }
    traces = bench.data / "traces"
    if not traces.is_dir():
        print(f"  skipped the real sites: {traces} is absent; say where the data is with --data")
    workloads |= {file.stem: read_trace(file) for file in sorted(traces.glob("*.csv"))}
    for name, changes in workloads.items():
        runs = daily_runs(days=min(days, _days_of(changes)))
        yield from _with_target(name, changes, runs)
        for policy in ("freshness", "events", "multiplicative"):
            outcome = play(changes, runs, HISTORY_SCHEDULE=policy)
            yield _beside_round_robin(f"{name}, {policy}", changes, runs, outcome)
    yield from _sitemaps(workloads["Poisson"], daily_runs(days=days))


def play(changes: Changes, runs: Sequence[int], sitemap: str = "", **settings: object) -> Outcome:
    config = read_schedule(Settings(settings), Spider("simulated"))
    return simulate(changes, runs, config.scheduler, target=config.target, sitemap=SITEMAPS.get(sitemap))


def _days_of(changes: Changes) -> int:
    last = max((times[-1] for times in changes.values() if times), default=START + DAYS * DAY)
    return math.ceil((last - START) / DAY)


def _with_target(name: str, changes: Changes, runs: Sequence[int]) -> Iterator[Figure]:
    outcome = play(changes, runs, HISTORY_FRESHNESS=ASKED)
    yield _beside_round_robin(f"{name}, asking for {ASKED}", changes, runs, outcome, AT_MOST.get(name))
    right, estimated = fmean(outcome.right), fmean(each.share for each in outcome.estimates)
    sides = [f"{right:.2%} right", f"{ASKED:.0%} asked"]
    # On a quiet site the ceiling alone gives more than was asked.
    most = None if min(right, estimated) > ASKED + 0.005 else 0.5
    yield Figure("  right when a run ends, off what was asked", 100 * abs(right - ASKED), most, "pts", sides)
    sides = [f"{estimated:.2%} estimated", f"{right:.2%} right"]
    yield Figure("  the estimate, off the truth", 100 * abs(estimated - right), 0.5, "pts", sides)


def _beside_round_robin(
    name: str, changes: Changes, runs: Sequence[int], outcome: Outcome, at_most: float | None = None
) -> Figure:
    theirs = round_robin_requests(changes, runs, outcome.freshness)
    share = outcome.requests / len(changes) / len(runs)
    ours = f"{outcome.requests} ({share:.1%} of all, {outcome.freshness:.1%} fresh, {outcome.caught} caught)"
    sides = [ours, f"{theirs:.0f}"]
    return Figure(f"{name}: beside round-robin", outcome.requests / theirs, at_most, sides=sides)


def _sitemaps(changes: Changes, runs: Sequence[int]) -> Iterator[Figure]:
    sweep = play(changes, runs)
    led = {name: play(changes, runs, name, HISTORY_SCHEDULE="freshness") for name in ("", *SITEMAPS)}
    for name, peer, base, most_requests, most_points in [
        ("honest", "a sweep", sweep, 0.09, 0.05),
        ("stamps everything", "none", led[""], 1.03, 0.2),
        ("never changes", "none", led[""], 1.03, 0.2),
    ]:
        yield Figure(f"sitemap, {name}: beside {peer}", led[name].requests / base.requests, most_requests)
        yield Figure("  freshness lost", 100 * (base.freshness - led[name].freshness), most_points, "pts")
