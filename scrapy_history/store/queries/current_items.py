"""The items that are neither removed nor archived, now or at a past time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import text

from scrapy_history.rules.history.versions import Fact, Miss, Sighting
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import BY_KEY, paged, pages_of
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.deriving.facts import facts_before
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store

IS_CURRENT = "i.version IS NOT NULL AND i.removed_at IS NULL AND i.archived_at IS NULL"


@dataclass(frozen=True)
class CurrentItem:
    """`values` has every stored field, as scraped."""

    key: Key
    values: dict[str, Any]
    version: int
    first_seen: datetime
    last_seen: datetime
    missing_since: datetime | None


class ItemCounts(NamedTuple):
    items: int
    removed: int
    missing: int
    versions: int


def count_items(store: Store, dataset: int) -> ItemCounts:
    sql = text(
        f"SELECT COUNT(CASE WHEN {IS_CURRENT} THEN 1 END), COUNT(i.removed_at), "
        f"COUNT(CASE WHEN {IS_CURRENT} THEN i.missing_since END), SUM(i.version) "
        "FROM items i WHERE i.dataset = :dataset"
    )
    with store.db.read() as tx:
        items, removed, missing, versions = tx.execute(sql, {"dataset": dataset}).one()
    return ItemCounts(items, removed, missing, int(versions or 0))


def current_items(store: Store, dataset: int) -> Iterator[CurrentItem]:
    sql = (
        "SELECT i.key, r.data, i.version, i.first_seen, i.last_seen, i.missing_since FROM items i "
        f"JOIN records r ON r.id = i.record WHERE i.dataset = :dataset AND {IS_CURRENT}"
    )
    for key, data, version, first_seen, last_seen, missing_since in paged(
        store, sql, BY_KEY, dataset=dataset
    ):
        yield _item(key, data, version, first_seen, last_seen, missing_since)


def items_as_of(store: Store, dataset: int, at: int) -> Iterator[CurrentItem]:
    """Tracked values are those known now, corrections included. The rest is as the snapshots had it then."""
    sql = (
        "SELECT i.key, i.id, i.first_seen, v.number, v.valid_from, v.fetched_at, v.record FROM items i "
        "JOIN versions v ON v.item = i.id AND v.valid_from <= :at "
        f"AND (v.valid_to IS NULL OR v.valid_to > :at) WHERE i.dataset = :dataset AND NOT {ARCHIVED_THEN}"
    )
    with store.db.read() as tx:
        applied = [s for s in load_snapshots(tx, dataset) if s.applied and not (s.superseded or s.pruned)]
    for rows in pages_of(store, sql, BY_KEY, dataset=dataset, at=at):
        with store.db.read() as tx:
            facts = facts_before(tx, applied, [item for _, item, *_ in rows], at + 1)
            found = [
                (key, version, first_seen, _state(facts.get(item, []), valid_from, fetched_at, record))
                for key, item, first_seen, version, valid_from, fetched_at, record in rows
            ]
            records = load_records(tx, {record for _, _, _, (record, _, _) in found})
        for key, version, first_seen, (record, last_seen, missing_since) in found:
            yield _item(key, records[record].data, version, first_seen, last_seen, missing_since)


def _state(facts: list[Fact], valid_from: int, fetched_at: int, record: int) -> tuple[int, int, int | None]:
    """The record, last_seen and missing_since that follow from a version and its item's latest facts."""
    last_seen = present_at = valid_from
    misses = []
    for fact in facts:
        if isinstance(fact, Miss):
            misses.append(fact.at)
            continue
        present_at = max(present_at, fact.at)
        if isinstance(fact, Sighting):
            last_seen = max(last_seen, fact.at)
            if fact.at > fetched_at:
                record = fact.record
    return record, last_seen, min((at for at in misses if at > present_at), default=None) if misses else None


def _item(
    key: str, data: str, version: int, first_seen: int, last_seen: int, missing_since: int | None
) -> CurrentItem:
    times = to_datetime(first_seen), to_datetime(last_seen), maybe_datetime(missing_since)
    return CurrentItem(show_key(key), codec.decode(data), version, *times)
