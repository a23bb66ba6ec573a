"""Putting a backfill's snapshots in the place of a run's own.

The backfill's run counts for nothing until `swap`, one transaction. A page that was answered again keeps its
visit number, which is how the two manifests are matched.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, select, text, update

from scrapy_history.backfill.merging import Line, Verdicts, what_stands
from scrapy_history.backfill.past_runs import PastRun, is_pruned
from scrapy_history.errors import StoreError
from scrapy_history.rules.terms import KEYLESS, Outcome
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.page_counts import keep_pages
from scrapy_history.store.datasets import Cause, queue_settlement
from scrapy_history.store.runs import add_snapshot, process_lock
from scrapy_history.store.settling.judging.empty_crawls import IDLE
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.settling.settle_context import CHUNK, chunk_end
from scrapy_history.store.snapshots import update_snapshot
from scrapy_history.store.store import Store

Key = tuple[int, int]  # a page and a visit


def first_visit(run: int) -> int:
    """The first visit number of a backfill's own, which neither a crawl nor another backfill uses."""
    return (run + 2**16) << 32


class DatasetChange(NamedTuple):
    """Between what a run saw of one dataset and what it sees now, in items."""

    dataset: str
    items: int
    added: int
    altered: int
    lost: int
    keyless: bool


@dataclass(frozen=True)
class Merged:
    answered: int
    not_stored: int
    raised: int
    standing: int
    differences: tuple[DatasetChange, ...]


def merge(store: Store, past: PastRun, run: int, doubted: Collection[bytes], thorough: bool) -> Merged:
    """Complete the backfill `run` with what still stands. `doubted` pages may have had the wrong answer."""
    by_identity = select(t.pages.c.id).where(bulk.is_in(t.pages.c.identity))
    with store.db.write() as tx:
        pairs = _pair_snapshots(tx, past.id, run)
    with store.db.read() as tx:
        old, new = _lines(tx, past.manifest), _lines(tx, run)
        pages = {row.id for row in bulk.among(tx, by_identity, doubted)}
    verdicts = what_stands(old, new, pages, thorough)
    # Lines that stand only for the items that are still missing sit beside today's, renumbered.
    spare = first_visit(run) + 2**31
    moved = {(page, visit): visit for page, visit in verdicts.standing}
    moved |= {key: spare + number for number, key in enumerate(sorted(verdicts.shared))}
    _copy_fetches(store, past.manifest, run, verdicts.void, moved)
    differences = []
    for name, before, after in pairs:
        _drop_observations(store, after, verdicts.void)
        if before is not None:
            _copy_observations(store, before, after, verdicts, moved)
            _copy_doubts(store, (past.manifest, before), (run, after), new.keys() - verdicts.void, moved)
        differences.append(_compare(store, name, before, after))
    return Merged(
        answered=_count_pages(key for key, line in new.items() if key not in verdicts.void and line.replayed),
        not_stored=_count_pages(key for key, line in new.items() if line.outcome == Outcome.UNSTORED),
        raised=_count_pages(key for key in verdicts.void if new[key].outcome == Outcome.EXCEPTION),
        standing=_count_pages(key for key in moved if old[key].items),
        differences=tuple(differences),
    )


def _count_pages(keys: Iterable[Key]) -> int:
    return len({page for page, _ in keys})


def _pair_snapshots(tx: Connection, original: int, run: int) -> list[tuple[str, int | None, int]]:
    """Each dataset's name, with the snapshot to be superseded and the one to take its place."""
    s = t.snapshots.c
    snapshots = select(s.dataset, s.id, s.schema)
    old = {row.dataset: row for row in tx.execute(snapshots.where(s.run == original, s.superseded == 0))}
    new = {row.dataset: row.id for row in tx.execute(snapshots.where(s.run == run, s.superseded == 1))}
    for dataset in sorted(old.keys() - new.keys()):
        new[dataset] = add_snapshot(tx, dataset, run, old[dataset].schema, superseded=True)
    names = {row.id: row.name for row in tx.execute(select(t.datasets.c.id, t.datasets.c.name))}
    return [(names[d], old[d].id if d in old else None, snapshot) for d, snapshot in new.items()]


