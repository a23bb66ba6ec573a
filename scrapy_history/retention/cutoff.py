"""Choosing which snapshots to prune, and which pruned ones later runs are still compared with."""

from collections import defaultdict
from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy import Connection

from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.settling.settle_context import RECENT, SettleContext
from scrapy_history.store.snapshots import Snapshot, load_snapshots

# A job that ran only once, as with start requests that differ each night, seldom comes again.
_ONE_OFF_JOBS = 5


@dataclass(frozen=True)
class Cutoff:
    """`snapshots` are those to prune, `runs` counts the ones that users see, and `at` is the checkpoint."""

    snapshots: list[int]
    runs: int
    at: int
    held_back_by: int | None


def choose_cutoff(tx: Connection, dataset: int, before: int) -> Cutoff:
    """The latest cutoff up to `before` that no run straddles and no open run precedes."""
    snapshots = load_snapshots(tx, dataset)
    spans = {(s.started_at, s.end, s.run) for s in snapshots if s.superseded != 1 and not s.pruned}
    # These may have no snapshot yet, and a backfill is about to replace old ones.
    runs = t.runs.c
    open_runs = sa.select(runs.id, runs.kind, runs.spider, runs.started_at).where(runs.ended_at.is_(None))
    spiders = {s.spider for s in snapshots}
    for run, kind, spider, started_at in tx.execute(open_runs).all():
        if kind == "import" or spider in spiders:
            spans.add((EARLIEST if kind == "backfill" else started_at, before, run))
    cutoff, blocker = before, None
    for started_at, ended_at, run in sorted(spans, reverse=True):
        if started_at < cutoff <= ended_at:
            cutoff, blocker = started_at, run
    # What a backfill hasn't put in place is its own to discard.
    fresh = [s for s in snapshots if not s.pruned and s.kind != "backfill"]
    chosen = [s for s in fresh if s.end < cutoff]
    return Cutoff(
        [s.id for s in chosen],
        sum(not s.superseded for s in chosen),
        max((s.end + 1 for s in chosen if s.superseded != 1), default=EARLIEST),
        blocker if any(cutoff <= s.end < before for s in fresh) else None,
    )


def mark_pruned(tx: Connection, dataset: int, cutoff: Cutoff) -> None:
    """From here on nothing reads what is about to be deleted, so deleting can stop anywhere."""
    bulk.update(tx, t.snapshots, ["pruned"], ["id"], [(1, snapshot) for snapshot in cutoff.snapshots])
    if cutoff.at > EARLIEST:
        is_earlier = sa.func.coalesce(t.datasets.c.pruned_before, EARLIEST) < cutoff.at
        tx.execute(
            sa.update(t.datasets)
            .where(t.datasets.c.id == dataset, is_earlier)
            .values(pruned_before=cutoff.at)
        )


@dataclass
class References:
    """`baselines` keep all their observations. A chain is a job's last few snapshots, latest first."""

    baselines: set[int] = field(default_factory=set)
    chains: set[tuple[Snapshot, ...]] = field(default_factory=set)

    def add(self, related: list[Snapshot]) -> None:
        if related:
            self.baselines.add(next((s for s in related if s.complete), related[0]).id)
            self.chains.add(tuple(s for s in related[:RECENT] if s.pruned))

    @property
    def snapshots(self) -> set[int]:
        return self.baselines | {s.id for chain in self.chains for s in chain}


def is_in_effect(snapshot: Snapshot) -> bool:
    return bool(snapshot.applied and not snapshot.superseded)


def find_references(tx: Connection, context: SettleContext) -> References:
    jobs: dict[str | None, list[Snapshot]] = defaultdict(list)
    for snapshot in reversed(context.snapshots):
        if snapshot.pruned and is_in_effect(snapshot):
            jobs[snapshot.job].append(snapshot)
    references = References()
    for number, snapshots in enumerate(jobs.values()):
        if number < _ONE_OFF_JOBS or len(snapshots) > 1:
            references.add(snapshots)
    # A rebuild judges these again.
    for snapshot in context.snapshots:
        if not snapshot.pruned and snapshot.superseded != 1:
            references.add(context.related(tx, snapshot))
            if snapshot.job in jobs:
                references.add(jobs[snapshot.job])
    return references
