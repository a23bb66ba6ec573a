"""Doing a dataset's pending settlements, under its lease. Every step can be cut off and done again."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, text

from scrapy_history.errors import StoreError
from scrapy_history.rules.history.versions import Event
from scrapy_history.rules.terms import KEYLESS, Finding, Kind
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.bodies import BodyStore
from scrapy_history.store.counts.neglect_lists import Revision
from scrapy_history.store.counts.recounting import recount
from scrapy_history.store.datasets import Cause, lease_lock, queue_settlement, update_dataset
from scrapy_history.store.queries.event_gists import keep_gists
from scrapy_history.store.search import upkeep
from scrapy_history.store.settling.continuing import Continuation
from scrapy_history.store.settling.deriving.deriver import Deriver, confirm_steady_items
from scrapy_history.store.settling.deriving.history_diff import next_cursor
from scrapy_history.store.settling.doubting.block_pages import examine
from scrapy_history.store.settling.guess_revision import revise_guess
from scrapy_history.store.settling.judging.empty_crawls import IDLE, adopt_idle_runs, is_idle
from scrapy_history.store.settling.judging.expected_items import undo_expectations
from scrapy_history.store.settling.judging.judge import judge_snapshot, looks_sound, void_judgement
from scrapy_history.store.settling.rereading import reread
from scrapy_history.store.settling.settle_context import IN_CHUNK, SettleContext, Tail, chunk_end
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot, update_snapshot
from scrapy_history.store.store import Store
from scrapy_history.store.views import keep_views_fresh

# Whoever holds the lease does the settlements that come in meanwhile, so giving up the wait loses nothing.
LEASE_WAIT = 300.0
_BUSY = "Another job is settling this dataset, and will settle this run too. See `runs`."
# After these, items may have lost all their observations, and only a look at each one finds those.
_REREADING = {Cause.REBUILD, Cause.GUESS}
_NEW_RECORDS = (Cause.CRAWL, Cause.IMPORT, Cause.BACKFILL)
_NEWS = (Cause.CRAWL, Cause.INTERIM, Cause.OVERRULE)

_DELETE_VOID_FINDINGS = text(
    f"DELETE FROM findings WHERE snapshot = :snapshot AND kind = {Finding.VOID.value}"
)
# A JOBDIR may have been resumed meanwhile.
_MARK_SETTLED = text(
    "UPDATE snapshots SET settled = 1 WHERE id = :snapshot "
    "AND (SELECT ended_at FROM runs WHERE id = snapshots.run) = :ended_at"
)


class PendingSettlement(NamedTuple):
    id: int
    since: int
    cause: str
    snapshot: int | None
    fetched_after: int | None


class BusyError(StoreError):
    """Another job holds the dataset's lease."""


@contextmanager
def lease(store: Store, dataset: int, wait: float = LEASE_WAIT, busy: str = _BUSY) -> Iterator[None]:
    """Needed to change anything that is derived, or to delete anything that it is derived from."""
    with store.locks.hold(lease_lock(dataset), wait) as had:
        if not had:
            raise BusyError(busy)
        yield


def unsettled_datasets(store: Store) -> list[int]:
    with store.db.read() as tx:
        dataset = t.pending_settlements.c.dataset
        return list(tx.scalars(select(dataset).distinct().order_by(dataset)))


def settle(store: Store, dataset: int, schemas: Iterable[Schema] = (), wait: float = LEASE_WAIT) -> None:
    with lease(store, dataset, wait):
        settle_pending(store, dataset, schemas)


def settle_pending(store: Store, dataset: int, schemas: Iterable[Schema] = ()) -> None:
    """The caller holds the lease. `schemas` bring the normalisers that only the project has."""
    live = {schema.declared: schema for schema in schemas}
    surveyed = 0
    with store.db.read() as tx:
        first_new = next_cursor(tx)
    while True:
        with store.db.write() as tx:
            adopt_idle_runs(tx, dataset)
            if not (settlements := _load_pending(tx, dataset)):
                break
            context = SettleContext(store.db, tx, dataset)
            d = t.datasets.c
            done, low = tx.execute(select(d.cursor_settlement, d.cursor_item).where(d.id == dataset)).one()
        context.schemas = {n: live.get(s.declared, s).with_guess(s.guess) for n, s in context.schemas.items()}
        low = low if done == settlements[-1].id else None
        if low is None and settlements[-1].id > surveyed:
            new = [settlement for settlement in settlements if settlement.id > surveyed]
            surveyed = settlements[-1].id
            afresh = any(settlement.cause == Cause.REBUILD for settlement in new)
            numbers = {settlement.snapshot for settlement in new if settlement.cause in _NEW_RECORDS}
            if revise_guess(context, [s for s in context.snapshots if afresh or s.id in numbers], afresh):
                continue
        _Pass(context, store.bodies, settlements).run(low)
        surveyed = 0
    keep_views_fresh(store.db, dataset)
    keep_gists(store, dataset, first_new)


