"""Moving old bodies to the cold store, and pruning bodies and snapshots."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from scrapy_history.errors import StoreError
from scrapy_history.health.verify import SOUND_BODIES, verify
from scrapy_history.retention import compacting
from scrapy_history.retention.cutoff import Cutoff, choose_cutoff, mark_pruned
from scrapy_history.retention.old_fetches import delete_old_fetches
from scrapy_history.retention.old_observations import delete_old_observations
from scrapy_history.retention.unused_rows import delete_unused_records, delete_unused_texts
from scrapy_history.store import tables as t
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.settling.settle import lease, settle_pending
from scrapy_history.store.store import Store

LOCK = "retention"


@dataclass(frozen=True)
class Ages:
    """How old each thing must be to go; None keeps it."""

    cold: int | None = None
    bodies: int | None = None
    snapshots: int | None = None

    def __bool__(self) -> bool:
        return self != Ages()


@dataclass(frozen=True)
class PruneResult:
    """`count` is of bodies, or of a dataset's runs. `held_back_by` is a run that keeps old ones in place."""

    what: Literal["cold", "bodies", "snapshots"]
    count: int
    stored_bytes: int | None = None
    dataset: str | None = None
    held_back_by: int | None = None

    def sentence(self, dry_run: bool = False) -> str:
        if self.what == "cold":
            return f"{'Would move' if dry_run else 'Moved'} {self.count} bodies to the cold store."
        what = "bodies" if self.what == "bodies" else f"snapshots of {self.dataset}"
        blocked = f" Run {self.held_back_by} is open or overlaps the cut, so some older ones stay."
        verb = "Would prune" if dry_run else "Pruned"
        unsure = dry_run and self.what == "snapshots" and self.count
        caveat = " `verify` runs first, and none goes if it fails or can't read a cold body."
        return f"{verb} {self.count} {what}.{blocked if self.held_back_by else ''}{caveat if unsure else ''}"


@contextmanager
def exclusively(store: Store) -> Iterator[None]:
    """Pruning, forgetting, compacting and copying take turns."""
    with store.locks.hold(LOCK, store.db.timeout) as had:
        if not had:
            raise StoreError(
                f"Another prune, forget, compact, backup or copy is at work on {store.shown}. "
                "Run this again after it."
            )
        yield


@contextmanager
def settled(store: Store, dataset: int) -> Iterator[None]:
    """The dataset's lease. Crawls that end meanwhile count on its holder to settle them."""
    with lease(store, dataset, busy="Another job is still settling this dataset. Run this again after it."):
        settle_pending(store, dataset)
        yield
        settle_pending(store, dataset)


def prune(
    store: Store, ages: Ages, datasets: Sequence[tuple[int, str]], now: int, dry_run: bool = False
) -> list[PruneResult]:
    if ages.cold is not None:
        store.bodies.move_to_cold(0, dry_run=True)  # without a cold store, fail before anything is deleted
    if dry_run:
        return _prune(store, ages, datasets, now, dry_run)
    with exclusively(store):
        done = _prune(store, ages, datasets, now, dry_run)
        compacting.truncate_wal(store.bodies_db)
    return done


def _prune(
    store: Store, ages: Ages, datasets: Sequence[tuple[int, str]], now: int, dry: bool
) -> list[PruneResult]:
    """Snapshots first: a store that fails `verify` loses nothing. Cold last: nothing is moved only to go."""
    done = []
    if ages.snapshots is not None:
        done += _prune_snapshots(store, datasets, now - ages.snapshots, dry)
    if ages.bodies is not None:
        gone = store.bodies.prune(now - ages.bodies, dry_run=dry)
        done.append(PruneResult("bodies", gone.bodies, gone.stored_bytes))
    if ages.cold is not None:
        moved = store.bodies.move_to_cold(now - ages.cold, dry_run=dry)
        done.append(PruneResult("cold", moved.bodies, moved.stored_bytes))
    return done


def _prune_snapshots(
    store: Store, datasets: Sequence[tuple[int, str]], before: int, dry: bool
) -> list[PruneResult]:
    if not dry:
        close_crashed_runs(store)
    with store.db.read() as tx:
        cutoffs = {dataset: choose_cutoff(tx, dataset, before) for dataset, _ in datasets}
    if not dry:
        _prune_datasets(store, cutoffs, before)
    return [
        PruneResult("snapshots", cutoffs[n].runs, None, name, cutoffs[n].held_back_by) for n, name in datasets
    ]


def _prune_datasets(store: Store, cutoffs: dict[int, Cutoff], before: int) -> None:
    due = [dataset for dataset, cutoff in cutoffs.items() if cutoff.snapshots]
    for dataset in due:
        with settled(store, dataset):
            pass  # or `verify` would leave its history unchecked
    if due:
        _verify_first(store)
    for dataset in cutoffs:
        with settled(store, dataset):
            if dataset in due:
                cutoffs[dataset] = _set_checkpoint(store, dataset, before)
            # Even with nothing new to prune, as a killed prune may have left this undone.
            delete_old_observations(store.db, dataset)
            delete_unused_records(store.db, dataset)
    delete_old_fetches(store.db, before)
    delete_unused_texts(store.db)
    compacting.reclaim_space(store.db)


def _verify_first(store: Store) -> None:
    for check in verify(store):
        if check.result == "failed":
            raise StoreError(
                f"Nothing was pruned, because the store fails `verify` ({check.name}: {check.details[0]}). "
                "Its snapshots are what `rebuild` mends it from."
            )
        if check.result == "unchecked" and check.name == SOUND_BODIES:
            raise StoreError(
                f"Nothing was pruned, because `verify` can't check every body: "
                f"{'. '.join(check.details[:2])} "
                "Make them readable, or give them up with `prune --bodies` alone, and run this again."
            )


def _set_checkpoint(store: Store, dataset: int, before: int) -> Cutoff:
    pending = sa.select(sa.exists().where(t.pending_settlements.c.dataset == dataset))
    while True:
        with store.db.write() as tx:
            if not tx.scalar(pending):
                cutoff = choose_cutoff(tx, dataset, before)
                mark_pruned(tx, dataset, cutoff)
                return cutoff
        settle_pending(store, dataset)
