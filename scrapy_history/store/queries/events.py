"""The feed of events, in the order of their cursors."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from scrapy_history.rules.terms import Standing
from scrapy_history.rules.times import EARLIEST, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store

EVENT_COLUMNS = (
    "e.id, i.key, e.kind, e.at, e.decided_at, s.run, e.quiet, e.standing, e.retracts, "
    "a.schema, a.data, a.normal, b.schema, b.data, b.normal, a.origin, b.origin"
)
EVENT_JOINS = (
    "JOIN items i ON i.id = e.item LEFT JOIN snapshots s ON s.id = e.snapshot "
    "LEFT JOIN records a ON a.id = e.old_record LEFT JOIN records b ON b.id = e.new_record"
)
_SELECT = f"SELECT {EVENT_COLUMNS} FROM events e {EVENT_JOINS}"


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


class Side(NamedTuple):
    """A record, as one side of a comparison."""

    schema: int
    data: str
    normal: str
    origin: str | None


def list_changes(
    store: Store, dataset: int, after: int = 0, since: int = EARLIEST, item: int | None = None
) -> Iterator[Change]:
    schemas = Schemas(store)
    only = "" if item is None else f"AND e.item = {item}"
    sql = f"{_SELECT} WHERE e.dataset = ? AND e.decided_at >= ? {only} AND e.id > ? ORDER BY e.id"
    return (to_change(schemas, row) for row in paged(store, sql, [dataset, since], (after,)))


def to_change(schemas: Schemas, row: Row) -> Change:
    cursor, key, kind, at, decided_at, run, quiet, standing, retracts = row[:9]
    sides = Side(row[9], row[10], row[11], row[15]), Side(row[12], row[13], row[14], row[16])
    old, new = (side if side.schema is not None else None for side in sides)
    return Change(
        *(cursor, show_key(key), kind, to_datetime(at), to_datetime(decided_at), run),
        fields=field_changes(schemas, old, new),
        quiet=bool(quiet),
        retracted=standing == Standing.RETRACTED,
        retracts=retracts,
    )


def field_changes(schemas: Schemas, old: Side | None, new: Side | None) -> dict[str, FieldChange]:
    """The tracked fields that differ, as scraped. Against no record, those are all that are filled."""
    before, after = (codec.decode(side.data) if side else {} for side in (old, new))
    if old and new:
        names = schemas[new.schema].changed_fields(
            before, old.normal, after, new.normal, (old.origin, new.origin)
        )
    else:
        names = [name for side in (old, new) if side for name in load_normal(side.normal)]
    return {name: FieldChange(before.get(name), after.get(name)) for name in names}
