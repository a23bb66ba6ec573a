"""The items that are neither removed nor archived, now or at a past time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scrapy_history.rules import codec
from scrapy_history.rules.keys import show_key
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store

IS_CURRENT = "i.version IS NOT NULL AND i.removed_at IS NULL AND i.archived_at IS NULL"


@dataclass(frozen=True)
class Item:
    """`values` has every stored field, as scraped."""

    key: Key
    values: dict[str, Any]
    version: int
    first_seen: datetime
    last_seen: datetime
    missing_since: datetime | None


def current_items(store: Store, dataset: int) -> Iterator[Item]:
    sql = (
        "SELECT i.key, r.data, i.version, i.first_seen, i.last_seen, i.missing_since FROM items i "
        f"JOIN records r ON r.id = i.record WHERE i.dataset = ? AND {IS_CURRENT} AND i.key > ? ORDER BY i.key"
    )
    for key, data, *rest in paged(store, sql, [dataset], ("",)):
        yield _item(key, codec.decode(data), *rest)


def items_as_of(store: Store, dataset: int, at: int) -> Iterator[Item]:
    sql = (
        "SELECT i.key, r.data, v.number, i.first_seen, v.valid_from, NULL FROM items i "
        f"JOIN versions v ON v.item = i.id AND v.valid_from <= {at} AND (v.valid_to IS NULL OR v.valid_to > {at}) "
        "JOIN records r ON r.id = v.record "
        f"WHERE i.dataset = ? AND (i.archived_at IS NULL OR i.archived_at > {at}) AND i.key > ? ORDER BY i.key"
    )
    for key, data, *rest in paged(store, sql, [dataset], ("",)):
        yield _item(key, codec.decode(data), *rest)


def _item(
    key: str, values: dict[str, Any], version: int, first_seen: int, last_seen: int, missing_since: int | None
) -> Item:
    times = to_datetime(first_seen), to_datetime(last_seen), maybe_datetime(missing_since)
    return Item(show_key(key), values, version, *times)
