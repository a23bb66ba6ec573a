"""How things stand, and what needs attention."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from scrapy_history.health.attention import Attention, Checkup, about_hosts, about_spiders, about_unsettled
from scrapy_history.health.job_health import Jobs, NeglectedItem
from scrapy_history.rules.history.overdue import Crawl
from scrapy_history.rules.times import HOUR
from scrapy_history.scheduling.explaining import ScheduleSavings, schedule_savings
from scrapy_history.scheduling.freshness import shortfall_of_job
from scrapy_history.store.jobs import load_jobs
from scrapy_history.store.queries.current_items import count_items
from scrapy_history.store.queries.lookups import chosen_datasets
from scrapy_history.store.queries.run_list import Run, list_runs
from scrapy_history.store.queries.traffic import Savings, savings
from scrapy_history.store.store import BODIES_CURE, Store

# By which the clocks of a store's machines may differ.
SKEW = HOUR
# What is left to say of a retired job. A run that is open, or dated in the future, does harm all the same.
_BEYOND_RETIREMENT = ("dead", "unsettled", "waiting", "future", "digest")


@dataclass(frozen=True)
class DatasetStatus:
    """`items` are the current ones, and `missing` those of them that have a `missing_since`."""

    dataset: str
    items: int
    removed: int
    missing: int
    versions: int
    last_run: Run | None


@dataclass(frozen=True)
class Status:
    """It is `ok` unless something in `attention` is a problem."""

    store: str
    ok: bool
    datasets: list[DatasetStatus]
    attention: list[Attention]
    savings: Savings
    scheduling: list[ScheduleSavings]


class Health:
    """Of the dataset that is named, or of all, with the spiders that have none."""

    def __init__(self, store: Store, dataset: str | None, now: int) -> None:
        self._store, self._dataset, self._now = store, dataset, now
        self.chosen = chosen_datasets(store, dataset)
        self.jobs = {each.name: Jobs(store, each, now + SKEW) for each in chosen_datasets(store, None)}
        self._crawls = load_jobs(store, now + SKEW)
        self.retired = {crawl.run for job in self._crawls if job[-1].retired for crawl in job}

    def attention(self, with_uncovered: bool = True) -> list[Attention]:
        """Problems first. The uncovered items are kept for now, and slow to count for an earlier time."""
        store, dataset, jobs, crawls = self._store, self._dataset, self.jobs, self._crawls
        unsettled = about_unsettled(store, self.chosen, self._now + SKEW)
        found = [matter for matter in unsettled if matter.dataset or dataset is None]
        spiders = None
        if dataset is not None:
            crawls = [job for job in crawls if not jobs[dataset].runs.isdisjoint(c.run for c in job)]
            spiders = {job[-1].spider for job in crawls}
        found += about_spiders(store, crawls, spiders, self._now)
        if store.bodies_fault:
            found.append(Attention("bodies", True, None, None, store.bodies_fault, BODIES_CURE))
        for each in self.chosen:
            found += Checkup(store, each, jobs[each.name]).findings(jobs, with_uncovered)
        found += about_hosts(store)
        found += _about_freshness(store, crawls)
        found = [m for m in found if m.run not in self.retired or m.kind in _BEYOND_RETIREMENT]
        return sorted(found, key=lambda matter: not matter.problem)


def _about_freshness(store: Store, jobs: Iterable[Sequence[Crawl]]) -> list[Attention]:
    """No problem, since it rests on an estimate, and a run that failed is one already."""
    with store.db.read() as tx:
        reports = [(job[-1].spider, shortfall_of_job(tx, [crawl.run for crawl in job])) for job in jobs]
    short = "The spider {} is less fresh than asked. {}"
    return [
        Attention("freshness", False, None, report.run, short.format(spider, report.message), report.fix)
        for spider, report in reports
        if report
    ]


def status_of(store: Store, dataset: str | None, now: int) -> Status:
    health, rows = Health(store, dataset, now), []
    for each in health.chosen:
        last = next(list_runs(store, each.id, [health.jobs[each.name].last_run or 0]), None)
        rows.append(DatasetStatus(each.name, *count_items(store, each.id), last))
    attention = health.attention()
    ok = not any(matter.problem for matter in attention)
    return Status(store.shown, ok, rows, attention, savings(store), schedule_savings(store))


def neglected_items(store: Store, dataset: str | None, now: int) -> Iterator[NeglectedItem]:
    chosen, until = chosen_datasets(store, dataset), now + SKEW
    return (item for each in chosen for item in Jobs(store, each, until).neglected_items())
