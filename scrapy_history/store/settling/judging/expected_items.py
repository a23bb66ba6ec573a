"""An expected item says that a start request or scope reaches an item.

Its row opens with the first snapshot that shows so and closes with the item's removal, so the open rows are
what runs are expected to find.
"""

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.times import LATEST
from scrapy_history.store.settling.settle_context import CHUNK, IN_CHUNK, SettleContext
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot


def count_covered(tx: Connection, snapshot: Snapshot, limit: int = LATEST, unobserved: bool = False) -> int:
    only = f"AND {not_observed_in(snapshot)}" if unobserved else ""
    sql = text(
        "SELECT COUNT(*) FROM (SELECT DISTINCT c.item FROM claims c WHERE c.dataset = :dataset "
        f"AND c.until IS NULL {only} AND {snapshot.covers_sql} LIMIT :most) covered"
    )
    return int(tx.scalar(sql, {"dataset": snapshot.dataset, "most": limit}))


def not_observed_in(snapshot: Snapshot) -> str:
    """A condition on the expected item `c`."""
    return f"NOT EXISTS (SELECT 1 FROM observations o WHERE o.snapshot = {snapshot.id} AND o.item = c.item)"


def expect_items(context: SettleContext, snapshot: Snapshot) -> None:
    source, origin = (
        ("f.source", OBSERVATIONS_WITH_FETCH) if snapshot.scope is None else (":scope", "observations o")
    )
    sql = text(f"""
        INSERT INTO claims (dataset, item, source, since)
        SELECT DISTINCT :dataset, o.item, {source}, o.snapshot FROM {origin} WHERE {IN_CHUNK} AND NOT EXISTS (
            SELECT 1 FROM claims c
            WHERE c.dataset = :dataset AND c.item = o.item AND c.source = {source} AND c.until IS NULL
        )
    """)
    params = {"dataset": snapshot.dataset, "snapshot": snapshot.id, "manifest": snapshot.manifest}
    for low, high in context.ranges(snapshot):
        with context.db.write() as tx:
            tx.execute(sql, {**params, "scope": snapshot.scope, "low": low, "high": high})


def stop_expecting(tx: Connection, snapshot: Snapshot) -> None:
    sql = text(
        "UPDATE claims SET until = :snapshot WHERE dataset = :dataset AND until IS NULL "
        "AND item IN (SELECT item FROM findings WHERE snapshot = :snapshot AND removal IS NOT NULL)"
    )
    tx.execute(sql, {"snapshot": snapshot.id, "dataset": snapshot.dataset})


def undo_expectations(context: SettleContext, snapshots: list[int]) -> None:
    """Put the expected items back as they were before these snapshots were judged."""
    # Not a list of parameters: a dataset may have more snapshots than SQLite takes of those.
    low, ids = KEYLESS, ", ".join(map(str, snapshots))
    last_of_chunk = text(
        "SELECT MAX(item) FROM (SELECT item FROM claims WHERE dataset = :dataset AND item > :low "
        "ORDER BY item LIMIT :size) chunk"
    )
    span = "dataset = :dataset AND item > :low AND item <= :high"
    while True:
        with context.db.write() as tx:
            high = tx.scalar(last_of_chunk, {"dataset": context.dataset, "low": low, "size": 10 * CHUNK})
            if high is None:
                return
            params = {"dataset": context.dataset, "low": low, "high": high}
            tx.execute(text(f"DELETE FROM claims WHERE {span} AND since IN ({ids})"), params)
            tx.execute(text(f"UPDATE claims SET until = NULL WHERE {span} AND until IN ({ids})"), params)
        low = high
