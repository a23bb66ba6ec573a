"""HISTORY_FRESHNESS over the stored pages: a run's scale before it starts, and its estimate once it ends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from scrapy_history.rules.history.cures import command
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import Ending, KnownPage
from scrapy_history.rules.schedule.scheduler import Scheduler
from scrapy_history.rules.schedule.target import Shortfall, estimate, scale_for
from scrapy_history.scheduling.stored_schedule import (
    keep_estimate,
    last_learned_run,
    load_schedule,
    load_target,
)
from scrapy_history.store import bulk, known_pages
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.host_rows import load_trust
from scrapy_history.store.recording.earlier_crawls import DUE

# Of more pages than this an even sample is taken, whose error is about a fiftieth of the stale share.
SAMPLE = 20_000
_SHORTFALLS: dict[Shortfall, tuple[str, str]] = {
    "burst": ("a host had a burst of changes", "The next run asks for that host's other pages."),
    "budget": ("HISTORY_BUDGET is too small to reach it", "Raise the budget, or ask for less."),
    "floor": ("HISTORY_MIN_INTERVAL is too long to reach it", "Shorten the interval, or ask for less."),
    "pin": ("some pages' history_interval is too long to reach it", "Shorten it, or ask for less."),
    "duration": ("too many pages change while a run lasts", "Make the runs shorter, or ask for less."),
    "unchecked": (
        "pages that were due failed or weren't requested, or the run was held",
        "`{report}` has its report. The next run asks for them again.",
    ),
    "lie": (
        "pages that rest on the 304s of a lying host count as wrong",
        "The next run fetches them in full.",
    ),
    "unforeseen": (
        "its pages changed more often than foreseen, or weren't those of the run before",
        "The next run allows for it. If runs differ in their start URLs, give each set a spider argument or "
        "a HISTORY_SCOPE of its own.",
    ),
}


class FreshnessReport(NamedTuple):
    """What a run asked for, and the share of pages that is estimated to have been right when it ended."""

    run: int
    asked: float
    estimated: float | None
    shortfall: Shortfall | None

    @property
    def message(self) -> str:
        asked = f"HISTORY_FRESHNESS asks for {self.asked * 100:g}% of the pages to be right when a run ends"
        if self.estimated is None:
            return f"{asked}. There is no estimate until a run with item pages is settled."
        cause = f": {_SHORTFALLS[self.shortfall][0]}" if self.shortfall else ""
        return f"{asked}. After run {self.run}, an estimated {self.estimated:.2%} were{cause}."

    @property
    def fix(self) -> str:
        fix = _SHORTFALLS[self.shortfall][1] if self.shortfall else ""
        return fix.format(report=command("runs", str(self.run)))


def latest_freshness(tx: Connection, spider: str, run: int) -> FreshnessReport | None:
    """None unless that run has a target. While it is open, the estimate is that of the run before."""
    target, _ = load_target(tx, run)
    if target is None:
        return None
    if (learned := last_learned_run(tx, spider)) is not None:
        asked, found = load_target(tx, learned)
        if found is not None:
            return FreshnessReport(learned, target, found.share, found.shortfall if asked == target else None)
    return FreshnessReport(run, target, None, None)


def shortfall_of_job(tx: Connection, runs: Sequence[int]) -> FreshnessReport | None:
    """Takes a job's runs, oldest first. While the last has no estimate, the one before stands."""
    run = runs[-1]
    target, found = load_target(tx, run)
    if target is not None and found is None and len(runs) > 1:
        asked, earlier = load_target(tx, run := runs[-2])
        found = earlier if asked == target else None
    return FreshnessReport(run, target, *found) if target and found and found.shortfall else None


def find_scale(
    db: Database, target: float, scheduler: Scheduler, previous: int, now: int, *, whole_spider: bool
) -> float:
    """The run is expected to request what the previous one did, and to take as long."""
    run = _Run.load(db, previous)
    pages = _decisions(db, run, scheduler, now, whole_spider)
    certain = ((decision, page.must_be_asked_for() is not None) for page, decision, *_ in pages)
    return scale_for(target, scheduler, certain, run.duration)


def keep_freshness(db: Database, number: int) -> None:
    """Once the run has been learned from."""
    with db.read() as tx:
        stored = load_schedule(tx, number)
    if stored.target is None:
        return
    run, scheduler, budgeted = _Run.load(db, number), stored.scheduler, stored.budget is not None
    decided = _decisions(db, run, scheduler, run.started_at, False)
    pages = (None if doubted else (decision, why) for _, decision, why, doubted in decided)
    found = estimate(stored.target, scheduler, pages, run.duration, budgeted=budgeted)
    with db.write() as tx:
        keep_estimate(tx, number, found)


class _Run(NamedTuple):
    id: int
    spider: str
    started_at: int
    duration: int
    left_pages_out: bool

    @classmethod
    def load(cls, db: Database, number: int) -> "_Run":
        with db.read() as tx:
            columns = t.runs.c["spider", "started_at", "ended_at", "selective", "problems"]
            run = tx.execute(select(*columns).filter_by(id=number)).one()
        duration = max(0, (run.ended_at or 0) - run.started_at)
        left_pages_out = bool(run.selective & DUE) or run.problems != "[]"
        return cls(number, run.spider, run.started_at, duration, left_pages_out)


def _decisions(
    db: Database, run: _Run, scheduler: Scheduler, now: int, whole_spider: bool
) -> Iterator[tuple[KnownPage, Decision, Why | None, bool]]:
    """For a sample of the item pages, by the dates that a feed last gave.

    Each comes with what that run did about it, and with whether it rests on a lie.
    """
    whole_spider |= run.left_pages_out
    with db.read() as tx:
        notes = _sample(tx, run, whole_spider)
        coverage = known_pages.Coverage(tx, run.spider, whole_runs_only=True)
    for identities in bulk.batches(notes):
        with db.read() as tx:
            pages = known_pages.by_identity(tx, identities)
            hosts = load_trust(tx, {host for page in pages for host in (page.host, page.copy_host)})
            if whole_spider:
                coverage.mark_missed(tx, pages)
        for page in pages:
            if page.check and page.check.schedulable and page.ending != Ending.GONE and not page.missed:
                lastmod, code = notes[page.identity]
                why = Why(code) if page.last_run == run.id and code is not None else None
                doubted = page.rests_on_a_lie(hosts[page.copy_host].validators)
                yield page, page.decide(scheduler, hosts[page.host], now, lastmod), why, doubted


def _sample(tx: Connection, run: _Run, whole_spider: bool) -> dict[bytes, tuple[int | None, int | None]]:
    """By the address's hash: pages are numbered as they are found, often in a pattern."""
    p, requested = t.pages.c, t.fetches.c.run == run.id
    among = p.spider == run.spider if whole_spider else p.id.in_(select(t.fetches.c.page).where(requested))
    count = select(func.count()).where(among)
    step = tx.scalars(count).one() // SAMPLE + 1
    chosen = select(p.identity, p.last_listed, p.fetch_reason).where(among, p.url_hash % step == 0)
    return {identity: (lastmod, code) for identity, lastmod, code in tx.execute(chosen)}
