"""The items that are neither removed nor archived, now or at a past time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from scrapy_history.rules.history.versions import Fact, Miss, Sighting
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store import bulk
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.counts.item_counts import IS_CURRENT as IS_CURRENT
from scrapy_history.store.counts.item_counts import ItemCounts, kept_items
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import BY_KEY, paged, pages_of
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.deriving.facts import facts_before
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class CurrentItem:
    """`values` has every stored field, as scraped."""

    key: Key
    values: dict[str, Any]
    version: int
    first_seen: datetime
    last_seen: datetime
    missing_since: datetime | None


class ItemState(NamedTuple):
    """An item as stored. `snapshot` last saw it, and `later_record` is today's, if that is another."""

    key: str
    id: int
    version: int
    first_seen: int
    page: str | None
    last_seen: int
    missing_since: int | None
    snapshot: int
    data: str
    normal: str
    later_record: int | None = None


def count_items(store: Store, dataset: int) -> ItemCounts:
    with store.db.read() as tx:
        return kept_items(tx, dataset)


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
    with store.db.read() as tx:
        snapshots = load_snapshots(tx, dataset)
    for states in states_as_of(store, dataset, at, None, snapshots):
        for s in states:
            yield _item(s.key, s.data, s.version, s.first_seen, s.last_seen, s.missing_since)


def _which(only: Collection[int] | None) -> str:
    return "i.dataset = :dataset" if only is None else f"i.id IN ({', '.join(map(str, only))})"


def states_now(store: Store, dataset: int, only: Collection[int] | None = None) -> Iterator[list[ItemState]]:
    """A page at a time."""
    sql = (
        "SELECT i.key, i.id, i.version, i.first_seen, p.url, i.last_seen, i.missing_since, i.snapshot, "
        "r.data, r.normal FROM items i JOIN records r ON r.id = i.record "
        "LEFT JOIN versions v ON v.item = i.id AND v.number = i.version LEFT JOIN pages p ON p.id = v.page "
        f"WHERE {_which(only)} AND {IS_CURRENT}"
    )
    return ([ItemState(*row) for row in rows] for rows in pages_of(store, sql, BY_KEY, dataset=dataset))


def states_as_of(
    store: Store, dataset: int, at: int, only: Collection[int] | None, snapshots: Sequence[Snapshot]
) -> Iterator[list[ItemState]]:
    """Tracked values are those known now, corrections included. The rest is as the snapshots had it then."""
    sql = (
        "SELECT i.key, i.id, v.number, i.first_seen, p.url, v.valid_from, v.fetched_at, v.record, "
        "v.snapshot, i.record AS latest FROM items i JOIN versions v ON v.item = i.id "
        "AND v.valid_from <= :at AND (v.valid_to IS NULL OR v.valid_to > :at) "
        f"LEFT JOIN pages p ON p.id = v.page WHERE {_which(only)} AND NOT {ARCHIVED_THEN}"
    )
    applied = [s for s in snapshots if s.applied and not (s.superseded or s.pruned)]
    for rows in pages_of(store, sql, BY_KEY, dataset=dataset, at=at):
        with store.db.read() as tx:
            facts = facts_before(tx, applied, [row[1] for row in rows], at + 1)
            found = [_last_known(facts.get(row[1], []), *row[5:9]) for row in rows]
            records = load_records(tx, {record for record, *_ in found})
        states = []
        for row, (record, last_seen, missing_since, snapshot) in zip(rows, found, strict=True):
            key, item, version, first_seen, page, *_, latest = row
            seen = last_seen, missing_since, snapshot
            values = records[record].data, records[record].normal, None if latest == record else latest
            states.append(ItemState(key, item, version, first_seen, page, *seen, *values))
        yield states


def latest_records(store: Store, dataset: int) -> Iterator[tuple[int, str, str]]:
    """Each item's id, and the JSON of its last values as scraped and normalised. Removed ones too."""
    sql = (
        "SELECT i.key, i.id, r.data, r.normal FROM items i JOIN records r ON r.id = i.record "
        "WHERE i.dataset = :dataset"
    )
    return ((item, data, normal) for _, item, data, normal in paged(store, sql, BY_KEY, dataset=dataset))


def turning_points(store: Store, items: Collection[int]) -> set[int]:
    """When the items' versions opened and closed, and when they went missing or were archived or restored."""
    sql = bulk.text(
        "SELECT v.valid_from, v.valid_to, i.missing_since, i.archived_at, i.was_archived_at, i.restored_at "
        "FROM items i JOIN versions v ON v.item = i.id WHERE i.id IN :keys"
    )
    with store.db.read() as tx:
        return {at for row in bulk.among(tx, sql, items) for at in row if at is not None}


def _last_known(
    facts: list[Fact], valid_from: int, fetched_at: int, record: int, snapshot: int
) -> tuple[int, int, int | None, int]:
    """The record, last_seen, missing_since and snapshot that follow from a version and the latest facts."""
    last_seen = present_at = valid_from
    misses = []
    for fact in facts:
        if isinstance(fact, Miss):
            misses.append(fact.at)
            continue
        present_at = max(present_at, fact.at)
        if isinstance(fact, Sighting):
            if fact.at > last_seen:
                last_seen, snapshot = fact.at, fact.snapshot
            if fact.at > fetched_at:
                record = fact.record
    return record, last_seen, min((at for at in misses if at > present_at), default=None), snapshot


def _item(
    key: str, data: str, version: int, first_seen: int, last_seen: int, missing_since: int | None
) -> CurrentItem:
    times = to_datetime(first_seen), to_datetime(last_seen), maybe_datetime(missing_since)
    return CurrentItem(show_key(key), codec.decode(data), version, *times)
