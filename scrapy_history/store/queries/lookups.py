"""From the names that users give to the store's ids."""

import json
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, select, text

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.http.urls import normalise_url, redact_url
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import key_text
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.records import ITEMS_BY_KEY
from scrapy_history.store.store import Store

Key = str | list[str]
GivenKey = str | int | list[str] | tuple[str, ...]

_SCHEMA = text("SELECT declarations, version FROM schemas WHERE id = :id")
_DATASETS = text(
    "SELECT id, name FROM datasets d "
    "WHERE EXISTS (SELECT 1 FROM snapshots s WHERE s.dataset = d.id AND s.superseded = 0) ORDER BY name"
)


class Dataset(NamedTuple):
    id: int
    name: str


class Schemas:
    """Loaded as they are met, since a crawl may add one while a long answer is read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, tuple[Schema, int]] = {}

    def __getitem__(self, number: int) -> Schema:
        return self._load(number)[0]

    def version(self, number: int) -> int:
        return self._load(number)[1]

    def _load(self, number: int) -> tuple[Schema, int]:
        if number not in self._known:
            with self._store.db.read() as tx:
                declarations, version = tx.execute(_SCHEMA, {"id": number}).one()
            self._known[number] = Schema.from_json(declarations), version
        return self._known[number]


def all_datasets(store: Store) -> list[Dataset]:
    """Not one that only an unfinished import has written to."""
    with store.db.read() as tx:
        return [Dataset(number, name) for number, name in tx.execute(_DATASETS).all()]


def chosen_datasets(store: Store, name: str | None) -> list[Dataset]:
    """The one of that name, or all."""
    known = all_datasets(store)
    chosen = [dataset for dataset in known if name in (None, dataset.name)]
    if name is not None and not chosen:
        raise UsageError(f"There is no dataset {name!r}. The store has: {_names(known) or 'none yet'}.")
    return chosen


def one_dataset(store: Store, name: str | None) -> Dataset:
    """The one of that name, or the only one."""
    chosen = chosen_datasets(store, name)
    if not chosen:
        raise NotFoundError("The store has no items yet. Run a crawl or an import first.")
    if len(chosen) > 1:
        raise UsageError(f"The store has several datasets. Choose one with --dataset: {_names(chosen)}.")
    return chosen[0]


def dataset_filter(store: Store, name: str | None) -> int | None:
    """The id for a query that takes None for all datasets."""
    return None if name is None else one_dataset(store, name).id


def _names(datasets: list[Dataset]) -> str:
    return ", ".join(dataset.name for dataset in datasets)


def find_item(store: Store, dataset: Dataset, key: GivenKey) -> int:
    """Text may also be a JSON array of a key's parts, or a URL that normalises to a guessed key."""
    spellings = [key_text(key)]
    if isinstance(key, str):
        with suppress(ValueError, RecursionError):
            if isinstance(parts := json.loads(key), list):
                spellings.append(key_text(parts))
        if "://" in key:
            urls = key, redact_url(key)
            spellings += [
                key_text(normalise_url(url, fragment)) for url in urls for fragment in (True, False)
            ]
    with store.db.read() as tx:
        found = dict(bulk.among(tx, ITEMS_BY_KEY, spellings, dataset=dataset.id))
    for spelling in spellings:
        if spelling in found:
            return int(found[spelling])
    raise NotFoundError(
        f"The dataset {dataset.name} has no item with the key {key!r}. `current` lists the keys."
    )


def find_runs(store: Store, run: int | str) -> list[int]:
    """By id, else by HISTORY_RUN_ID, which names a run for each spider that used it."""
    with store.db.read() as tx:
        if found := _by_id(tx, str(run)) or _by_name(tx, str(run)):
            return found
    raise NotFoundError(f"There is no run {run}. `runs` lists the runs.")


def shared_runs(store: Store, name: str) -> list[int]:
    with store.db.read() as tx:
        return _by_name(tx, name)


def _by_id(tx: Connection, digits: str) -> list[int]:
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        return []
    r = t.runs.c
    return list(tx.scalars(select(r.id).where(r.id == int(digits), r.kind != "backfill")))


def _by_name(tx: Connection, name: str) -> list[int]:
    r = t.runs.c
    return list(tx.scalars(select(r.id).where(r.name == storable(name), r.shared == 1).order_by(r.id)))
