"""Datasets, their schemas, and the pending settlements that say what is left to settle."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, select, update

from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.guessing.guesswork import Guesswork
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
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
    return intern(tx, t.datasets, ["name"], [name], lambda _: ())[name]


def dataset_value(tx: Connection, dataset: int, column: str) -> Any:
    return tx.scalar(select(t.datasets.c[column]).where(t.datasets.c.id == dataset))


def update_dataset(tx: Connection, dataset: int, **values: object) -> None:
    tx.execute(update(t.datasets).where(t.datasets.c.id == dataset).values(values))


def load_guesswork(tx: Connection, dataset: int) -> Guesswork:
    return Guesswork.from_json(dataset_value(tx, dataset, "guesswork"))


def load_guesses(tx: Connection) -> dict[str, Guess]:
    d = t.datasets.c
    rows = tx.execute(select(d.name, d.guesswork).where(d.guesswork.is_not(None)))
    return {name: Guesswork.from_json(guesswork).guess for name, guesswork in rows}


def load_item_classes(tx: Connection) -> list[tuple[str, str]]:
    """Each with its dataset's name, the oldest first."""
    s, d = t.schemas.c, t.datasets.c
    query = select(d.name, s.item_class).where(d.id == s.dataset, s.item_class.is_not(None)).order_by(s.id)
    return [(name, described) for name, described in tx.execute(query)]


def as_guessed(tx: Connection, dataset: int, schema: Schema) -> Schema:
    """The declarations, with what the dataset's runs have found out about the rest."""
    if not schema.leaves_open:
        return schema
    # Format 1 gave a guessed key up by declaring the whole record in its place.
    if schema.guesses_key and dataset_value(tx, dataset, "whole_record"):
        return schema.with_whole_record_key()
    return schema.with_guess(load_guesswork(tx, dataset).guess)


def store_schema(tx: Connection, dataset: int, schema: Schema, item_class: str | None = None) -> StoredSchema:
    schema = as_guessed(tx, dataset, schema)
    declarations = schema.to_json()
    known = {stored: number for number, stored in _declarations(tx, dataset).items()}
    if declarations not in known:
        number = known[declarations] = bulk.next_id(tx, t.schemas)
        row = {"id": number, "dataset": dataset, "version": len(known), "declarations": declarations}
        bulk.insert_row(tx, t.schemas, row)
    if item_class:
        tx.execute(
            update(t.schemas).where(t.schemas.c.id == known[declarations]).values(item_class=item_class)
        )
    return StoredSchema(known[declarations], dataset, schema)


def load_schemas(tx: Connection, dataset: int) -> dict[int, Schema]:
    return {number: Schema.from_json(stored) for number, stored in _declarations(tx, dataset).items()}


def _declarations(tx: Connection, dataset: int) -> dict[int, str]:
    s = t.schemas.c
    return dict(tx.execute(select(s.id, s.declarations).where(s.dataset == dataset)).all())


def queue_settlement(
    tx: Connection,
    dataset: int,
    since: int,
    cause: Cause,
    snapshot: int | None = None,
    after: int | None = None,
) -> None:
    """Say, in the transaction that changes a fact, that history from `since` on must be derived again."""
    columns = ("id", "dataset", "since", "cause", "snapshot", "fetched_after")
    row = (bulk.next_id(tx, t.pending_settlements), dataset, since, cause.value, snapshot, after)
    bulk.insert(tx, t.pending_settlements, columns, [row])


def lease_lock(dataset: int) -> str:
    """Other versions of the package look for the same name."""
    return f"dataset-{dataset}"
