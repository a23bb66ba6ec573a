"""What `status` says about runs and spiders. It reads no items, so it is quick on a store of any size."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from scrapy_history.health.attention import Attention, Checkup, about_spiders, about_unsettled
from scrapy_history.health.job_health import Jobs
from scrapy_history.health.status import _BEYOND_RETIREMENT
from scrapy_history.health.status import _SKEW as SKEW
from scrapy_history.store.jobs import load_jobs
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.store import Store

__all__ = ["SKEW", "RunAttention"]


class _RunCheckup(Checkup):
    def about_runs(self) -> Iterator[Attention]:
        yield from self._troubled()
        yield from islice(self._set_up(), len(self._jobs.future))


class RunAttention:
    """`whole` says that all datasets are chosen, and with them the spiders that have none."""

    def __init__(self, store: Store, chosen: Sequence[Dataset], whole: bool, now: int) -> None:
        self._store, self._chosen, self._whole, self._now = store, chosen, whole, now
        self.jobs: Mapping[str, Jobs] = {each.name: Jobs(store, each, now + SKEW) for each in chosen}
        self._crawls = load_jobs(store, now + SKEW)
        self.retired = {crawl.run for job in self._crawls if job[-1].retired for crawl in job}

    def findings(self) -> list[Attention]:
        store, crawls, spiders = self._store, self._crawls, None
        found = [
            m for m in about_unsettled(store, self._chosen, self._now + SKEW) if m.dataset or self._whole
        ]
        if not self._whole:
            runs = {run for jobs in self.jobs.values() for run in jobs.runs}
            crawls = [job for job in crawls if not runs.isdisjoint(crawl.run for crawl in job)]
            spiders = {job[-1].spider for job in crawls}
        found += about_spiders(store, crawls, spiders, self._now)
        for each in self._chosen:
            found += _RunCheckup(store, each, self.jobs[each.name]).about_runs()
        return [matter for matter in found if self.still_matters(matter)]

    def still_matters(self, matter: Attention) -> bool:
        return matter.run not in self.retired or matter.kind in _BEYOND_RETIREMENT
