"""Items in any state, for browsing: a screen of them, or one."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Row, text

from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.paging import Screen, Search
from scrapy_history.store.store import Store

ItemState = Literal["active", "removed", "archived"]

_COLUMNS = (
    "i.key, r.data, r.schema, v.number, i.first_seen, i.last_seen, v.valid_from, v.valid_to, i.missing_since"
)
# Outer joins, so that no planner starts from another table than the one whose index gives the order.
_NOW = "LEFT JOIN versions v ON v.item = i.id AND v.number = i.version LEFT JOIN records r ON r.id = i.record"
_THEN = (
    "LEFT JOIN versions v ON v.item = i.id AND v.number = "
    "(SELECT MAX(number) FROM versions WHERE item = i.id AND valid_from <= :at) "
    "LEFT JOIN records r ON r.id = v.record"
)
_ARCHIVED_AT_THEN = f"CASE WHEN {ARCHIVED_THEN} THEN COALESCE(i.archived_at, i.was_archived_at) END"
_STATES_NOW = {
    "active": "i.removed_at IS NULL AND i.archived_at IS NULL",
    "removed": "i.removed_at IS NOT NULL AND i.archived_at IS NULL",
    "archived": "i.archived_at IS NOT NULL",
}
_STATES_THEN = {
    "active": f"(v.valid_to IS NULL OR v.valid_to > :at) AND NOT {ARCHIVED_THEN}",
    "removed": f"v.valid_to <= :at AND NOT {ARCHIVED_THEN}",
    "archived": ARCHIVED_THEN,
}


@dataclass(frozen=True)
class ListedItem:
    """An item and one of its versions, which held from `since` `until` then."""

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

    @property
    def state(self) -> ItemState:
        return "archived" if self.archived_at else "removed" if self.until else "active"


def search_items(
    store: Store,
    dataset: int,
    state: ItemState,
    at: int | None,
    query: str,
    after: str,
    limit: int,
    seconds: float,
) -> Screen[ListedItem]:
    """Those with every word of `query` in their key or values, whatever its case."""
    words, schemas = query.lower().split(), Schemas(store)
    if at is None:
        archived_at, joins, in_state = "i.archived_at", _NOW, _STATES_NOW[state]
    else:
        archived_at, joins, in_state = _ARCHIVED_AT_THEN, _THEN, _STATES_THEN[state]
    # The database filters by the letters that JSON and its own case rules leave alone; `matching` decides.
    ascii_parts = [max(re.findall("[a-z0-9]+", word), key=len, default="") for word in words[:8]]
    patterns = {f"word_{number}": f"%{part[:100]}%" for number, part in enumerate(ascii_parts) if part}
    like = "ILIKE" if store.db.postgres else "LIKE"
    has_words = [f"(i.key {like} :{name} OR r.data {like} :{name})" for name in patterns]
    # Other letters are left alone by JSON too, and looking for them saves decoding the record.
    non_ascii = max(re.findall(r"[^\W\x00-\x7f]+", query.lower()), key=len, default="")

    def matching(row: Row[Any]) -> ListedItem | None:
        data = row.data
        if data is None or (non_ascii and non_ascii not in f"{row.key} {data}".lower()):
            return None
        item = _listed(schemas, row)
        searched = _texts([item.key, codec.plain(item.values)]).lower() if words else ""
        return item if all(word in searched for word in words) else None

    within = "i.dataset = :dataset"
    if state == "active" and at is None:
        # Active items have an index of their own, so archived ones cost a search nothing.
        within += f" AND {in_state}"
    search = Search(
        table="items i",
        within=within,
        columns=f"{_COLUMNS}, {archived_at} AS archived_at",
        joins=joins,
        where=" AND ".join(["i.version IS NOT NULL", in_state, *has_words]),
        params={"dataset": dataset, "at": at, **patterns},
    )
    return search.screen(store, {"i.key": after}, matching, limit, seconds)


def one_item(store: Store, item: int) -> ListedItem | None:
    """None while it has no version."""
    sql = text(
        f"SELECT {_COLUMNS}, i.archived_at FROM items i {_NOW} WHERE i.id = :item AND v.number IS NOT NULL"
    )
    with store.db.read() as tx:
        row = tx.execute(sql, {"item": item}).first()
    return None if row is None else _listed(Schemas(store), row)


def _listed(schemas: Schemas, row: Row[Any]) -> ListedItem:
    return ListedItem(
        key=show_key(row.key),
        values=codec.decode(row.data),
        schema=schemas[row.schema],
        version=row.number,
        first_seen=to_datetime(row.first_seen),
        last_seen=to_datetime(row.last_seen),
        since=to_datetime(row.valid_from),
        until=maybe_datetime(row.valid_to),
        missing_since=maybe_datetime(row.missing_since),
        archived_at=maybe_datetime(row.archived_at),
    )


def _texts(value: Any) -> str:
    """The values alone: a search for "price" shouldn't find every item that has the field."""
    if isinstance(value, dict | list):
        return "\n".join(map(_texts, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)
