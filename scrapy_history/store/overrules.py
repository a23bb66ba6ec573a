"""Storing an `accept`, a `reject` or a `rebuild`, and settling the dataset again."""

from collections.abc import Mapping

from sqlalchemy import Connection, select, update

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import (
    Cause,
    dataset_value,
    load_schemas,
    queue_settlement,
    store_schema,
    update_dataset,
)
from scrapy_history.store.doubt_rows import lift_doubts
from scrapy_history.store.settling.deriving.history_diff import next_cursor
from scrapy_history.store.settling.settle import lease, settle, settle_pending
from scrapy_history.store.snapshots import load_snapshots, update_snapshot
from scrapy_history.store.stale_records import refresh_records
from scrapy_history.store.store import Store

Waits = Mapping[str | None, int | None]


def overrule(store: Store, run: int, word: str, dataset: int | None = None, now: int | None = None) -> None:
    """`word` is "accept" or "reject"; it holds for all of the run's datasets unless one is given."""
    s, r = t.snapshots.c, t.runs.c
    query = select(s.id, s.dataset, s.pruned, r.started_at, r.ended_at).join(t.runs, r.id == s.run)
    with store.db.write() as tx:
        found = tx.execute(query.where(s.run == run, s.superseded == 0))
        rows = [row for row in found if dataset in (None, row.dataset)]
        if not rows:
            raise NotFoundError(f"There is no run {run} with items to {word}. `runs` lists the runs.")
        for snapshot, owner, pruned, started_at, ended_at in rows:
            checkpoint = dataset_value(tx, owner, "pruned_before")
            if pruned or (checkpoint is not None and started_at < checkpoint):
                raise UsageError(
                    f"Snapshots have been pruned past the start of run {run}, so its verdict is final."
                )
            if ended_at is None:
                raise UsageError(f"Run {run} hasn't ended. Wait for it, or `finish` it if workers share it.")
            if word == "accept":
                _accept_doubted_pages(tx, owner, snapshot)
            update_snapshot(tx, snapshot, overrule=word, overruled_at=now, overruled_from=next_cursor(tx))
            queue_settlement(tx, owner, started_at, Cause.OVERRULE, snapshot)
    for row in rows:
        settle(store, row.dataset)


def _accept_doubted_pages(tx: Connection, dataset: int, number: int) -> None:
    """Only where nothing else was left to accept: a user who accepts a drop hasn't vouched for a captcha."""
    snapshot = next(s for s in load_snapshots(tx, dataset) if s.id == number)
    if snapshot.settled and snapshot.applied and not snapshot.counts.low:
        lift_doubts(tx, snapshot)


def rebuild(store: Store, dataset: int, schema: Schema | None = None, waits: Waits | None = None) -> None:
    """Derive the dataset again from its snapshots; with `schema`, as if they had all been taken under it.

    `waits` replaces the time after which a low count is real, in a spider's runs or (None) in imports.
    """
    waits = waits or {}
    with lease(store, dataset):
        refresh_records(store, dataset)
        with store.db.write() as tx:
            snapshots = load_snapshots(tx, dataset)
            rows = {(waits[s.spider], s.run) for s in snapshots if s.spider in waits and not s.pruned}
            bulk.update(tx, t.runs, ["accept_low_after"], ["id"], list(rows))
            if not any(s.pruned for s in snapshots):
                update_dataset(tx, dataset, whole_record=0, inherited=None)
            if schema is not None:
                stored = store_schema(tx, dataset, schema)
                schema, known = stored.schema, load_schemas(tx, dataset)
                for old in (known[s.schema] for s in snapshots if s.pruned and s.applied):
                    if old.keying != schema.keying:
                        raise UsageError(
                            "The key can't change once snapshots have been pruned: the history before the "
                            "checkpoint would belong to no item. Use a new HISTORY_DATASET for the new key."
                        )
                kept = update(t.snapshots).filter_by(dataset=dataset, pruned=0, superseded=0)
                tx.execute(kept.values(schema=stored.id, reread=1))
            queue_settlement(tx, dataset, EARLIEST, Cause.REBUILD)
        settle_pending(store, dataset, [schema] if schema else [])
