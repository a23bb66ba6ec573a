"""Crawls that gave a dataset no items. Whether one should have depends on the runs before it.

So that arrival doesn't decide it, each such crawl after a change gets a snapshot, which is hidden
while it covers nothing.
"""

from sqlalchemy import Connection

from scrapy_history.store.runs import add_snapshot
from scrapy_history.store.settling.judging.expected_items import count_covered
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot

# A value of `snapshots.superseded` that, unlike 1, can be taken back.
IDLE = 2


def adopt_idle_runs(tx: Connection, dataset: int) -> None:
    since = tx.value("SELECT MIN(since) FROM chores WHERE dataset = ?", dataset)
    if since is None:
        return
    since = max(
        since, tx.value("SELECT COALESCE(pruned_before, ?) FROM datasets WHERE id = ?", since, dataset)
    )
    for run, schema in tx.rows(
        "SELECT r.id, own.schema FROM runs r JOIN (SELECT o.spider, MAX(s.schema) AS schema FROM snapshots s "
        "JOIN runs o ON o.id = s.run WHERE s.dataset = ? AND o.kind = 'crawl' GROUP BY o.spider) own "
        "ON own.spider = r.spider WHERE r.kind = 'crawl' AND r.started_at >= ? AND r.ended_at IS NOT NULL "
        "AND r.id NOT IN (SELECT run FROM snapshots WHERE dataset = ?) ORDER BY r.id",
        *(dataset, since, dataset),
    ):
        tx.run(
            "UPDATE snapshots SET superseded = ? WHERE id = ?", IDLE, add_snapshot(tx, dataset, run, schema)
        )


def is_idle(context: SettleContext, snapshot: Snapshot) -> bool:
    """Hides or shows the snapshot, by the claims of those before it."""
    with context.db.read() as tx:
        idle = snapshot.kind == "crawl" and _has_nothing_to_say(context, tx, snapshot)
    if idle != bool(snapshot.superseded):
        snapshot.superseded, snapshot.applied = IDLE if idle else 0, 0
        with context.db.write() as tx:
            tx.run(
                "UPDATE snapshots SET superseded = ?, applied = 0, settled = 0 WHERE id = ?",
                *(snapshot.superseded, snapshot.id),
            )
    return idle


def _has_nothing_to_say(context: SettleContext, tx: Connection, snapshot: Snapshot) -> bool:
    if snapshot.superseded and any(s.run == snapshot.run and not s.superseded for s in context.snapshots):
        return True  # a backfill has given its run items since
    if tx.value("SELECT 1 FROM observations WHERE snapshot = ? LIMIT 1", snapshot.id):
        return False
    if snapshot.job is None:  # it made no start request, so it should have found whatever there is
        return not tx.value(
            "SELECT 1 FROM claims WHERE dataset = ? AND until IS NULL LIMIT 1", context.dataset
        )
    return not count_covered(tx, snapshot, limit=1)