def _lines(tx: Connection, run: int) -> dict[Key, Line]:
    query = text(
        "SELECT f.page, f.visit, f.parent, f.outcome, f.items, p.method IS NULL FROM fetches f "
        "LEFT JOIN pages p ON p.id = f.page WHERE f.run = :run"
    )
    return {(page, visit): Line(*rest) for page, visit, *rest in tx.execute(query, {"run": run}).all()}


def _copy_fetches(store: Store, source: int, run: int, void: set[Key], moved: dict[Key, int]) -> None:
    drop = text("DELETE FROM fetches WHERE run = :run AND page = :page AND visit = :visit")
    for keys in bulk.batches(sorted(void), 500):
        with store.db.write() as tx:
            for page, visit in keys:
                tx.execute(drop, {"run": run, "page": page, "visit": visit})
    fetches = select(t.fetches).where(t.fetches.c.run == source, bulk.is_in(t.fetches.c.page))
    for pages in bulk.batches(sorted({page for page, _ in moved}), CHUNK):
        with store.db.write() as tx:
            rows = [
                (run, page, moved[page, visit], *rest)
                for _, page, visit, *rest in bulk.among(tx, fetches, pages)
                if (page, visit) in moved
            ]
            bulk.insert(tx, t.fetches, t.fetches.c, rows)


def _spans(store: Store, snapshot: int) -> list[tuple[int, int]]:
    """Spans (low, high] of item ids that split all its observations into chunks."""
    spans, low = [], KEYLESS - 1
    with store.db.read() as tx:
        while end := chunk_end(tx, "observations", snapshot, low, CHUNK):
            spans.append((low, end.item))
            low = end.item
    return spans


def _within(snapshot: int, span: tuple[int, int]) -> ColumnElement[bool]:
    o, (low, high) = t.observations.c, span
    return (o.snapshot == snapshot) & (o.item > low) & (o.item <= high)


def _observations(tx: Connection, snapshot: int, span: tuple[int, int]) -> Sequence[Any]:
    return tx.execute(select(t.observations).where(_within(snapshot, span))).all()


def _drop_observations(store: Store, snapshot: int, void: set[Key]) -> None:
    drop = text(
        "DELETE FROM observations "
        "WHERE snapshot = :snapshot AND item = :item AND page = :page AND visit = :visit"
    )
    for span in _spans(store, snapshot) if void else ():
        with store.db.write() as tx:
            for row in _observations(tx, snapshot, span):
                if (row.page, row.visit) in void:
                    tx.execute(drop, row._asdict())


def _copy_observations(store: Store, old: int, new: int, verdicts: Verdicts, moved: dict[Key, int]) -> None:
    for span in _spans(store, old) if moved else ():
        with store.db.write() as tx:
            found = {row.item for row in _observations(tx, new, span)}
            rows = [
                (new, item, page, moved[page, visit], *rest)
                for _, item, page, visit, *rest in _observations(tx, old, span)
                if (page, visit) in verdicts.standing or ((page, visit) in moved and item not in found)
            ]
            bulk.insert(tx, t.observations, t.observations.c, rows, "ignore")
            if rows:
                update_snapshot(tx, new, reread=1)


def _copy_doubts(
    store: Store, old: tuple[int, int], new: tuple[int, int], replayed: set[Key], moved: dict[Key, int]
) -> None:
    """Each is a manifest and a snapshot. A conclusion stands where its bodies are gone, as does `lifted`."""
    (old_run, old_snapshot), (run, snapshot) = old, new
    doubts = select(t.doubts).where(t.doubts.c.run == old_run, t.doubts.c.snapshot == old_snapshot)
    with store.db.write() as tx:
        rows = [
            (run, page, moved.get((page, visit), visit), snapshot, *conclusion)
            for _, page, visit, _, *conclusion in tx.execute(doubts)
            if (page, visit) in moved or (page, visit) in replayed
        ]
        bulk.insert(tx, t.doubts, t.doubts.c, rows, "ignore")


