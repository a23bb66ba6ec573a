"""The items that are neither removed nor archived, now or at a past time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scrapy_history.rules.history.versions import Fact, Miss, Sighting
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import paged, pages_of
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.deriving.facts import facts_before
from scrapy_history.store.snapshots import load_snapshots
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
    """Tracked values are those known now, corrections included. The rest is as the snapshots had it then."""
    sql = (
        "SELECT i.key, i.id, i.first_seen, v.number, v.valid_from, v.fetched_at, v.record FROM items i "
        "JOIN versions v ON v.item = i.id AND v.valid_from <= ? AND (v.valid_to IS NULL OR v.valid_to > ?) "
        f"WHERE i.dataset = ? AND NOT {ARCHIVED_THEN.format(at=at)} AND i.key > ? ORDER BY i.key"
    )
    with store.db.read() as tx:
        applied = [s for s in load_snapshots(tx, dataset) if s.applied and not (s.superseded or s.pruned)]
    for rows in pages_of(store, sql, [at, at, dataset], ("",)):
        with store.db.read() as tx:
            facts = facts_before(tx, applied, [row[1] for row in rows], at + 1)
            states = [_state(facts.get(row[1], []), *row[4:]) for row in rows]
            records = load_records(tx, {state[0] for state in states})
        for (key, _, first_seen, version, *_), (record, *times) in zip(rows, states, strict=True):
            yield _item(key, codec.decode(records[record].data), version, first_seen, *times)


def _state(facts: list[Fact], valid_from: int, fetched_at: int, record: int) -> Row:
    """The record, last_seen and missing_since that follow from a version and its item's latest facts."""
    last_seen = valid_from
    for sighting in (fact for fact in facts if isinstance(fact, Sighting)):
        last_seen = max(last_seen, sighting.at)
        if sighting.at > fetched_at:
            record = sighting.record
    present_at = max([last_seen, *(fact.at for fact in facts if not isinstance(fact, Miss))])
    return record, last_seen, min((fact.at for fact in facts if fact.at > present_at), default=None)


def _item(
    key: str, values: dict[str, Any], version: int, first_seen: int, last_seen: int, missing_since: int | None
) -> Item:
    times = to_datetime(first_seen), to_datetime(last_seen), maybe_datetime(missing_since)
    return Item(show_key(key), values, version, *times)
