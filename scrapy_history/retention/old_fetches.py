"""Deleting the fetches of old runs, except those that explain what is left of their snapshots."""

from collections import defaultdict

import sqlalchemy as sa
from sqlalchemy import Connection

from scrapy_history.retention.cutoff import find_references, is_in_effect
from scrapy_history.rules.terms import Finding
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.page_counts import note_pruning
from scrapy_history.store.database import Database
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot

CHUNK = 4000
_SOURCES_OF_MISSING = sa.text(
    "SELECT DISTINCT c.source FROM findings f CROSS JOIN claims c "
    "WHERE f.snapshot = :snapshot AND f.kind = :missing AND c.dataset = :dataset AND c.item = f.item"
)


def delete_old_fetches(db: Database, before: int) -> None:
    """A run's fetches serve all its datasets, so this looks at them all."""
    with db.read() as tx:
        needs = _NeededFetches(db, tx)
        runs = needs.finished_runs(tx, before)
    for run in runs:
        with db.read() as tx:
            unneeded = _pages(tx, run) - needs.pages(tx, run)
        for pages in bulk.batches(sorted(unneeded), CHUNK):
            with db.write_step() as tx:
                # A JOBDIR whose run had no items can be resumed even now.
                if tx.scalar(sa.select(t.runs.c.ended_at).where(t.runs.c.id == run)) == runs[run]:
                    note_pruning(tx, run)
                    for table in (t.fetches, t.doubts):
                        tx.execute(
                            sa.delete(table).where(table.c.run == run, bulk.is_in(table.c.page, pages))
                        )
    with db.write_step() as tx:
        # A pruned run's verdict is final, so its probes are never read again.
        unpruned = sa.select(t.snapshots.c.run).where(t.snapshots.c.pruned == 0)
        tx.execute(sa.delete(t.probes).where(t.probes.c.run.not_in(unpruned)))


def _pages(tx: Connection, run: int, *only: sa.ColumnElement[bool]) -> set[int]:
    return set(tx.scalars(sa.select(t.fetches.c.page).distinct().where(t.fetches.c.run == run, *only)).all())


class _NeededFetches:
    """Works out which pages' fetches an old run has to keep."""

    def __init__(self, db: Database, tx: Connection) -> None:
        datasets = tx.scalars(sa.select(t.datasets.c.id)).all()
        self._contexts = [SettleContext(db, tx, dataset) for dataset in datasets]
        self._snapshots: dict[int, list[Snapshot]] = defaultdict(list)
        # For a job's last few runs: the later ones, whose answer from a page counts before its own.
        self._later_runs: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._started: dict[int, set[int]] = defaultdict(set)
        for context in self._contexts:
            for snapshot in context.snapshots:
                self._snapshots[snapshot.manifest].append(snapshot)
            for chain in find_references(tx, context).chains:
                for place, snapshot in enumerate(chain):
                    self._later_runs[snapshot.manifest].add(tuple(s.manifest for s in chain[:place]))

    def finished_runs(self, tx: Connection, before: int) -> dict[int, int]:
        """With their ends, latest first: those that no unpruned snapshot has, or could yet be given."""
        runs = t.runs.c
        latest = sa.select(sa.func.max(runs.id)).where(runs.kind == "crawl").group_by(runs.spider)
        wanted = set(tx.scalars(latest))
        limits: dict[str | None, list[int]] = defaultdict(list)
        for context in self._contexts:
            wanted.update(run for s in context.snapshots if not s.pruned for run in (s.run, s.manifest))
            for spider in {s.spider for s in context.snapshots if s.kind == "crawl"}:
                limits[spider].append(max(context.pruned_before or EARLIEST, context.snapshots[0].started_at))
        query = sa.select(runs.id, runs.kind, runs.spider, runs.started_at, runs.ended_at)
        finished = []
        for run, kind, spider, started_at, ended_at in tx.execute(
            query.where(runs.ended_at.is_not(None))
        ).all():
            own = self._snapshots[run]
            may_get_snapshot = kind == "crawl" and any(started_at >= limit for limit in limits[spider])
            if run not in wanted and not may_get_snapshot and (own or ended_at < before):
                finished.append((own[0].started_at if own else started_at, run, ended_at))
        return {run: ended_at for _, run, ended_at in sorted(finished, reverse=True)}

    def pages(self, tx: Connection, run: int) -> set[int]:
        """To be asked of later runs first."""
        needed: set[int] = set()
        for snapshot in self._snapshots[run]:
            observed = (
                sa.select(t.observations.c.page).distinct().where(t.observations.c.snapshot == snapshot.id)
            )
            needed.update(tx.scalars(observed).all())
        fetches = t.fetches.c
        parents = (
            sa.select(fetches.parent)
            .distinct()
            .where(fetches.run == run, fetches.parent.is_not(None), bulk.is_in(fetches.page))
        )
        reached = needed
        while reached:
            reached = {parent for (parent,) in bulk.among(tx, parents, reached)} - needed
            needed |= reached
        for later in self._later_runs[run]:
            needed |= _pages(tx, run).difference(*(_pages(tx, other) for other in later))
        return needed | self._start_requests(tx, run)

    def _start_requests(self, tx: Connection, run: int) -> set[int]:
        """They tell what a run covers: whom its absences count for, and when a source was last asked."""
        starts = _pages(tx, run, t.fetches.c.parent.is_(None))
        needed = set(starts) if self._later_runs[run] else set()
        for snapshot in self._snapshots[run]:
            if is_in_effect(snapshot) and snapshot.scope is None:
                needed |= starts - self._started[snapshot.dataset]
                self._started[snapshot.dataset] |= starts
                given = {
                    "snapshot": snapshot.id,
                    "missing": Finding.MISSING.value,
                    "dataset": snapshot.dataset,
                }
                needed.update(tx.scalars(_SOURCES_OF_MISSING, given))
        return needed
