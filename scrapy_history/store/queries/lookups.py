"""From the names that users give to the store's ids."""

import json
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.http.urls import normalise_url, redact_url
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import key_text
from scrapy_history.store.store import Store

Key = str | list[str]
GivenKey = str | int | list[str] | tuple[str, ...]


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
                text, version = tx.rows("SELECT declarations, version FROM schemas WHERE id = ?", number)[0]
            self._known[number] = Schema.from_json(text), version
        return self._known[number]


def all_datasets(store: Store) -> list[Dataset]:
    """Not one that only an unfinished import has written to."""
    shown = "EXISTS (SELECT 1 FROM snapshots s WHERE s.dataset = d.id AND s.superseded = 0)"
    with store.db.read() as tx:
        rows = tx.rows(f"SELECT id, name FROM datasets d WHERE {shown} ORDER BY name")
    return list(map(Dataset._make, rows))


def find_item(store: Store, dataset: Dataset, key: GivenKey) -> int:
    """Text may also be a JSON array of a key's parts, or an address that normalises to a guessed key."""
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
        sql = "SELECT key, id FROM items WHERE dataset = ? AND key IN ?"
        found = dict(tx.rows(sql, dataset.id, spellings))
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


def _by_id(tx: Connection, text: str) -> list[int]:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        return []
    return tx.column("SELECT id FROM runs WHERE id = ? AND kind <> 'backfill'", int(text))


def _by_name(tx: Connection, name: str) -> list[int]:
    return tx.column("SELECT id FROM runs WHERE name = ? AND shared = 1 ORDER BY id", storable(name))
