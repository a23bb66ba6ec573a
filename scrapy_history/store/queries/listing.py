"""Items in any state, for browsing: a screenful of them, or one."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.scanning import Scan, Slice
from scrapy_history.store.store import Store

ItemState = Literal["active", "removed", "archived"]

_SELECT = (
    "i.key, r.data, r.schema, v.number, i.first_seen, i.last_seen, v.valid_from, v.valid_to, "
    "i.missing_since, i.archived_at"
)
# Outer joins, so that no planner starts from another table than the one whose index gives the order.
_NOW = "LEFT JOIN versions v ON v.item = i.id AND v.number = i.version LEFT JOIN records r ON r.id = i.record"
_THEN = (
    "LEFT JOIN versions v ON v.item = i.id AND v.number = "
    "(SELECT MAX(number) FROM versions WHERE item = i.id AND valid_from <= {at}) "
    "LEFT JOIN records r ON r.id = v.record"
)
_ARCHIVED_AT_THEN = f"CASE WHEN {ARCHIVED_THEN} THEN COALESCE(i.archived_at, i.was_archived_at) END"
_STATES_NOW = {
    "active": "i.removed_at IS NULL AND i.archived_at IS NULL",
    "removed": "i.removed_at IS NOT NULL AND i.archived_at IS NULL",
    "archived": "i.archived_at IS NOT NULL",
}
_STATES_THEN = {
    "active": "(v.valid_to IS NULL OR v.valid_to > {at}) AND NOT " + ARCHIVED_THEN,
    "removed": "v.valid_to <= {at} AND NOT " + ARCHIVED_THEN,
    "archived": ARCHIVED_THEN,
}


@dataclass(frozen=True)
class Listed:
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


def list_items(
    store: Store,
    dataset: int,
    state: ItemState,
    at: int | None,
    text: str,
    after: str,
    limit: int,
    seconds: float,
) -> Slice[Listed]:
    """Those with every word of `text` in their key or values, whatever its case."""
    words, schemas = text.lower().split(), Schemas(store)
    joins, where = (_NOW, _STATES_NOW[state]) if at is None else (_THEN, _STATES_THEN[state])
    where = "i.version IS NOT NULL AND " + where.format(at=at)
    # The database sifts by the letters that JSON and its own case rules leave alone; `make` decides.
    stems = [max(re.findall("[a-z0-9]+", word), key=len, default="") for word in words[:8]]
    patterns = [f"%{stem[:100]}%" for stem in stems if stem for _ in range(2)]
    like = "ILIKE" if store.db.postgres else "LIKE"
    where += f" AND (i.key {like} ? OR r.data {like} ?)" * (len(patterns) // 2)
    # Other letters are left alone by JSON too, and looking for them saves decoding the record.
    sieve = max(re.findall(r"[^\W\x00-\x7f]+", text.lower()), key=len, default="")

    def make(row: Row) -> Listed | None:
        if row[1] is None or (sieve and sieve not in f"{row[0]} {row[1]}".lower()):
            return None
        item = _listed(schemas, row)
        searched = _texts([item.key, codec.plain(item.values)]).lower() if words else ""
        return item if all(word in searched for word in words) else None

    select = _SELECT if at is None else _SELECT.replace("i.archived_at", _ARCHIVED_AT_THEN.format(at=at))
    # Active items have an index of their own, so archived ones cost a search nothing.
    within = f"i.dataset = {dataset}" + (
        f" AND {_STATES_NOW[state]}" if (state, at) == ("active", None) else ""
    )
    scan = Scan("items i", within, "i.key", select, joins.format(at=at), where, patterns)
    return scan.run(store, (after,), make, limit, seconds)


def one_item(store: Store, item: int) -> Listed | None:
    """None while it has no version."""
    with store.db.read() as tx:
        row = tx.row(f"SELECT {_SELECT} FROM items i {_NOW} WHERE i.id = ? AND v.number IS NOT NULL", item)
    return None if row is None else _listed(Schemas(store), row)


def _listed(schemas: Schemas, row: Row) -> Listed:
    key, data, schema, version, first_seen, last_seen, since, until, missing_since, archived_at = row
    return Listed(
        *(show_key(key), codec.decode(data), schemas[schema], version),
        *(to_datetime(first_seen), to_datetime(last_seen), to_datetime(since)),
        *(maybe_datetime(until), maybe_datetime(missing_since), maybe_datetime(archived_at)),
    )


def _texts(value: Any) -> str:
    """The values alone: a search for "price" shouldn't find every item that has the field."""
    if isinstance(value, dict | list):
        return "\n".join(map(_texts, value.values() if isinstance(value, dict) else value))
    return "" if value is None else str(value)
