"""Deleting the observations and findings of pruned snapshots, except those that settling may need again.

An item keeps its last sighting, which deriving starts from, and what was found of it afterwards. Snapshots
are taken latest first, as by `walk_back`, so each deletion is right whether or not the rest follow.
"""

from array import array
from collections.abc import Iterator

import sqlalchemy as sa
from sqlalchemy import Connection, Table

from scrapy_history.retention.cutoff import find_references, is_in_effect
from scrapy_history.rules.history.versions import Sighting
from scrapy_history.rules.terms import KEYLESS, Finding, State
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.settling.deriving.facts import facts_in
from scrapy_history.store.settling.settle_context import SettleContext, chunk_end
from scrapy_history.store.snapshots import Snapshot

CHUNK = 4000


def delete_old_observations(db: Database, dataset: int) -> int:
    """The caller holds the lease. Returns how many observations went."""
    with db.read() as tx:
        context = SettleContext(db, tx, dataset)
        references = find_references(tx, context)
        pruner = _Pruner(db, bulk.next_id(tx, t.items))
    referred, deleted = references.snapshots, 0
    for snapshot in sorted(context.snapshots, key=lambda s: (s.end, s.rank), reverse=True):
        if snapshot.pruned:
            deleted += pruner.prune_observations(snapshot, keep_all=snapshot.id in references.baselines)
            if snapshot.id not in referred:
                pruner.prune_findings(snapshot)
    return deleted


class _Pruner:
    def __init__(self, db: Database, items: int) -> None:
        self._db = db
        # By item id: the time of its last sighting, and whether the last path that led to it has been met.
        self._sighted_at = array("q", [EARLIEST]) * items
        self._has_path = bytearray(items)

    def prune_observations(self, snapshot: Snapshot, keep_all: bool) -> int:
        deleted, seen = 0, t.observations.c
        best_states = sa.select(seen.item, sa.func.min(seen.state)).group_by(seen.item)
        for in_chunk in self._chunks(t.observations, snapshot):
            with self._db.read() as tx:
                states = dict(tx.execute(best_states.where(in_chunk)).all())
                needed = self._needed(tx, snapshot, states)
            if not keep_all and (items := states.keys() - needed):
                deleted += self._delete(t.observations, snapshot, bulk.is_in(seen.item, items))
        return deleted

    def _needed(self, tx: Connection, snapshot: Snapshot, states: dict[int, int]) -> set[int]:
        needed = {
            item
            for item, state in states.items()
            if self._is_recent(snapshot, item) and (state <= State.EMPTY or not self._has_path[item])
        }
        for item, facts in facts_in(tx, snapshot, needed).items():
            times = [fact.at for fact in facts if isinstance(fact, Sighting)]
            self._sighted_at[item] = max([self._sighted_at[item], *times])
            self._has_path[item] = True
        return needed

    def prune_findings(self, snapshot: Snapshot) -> None:
        found = t.findings.c
        for in_chunk in self._chunks(t.findings, snapshot):
            with self._db.read() as tx:
                rows = tx.execute(sa.select(found.item, found.kind).where(in_chunk)).all()
            items = [
                item for item, kind in rows if kind == Finding.UNKNOWN or not self._is_recent(snapshot, item)
            ]
            if items:
                self._delete(t.findings, snapshot, bulk.is_in(found.item, items))
        with self._db.read() as tx:
            failed = tx.scalar(sa.select(sa.exists().where(t.failures.c.snapshot == snapshot.id)))
        if failed:
            self._delete(t.failures, snapshot)

    def _delete(self, table: Table, snapshot: Snapshot, *only: sa.ColumnElement[bool]) -> int:
        with self._db.write_step() as tx:
            return tx.execute(sa.delete(table).where(table.c.snapshot == snapshot.id, *only)).rowcount

    def _is_recent(self, snapshot: Snapshot, item: int) -> bool:
        return item != KEYLESS and is_in_effect(snapshot) and self._sighted_at[item] <= snapshot.end

    def _chunks(self, table: Table, snapshot: Snapshot) -> Iterator[sa.ColumnElement[bool]]:
        """Conditions that split the snapshot's rows by item."""
        low = KEYLESS - 1
        while True:
            with self._db.read() as tx:
                end = chunk_end(tx, table.name, snapshot.id, low, CHUNK)
            if end is None:
                return
            yield sa.and_(table.c.snapshot == snapshot.id, table.c.item > low, table.c.item <= end.item)
            low = end.item
