"""A period's runs: whether a quiet summary is good news."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from scrapy_history.health.attention import Attention
from scrapy_history.health.status import SKEW, Health
from scrapy_history.rules.history.cures import command
from scrapy_history.rules.terms import Verdict
from scrapy_history.rules.times import describe_time, to_datetime, to_micros
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.queries.run_list import list_runs
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store


class Period(NamedTuple):
    """One that `is_open` runs up to now."""

    since: int
    until: int
    is_open: bool

    @property
    def last(self) -> int:
        """The clock of a machine that crawls may be ahead."""
        return self.until + SKEW * self.is_open

    def overlaps(self, start: int, end: int | None) -> bool:
        return start <= self.last and (end or start) >= self.since


class DatasetRuns:
    def __init__(self, store: Store, dataset: Dataset, period: Period) -> None:
        self.dataset = dataset
        with store.db.read() as tx:
            begun = [s for s in load_snapshots(tx, dataset.id) if s.started_at <= period.last]
        self.arrivals_in = [s.id for s in begun if s.end >= period.since and not s.counts.first]
        self.so_far = [s for s in begun if not s.superseded]
        self.within = [s for s in self.so_far if period.overlaps(s.started_at, s.ended_at)]
        self._last_good = next((s for s in reversed(self.so_far) if s.complete), None)

    @property
    def spiders(self) -> list[str]:
        return sorted({s.spider for s in self.so_far if s.kind == "crawl" and s.spider})

    @property
    def last_good(self) -> datetime | None:
        return to_datetime(self._last_good.started_at) if self._last_good else None

    @property
    def baseline(self) -> int:
        return sum(s.counts.seen for s in self.within if s.applied and s.counts.first)

    def silence(self, retired: set[int]) -> Iterator[Attention]:
        """Where no run saw an item, nothing could be found to have changed."""
        if not self.so_far or any(s.applied and s.counts.seen for s in self.within):
            return
        name, good = self.dataset.name, self._last_good
        what = f"No run of {name} confirmed any item" if self.within else f"{name} had no run"
        message = f"{what} in this period, so changes may have gone unseen."
        if good is None:
            message += " It has no good run."
        elif good not in self.within:
            message += f" Its last good run was at {describe_time(good.started_at)}."
        fix = f"`{command('runs', dataset=name)}` lists its runs."
        yield Attention(
            "silent", any(_is_expected(s, retired) for s in self.so_far), name, None, message, fix
        )


def _is_expected(snapshot: Snapshot, retired: set[int]) -> bool:
    return snapshot.kind == "crawl" and snapshot.run not in retired


def needing_attention(
    store: Store, chosen: Sequence[DatasetRuns], dataset: str | None, period: Period
) -> list[Attention]:
    """Problems first: what `status` would say at the period's end, then the period's own troubles."""
    health = Health(store, dataset, period.until)
    runs = list(list_runs(store, None if dataset is None else chosen[0].dataset.id))
    later = set() if period.is_open else {run.id for run in runs if to_micros(run.started_at) > period.last}
    found = [matter for matter in health.attention(with_uncovered=False) if matter.run not in later]
    found += (matter for each in chosen for matter in each.silence(health.retired))
    told = {(matter.run, matter.dataset) for matter in found if matter.kind in ("held", "partial", "low")}
    for run in reversed(runs):
        start = to_micros(run.started_at)
        within = period.overlaps(start, to_micros(run.ended_at or run.started_at))
        if within and run.verdict in (Verdict.HELD, Verdict.PARTIAL) and (run.id, run.dataset) not in told:
            message = (
                f"Run {run.id} of {run.dataset or run.spider}, at {describe_time(start)}, "
                f"was {run.verdict}: {'; '.join(run.reasons)}."
            )
            fix = f"`{command('runs', run.id)}` has its report."
            found.append(Attention(run.verdict, False, run.dataset, run.id, message, fix))
    return sorted(found, key=lambda matter: not matter.problem)
