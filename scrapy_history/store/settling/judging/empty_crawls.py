"""Crawls that gave a dataset no items. Whether one should have depends on the runs before it.

So that arrival doesn't decide it, each such crawl after a change gets a snapshot, which is hidden
while it covers nothing.
"""

from sqlalchemy import Connection, text

from scrapy_history.store.datasets import dataset_value
from scrapy_history.store.runs import add_snapshot
from scrapy_history.store.settling.judging.expected_items import count_covered
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot, update_snapshot

# A value of `snapshots.superseded` that, unlike 1, can be taken back.
IDLE = 2

_CRAWLS_WITH_NO_SNAPSHOT = text("""
    SELECT r.id, own.schema FROM runs r JOIN (
        SELECT o.spider, MAX(s.schema) AS schema FROM snapshots s JOIN runs o ON o.id = s.run
        WHERE s.dataset = :dataset AND o.kind = 'crawl' GROUP BY o.spider
    ) own ON own.spider = r.spider
    WHERE r.kind = 'crawl' AND r.started_at >= :since AND r.ended_at IS NOT NULL
        AND r.id NOT IN (SELECT run FROM snapshots WHERE dataset = :dataset)
    ORDER BY r.id
""")


def adopt_idle_runs(tx: Connection, dataset: int) -> None:
    since = tx.scalar(text("SELECT MIN(since) FROM chores WHERE dataset = :dataset"), {"dataset": dataset})
    if since is None:
        return
    if (pruned_before := dataset_value(tx, dataset, "pruned_before")) is not None:
        since = max(since, pruned_before)
    for run, schema in tx.execute(_CRAWLS_WITH_NO_SNAPSHOT, {"dataset": dataset, "since": since}).all():
        update_snapshot(tx, add_snapshot(tx, dataset, run, schema), superseded=IDLE)


def is_idle(context: SettleContext, snapshot: Snapshot) -> bool:
    """Hides or shows the snapshot, by what those before it lead one to expect."""
    with context.db.read() as tx:
        idle = snapshot.kind == "crawl" and _has_nothing_to_say(context, tx, snapshot)
    if idle != bool(snapshot.superseded):
        snapshot.superseded, snapshot.applied = IDLE if idle else 0, 0
        with context.db.write() as tx:
            update_snapshot(tx, snapshot.id, superseded=snapshot.superseded, applied=0, settled=0)
    return idle


def _has_nothing_to_say(context: SettleContext, tx: Connection, snapshot: Snapshot) -> bool:
    if snapshot.superseded and any(s.run == snapshot.run and not s.superseded for s in context.snapshots):
        return True  # a backfill has given its run items since
    if tx.scalar(text("SELECT 1 FROM observations WHERE snapshot = :id LIMIT 1"), {"id": snapshot.id}):
        return False
    if snapshot.job is None:  # it made no start request, so it should have found whatever there is
        expected = text("SELECT 1 FROM claims WHERE dataset = :dataset AND until IS NULL LIMIT 1")
        return not tx.scalar(expected, {"dataset": context.dataset})
    return not count_covered(tx, snapshot, limit=1)
