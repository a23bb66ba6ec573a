"""What users say about runs and declarations, after which history is derived again."""

from collections.abc import Mapping

from sqlalchemy import Connection

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.datasets import Cause, load_schemas, queue_settlement, store_schema
from scrapy_history.store.doubt_rows import lift_doubts
from scrapy_history.store.settling.settle import lease, settle, settle_pending
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store

Waits = Mapping[str | None, int | None]


def overrule(store: Store, run: int, word: str, dataset: int | None = None) -> None:
    """`word` is "accept" or "reject"; it holds for all of the run's datasets unless one is given."""
    with store.db.write() as tx:
        rows = tx.rows(
            "SELECT s.id, s.dataset, s.pruned, r.started_at, r.ended_at FROM snapshots s "
            "JOIN runs r ON r.id = s.run WHERE s.run = ? AND s.superseded = 0",
            run,
        )
        rows = [row for row in rows if dataset in (None, row[1])]
        if not rows:
            raise NotFoundError(f"There is no run {run} with items to {word}. `runs` lists the runs.")
        for snapshot, owner, pruned, started_at, ended_at in rows:
            checkpoint = tx.value("SELECT pruned_before FROM datasets WHERE id = ?", owner)
            if pruned or (checkpoint is not None and started_at < checkpoint):
                raise UsageError(
                    f"Snapshots have been pruned past the start of run {run}, so its verdict is final."
                )
            if ended_at is None:
                raise UsageError(f"Run {run} hasn't ended. Wait for it, or `finish` it if workers share it.")
            if word == "accept":
                _believe_its_pages(tx, owner, snapshot)
            tx.run("UPDATE snapshots SET overrule = ? WHERE id = ?", word, snapshot)
            queue_settlement(tx, owner, started_at, Cause.OVERRULE, snapshot)
    for row in rows:
        settle(store, row[1])


def _believe_its_pages(tx: Connection, dataset: int, number: int) -> None:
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
        with store.db.write() as tx:
            snapshots = load_snapshots(tx, dataset)
            runs = [s for s in snapshots if s.spider in waits and not s.pruned]
            tx.update("runs", "accept_low_after", "id", list({(waits[s.spider], s.run) for s in runs}))
            if not any(s.pruned for s in snapshots):
                tx.run("UPDATE datasets SET whole_record = 0, inherited = NULL WHERE id = ?", dataset)
            if schema is not None:
                stored = store_schema(tx, dataset, schema)
                schema, known = stored.schema, load_schemas(tx, dataset)
                for old in (known[s.schema] for s in snapshots if s.pruned and s.applied):
                    if old.keying != schema.keying:
                        raise UsageError(
                            "The key can't change once snapshots have been pruned: the history before the "
                            "checkpoint would belong to no item. Use a new HISTORY_DATASET for the new key."
                        )
                tx.run(
                    "UPDATE snapshots SET schema = ?, reread = 1 WHERE dataset = ? AND pruned = 0 "
                    "AND superseded = 0",
                    *(stored.id, dataset),
                )
            queue_settlement(tx, dataset, EARLIEST, Cause.REBUILD)
        settle_pending(store, dataset, [schema] if schema else [])
