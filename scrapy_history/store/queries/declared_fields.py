"""The declarations that a dataset's snapshots were taken under, and what its latest runs suggest instead."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select

from scrapy_history.rules.guessing.candidates import Key
from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.guessing.suggestions import Suggestion, suggest
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import load_guesswork, load_schemas
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.settling.guess_revision import Surveyor
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store

_RUNS_SURVEYED = 8


class Declared(NamedTuple):
    """`spider` is that of its latest crawl, and `item_class` is as `held_classes.describe` gives it."""

    latest: Schema | None = None
    version: int | None = None
    in_use: tuple[Schema, ...] = ()
    spider: str | None = None
    item_class: str | None = None
    key: Key = Key()  # that its history has, declared or found


def declared(store: Store, name: str) -> Declared:
    d, stored = t.datasets.c, t.schemas.c
    with store.db.read() as tx:
        dataset = tx.execute(select(d.id, d.whole_record).where(d.name == name)).first()
        if dataset is None:
            return Declared()
        snapshots = [s for s in load_snapshots(tx, dataset.id) if not s.superseded]
        if not snapshots:
            return Declared()
        schemas, latest = load_schemas(tx, dataset.id), snapshots[-1].schema
        in_use = {s.schema for s in snapshots if not s.pruned}
        applied = schemas[next((s.schema for s in reversed(snapshots) if s.applied), latest)]
        item_classes = (
            select(stored.item_class)
            .where(stored.dataset == dataset.id, stored.item_class.is_not(None))
            .order_by((stored.id == latest).desc(), stored.id.desc())
        )
        return Declared(
            latest=_as_declared(schemas[latest], given_up=bool(dataset.whole_record)),
            version=tx.scalar(select(stored.version).where(stored.id == latest)),
            in_use=tuple(schemas[number].declared for number in in_use),
            spider=next((s.spider for s in reversed(snapshots) if s.kind == "crawl"), None),
            item_class=tx.scalar(item_classes.limit(1)),
            key=Key(applied.key_parts, applied.guess.fragment),
        )


def _as_declared(schema: Schema, given_up: bool) -> Schema:
    """Format 1 wrote a key that it had given up into the declarations."""
    fields = {name: each for name, each in schema.fields.items() if name != WHOLE_RECORD or not given_up}
    return Schema(fields, has_undeclared=schema.has_undeclared)


def suggestions(store: Store, dataset: Dataset) -> list[Suggestion]:
    """It goes on from the dataset's guess, and is free to choose a key where that isn't."""
    schema = declared(store, dataset.name).latest
    with store.db.read() as tx:
        surveyor, work = Surveyor(SettleContext(store.db, tx, dataset.id)), load_guesswork(tx, dataset.id)
    latest = [s for s in surveyor.snapshots if s.counts.items or s.counts.keyless][-_RUNS_SURVEYED:]
    if schema is None or not latest:
        return []
    asked = schema = schema.with_guess(Guess(inner_keys=work.inner_keys))
    if not schema.guesses_key:
        work = replace(work, key=None)
        if latest[-1].counts.badly_keyed:
            asked = Schema(
                {name: each for name, each in schema.fields.items() if name not in schema.key_parts}
            )
    known = work
    for snapshot in latest:
        if survey := surveyor.survey(work, snapshot, asked, may_rekey=known.key is None):
            work = survey.conclude()
    # Runs from before a field began to vary don't show that it is real.
    work = replace(work, noise={**work.noise, **known.noise})
    return suggest(dataset.name, schema, work, [surveyor.sample(snapshot) for snapshot in latest])
