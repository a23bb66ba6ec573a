"""Each job's latest run in a dataset, and the items that nobody confirms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import RETIRED_AFTER
from scrapy_history.rules.terms import Kind, Verdict
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.counts.event_counts import kept_events
from scrapy_history.store.counts.neglect_lists import Neglected, neglected
from scrapy_history.store.counts.watches import Neglect, Watch, live_jobs, watches
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.paging import BY_KEY, paged
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

_COMPARED = 8


@dataclass(frozen=True)
class NeglectedItem:
    """A current item that stays "unknown" or "unlinked", is "uncovered", or was only ever "imported"."""

    dataset: str
    key: Key
    why: Neglect
    last_seen: datetime
    run: int | None  # the latest that left it unknown or unlinked


class Jobs:
    """A dataset's settled snapshots, job by job. Those that start after `until` are set apart."""

    def __init__(self, store: Store, dataset: Dataset, until: int) -> None:
        self._store = store
        self._dataset = dataset
        with store.db.read() as tx:
            snapshots = [s for s in load_snapshots(tx, dataset.id) if not s.superseded]
        self.last_run = snapshots[-1].run if snapshots else None
        self.runs = {s.run for s in snapshots}
        self.future = [s for s in snapshots if s.started_at > until and s.overrule != "reject"]
        self._settled = [s for s in snapshots if s.settled and s.started_at <= until]
        self._jobs: dict[tuple[str, str | None], list[Snapshot]] = defaultdict(list)
        for snapshot in self._settled:
            self._jobs[snapshot.kind, snapshot.job].append(snapshot)
        self._live = live_jobs(self._settled)

    def troubled(self) -> list[Snapshot]:
        """The held and partial snapshots that no later run has made up for."""
        heads = sorted((job[-1] for job in self._jobs.values()), key=lambda s: s.rank)
        with self._store.db.read() as tx:
            return [
                head
                for head in heads
                if self._still_matters(head)
                and not any(s.complete and s.rank > head.rank and _covers(tx, s, head) for s in heads)
            ]

    def _still_matters(self, head: Snapshot) -> bool:
        latest = self._settled[-1]
        if head.pruned or head.started_at < latest.started_at - RETIRED_AFTER:
            return False
        if head.verdict == Verdict.HELD or head.counts.low:
            return True
        # A one-off trial that was stopped is soon nobody's concern.
        return head.verdict == Verdict.PARTIAL and (
            head is latest or len(self._jobs[head.kind, head.job]) > 1
        )

    def live_heads(self) -> list[Snapshot]:
        return [job[-1] for job in self._live if job[-1].verdict != Verdict.REJECTED]

    def latest(self) -> Snapshot | None:
        """The last that has items, and whose observations are all kept."""
        kept = (s for s in reversed(self._settled) if s.verdict != Verdict.REJECTED and not s.pruned)
        return next((s for s in kept if s.counts.extracted or s.counts.keyless), None)

    @cached_property
    def filled_fields(self) -> set[str]:
        """Those that its items have ever had. It decodes every run's counts."""
        return {name for snapshot in self._settled for name in snapshot.counts.filled}

    def restless(self) -> list[Snapshot]:
        """Each spider's latest, if its runs are jobs of their own though they find the same items."""
        crawls: dict[str | None, list[Snapshot]] = defaultdict(list)
        for snapshot in (s for s in self._settled if s.kind == "crawl" and s.applied and not s.pruned):
            crawls[snapshot.spider].append(snapshot)
        with self._store.db.read() as tx:
            return [own[-1] for own in crawls.values() if len(own) > 2 and _repeat_one_another(tx, own)]

    def neglects(self, with_uncovered: bool) -> list[Neglected]:
        with self._store.db.read() as tx:
            return neglected(tx, self._dataset.id, self._watches(with_uncovered))

    def neglected_items(self) -> Iterator[NeglectedItem]:
        for watch in self._watches(with_uncovered=True):
            sql = (
                f"SELECT i.key, i.last_seen, {watch.why_sql} FROM items i "
                f"WHERE i.dataset = :dataset AND {watch.why_sql} IN :answers"
            )
            rows = paged(self._store, sql, BY_KEY, dataset=self._dataset.id, answers=list(watch.answers))
            for key, seen, why in rows:
                yield NeglectedItem(
                    self._dataset.name, show_key(key), why, to_datetime(seen), watch.run or None
                )

    def _watches(self, with_uncovered: bool) -> list[Watch]:
        """Where the latest run removes nothing anyway, no item is uncovered."""
        latest = max((job[-1] for job in self._live), key=lambda s: s.rank, default=None)
        removes = latest is not None and latest.policy.remove_after is not None
        return [w for w in watches(self._live) if w.kind != "uncovered" or (with_uncovered and removes)]


def _repeat_one_another(tx: Connection, crawls: Sequence[Snapshot]) -> bool:
    """The latest, or two of the latest: a spider may have several jobs, and a run may be low."""

    def is_alone(s: Snapshot) -> bool:
        return bool(s.counts.first and s.scope is None and s.policy.remove_after)

    def repeats(one: Snapshot, other: Snapshot) -> bool:
        smaller, larger = sorted((one.counts.items, other.counts.items))
        # What was new in the later run, the earlier can't have seen.
        new = events[one.id][Kind.NEW] if other.end < one.started_at else 0
        at_most = min(smaller, one.counts.items - new + other.counts.items - other.counts.seen)
        return 2 * at_most > larger and 2 * _count_shared(tx, one, other) > larger

    latest = list(takewhile(is_alone, reversed(crawls[-_COMPARED:])))
    if len(latest) < 2:
        return False
    events = kept_events(tx, latest[0].dataset)
    found = (any(repeats(s, earlier) for earlier in latest[n + 1 :]) for n, s in enumerate(latest))
    return next(found) or sum(found) > 1


def _count_shared(tx: Connection, one: Snapshot, other: Snapshot) -> int:
    shared = text(
        "SELECT COUNT(DISTINCT item) FROM observations o WHERE snapshot = :one AND item > 0 "
        "AND EXISTS (SELECT 1 FROM observations e WHERE e.snapshot = :other AND e.item = o.item)"
    )
    return int(tx.scalar(shared, {"one": one.id, "other": other.id}))


def _covers(tx: Connection, later: Snapshot, earlier: Snapshot) -> bool:
    if later.scope is not None or earlier.scope is not None:
        return later.covers_everything or later.scope == earlier.scope
    sql = (
        f"SELECT 1 FROM fetches c WHERE c.run = :run AND c.parent IS NULL AND NOT {later.covers_sql} LIMIT 1"
    )
    return not tx.scalar(text(sql), {"run": earlier.manifest})
