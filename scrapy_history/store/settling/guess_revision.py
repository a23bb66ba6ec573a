"""Guessing what a dataset doesn't declare, before its new snapshots are judged.

Records keep their values as scraped, so a new guess only has the snapshots read and derived again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from sqlalchemy import Connection, select, text

from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.guessing.guesswork import Guesswork, Survey
from scrapy_history.rules.guessing.samples import Sample
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.nesting import holder_of
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import (
    Cause,
    dataset_value,
    load_guesswork,
    queue_settlement,
    store_schema,
    update_dataset,
)
from scrapy_history.store.settling.rereading import reread
from scrapy_history.store.settling.sampling import SIZE, load_sample
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot, update_snapshot

# How many runs are searched for one to compare with, and how many keys are tried on a large snapshot.
_RUNS_BACK = 10
_TRIES = 4


class Surveyor:
    """It only reads."""

    def __init__(self, context: SettleContext, for_a_key: bool = True) -> None:
        self._context = context
        self._for_a_key = for_a_key
        self.snapshots = [
            s for s in context.snapshots if not (s.superseded or s.pruned or s.overrule == "reject")
        ]
        self._large: set[Snapshot] = set()
        self.sample = lru_cache(maxsize=4)(self._load)

    def _load(self, snapshot: Snapshot) -> Sample:
        with self._context.db.read() as tx:
            sample = load_sample(tx, snapshot, self._for_a_key)
        if len(sample.records) >= SIZE:
            self._large.add(snapshot)
        return sample

    def is_large(self, snapshot: Snapshot) -> bool:
        """Whether a sample that has been loaded left records out."""
        return snapshot in self._large

    def survey(self, work: Guesswork, snapshot: Snapshot, declared: Schema, may_rekey: bool) -> Survey | None:
        if not (now := self.sample(snapshot)).records:
            return None
        declared = declared.with_guess(Guess(inner_keys=work.inner_keys))
        earlier = partial(self._earlier, snapshot) if may_rekey else None
        return Survey(work, declared, now, self._before(snapshot), earlier)

    def _earlier(self, snapshot: Snapshot) -> Iterator[Sample]:
        return (self.sample(s) for s in self.snapshots if s is not snapshot and (s.applied or not s.judged))

    def _before(self, snapshot: Snapshot) -> Sample | None:
        """Of the latest run that shares items with it, else of the latest that had any."""
        latest = [s for s in reversed(self.snapshots) if s.rank < snapshot.rank][:_RUNS_BACK]
        latest.sort(key=lambda s: s.job != snapshot.job)
        with self._context.db.read() as tx:
            sharing = next(([s] for s in latest if _share_items(tx, snapshot, s)), [])
        return next((sample for sample in map(self.sample, [*sharing, *latest]) if sample.records), None)


def _share_items(tx: Connection, one: Snapshot, other: Snapshot) -> bool:
    sql = text(
        "SELECT 1 FROM (SELECT item FROM observations WHERE snapshot = :one LIMIT :size) a "
        "WHERE EXISTS (SELECT 1 FROM observations b WHERE b.snapshot = :other AND b.item = a.item) LIMIT 1"
    )
    return bool(tx.scalar(sql, {"one": one.id, "other": other.id, "size": SIZE}))


def revise_guess(context: SettleContext, new: Sequence[Snapshot], afresh: bool = False) -> bool:
    """By what the `new` snapshots show; `afresh` forgets what others showed. Returns whether it changed."""
    changed = _revise_inner_keys(context, new)
    surveyor = Surveyor(context, any(schema.guesses_key for schema in context.schemas.values()))
    new = [s for s in new if s in surveyor.snapshots and context.schemas[s.schema].needs_survey]
    if not new:
        return changed
    with context.db.read() as tx:
        first, may_rekey = load_guesswork(tx, context.dataset), _may_rekey(tx, context)
    work = Guesswork(inner_keys=first.inner_keys) if afresh and may_rekey else first
    for snapshot in new:
        if survey := surveyor.survey(work, snapshot, context.schemas[snapshot.schema].declared, may_rekey):
            work = survey.conclude()
    # A rebuild has snapshots of format 1 to bring up to the guess.
    changed |= (work != first or afresh) and _adopt(context, work)
    large = [s for s in new if s.reread and may_rekey and surveyor.is_large(s)]
    for _ in range(_TRIES if large else 0):
        # Once the records have their new keys, clashes beyond the sample show.
        tried = work
        for snapshot in large:
            reread(context, snapshot)
            surveyor.sample.cache_clear()
            if survey := surveyor.survey(work, snapshot, context.schemas[snapshot.schema].declared, True):
                work = survey.reconsider_key()
        if work == tried:
            break
        changed |= _adopt(context, work)
    return changed


def _revise_inner_keys(context: SettleContext, new: Sequence[Snapshot]) -> bool:
    asking = [s for s in new if context.schemas[s.schema].dotted_keys and not (s.superseded or s.pruned)]
    if not asking:
        return False
    with context.db.read() as tx:
        work = first = load_guesswork(tx, context.dataset)
        for snapshot in asking:
            work = with_inner_keys(tx, context, work, context.schemas[snapshot.schema], snapshot)
    is_behind = any(
        set(schema.guess.inner_keys) != set(schema.dotted_keys) & set(work.inner_keys)
        for schema in (context.schemas[s.schema] for s in asking)
    )
    return (work != first or is_behind) and _adopt(context, work)


def with_inner_keys(
    tx: Connection, context: SettleContext, work: Guesswork, schema: Schema, snapshot: Snapshot
) -> Guesswork:
    """A dotted key is the item's own if a run has had it as a flat field, and otherwise its members'.

    No single record can tell: one with neither may be an item with no variants, or one that lost its key.
    """
    if not (sample := load_sample(tx, snapshot, False)).records:
        return work
    flat = {name for record in sample.records for name in record.values}
    for each in (s for s in context.snapshots if not s.superseded):
        own = context.schemas[each.schema].key_fields
        flat.update(n for n in own if n in each.counts.filled and not holder_of(n, each.counts.nested))
    inner = {*work.inner_keys, *schema.dotted_keys} - flat
    return replace(work, inner_keys=tuple(sorted(inner)))


def _may_rekey(tx: Connection, context: SettleContext) -> bool:
    """History before a checkpoint, and the archive, would belong to no item under another key."""
    if dataset_value(tx, context.dataset, "inherited") is not None or any(
        s.pruned for s in context.snapshots
    ):
        return False
    archived = text("SELECT 1 FROM items WHERE dataset = :dataset AND archived_at IS NOT NULL LIMIT 1")
    return not tx.scalar(archived, {"dataset": context.dataset})


def _adopt(context: SettleContext, work: Guesswork) -> bool:
    """Returns whether any snapshot is to be read again. Those of format 1 wait for a rebuild."""
    with context.db.write() as tx:
        update_dataset(tx, context.dataset, guesswork=work.to_json())
        inherited = dataset_value(tx, context.dataset, "inherited") or 0
        starts, changed = [], False
        for snapshot in (s for s in context.snapshots if s.id > inherited and not (s.superseded or s.pruned)):
            schema = context.schemas[snapshot.schema]
            if (wanted := schema.with_guess(work.guess)) == schema or not _matters(snapshot, schema, wanted):
                continue
            item_class = tx.scalar(select(t.schemas.c.item_class).where(t.schemas.c.id == snapshot.schema))
            stored = store_schema(tx, context.dataset, wanted, item_class)
            update_snapshot(tx, snapshot.id, schema=stored.id, reread=1)
            context.schemas[stored.id], snapshot.schema, snapshot.reread = stored.schema, stored.id, 1
            changed = True
            if snapshot.judged or snapshot.applied:
                starts.append(snapshot.started_at if wanted.keying == schema.keying else EARLIEST)
        if starts:
            queue_settlement(tx, context.dataset, min(starts), Cause.GUESS)
    return changed


def _matters(snapshot: Snapshot, old: Schema, new: Schema) -> bool:
    """A field that a deploy has just added needs no look at the years before it."""
    if not snapshot.judged or old.keying != new.keying or old.guess.bare != new.guess.bare:
        return True
    paths = {*old.guess.noise} ^ {*new.guess.noise}
    names = {path[0] for path in paths} | {*old.guess.unordered} ^ {*new.guess.unordered}
    return not names.isdisjoint(snapshot.counts.filled)
