"""Putting a backfill's snapshots in the place of a run's own.

The backfill's run counts for nothing until `swap`, one transaction. A page that was answered again keeps its
visit number, which is how the two manifests are matched.
"""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.backfill.merging import Line, Verdicts, what_stands
from scrapy_history.backfill.past_runs import PastRun, is_pruned
from scrapy_history.errors import StoreError
from scrapy_history.rules.terms import KEYLESS, Outcome
from scrapy_history.store import doubt_rows
from scrapy_history.store.bulk import batches
from scrapy_history.store.datasets import Cause, queue_settlement
from scrapy_history.store.legacy import Row
from scrapy_history.store.runs import add_snapshot
from scrapy_history.store.settling.judging.empty_crawls import IDLE
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.settling.settle_context import CHUNK, chunk_end
from scrapy_history.store.store import Store
from scrapy_history.store.tables import metadata

Key = tuple[int, int]  # a page and a visit
_FETCH_REST = ", ".join(c.name for c in metadata.tables["fetches"].columns if not c.primary_key)
_OBSERVATION = "item, page, visit, record, state, n"


def first_visit(run: int) -> int:
    """Of the numbers that a backfill gives out itself, which neither a crawl nor another backfill uses."""
    return (run + 2**16) << 32


class Difference(NamedTuple):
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
    differences: tuple[Difference, ...]


def merge(store: Store, past: PastRun, run: int, doubted: Collection[bytes], thorough: bool) -> Merged:
    """Complete the backfill `run` with what still stands. `doubted` pages may have had the wrong answer."""
    with store.db.write() as tx:
        pairs = _pair_snapshots(tx, past.id, run)
    with store.db.read() as tx:
        old, new = _lines(tx, past.manifest), _lines(tx, run)
        pages = {row[0] for row in tx.among("SELECT id FROM pages WHERE identity IN ?", doubted)}
    verdicts = what_stands(old, new, pages, thorough)
    # Lines that stand only for the items that are still missing sit beside today's, renumbered.
    spare = first_visit(run) + 2**31
    moved = {key: key[1] for key in verdicts.standing}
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
        answered=len({key[0] for key, line in new.items() if key not in verdicts.void and line.replayed}),
        not_stored=len({page for (page, _), line in new.items() if line.outcome == Outcome.UNSTORED}),
        raised=len({key[0] for key in verdicts.void if new[key].outcome == Outcome.EXCEPTION}),
        standing=len({key[0] for key in moved if old[key].items}),
        differences=tuple(differences),
    )


def _pair_snapshots(tx: Connection, original: int, run: int) -> list[tuple[str, int | None, int]]:
    """Each dataset's name, with the snapshot to be superseded and the one to take its place."""
    sql = "SELECT dataset, id, schema FROM snapshots WHERE run = ? AND superseded = ?"
    old = {row[0]: row[1:] for row in tx.rows(sql, original, 0)}
    new = {row[0]: row[1] for row in tx.rows(sql, run, 1)}
    for dataset in sorted(old.keys() - new.keys()):
        new[dataset] = add_snapshot(tx, dataset, run, old[dataset][1], superseded=True)
    names = dict(tx.rows("SELECT id, name FROM datasets"))
    return [(names[d], old[d][0] if d in old else None, snapshot) for d, snapshot in new.items()]


def _lines(tx: Connection, run: int) -> dict[Key, Line]:
    rows = tx.rows(
        "SELECT f.page, f.visit, f.parent, f.outcome, f.items, p.method IS NULL FROM fetches f "
        "LEFT JOIN pages p ON p.id = f.page WHERE f.run = ?",
        run,
    )
    return {row[:2]: Line(*row[2:]) for row in rows}


def _copy_fetches(store: Store, source: int, run: int, void: set[Key], moved: dict[Key, int]) -> None:
    for keys in batches(sorted(void), 500):
        with store.db.write() as tx:
            for key in keys:
                tx.run("DELETE FROM fetches WHERE run = ? AND page = ? AND visit = ?", run, *key)
    select = f"SELECT page, visit, {_FETCH_REST} FROM fetches WHERE run = ? AND page IN ?"
    for pages in batches(sorted({page for page, _ in moved}), CHUNK):
        with store.db.write() as tx:
            rows = [
                (run, r[0], moved[r[:2]], *r[2:]) for r in tx.rows(select, source, pages) if r[:2] in moved
            ]
            tx.insert("fetches", f"run, page, visit, {_FETCH_REST}", rows)


def _spans(store: Store, snapshot: int) -> list[tuple[int, int]]:
    """Spans (low, high] of item ids that split all its observations into chunks."""
    spans, low = [], KEYLESS - 1
    with store.db.read() as tx:
        while end := chunk_end(tx, "observations", snapshot, low, CHUNK):
            spans.append((low, end.item))
            low = end.item
    return spans


def _observations(tx: Connection, snapshot: int, span: tuple[int, int]) -> list[Row]:
    sql = f"SELECT {_OBSERVATION} FROM observations WHERE snapshot = ? AND item > ? AND item <= ?"
    return tx.rows(sql, snapshot, *span)


def _drop_observations(store: Store, snapshot: int, void: set[Key]) -> None:
    sql = "DELETE FROM observations WHERE snapshot = ? AND item = ? AND page = ? AND visit = ?"
    for span in _spans(store, snapshot) if void else ():
        with store.db.write() as tx:
            for row in _observations(tx, snapshot, span):
                if row[1:3] in void:
                    tx.run(sql, snapshot, *row[:3])


