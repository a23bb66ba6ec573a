"""Each job's latest run in a dataset, and the items that nobody confirms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Literal

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import RETIRED_AFTER
from scrapy_history.rules.terms import Finding, State, Verdict, Whereabouts
from scrapy_history.rules.times import DAY, to_datetime
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.queries.current_items import IS_CURRENT
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.paging import BY_KEY, paged
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

# A job has stopped when it lags its dataset's latest crawl by this, and by two of its own intervals.
_RECENT = 7 * DAY
_COMPARED = 8

Neglect = Literal["unknown", "unlinked", "uncovered", "imported"]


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
        return [job[-1] for job in self._live_jobs() if job[-1].verdict != Verdict.REJECTED]

    def latest(self) -> Snapshot | None:
        """The last that has items, and whose observations are all kept."""
        kept = (s for s in reversed(self._settled) if s.verdict != Verdict.REJECTED and not s.pruned)
        return next((s for s in kept if s.counts.extracted or s.counts.keyless), None)

    def filled_fields(self) -> set[str]:
        return {name for snapshot in self._settled for name in snapshot.counts.filled}

    def restless(self) -> list[Snapshot]:
        """Each spider's latest, if its runs are jobs of their own though they find the same items."""
        crawls: dict[str | None, list[Snapshot]] = defaultdict(list)
        for snapshot in (s for s in self._settled if s.kind == "crawl" and s.applied and not s.pruned):
            crawls[snapshot.spider].append(snapshot)
        with self._store.db.read() as tx:
            return [own[-1] for own in crawls.values() if len(own) > 2 and _repeat_one_another(tx, own)]

    def neglected_items(self, with_uncovered: bool = True) -> Iterator[NeglectedItem]:
        live = self._live_jobs()
        for job in live:
            applied = [s for s in job if s.applied]
            if len(applied) > 1 and applied[-1].counts.unknown and applied[-2].counts.unknown:
                yield from self._unknown(applied[-1], applied[-2].started_at)
            if applied and applied[-1].complete and applied[-1].counts.unlinked:
                yield from self._unlinked(applied[-1])
        if with_uncovered and live and not any(job[-1].covers_everything for job in live):
            yield from self._uncovered([job[-1] for job in live])

    def _live_jobs(self) -> list[list[Snapshot]]:
        crawls = [job for (kind, _), job in self._jobs.items() if kind == "crawl"]
        latest = max((job[-1].started_at for job in crawls), default=0)
        return [
            job
            for job in crawls
            if latest - job[-1].started_at <= max(_RECENT, 2 * (job[-1].started_at - job[-2:][0].started_at))
        ]

    def _unknown(self, snapshot: Snapshot, since: int) -> Iterator[NeglectedItem]:
        """Items whose pages are just not due yet are left out."""
        sql = (
            "SELECT i.key, i.last_seen FROM items i "
            f"WHERE i.dataset = :dataset AND {IS_CURRENT} AND i.last_seen < :since AND (EXISTS "
            "(SELECT 1 FROM findings g WHERE g.snapshot = :snapshot AND g.item = i.id AND g.kind IN :kinds) "
            "OR (SELECT MIN(o.state) FROM observations o WHERE o.snapshot = :snapshot AND o.item = i.id) "
            f"> {State.CARRIED.value})"
        )
        kinds = [Finding.UNKNOWN.value, Finding.DOUBTED.value]
        params = {"dataset": self._dataset.id, "since": since, "snapshot": snapshot.id}
        for key, last_seen in paged(self._store, sql, BY_KEY, kinds=kinds, **params):
            yield NeglectedItem(
                self._dataset.name, show_key(key), "unknown", to_datetime(last_seen), snapshot.run
            )

    def _unlinked(self, snapshot: Snapshot) -> Iterator[NeglectedItem]:
        sql = (
            f"SELECT i.key, i.last_seen FROM items i WHERE i.dataset = :dataset AND {IS_CURRENT} AND (EXISTS "
            "(SELECT 1 FROM findings g WHERE g.snapshot = :snapshot AND g.item = i.id AND g.kind = :kind) "
            "OR EXISTS (SELECT 1 FROM probes p WHERE p.run = :run AND p.item = i.id AND p.answer = :answer))"
        )
        params = {
            "dataset": self._dataset.id,
            "snapshot": snapshot.id,
            "kind": Finding.UNLINKED.value,
            "run": snapshot.run,
            "answer": Whereabouts.UNANSWERED.value,
        }
        for key, seen in paged(self._store, sql, BY_KEY, **params):
            yield NeglectedItem(
                self._dataset.name, show_key(key), "unlinked", to_datetime(seen), snapshot.run
            )

    def _uncovered(self, heads: Sequence[Snapshot]) -> Iterator[NeglectedItem]:
        scopes = ", ".join(map(str, {0, *(s.scope for s in heads if s.scope is not None)}))
        manifests = ", ".join(map(str, {0, *(s.manifest for s in heads if s.scope is None)}))
        sql = (
            "SELECT i.key, i.last_seen, i.snapshot FROM items i "
            f"WHERE i.dataset = :dataset AND {IS_CURRENT} AND i.last_seen < :since AND NOT EXISTS "
            "(SELECT 1 FROM claims c WHERE c.dataset = i.dataset AND c.item = i.id AND c.until IS NULL "
            f"AND (c.source IN ({scopes}) OR EXISTS (SELECT 1 FROM fetches m WHERE m.run IN ({manifests}) "
            "AND m.page = c.source AND m.parent IS NULL)))"
        )
        latest = max(heads, key=lambda s: s.rank)
        if latest.policy.remove_after is None:
            return
        imports = {s.id for s in self._settled if s.kind == "import"}
        rows = paged(self._store, sql, BY_KEY, dataset=self._dataset.id, since=latest.started_at)
        for key, last_seen, snapshot in rows:
            why: Neglect = "imported" if snapshot in imports else "uncovered"
            yield NeglectedItem(self._dataset.name, show_key(key), why, to_datetime(last_seen), None)


def _repeat_one_another(tx: Connection, crawls: Sequence[Snapshot]) -> bool:
    """The latest, or two of the latest: a spider may have several jobs, and a run may be low."""

    def is_alone(s: Snapshot) -> bool:
        return bool(s.counts.first and s.scope is None and s.policy.remove_after)

    def repeats(one: Snapshot, other: Snapshot) -> bool:
        smaller, larger = sorted((one.counts.items, other.counts.items))
        return 2 * smaller > larger and 2 * _count_shared(tx, one, other) > larger

    latest = list(takewhile(is_alone, reversed(crawls[-_COMPARED:])))
    found = [any(repeats(s, earlier) for earlier in latest[n + 1 :]) for n, s in enumerate(latest)]
    return any(found[:1]) or sum(found) > 1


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
