"""Whether an item's last known values could be relied on at some time."""

from collections.abc import Sequence
from typing import Literal

from scrapy_history.rules.history.overdue import Crawl, missed_gap
from scrapy_history.rules.terms import State
from scrapy_history.rules.times import DAY, EARLIEST
from scrapy_history.store import bulk
from scrapy_history.store.queries.current_items import ItemState
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

# The latest run didn't find the item, or couldn't tell; or no run has looked for too long.
Staleness = Literal["missing", "unknown", "old"]

# For items that no schedule speaks for: of an import, a job that ran once, or pages that aren't due.
_LONG = 7 * DAY
_NOT_DUE = bulk.text(
    "SELECT item FROM observations WHERE snapshot = :snapshot AND item IN :keys "
    f"AND state = {State.CARRIED.value}"
)


class Freshness:
    """Of a dataset with those `snapshots`. `jobs` are the store's."""

    def __init__(
        self, store: Store, snapshots: Sequence[Snapshot], jobs: Sequence[Sequence[Crawl]], at: int
    ) -> None:
        self._store, self._at = store, at
        ended = [s for s in snapshots if s.settled and s.end <= at and not s.superseded]
        latest = {(s.kind, s.job): s for s in ended}
        self._heads = {s.id: latest[s.kind, s.job] for s in ended}
        # What pruned runs saw can't be told any more, so they get the benefit of the doubt.
        self._pruned_until = max((s.started_at for s in ended if s.pruned), default=EARLIEST)
        so_far = ([crawl for crawl in job if crawl.started_at <= at] for job in jobs)
        self._overdue = {crawl.run for job in so_far if job and missed_gap(job, at) for crawl in job}

    def of(self, items: Sequence[ItemState], past: bool) -> list[Staleness | None]:
        """`past` says that the items' `last_seen` was worked out from the snapshots."""
        floor = self._pruned_until if past else EARLIEST
        passed_by: dict[int, list[int]] = {}
        for item in items:
            if (head := self._heads.get(item.snapshot)) and head.started_at > max(item.last_seen, floor):
                passed_by.setdefault(head.id, []).append(item.id)
        unknown = {item for each in passed_by.values() for item in each}
        if unknown:
            with self._store.db.read() as tx:
                for snapshot, ids in passed_by.items():
                    unknown -= {item for (item,) in bulk.among(tx, _NOT_DUE, ids, snapshot=snapshot)}
        return [self._staleness(item, item.id in unknown, floor) for item in items]

    def _staleness(self, item: ItemState, unknown: bool, floor: int) -> Staleness | None:
        if item.missing_since is not None:
            return "missing"
        if unknown:
            return "unknown"
        head = self._heads.get(item.snapshot)
        is_old = self._at - max(item.last_seen, floor) > _LONG or (head and head.run in self._overdue)
        return "old" if is_old else None