def _copy_observations(store: Store, old: int, new: int, verdicts: Verdicts, moved: dict[Key, int]) -> None:
    for span in _spans(store, old) if moved else ():
        with store.db.write() as tx:
            found = {row[0] for row in _observations(tx, new, span)}
            rows = [
                (new, item, page, moved[page, visit], *rest)
                for item, page, visit, *rest in _observations(tx, old, span)
                if (page, visit) in verdicts.standing or ((page, visit) in moved and item not in found)
            ]
            tx.insert("observations", f"snapshot, {_OBSERVATION}", rows, "DO NOTHING")
            if rows:
                tx.run("UPDATE snapshots SET reread = 1 WHERE id = ?", new)


def _copy_doubts(
    store: Store, old: tuple[int, int], new: tuple[int, int], replayed: set[Key], moved: dict[Key, int]
) -> None:
    """Each is a manifest and a snapshot. A conclusion stands where its bodies are gone, as does `lifted`."""
    with store.db.write() as tx:
        rows = [
            (*new, page, moved.get((page, visit), visit), *rest)
            for page, visit, *rest in tx.rows(
                f"SELECT page, visit, {doubt_rows.COLUMNS} FROM doubts WHERE run = ? AND snapshot = ?", *old
            )
            if (page, visit) in moved or (page, visit) in replayed
        ]
        tx.insert("doubts", f"run, snapshot, page, visit, {doubt_rows.COLUMNS}", rows, "DO NOTHING")


def _compare(store: Store, name: str, old: int | None, new: int) -> Difference:
    count = "SELECT COUNT(DISTINCT o.item) FROM observations o WHERE o.snapshot = ? AND o.item > 0"
    there = "EXISTS (SELECT 1 FROM observations p WHERE p.snapshot = ? AND p.item = o.item{})"
    data = "(SELECT data FROM records WHERE id = {}.record)"
    equal = there.format(f" AND (p.record = o.record OR {data.format('p')} = {data.format('o')})")
    with store.db.read() as tx:
        items, before = tx.value(count, new), tx.value(count, old or 0)
        kept = tx.value(f"{count} AND {there.format('')}", new, old or 0)
        different = tx.value(f"{count} AND NOT {equal}", new, old or 0)
        keyless = tx.value("SELECT 1 FROM observations WHERE snapshot = ? AND item = ? LIMIT 1", new, KEYLESS)
    return Difference(name, items, items - kept, different - (items - kept), before - kept, bool(keyless))


def swap(store: Store, past: PastRun, run: int) -> None:
    with store.db.read() as tx:
        new = tx.rows("SELECT dataset, id FROM snapshots WHERE run = ? ORDER BY dataset", run)
    with ExitStack() as leases:
        for dataset, _ in new:
            leases.enter_context(lease(store, dataset))
        with store.db.write() as tx:
            ended_at = tx.value("SELECT ended_at FROM runs WHERE id = ?", past.id)
            if ended_at != past.ended_at or is_pruned(tx, past.id):
                raise StoreError(f"Run {past.id} was resumed or pruned during its backfill. Backfill again.")
            for dataset, snapshot in new:
                own = f"run = {past.id} AND dataset = {dataset} AND superseded IN (0, {IDLE})"
                overrule = tx.value(f"SELECT MAX(overrule) FROM snapshots WHERE {own}")
                tx.run(f"UPDATE snapshots SET superseded = 1 WHERE {own}")
                sql = "UPDATE snapshots SET run = ?, superseded = 0, overrule = ? WHERE id = ?"
                tx.run(sql, past.id, overrule, snapshot)
                queue_settlement(tx, dataset, past.started_at, Cause.BACKFILL, snapshot)


def discard_unswapped(store: Store, spider: str) -> None:
    """The caller holds the spider's backfill lock, so these have no process."""
    with store.db.read() as tx:
        runs = tx.column(
            "SELECT id FROM runs WHERE kind = 'backfill' AND spider = ? "
            "AND id NOT IN (SELECT manifest FROM snapshots WHERE manifest <> run) "
            "AND EXISTS (SELECT 1 FROM legs WHERE run = runs.id)",
            spider,
        )
    for run in runs:
        _discard(store, run)


def _discard(store: Store, run: int) -> None:
    with store.db.read() as tx:
        snapshots = tx.column("SELECT id FROM snapshots WHERE run = ?", run)
        pages = tx.column("SELECT DISTINCT page FROM fetches WHERE run = ?", run)
        processes = tx.column("SELECT id FROM legs WHERE run = ?", run)
    for snapshot in snapshots:
        for span in _spans(store, snapshot):
            with store.db.write() as tx:
                tx.run(
                    "DELETE FROM observations WHERE snapshot = ? AND item > ? AND item <= ?", snapshot, *span
                )
    for some in batches(pages, CHUNK):
        with store.db.write() as tx:
            tx.run("DELETE FROM fetches WHERE run = ? AND page IN ?", run, some)
    for process in processes:
        store.locks.discard(f"leg-{process}")
    with store.db.write() as tx:
        tx.run("DELETE FROM doubts WHERE run = ?", run)
        tx.run("DELETE FROM snapshots WHERE run = ?", run)
        tx.run("DELETE FROM legs WHERE run = ?", run)
        tx.run("DELETE FROM runs WHERE id = ?", run)


def backfilled_datasets(store: Store) -> list[int]:
    """Those that wait to be settled, after this backfill or one that was interrupted."""
    with store.db.read() as tx:
        return tx.column("SELECT DISTINCT dataset FROM chores WHERE cause = ?", Cause.BACKFILL.value)


def last_cursor(store: Store) -> int:
    with store.db.read() as tx:
        return tx.next_id("events") - 1
