"""Datasets, their schemas, and the chores that say what is left to settle."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection

from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.guessing.guesswork import Guesswork
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.interning import intern


class Cause(StrEnum):
    CRAWL = "crawl"
    INTERIM = "interim"
    IMPORT = "import"
    OVERRULE = "overrule"
    BACKFILL = "backfill"
    REBUILD = "rebuild"
    GUESS = "guess"


@dataclass(frozen=True, slots=True)
class StoredSchema:
    id: int
    dataset: int
    schema: Schema


def dataset_id(tx: Connection, name: str) -> int:
    return intern(tx, "datasets", "name", [name], lambda _: ())[name]


def load_guesswork(tx: Connection, dataset: int) -> Guesswork:
    return Guesswork.from_json(tx.value("SELECT guesswork FROM datasets WHERE id = ?", dataset))


def load_guesses(tx: Connection) -> dict[str, Guess]:
    rows = tx.rows("SELECT name, guesswork FROM datasets WHERE guesswork IS NOT NULL")
    return {name: Guesswork.from_json(text).guess for name, text in rows}


def as_guessed(tx: Connection, dataset: int, schema: Schema) -> Schema:
    """The declarations, with what the dataset's runs have found out about the rest."""
    if not schema.leaves_open:
        return schema
    # Format 1 gave a guessed key up by declaring the whole record in its place.
    if schema.guesses_key and tx.value("SELECT whole_record FROM datasets WHERE id = ?", dataset):
        return schema.with_whole_record_key()
    return schema.with_guess(load_guesswork(tx, dataset).guess)


def store_schema(tx: Connection, dataset: int, schema: Schema, item_class: str | None = None) -> StoredSchema:
    schema = as_guessed(tx, dataset, schema)
    declarations = schema.to_json()
    known = dict(tx.rows("SELECT declarations, id FROM schemas WHERE dataset = ?", dataset))
    if declarations not in known:
        known[declarations] = tx.next_id("schemas")
        row = (known[declarations], dataset, len(known), declarations, None)
        tx.insert("schemas", "id, dataset, version, declarations, item_class", [row])
    if item_class:
        tx.run("UPDATE schemas SET item_class = ? WHERE id = ?", item_class, known[declarations])
    return StoredSchema(known[declarations], dataset, schema)


def load_schemas(tx: Connection, dataset: int) -> dict[int, Schema]:
    rows = tx.rows("SELECT id, declarations FROM schemas WHERE dataset = ?", dataset)
    return {number: Schema.from_json(text) for number, text in rows}


def queue_settlement(
    tx: Connection,
    dataset: int,
    since: int,
    cause: Cause,
    snapshot: int | None = None,
    after: int | None = None,
) -> None:
    """Say, in the transaction that changes a fact, that history from `since` on must be derived again."""
    row = (tx.next_id("chores"), dataset, since, cause.value, snapshot, after)
    tx.insert("chores", "id, dataset, since, cause, snapshot, fetched_after", [row])
