"""What a dataset's latest runs suggest declaring."""

from dataclasses import replace

from scrapy_history.rules.guessing.suggestions import Suggestion, suggest
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.datasets import load_guesswork
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.queries.schemas import declared
from scrapy_history.store.settling.guess_revision import Surveyor
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.store import Store

_RUNS = 8


def suggestions(store: Store, dataset: Dataset) -> list[Suggestion]:
    """It goes on from the dataset's guess, and is free to choose a key where that isn't."""
    schema = declared(store, dataset.name).latest
    with store.db.read() as tx:
        surveyor, work = Surveyor(SettleContext(store.db, tx, dataset.id)), load_guesswork(tx, dataset.id)
    latest = [s for s in surveyor.snapshots if s.counts.items or s.counts.keyless][-_RUNS:]
    if schema is None or not latest:
        return []
    asked = schema
    if not schema.guesses_key:
        work = replace(work, key=None)
        if latest[-1].counts.badly_keyed:
            asked = Schema({name: each for name, each in schema.fields.items() if each.role != "key"})
    known = work
    for snapshot in latest:
        if survey := surveyor.survey(work, snapshot, asked, may_rekey=known.key is None):
            work = survey.conclude()
    # Runs from before a field began to vary don't show that it is real.
    work = replace(work, noise={**work.noise, **known.noise})
    return suggest(dataset.name, schema, work, [surveyor.sample(snapshot) for snapshot in latest])