def _compare(store: Store, name: str, old: int | None, new: int) -> DatasetChange:
    there = "EXISTS (SELECT 1 FROM observations p WHERE p.snapshot = :old AND p.item = o.item{})"
    data = "(SELECT data FROM records WHERE id = {}.record)"
    equal = there.format(f" AND (p.record = o.record OR {data.format('p')} = {data.format('o')})")

    def count(snapshot: int | None, only: str) -> int:
        sql = f"SELECT COUNT(DISTINCT o.item) FROM observations o WHERE o.snapshot = :snapshot AND {only}"
        return int(tx.scalar(text(sql), {"snapshot": snapshot or 0, "old": old or 0}))

    with store.db.read() as tx:
        items, before = count(new, "o.item > 0"), count(old, "o.item > 0")
        kept = count(new, f"o.item > 0 AND {there.format('')}")
        different = count(new, f"o.item > 0 AND NOT {equal}")
        keyless = count(new, f"o.item = {KEYLESS}")
    return DatasetChange(name, items, items - kept, different - (items - kept), before - kept, bool(keyless))


def swap(store: Store, past: PastRun, run: int) -> None:
    s = t.snapshots.c
    with store.db.read() as tx:
        new = tx.execute(select(s.dataset, s.id).where(s.run == run).order_by(s.dataset)).all()
    with ExitStack() as leases:
        for dataset, _ in new:
            leases.enter_context(lease(store, dataset))
        with store.db.write() as tx:
            ended_at = tx.scalar(select(t.runs.c.ended_at).where(t.runs.c.id == past.id))
            if ended_at != past.ended_at or is_pruned(tx, past.id):
                raise StoreError(f"Run {past.id} was resumed or pruned during its backfill. Backfill again.")
            keep_pages(tx, run)
            for dataset, snapshot in new:
                own = (s.run == past.id) & (s.dataset == dataset) & s.superseded.in_([0, IDLE])
                overrule = tx.scalar(select(func.max(s.overrule)).where(own))
                tx.execute(update(t.snapshots).where(own).values(superseded=1))
                update_snapshot(tx, snapshot, run=past.id, superseded=0, overrule=overrule)
                queue_settlement(tx, dataset, past.started_at, Cause.BACKFILL, snapshot)


def discard_unswapped(store: Store, spider: str) -> None:
    """The caller holds the spider's backfill lock, so these have no process."""
    unswapped = text(
        "SELECT id FROM runs WHERE kind = 'backfill' AND spider = :spider "
        "AND id NOT IN (SELECT manifest FROM snapshots WHERE manifest <> run) "
        "AND EXISTS (SELECT 1 FROM legs WHERE run = runs.id)"
    )
    with store.db.read() as tx:
        runs = tx.scalars(unswapped, {"spider": spider}).all()
    for run in runs:
        _discard(store, run)


def _discard(store: Store, run: int) -> None:
    with store.db.read() as tx:
        snapshots = tx.scalars(select(t.snapshots.c.id).where(t.snapshots.c.run == run)).all()
        pages = tx.scalars(select(t.fetches.c.page).distinct().where(t.fetches.c.run == run)).all()
        processes = tx.scalars(select(t.processes.c.id).where(t.processes.c.run == run)).all()
    for snapshot in snapshots:
        for span in _spans(store, snapshot):
            with store.db.write() as tx:
                tx.execute(delete(t.observations).where(_within(snapshot, span)))
    for some in bulk.batches(pages, CHUNK):
        with store.db.write() as tx:
            tx.execute(delete(t.fetches).where(t.fetches.c.run == run, bulk.is_in(t.fetches.c.page, some)))
    for process in processes:
        store.locks.discard(process_lock(process))
    with store.db.write() as tx:
        for table in (t.doubts, t.snapshots, t.processes):
            tx.execute(delete(table).where(table.c.run == run))
        tx.execute(delete(t.runs).where(t.runs.c.id == run))


def backfilled_datasets(store: Store) -> list[int]:
    """Those that wait to be settled, after this backfill or one that was interrupted."""
    pending = t.pending_settlements.c
    with store.db.read() as tx:
        return list(
            tx.scalars(select(pending.dataset).distinct().where(pending.cause == Cause.BACKFILL.value))
        )


def last_cursor(store: Store) -> int:
    with store.db.read() as tx:
        return bulk.next_id(tx, t.events) - 1