def _load_pending(tx: Connection, dataset: int) -> list[PendingSettlement]:
    p = t.pending_settlements.c
    query = select(*p[PendingSettlement._fields]).where(p.dataset == dataset).order_by(p.id)
    return [PendingSettlement._make(row) for row in tx.execute(query)]


def settle_so_far(store: Store, run: int, fetched_after: int) -> bool:
    """Apply what an open run has fetched since a time. Returns False if some of it has to wait."""
    with store.db.read() as tx:
        s = t.snapshots.c
        snapshots = tx.execute(select(s.id, s.dataset).where(s.run == run)).all()
    applied = [_settle_so_far(store, number, dataset, fetched_after) for number, dataset in snapshots]
    return all(applied)


def _settle_so_far(store: Store, number: int, dataset: int, fetched_after: int) -> bool:
    try:
        with lease(store, dataset, wait=0):
            with store.db.read() as tx:
                context = SettleContext(store.db, tx, dataset)
            snapshot = next(s for s in context.snapshots if s.id == number)
            if snapshot.ended_at is not None:
                return False
            revise_guess(context, [snapshot])
            if snapshot.reread:
                reread(context, snapshot)
            examine(context, store.bodies, snapshot, fetched_after)
            if not looks_sound(context, snapshot, fetched_after):
                return False
            with store.db.write() as tx:
                update_snapshot(tx, number, applied=1, counts=json.dumps(asdict(snapshot.counts)))
                queue_settlement(tx, dataset, snapshot.started_at, Cause.INTERIM, number, fetched_after)
            settle_pending(store, dataset)
    except BusyError:
        return False
    return True


