"""Events: a dataset's feed in the order of their cursors, and a screen of one run's."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import EARLIEST, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store import tables as t
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.paging import Screen, Search, paged
from scrapy_history.store.store import Store

NOT_RETRACTED = f"e.standing <> {Standing.RETRACTED.value}"
EVENT_COLUMNS = (
    "e.id, i.key, e.kind, e.at, e.decided_at, s.run, e.quiet, e.standing, e.retracts, "
    "a.schema AS old_schema, a.data AS old_data, a.normal AS old_normal, a.origin AS old_origin, "
    "b.schema AS new_schema, b.data AS new_data, b.normal AS new_normal, b.origin AS new_origin"
)
EVENT_JOINS = (
    "JOIN items i ON i.id = e.item LEFT JOIN snapshots s ON s.id = e.snapshot "
    "LEFT JOIN records a ON a.id = e.old_record LEFT JOIN records b ON b.id = e.new_record"
)


@dataclass(frozen=True)
class FieldChange:
    old: Any
    new: Any


@dataclass(frozen=True)
class Change:
    """An event. A removal is dated `at` its first absence, and was `decided_at` its last.

    A `quiet` one is news to nobody. A `retracted` one no longer holds, and a later event `retracts` it.
    """

    cursor: int
    key: Key
    kind: str
    at: datetime
    decided_at: datetime
    run: int
    fields: dict[str, FieldChange]
    quiet: bool
    retracted: bool
    retracts: int | None


class ComparedRecord(NamedTuple):
    schema: int
    data: str
    normal: str
    origin: str | None


def list_changes(
    store: Store, dataset: int, after: int = 0, since: int = EARLIEST, item: int | None = None
) -> Iterator[Change]:
    schemas = Schemas(store)
    only = "" if item is None else "AND e.item = :item"
    sql = (
        f"SELECT {EVENT_COLUMNS} FROM events e {EVENT_JOINS} "
        f"WHERE e.dataset = :dataset AND e.decided_at >= :since {only}"
    )
    rows = paged(store, sql, {"e.id": after}, dataset=dataset, since=since, item=item)
    return (to_change(schemas, row) for row in rows)


def events_of_run(
    store: Store, dataset: int, run: int, kind: str | None, after: int, limit: int, seconds: float
) -> Screen[Change]:
    schemas, s = Schemas(store), t.snapshots.c
    with store.db.read() as tx:
        snapshot = tx.scalar(select(s.id).where(s.run == run, s.dataset == dataset, s.superseded == 0))
    where = f"{NOT_RETRACTED} AND e.kind {'=' if kind else '<>'} :kind"
    params = {"snapshot": snapshot or 0, "kind": kind or Kind.RETRACTED.value}
    search = Search("events e", "e.snapshot = :snapshot", EVENT_COLUMNS, EVENT_JOINS, where, params)
    return search.screen(store, {"e.id": after}, lambda row: to_change(schemas, row), limit, seconds)


def to_change(schemas: Schemas, row: Any) -> Change:
    """The row starts with EVENT_COLUMNS."""
    cursor, key, kind, at, decided_at, run, quiet, standing, retracts, *records = row
    old_schema, old_data, old_normal, old_origin, new_schema, new_data, new_normal, new_origin, *_ = records
    old = None if old_schema is None else ComparedRecord(old_schema, old_data, old_normal, old_origin)
    new = None if new_schema is None else ComparedRecord(new_schema, new_data, new_normal, new_origin)
    return Change(
        cursor=cursor,
        key=show_key(key),
        kind=kind,
        at=to_datetime(at),
        decided_at=to_datetime(decided_at),
        run=run,
        fields=field_changes(schemas, old, new),
        quiet=bool(quiet),
        retracted=standing == Standing.RETRACTED,
        retracts=retracts,
    )


def field_changes(
    schemas: Schemas, old: ComparedRecord | None, new: ComparedRecord | None
) -> dict[str, FieldChange]:
    """The tracked fields that differ, as scraped. Against no record, those are all that are filled."""
    before, after = (codec.decode(side.data) if side else {} for side in (old, new))
    if old and new:
        names = schemas[new.schema].changed_fields(
            before, old.normal, after, new.normal, (old.origin, new.origin)
        )
    else:
        names = [name for side in (old, new) if side for name in load_normal(side.normal)]
    return {name: FieldChange(before.get(name), after.get(name)) for name in names}
