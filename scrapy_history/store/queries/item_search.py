"""Items found by their words or their key, in all datasets and states, and one item by its id."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from sqlalchemy import Connection, Row, text

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import show_key
from scrapy_history.rules.values.search_words import Term, terms_of
from scrapy_history.store import bulk
from scrapy_history.store.queries.lookups import Dataset, Key, Schemas, chosen_datasets, find_item
from scrapy_history.store.search import finding, upkeep, word_index
from scrapy_history.store.store import Store

ItemState = Literal["active", "removed", "archived"]

_MOST_TERMS = 200
# As the viewer shows a key of several parts.
_BETWEEN_PARTS = " · "

_ONE = text(
    "SELECT i.key, r.data, r.schema, v.number, i.first_seen, i.last_seen, v.valid_from, v.valid_to, "
    "i.missing_since, i.archived_at FROM items i JOIN versions v ON v.item = i.id AND v.number = i.version "
    "JOIN records r ON r.id = i.record WHERE i.id = :item"
)
# The record `r` of the item `i`. The index knows that of one that never had a value.
RECORD_NOW = (
    "LEFT JOIN records r ON r.id = COALESCE(i.record, (SELECT record FROM search_entries WHERE item = i.id))"
)
_ROWS = bulk.text(
    "SELECT i.id, d.name, i.key, r.data, r.normal, r.schema, v.number, v.valid_from, v.valid_to, "
    "i.missing_since, i.archived_at FROM items i LEFT JOIN datasets d ON d.id = i.dataset "
    f"LEFT JOIN versions v ON v.item = i.id AND v.number = i.version {RECORD_NOW} WHERE i.id IN :keys"
)


class _WithState:
    until: datetime | None
    archived_at: datetime | None

    @property
    def state(self) -> ItemState:
        return "archived" if self.archived_at else "removed" if self.until else "active"


@dataclass(frozen=True)
class ListedItem(_WithState):
    """An item and its latest version, which held from `since` `until` then."""

    key: Key
    values: dict[str, Any]
    schema: Schema
    version: int
    first_seen: datetime
    last_seen: datetime
    since: datetime
    until: datetime | None
    missing_since: datetime | None
    archived_at: datetime | None


@dataclass(frozen=True)
class ItemRow(_WithState):
    """A line of a list. It has no `version` if the item never had a value."""

    id: int
    dataset: str
    key: Key
    values: dict[str, Any]
    normal: dict[str, Any]
    schema: Schema
    version: int | None
    since: datetime | None
    until: datetime | None
    missing_since: datetime | None
    archived_at: datetime | None


@dataclass(frozen=True)
class Hits:
    """`exact` have the very key. `after` is where the next screen starts, if there is one.

    The index may be `behind` the items, or `unusable`, for the reason given.
    """

    exact: list[ItemRow]
    rows: list[ItemRow]
    after: int | None
    behind: bool
    unusable: str | None


def search_items(store: Store, name: str | None, query: str, after: int, limit: int) -> Hits:
    """Those of one dataset or all that have every word of `query`, the first recorded first."""
    datasets = chosen_datasets(store, name)
    terms, exact = query_terms(query), items_with_key(store, datasets, query)
    schemas, ids = Schemas(store), [dataset.id for dataset in datasets]
    if terms and name is not None:
        terms.append(word_index.tag(ids[0], None))
    with store.db.read() as tx:
        unusable = word_index.why_unusable(tx)
        found = finding.matches(tx, terms, after) if terms and not unusable else ()
        others = list(islice((item for item in found if item not in exact), limit + 1))
        return Hits(
            exact=[] if after else item_rows(tx, schemas, exact),
            rows=item_rows(tx, schemas, others[:limit]),
            after=others[limit - 1] if others[limit:] else None,
            behind=upkeep.is_behind(tx, ids),
            unusable=unusable,
        )


def query_terms(query: str) -> list[Term]:
    if len(terms := terms_of(query)) > _MOST_TERMS:
        raise UsageError(f"A search takes up to {_MOST_TERMS} words. A few telling ones are enough.")
    return terms


def items_with_key(store: Store, datasets: Sequence[Dataset], query: str) -> list[int]:
    spellings: list[Key] = [query, query.split(_BETWEEN_PARTS)] if _BETWEEN_PARTS in query else [query]
    found = []
    for dataset in datasets if query else ():
        for spelling in spellings:
            with suppress(NotFoundError):
                found.append(find_item(store, dataset, spelling))
    return found


def item_rows(tx: Connection, schemas: Schemas, ids: Sequence[int]) -> list[ItemRow]:
    """As they are now, in the order given."""
    rows = {row.id: row for row in bulk.among(tx, _ROWS, ids) if row.data is not None}
    return [item_row(schemas, rows[item]) for item in ids if item in rows]


def item_row(schemas: Schemas, row: Row[Any]) -> ItemRow:
    return ItemRow(
        id=row.id,
        dataset=row.name,
        key=show_key(row.key),
        values=codec.decode(row.data),
        normal=codec.decode(row.normal),
        schema=schemas[row.schema],
        version=row.number,
        since=maybe_datetime(row.valid_from),
        until=maybe_datetime(row.valid_to),
        missing_since=maybe_datetime(row.missing_since),
        archived_at=maybe_datetime(row.archived_at),
    )


def one_item(store: Store, item: int) -> ListedItem | None:
    """None while it has no version."""
    with store.db.read() as tx:
        row = tx.execute(_ONE, {"item": item}).first()
    if row is None:
        return None
    return ListedItem(
        key=show_key(row.key),
        values=codec.decode(row.data),
        schema=Schemas(store)[row.schema],
        version=row.number,
        first_seen=to_datetime(row.first_seen),
        last_seen=to_datetime(row.last_seen),
        since=to_datetime(row.valid_from),
        until=maybe_datetime(row.valid_to),
        missing_since=maybe_datetime(row.missing_since),
        archived_at=maybe_datetime(row.archived_at),
    )
