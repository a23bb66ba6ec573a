"""Deleting the fetches of old runs, except those that explain what is left of their snapshots."""

from collections import defaultdict

from sqlalchemy import Connection

from scrapy_history.retention.cutoff import counts, find_references
from scrapy_history.rules.terms import Finding
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store.bodies.locks import turn
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot

CHUNK = 4000


def thin_manifests(db: Database, before: int) -> None:
    """A run's fetches serve all its datasets, so this looks at them all."""
    with db.read() as tx:
        needs = _Needs(db, tx)
        runs = needs.finished_runs(tx, before)
    for run in runs:
        with db.read() as tx:
            unneeded = _pages(tx, run) - needs.pages(tx, run)
        for pages in batches(sorted(unneeded), CHUNK):
            with turn(db) as tx:
                # A JOBDIR whose run had no items can be resumed even now.
                if tx.value("SELECT ended_at FROM runs WHERE id = ?", run) == runs[run]:
                    for table in ("fetches", "doubts"):
                        tx.run(f"DELETE FROM {table} WHERE run = ? AND page IN ?", run, pages)
    with turn(db) as tx:
        # Their verdicts are final.
        tx.run("DELETE FROM probes WHERE run NOT IN (SELECT run FROM snapshots WHERE pruned = 0)")


def _pages(tx: Connection, run: int, only: str = "1 = 1") -> set[int]:
    return set(tx.column(f"SELECT DISTINCT page FROM fetches WHERE run = ? AND {only}", run))


class _Needs:
    def __init__(self, db: Database, tx: Connection) -> None:
        self._contexts = [SettleContext(db, tx, dataset) for dataset in tx.column("SELECT id FROM datasets")]
        self._snapshots: dict[int, list[Snapshot]] = defaultdict(list)
        # For a job's last few runs: the later ones, whose answer from a page counts before its own.
        self._outranked_by: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._started: dict[int, set[int]] = defaultdict(set)
        for context in self._contexts:
            for snapshot in context.snapshots:
                self._snapshots[snapshot.manifest].append(snapshot)
            for chain in find_references(tx, context).chains:
                for place, snapshot in enumerate(chain):
                    self._outranked_by[snapshot.manifest].add(tuple(s.manifest for s in chain[:place]))

    def finished_runs(self, tx: Connection, before: int) -> dict[int, int]:
        """With their ends, latest first: those that no unpruned snapshot has, or could yet be given."""
        wanted = set(tx.column("SELECT MAX(id) FROM runs WHERE kind = 'crawl' GROUP BY spider"))
        limits: dict[str | None, list[int]] = defaultdict(list)
        for context in self._contexts:
            wanted.update(run for s in context.snapshots if not s.pruned for run in (s.run, s.manifest))
            for spider in {s.spider for s in context.snapshots if s.kind == "crawl"}:
                limits[spider].append(max(context.pruned_before or EARLIEST, context.snapshots[0].started_at))
        rows = tx.rows("SELECT id, kind, spider, started_at, ended_at FROM runs WHERE ended_at IS NOT NULL")
        finished = []
        for run, kind, spider, started_at, ended_at in rows:
            own = self._snapshots[run]
            adoptable = kind == "crawl" and any(started_at >= limit for limit in limits[spider])
            if run not in wanted and not adoptable and (own or ended_at < before):
                finished.append((own[0].started_at if own else started_at, run, ended_at))
        return {run: ended_at for _, run, ended_at in sorted(finished, reverse=True)}

    def pages(self, tx: Connection, run: int) -> set[int]:
        """To be asked of later runs first."""
        needed: set[int] = set()
        for snapshot in self._snapshots[run]:
            needed.update(tx.column("SELECT DISTINCT page FROM observations WHERE snapshot = ?", snapshot.id))
        reached = needed
        while reached:
            sql = "SELECT DISTINCT parent FROM fetches WHERE run = ? AND parent IS NOT NULL AND page IN ?"
            reached = {row[0] for row in tx.among(sql, run, reached)} - needed
            needed |= reached
        for later in self._outranked_by[run]:
            needed |= _pages(tx, run).difference(*(_pages(tx, other) for other in later))
        return needed | self._start_requests(tx, run)

    def _start_requests(self, tx: Connection, run: int) -> set[int]:
        """They tell what a run covers: whom its absences count for, and when a source was last asked."""
        starts = _pages(tx, run, "parent IS NULL")
        needed = set(starts) if self._outranked_by[run] else set()
        for snapshot in self._snapshots[run]:
            if counts(snapshot) and snapshot.scope is None:
                needed |= starts - self._started[snapshot.dataset]
                self._started[snapshot.dataset] |= starts
                sources = tx.column(
                    "SELECT DISTINCT c.source FROM findings f CROSS JOIN claims c "
                    "WHERE f.snapshot = ? AND f.kind = ? AND c.dataset = ? AND c.item = f.item",
                    *(snapshot.id, Finding.MISSING.value, snapshot.dataset),
                )
                needed.update(sources)
        return needed
