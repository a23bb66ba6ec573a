"""A claim says that a start request or scope reaches an item.

It opens with the first snapshot that shows so and closes with the item's removal, so the open claims are
what runs are expected to find.
"""

from sqlalchemy import Connection

from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.times import LATEST
from scrapy_history.store.joins import WITH_FETCH
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext
from scrapy_history.store.snapshots import Snapshot


def count_covered(tx: Connection, snapshot: Snapshot, limit: int = LATEST, unobserved: bool = False) -> int:
    only = f"AND {not_observed_in(snapshot)}" if unobserved else ""
    return int(
        tx.value(
            "SELECT COUNT(*) FROM (SELECT DISTINCT c.item FROM claims c WHERE c.dataset = ? "
            f"AND c.until IS NULL {only} AND {snapshot.covers_sql} LIMIT ?) covered",
            *(snapshot.dataset, limit),
        )
    )


def not_observed_in(snapshot: Snapshot) -> str:
    """A condition on the claim `c`."""
    return f"NOT EXISTS (SELECT 1 FROM observations o WHERE o.snapshot = {snapshot.id} AND o.item = c.item)"


def expect_items(context: SettleContext, snapshot: Snapshot) -> None:
    source = "f.source" if snapshot.scope is None else snapshot.scope
    origin = WITH_FETCH if snapshot.scope is None else "observations o"
    manifest = [snapshot.manifest] if snapshot.scope is None else []
    for low, high in context.ranges(snapshot):
        with context.db.write() as tx:
            tx.run(
                "INSERT INTO claims (dataset, item, source, since) "
                f"SELECT DISTINCT {snapshot.dataset}, o.item, {source}, o.snapshot FROM {origin} "
                "WHERE o.snapshot = ? AND o.item > ? AND o.item <= ? AND NOT EXISTS (SELECT 1 FROM claims c "
                f"WHERE c.dataset = ? AND c.item = o.item AND c.source = {source} AND c.until IS NULL)",
                *(*manifest, snapshot.id, low, high, snapshot.dataset),
            )


def stop_expecting(tx: Connection, snapshot: Snapshot) -> None:
    tx.run(
        "UPDATE claims SET until = ? WHERE dataset = ? AND until IS NULL "
        "AND item IN (SELECT item FROM findings WHERE snapshot = ? AND removal IS NOT NULL)",
        *(snapshot.id, snapshot.dataset, snapshot.id),
    )


def undo_expectations(context: SettleContext, snapshots: list[int]) -> None:
    """Put the claims back as they were before these snapshots were judged."""
    low, ids = KEYLESS, ", ".join(map(str, snapshots))
    span = "dataset = ? AND item > ? AND item <= ?"
    while True:
        with context.db.write() as tx:
            high = tx.value(
                "SELECT MAX(item) FROM (SELECT item FROM claims WHERE dataset = ? AND item > ? "
                "ORDER BY item LIMIT ?) chunk",
                *(context.dataset, low, 10 * CHUNK),
            )
            if high is None:
                return
            tx.run(f"DELETE FROM claims WHERE {span} AND since IN ({ids})", context.dataset, low, high)
            tx.run(
                f"UPDATE claims SET until = NULL WHERE {span} AND until IN ({ids})",
                context.dataset,
                low,
                high,
            )
        low = high