class _Pass:
    def __init__(
        self, context: SettleContext, bodies: BodyStore, settlements: list[PendingSettlement]
    ) -> None:
        self.context = context
        self.bodies = bodies
        self.settlements = settlements
        self.causes = {settlement.cause for settlement in settlements}
        since = min(
            (settlement.since for settlement in settlements if settlement.cause != Cause.INTERIM),
            default=LATEST,
        )
        self.changed = [s for s in context.snapshots if s.started_at >= since and not s.pruned]
        self.ended = [s for s in self.changed if s.ended_at is not None and s.superseded in (0, IDLE)]
        # An open run's values are applied only in part, so nothing after its start can be built on.
        self.open = [s for s in context.snapshots if s.applied and s.ended_at is None]
        self.since = min([*(each.since for each in settlements), *(s.started_at for s in self.open)])

    def run(self, low: int | None) -> None:
        db, afresh = self.context.db, Cause.REBUILD in self.causes
        neglects = Revision(db.read, db.write, self.context.dataset, afresh)
        self.context.db.analyse("observations", "fetches", "records", "items", "claims")
        if low is None:
            self._judge()
            self.context.db.analyse("findings")
        deriver = Deriver(
            self.context,
            self.since,
            amend=bool(self.causes & {Cause.BACKFILL, *_REREADING}),
            note_corrections=Cause.BACKFILL in self.causes,
            is_quiet=self._quiet_events(),
        )
        low, continuation = low or KEYLESS, self._continuation(deriver)
        while (high := self._derive_chunk(deriver, continuation, low, neglects)) is not None:
            low = high
        if afresh:
            recount(db.read, db.write, self.context.dataset)
        upkeep.catch_up(self.context.db, self.context.dataset)
        with self.context.db.write() as tx:
            self._finish(tx)
        neglects.finish()

    def _finish(self, tx: Connection) -> None:
        for snapshot in self.ended:
            tx.execute(_DELETE_VOID_FINDINGS, {"snapshot": snapshot.id})
            tx.execute(_MARK_SETTLED, {"snapshot": snapshot.id, "ended_at": snapshot.ended_at})
        for done in bulk.batches(settlement.id for settlement in self.settlements):
            tx.execute(delete(t.pending_settlements).where(bulk.is_in(t.pending_settlements.c.id, done)))
        update_dataset(tx, self.context.dataset, cursor_settlement=None)

    def _judge(self) -> None:
        # What a run was judged against is gone once a later one has been pruned, so its verdict stands.
        final = {s.id for s in self.changed if s.settled and self.context.is_behind_checkpoint(s)}
        if judged := [s.id for s in self.changed if s.judged and s.id not in final]:
            undo_expectations(self.context, judged)
        for snapshot in self.changed:
            if snapshot.reread and snapshot.superseded in (0, IDLE):
                reread(self.context, snapshot)
        for snapshot in self.ended:
            if snapshot.id in final:
                continue
            if is_idle(self.context, snapshot):
                with self.context.db.write() as tx:
                    void_judgement(tx, snapshot)
            else:
                examine(self.context, self.bodies, snapshot)
                judge_snapshot(self.context, snapshot)

    def _quiet_events(self) -> Callable[[Event], bool]:
        """Baselines, corrections, imports, backfills and rebuilds are news to nobody."""
        news_since = min(
            (settlement.since for settlement in self.settlements if settlement.cause in _NEWS), default=LATEST
        )
        loud = {s.id: s for s in self.context.snapshots if s.kind == "crawl" and s.end >= news_since}

        def is_quiet(event: Event) -> bool:
            if event.snapshot not in loud or event.kind is Kind.CORRECTED:
                return True
            return event.kind is Kind.NEW and loud[event.snapshot].counts.first

        return is_quiet

    def _continuation(self, deriver: Deriver) -> Continuation | None:
        """If all that is unsettled is what one open run has fetched lately."""
        asked = {(settlement.cause, settlement.snapshot) for settlement in self.settlements}
        if len(self.open) != 1 or asked != {(Cause.INTERIM, self.open[0].id)}:
            return None
        since = min(settlement.fetched_after or EARLIEST for settlement in self.settlements)
        if since <= self.open[0].started_at:
            return None
        return Continuation(deriver, Tail.of(self.open[0], since))

    def _derive_chunk(
        self, deriver: Deriver, continuation: Continuation | None, low: int, neglects: Revision
    ) -> int | None:
        db = self.context.db
        with db.read() as tx:
            items, high = self._affected(tx, deriver, low)
        if high is None or not items:
            return high
        neglects.touched.extend(sorted(items))
        if len(deriver.window) == 1 and deriver.window[0].started_at == self.since:
            with db.write() as tx:
                items -= confirm_steady_items(tx, deriver.window[0], low, high)
        with db.read() as tx:
            continued = continuation.among(tx, items) if continuation else set()
            changes = [deriver.derive(tx, sorted(items - continued))]
            if continuation:
                changes.append(continuation.deriver.derive(tx, sorted(continued)))
        with db.write() as tx:
            for each in changes:
                each.write(tx)
            upkeep.note_items(tx, items)
            update_dataset(
                tx, self.context.dataset, cursor_settlement=self.settlements[-1].id, cursor_item=high
            )
        return high

    def _affected(self, tx: Connection, deriver: Deriver, low: int) -> tuple[set[int], int | None]:
        """The next items above `low` whose history may have changed, and the id up to which they go."""
        if self.causes & _REREADING:
            items = deriver.next_items(tx, low)
            return set(items), max(items, default=None)
        sources: list[tuple[Snapshot, int | None]] = [(snapshot, None) for snapshot in self.changed]
        lately = {
            settlement.snapshot: settlement.fetched_after
            for settlement in reversed(self.settlements)
            if settlement.fetched_after is not None
        }
        sources += [(s, lately[s.id]) for s in self.context.snapshots if s.id in lately]
        tables, size = ("observations", "findings"), deriver.chunk
        ends = [end for s, _ in sources for table in tables if (end := chunk_end(tx, table, s.id, low, size))]
        affected: set[int] = set()
        if not ends:
            return affected, None
        high = min((end.item for end in ends if end.full), default=max(end.item for end in ends))
        for snapshot, after in sources:
            params = {"manifest": snapshot.manifest, "snapshot": snapshot.id, "low": low, "high": high}
            if after is None:
                for table in tables:
                    affected.update(
                        tx.scalars(text(f"SELECT o.item FROM {table} o WHERE {IN_CHUNK}"), params).all()
                    )
            else:
                sql = text(
                    f"SELECT o.item FROM {OBSERVATIONS_WITH_FETCH} WHERE {IN_CHUNK} AND f.at >= :after"
                )
                affected.update(tx.scalars(sql, params | {"after": after}).all())
        return affected, high
