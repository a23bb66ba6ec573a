"""Versions with their evidence, oldest first."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import func, select, text

from scrapy_history.rules.history.versions import Evidence
from scrapy_history.rules.times import EARLIEST, maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.differences import Leaf, Side, leaves
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store import tables as t
from scrapy_history.store.bulk import batches
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.paging import PAGE, paged, pages_of
from scrapy_history.store.store import Store

# No index orders versions by time, so each scan of the table finds the order of many.
_SCAN = 50_000
_SELECT = (
    "SELECT v.number, v.item, i.key, v.kind, v.valid_from, v.valid_to, v.window_from, v.removal_at, s.run, "
    "p.url, v.status, v.fetched_at, b.sha256, l.extractor, l.scraper, r.schema, r.data, r.normal, "
    "v.corrections, v.changed, r.origin FROM versions v JOIN items i ON i.id = v.item "
    "JOIN records r ON r.id = v.record "
    "LEFT JOIN snapshots s ON s.id = v.snapshot LEFT JOIN pages p ON p.id = v.page "
    "LEFT JOIN bodies b ON b.id = v.body LEFT JOIN legs l ON l.id = v.leg"
)


@dataclass(frozen=True)
class Correction:
    """The values that a version had until another extractor corrected them `at` that time."""

    at: datetime
    values: dict[str, Any]
    extractor: str | None


@dataclass(frozen=True)
class Version:
    """`values` has the tracked fields as scraped, and `normalised` has them as they were compared."""

    key: Key
    version: int
    kind: str
    values: dict[str, Any]
    normalised: dict[str, Any]
    valid_from: datetime
    valid_to: datetime | None
    window_from: datetime | None
    removed: bool
    run: int
    url: str | None
    status: int | None
    fetched_at: datetime
    body_sha256: str | None
    extractor: str
    scraper: str | None
    schema: int
    corrections: list[Correction]


@dataclass(frozen=True)
class ComparedVersion(Version):
    """`changed` names the fields that changed, where an import keeps the values from showing it."""

    changed: list[str] | None
    declarations: Schema
    side: Side

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        return leaves(self.declarations, self.side)


def versions_of_item(store: Store, item: int) -> Iterator[Version]:
    schemas = Schemas(store)
    for row in paged(store, f"{_SELECT} WHERE v.item = :item", {"v.number": 0}, item=item):
        yield _version(store, schemas, row)


def versions_between(store: Store, item: int, first: int, last: int) -> list[ComparedVersion]:
    sql = text(
        f"{_SELECT} WHERE v.item = :item AND v.number >= :first AND v.number <= :last ORDER BY v.number"
    )
    with store.db.read() as tx:
        rows = tx.execute(sql, {"item": item, "first": first, "last": last}).all()
    schemas = Schemas(store)
    return [_compared(store, schemas, row) for row in rows]


def _compared(store: Store, schemas: Schemas, row: Any) -> ComparedVersion:
    values = codec.decode(row.data)
    version = _version(store, schemas, row, values)
    return ComparedVersion(
        **vars(version),
        changed=row.changed and list(json.loads(row.changed)),
        declarations=schemas[row.schema],
        side=Side(values, version.normalised, row.origin),
    )


def versions_of_dataset(store: Store, dataset: int) -> Iterator[Version]:
    schemas, start = Schemas(store), {"v.valid_from": EARLIEST, "v.item": 0, "v.number": 0}
    order = ", ".join(start)
    sql = f"SELECT {order} FROM versions v JOIN items i ON i.id = v.item WHERE i.dataset = :dataset"
    for scan in pages_of(store, sql, start, _SCAN, dataset=dataset):
        for batch in batches(scan, PAGE):
            wanted = ", ".join(f"({item}, {number})" for _, item, number in batch)
            with store.db.read() as tx:
                # Each batch has its own text, which SQLAlchemy would compile and keep for nothing.
                rows = tx.exec_driver_sql(
                    f"WITH wanted (item, number) AS (VALUES {wanted}) {_SELECT} "
                    f"JOIN wanted w ON w.item = v.item AND w.number = v.number ORDER BY {order}"
                ).all()
            yield from (_version(store, schemas, row) for row in rows)
        scan.clear()  # or it stays in memory beside the next


def version_at(store: Store, item: int, at: int) -> int | None:
    """The number of the last version that had opened by then."""
    v = t.versions.c
    with store.db.read() as tx:
        found: int | None = tx.scalar(select(func.max(v.number)).where(v.item == item, v.valid_from <= at))
    return found


def _version(store: Store, schemas: Schemas, row: Any, values: dict[str, Any] | None = None) -> Version:
    number, _, key, kind, valid_from, valid_to, window_from, removal_at, run, *evidence = row
    url, status, fetched_at, sha256, extractor, scraper, schema, data, normal, corrections, *_ = evidence
    return Version(
        key=show_key(key),
        version=number,
        kind=kind,
        values=schemas[schema].tracked_values(codec.decode(data) if values is None else values),
        normalised=load_normal(normal),
        valid_from=to_datetime(valid_from),
        valid_to=maybe_datetime(valid_to),
        window_from=maybe_datetime(window_from),
        removed=removal_at is not None,
        run=run,
        url=url,
        status=status,
        fetched_at=to_datetime(fetched_at),
        body_sha256=sha256 and sha256.hex(),
        extractor=extractor,
        scraper=scraper,
        schema=schemas.version(schema),
        corrections=_corrections(store, schemas, corrections) if corrections else [],
    )


def _corrections(store: Store, schemas: Schemas, corrections: str) -> list[Correction]:
    # An imported record is never corrected. It only gives way to one that knows more columns.
    sql = text(
        "SELECT schema, data, (SELECT extractor FROM legs WHERE id = :process) FROM records "
        "WHERE id = :record AND origin IS NULL"
    )
    replaced = [(at, Evidence(*old)) for at, old in json.loads(corrections)]
    with store.db.read() as tx:
        rows = [
            (at, *row)
            for at, old in replaced
            for row in tx.execute(sql, {"process": old.process, "record": old.record}).all()
        ]
    return [
        Correction(to_datetime(at), schemas[schema].tracked_values(codec.decode(data)), extractor)
        for at, schema, data, extractor in rows
    ]
