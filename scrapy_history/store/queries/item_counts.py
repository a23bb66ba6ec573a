"""The counts and savings that `status` shows, and the runs that have no settled snapshot."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from scrapy_history.store.queries.current_items import IS_CURRENT
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store


class ItemCounts(NamedTuple):
    items: int
    removed: int
    missing: int
    versions: int


@dataclass(frozen=True)
class Savings:
    """`not_modified` of the `requests` were answered with no body, and `requests_saved` were never made."""

    requests: int
    not_modified: int
    requests_saved: int
    bytes_received: int
    bytes_saved: int


def count_items(store: Store, dataset: int) -> ItemCounts:
    with store.db.read() as tx:
        row = tx.rows(
            f"SELECT COUNT(CASE WHEN {IS_CURRENT} THEN 1 END), COUNT(i.removed_at), "
            f"COUNT(CASE WHEN {IS_CURRENT} THEN i.missing_since END), SUM(i.version) "
            "FROM items i WHERE i.dataset = ?",
            dataset,
        )[0]
    return ItemCounts._make(int(number or 0) for number in row)


def savings(store: Store) -> Savings:
    sql = "SELECT SUM(requests), SUM(not_modified), SUM(bytes_received), SUM(bytes_saved) FROM hosts"
    with store.db.read() as tx:
        requests, not_modified, received, saved = (int(number or 0) for number in tx.rows(sql)[0])
    sql = (
        "SELECT l.id, l.stats FROM legs l JOIN runs r ON r.id = l.run "
        "WHERE r.kind = 'crawl' AND l.stats IS NOT NULL AND l.id > ? ORDER BY l.id"
    )
    counts: Counter[str] = Counter()
    for _, stats in paged(store, sql, (), (0,)):
        counts.update(json.loads(stats))
    return Savings(requests, not_modified, counts["not_due"], received, saved + counts["not_due_bytes"])


def unsettled_runs(store: Store) -> list[int]:
    with store.db.read() as tx:
        return tx.column(
            "SELECT id FROM runs WHERE kind <> 'backfill' AND (ended_at IS NULL "
            "OR id IN (SELECT run FROM snapshots WHERE settled = 0 AND superseded = 0))"
        )


def is_being_settled(store: Store, dataset: int) -> bool:
    return store.locks.is_held(f"dataset-{dataset}")


def barren_runs(store: Store, until: int) -> list[int]:
    """Each spider's latest run, if it has no snapshot and went wrong, or if the spider never gave an item."""
    with store.db.read() as tx:
        return tx.column(
            "SELECT id FROM runs WHERE id IN "
            "(SELECT MAX(id) FROM runs WHERE kind = 'crawl' AND started_at <= ? GROUP BY spider) "
            "AND NOT EXISTS (SELECT 1 FROM snapshots WHERE run = runs.id AND superseded = 0) "
            "AND (COALESCE(fruitless, problems) <> '[]' OR fruitless IS NOT NULL "
            "AND spider NOT IN (SELECT r.spider FROM runs r JOIN snapshots s ON s.run = r.id "
            "WHERE r.spider IS NOT NULL))",
            until,
        )
