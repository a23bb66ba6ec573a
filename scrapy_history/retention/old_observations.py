"""Deleting from a dataset's pruned snapshots all that settling can't need again.

An item keeps its last sighting, which deriving starts from, and what was found of it afterwards. Snapshots
are taken latest first, as by `walk_back`, so each deletion is right whether or not the rest follow.
"""

from array import array
from collections.abc import Iterator

from sqlalchemy import Connection

from scrapy_history.retention.cutoff import counts, find_references
from scrapy_history.rules.history.versions import Sighting
from scrapy_history.rules.terms import KEYLESS, Finding, State
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store.bodies.locks import turn
from scrapy_history.store.database import Database
from scrapy_history.store.settling.facts import facts_in
from scrapy_history.store.settling.settle_context import SettleContext, chunk_end
from scrapy_history.store.snapshots import Snapshot

CHUNK = 4000
_SPAN = "snapshot = ? AND item > ? AND item <= ?"


def thin_snapshots(db: Database, dataset: int) -> int:
    """The caller holds the lease. Returns how many observations went."""
    with db.read() as tx:
        context = SettleContext(db, tx, dataset)
        references = find_references(tx, context)
        thinner = _Thinner(db, tx.next_id("items"))
    referred, deleted = references.snapshots, 0
    for snapshot in sorted(context.snapshots, key=lambda s: (s.end, s.rank), reverse=True):
        if snapshot.pruned:
            deleted += thinner.thin_observations(snapshot, spare=snapshot.id in references.baselines)
            if snapshot.id not in referred:
                thinner.thin_findings(snapshot)
    return deleted


class _Thinner:
    def __init__(self, db: Database, items: int) -> None:
        self._db = db
        # By item id: the time of its last sighting, and whether the last path that led to it has been met.
        self._sighted_at = array("q", [EARLIEST]) * items
        self._has_trail = bytearray(items)

    def thin_observations(self, snapshot: Snapshot, spare: bool) -> int:
        deleted = 0
        for span in self._spans("observations", snapshot):
            with self._db.read() as tx:
                states = dict(
                    tx.rows(f"SELECT item, MIN(state) FROM observations WHERE {_SPAN} GROUP BY item", *span)
                )
                needed = self._needed(tx, snapshot, states)
            if not spare and (items := states.keys() - needed):
                with turn(self._db) as tx:
                    deleted += tx.run(
                        "DELETE FROM observations WHERE snapshot = ? AND item IN ?", snapshot.id, items
                    )
        return deleted

    def _needed(self, tx: Connection, snapshot: Snapshot, states: dict[int, int]) -> set[int]:
        needed = {
            item
            for item, state in states.items()
            if self._is_recent(snapshot, item) and (state <= State.EMPTY or not self._has_trail[item])
        }
        for item, facts in facts_in(tx, snapshot, needed).items():
            times = [fact.at for fact in facts if isinstance(fact, Sighting)]
            self._sighted_at[item] = max([self._sighted_at[item], *times])
            self._has_trail[item] = True
        return needed

    def thin_findings(self, snapshot: Snapshot) -> None:
        for span in self._spans("findings", snapshot):
            with self._db.read() as tx:
                rows = tx.rows(f"SELECT item, kind FROM findings WHERE {_SPAN}", *span)
            items = [
                item for item, kind in rows if kind == Finding.UNKNOWN or not self._is_recent(snapshot, item)
            ]
            if items:
                with turn(self._db) as tx:
                    tx.run("DELETE FROM findings WHERE snapshot = ? AND item IN ?", snapshot.id, items)
        with self._db.read() as tx:
            failed = tx.value("SELECT 1 FROM failures WHERE snapshot = ? LIMIT 1", snapshot.id)
        if failed:
            with turn(self._db) as tx:
                tx.run("DELETE FROM failures WHERE snapshot = ?", snapshot.id)

    def _is_recent(self, snapshot: Snapshot, item: int) -> bool:
        return item != KEYLESS and counts(snapshot) and self._sighted_at[item] <= snapshot.end

    def _spans(self, table: str, snapshot: Snapshot) -> Iterator[tuple[int, int, int]]:
        low = KEYLESS - 1
        while True:
            with self._db.read() as tx:
                end = chunk_end(tx, table, snapshot.id, low, CHUNK)
            if end is None:
                return
            yield snapshot.id, low, end.item
            low = end.item
