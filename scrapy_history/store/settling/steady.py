"""The common case in one statement: an open item is seen once, with the very record that it had before.

The version rules would only move its last sighting, and that needs no trip through Python.
"""

from sqlalchemy import Connection

from scrapy_history.store.joins import WITH_FETCH
from scrapy_history.store.snapshots import Snapshot


def confirm_steady_items(tx: Connection, snapshot: Snapshot, low: int, high: int) -> set[int]:
    """For a snapshot that is alone in its time. Returns the items in (low, high] that it has dealt with."""
    return set(
        tx.column(
            "UPDATE items SET as_of = s.at, last_seen = s.at, snapshot = ?, leg = s.leg, body = s.body, "
            "input = s.input, missing_since = NULL FROM (SELECT o.item, MIN(o.record) AS seen, "
            "MIN(f.at) AS at, MIN(f.leg) AS leg, MIN(f.body) AS body, MIN(f.input) AS input "
            f"FROM {WITH_FETCH} "
            "WHERE o.snapshot = ? AND o.item > ? AND o.item <= ? GROUP BY o.item "
            "HAVING COUNT(*) = 1 AND MIN(o.state) = 0) s "
            "WHERE items.id = s.item AND items.record = s.seen AND items.removed_at IS NULL "
            "AND items.as_of < ? AND s.at >= ? "
            "AND NOT EXISTS (SELECT 1 FROM findings n WHERE n.snapshot = ? AND n.item = s.item) RETURNING id",
            *(snapshot.id, snapshot.manifest, snapshot.id, low, high),
            *(snapshot.started_at, snapshot.started_at, snapshot.id),
        )
    )
