"""Finding all that the store holds of one item. Reads only, and scans whole tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Column, Connection

from scrapy_history.retention.unused_rows import corrected_evidence
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import load_schemas

_OBSERVED = "observations o JOIN snapshots s ON s.id = o.snapshot"
_FETCHED = f"{_OBSERVED} JOIN fetches f ON f.run = s.manifest AND f.page = o.page AND f.visit = o.visit"
_VERSIONS = "versions v JOIN items i ON i.id = v.item"
_BATCH = 2000


@dataclass
class Traces:
    """`items` are it and its former or later keys. `mixed` are keys that it once shared with other items."""

    dataset: int
    snapshots: list[int]
    items: set[int]
    mixed: set[int] = field(default_factory=set)
    records: set[int] = field(default_factory=set)
    own_pages: set[int] = field(default_factory=set)
    shared_pages: set[int] = field(default_factory=set)
    # Those of its own pages that gave items to other datasets too, whose records depend on the URL.
    named_pages: set[int] = field(default_factory=set)
    listings: set[int] = field(default_factory=set)
    bodies: set[int] = field(default_factory=set)
    shared_bodies: set[int] = field(default_factory=set)


def find_traces(tx: Connection, dataset: int, item: int) -> Traces:
    records = t.records.c
    key = tx.scalar(sa.select(t.items.c.key).where(t.items.c.id == item))
    snapshots = tx.scalars(sa.select(t.snapshots.c.id).where(t.snapshots.c.dataset == dataset))
    traces = Traces(dataset, list(snapshots), {item})
    own = tx.execute(
        sa.select(records.id, records.schema, records.data, records.normal).where(records.item == item)
    ).all()
    traces.records = {row.id for row in own}
    _add_other_keys(tx, traces, item, key, own)
    _add_pages_and_bodies(tx, traces)
    return traces


def _keying(schema: Schema) -> tuple[object, ...]:
    return schema.keying, schema.guess.noise if schema.whole_record else ()


def _key(schema: Schema, data: str, normal: str, url: str | None = None) -> str | None:
    return schema.read(codec.decode(data), url, None if schema.available else load_normal(normal)).key


def _add_other_keys(tx: Connection, traces: Traces, item: int, key: str | None, own: Sequence[Any]) -> None:
    """Where the declared key has changed, the same thing is on record under another, or under none."""
    schemas = load_schemas(tx, traces.dataset)
    mine = {_keying(schemas[row.schema]): schemas[row.schema] for row in own}
    others = {number: schema for number, schema in schemas.items() if _keying(schema) not in mine}
    if not others:
        return
    same = {row.data for row in own}
    aliases = _aliases(tx, traces, item, others.values())
    its_records: dict[int, set[int]] = defaultdict(set)
    hold_others: set[int] = set()
    after = 0
    records = t.records.c
    query = sa.select(records.id, records.item, records.data, records.normal).where(
        bulk.is_in(records.schema, others)
    )
    while rows := tx.execute(query.where(records.id > after).order_by(records.id).limit(_BATCH)).all():
        after = rows[-1].id
        for record, owner, data, normal in rows:
            keys = {_key(schema, data, normal) for schema in mine.values()} - {None}
            if data in same or key in keys or (owner in aliases and not keys):
                its_records[owner].add(record)
            elif keys:
                hold_others.add(owner)
    traces.records.update(*its_records.values())
    traces.mixed = (its_records.keys() & hold_others) - {KEYLESS, item}
    traces.items |= its_records.keys() - hold_others - {KEYLESS}
    traces.records |= _look_up(tx, records.id, records.item, traces.items)


def _aliases(tx: Connection, traces: Traces, item: int, schemas: Iterable[Schema]) -> set[int]:
    """The items that other schemas would take its records for."""
    query = bulk.text(
        "SELECT DISTINCT r.data, r.normal, CASE WHEN p.method IS NOT NULL THEN p.url END "
        "FROM observations o JOIN records r ON r.id = o.record JOIN pages p ON p.id = o.page "
        "WHERE o.item = :item AND o.snapshot IN :keys"
    )
    seen = bulk.among(tx, query, traces.snapshots, item=item)
    keys = {_key(schema, data, normal, url) for schema in schemas for data, normal, url in seen} - {None}
    return _look_up(tx, t.items.c.id, t.items.c.key, keys, t.items.c.dataset == traces.dataset)


def _add_pages_and_bodies(tx: Connection, traces: Traces) -> None:
    """A page or body is its own if no other item of the dataset came from it."""
    pages, sources = _origins(tx, traces)
    traces.shared_bodies = _used_by_others(tx, traces, sources, ("f.body",), "body")
    sources -= traces.shared_bodies
    pages |= _look_up(tx, t.page_bodies.c.page, t.page_bodies.c.body, sources)
    traces.shared_pages = _used_by_others(tx, traces, pages, ("f.page", "f.final"), "page")
    # Other cookies or another spider make one URL several pages.
    query = bulk.text(
        "SELECT o.id FROM pages p JOIN pages o ON o.address = p.address "
        "WHERE p.method = 'GET' AND o.method = 'GET' AND p.id IN :keys"
    )
    same_url = {row.id for row in bulk.among(tx, query, pages - traces.shared_pages)} - pages
    same_url -= _used_by_others(tx, traces, same_url, ("f.page", "f.final"), "page")
    own = (pages - traces.shared_pages) | same_url
    traces.own_pages = _look_up(tx, t.pages.c.id, t.pages.c.id, own, t.pages.c.method.is_not(None))
    for sql in (
        f"SELECT o.page FROM {_OBSERVED} WHERE s.dataset <> :dataset AND o.page IN :keys",
        f"SELECT v.page FROM {_VERSIONS} WHERE i.dataset <> :dataset AND v.page IN :keys",
    ):
        rows = bulk.among(tx, bulk.text(sql), traces.own_pages, dataset=traces.dataset)
        traces.named_pages |= {row.page for row in rows}
    traces.listings -= traces.own_pages | traces.shared_pages
    traces.bodies = sources | (_bodies_of_own_pages(tx, traces) - traces.shared_bodies)


def _bodies_of_own_pages(tx: Connection, traces: Traces) -> set[int]:
    page_bodies = t.page_bodies.c
    met = _look_up(tx, page_bodies.body, page_bodies.page, traces.own_pages)
    met |= _look_up(tx, t.fetches.c.body, t.fetches.c.page, traces.own_pages)
    met |= _look_up(tx, t.pages.c.body, t.pages.c.id, traces.own_pages)
    # An error page, or the listing that a dead link leads to, says nothing of it.
    elsewhere = bulk.among(
        tx, sa.select(page_bodies.body, page_bodies.page).where(bulk.is_in(page_bodies.body)), met
    )
    return met - {body for body, page in elsewhere if page not in traces.own_pages}


class _Origin(NamedTuple):
    record: int
    page: int | None
    body: int | None
    final: int | None = None
    parent: int | None = None


def _origins(tx: Connection, traces: Traces) -> tuple[set[int], set[int]]:
    """The pages and bodies that it came from. Versions remember those of pruned snapshots."""
    observed = bulk.text(
        f"SELECT o.record, f.page, f.body, f.final, f.parent FROM {_FETCHED} "
        "WHERE o.item = :item AND o.snapshot IN :keys"
    )
    versions = t.versions.c
    of_versions = sa.select(versions.record, versions.page, versions.body, versions.corrections)
    found: list[_Origin] = []
    for item in (*traces.items, *traces.mixed, KEYLESS):
        found += map(_Origin._make, bulk.among(tx, observed, traces.snapshots, item=item))
        for record, page, body, corrections in tx.execute(of_versions.where(versions.item == item)).all():
            found.append(_Origin(record, page, body))
            found += [_Origin(old.record, old.page, old.body) for old in corrected_evidence(corrections)]
    found = [origin for origin in found if origin.record in traces.records]
    traces.listings = {origin.parent for origin in found if origin.parent}
    pages = {page for origin in found for page in (origin.page, origin.final) if page}
    return pages, {origin.body for origin in found if origin.body}


def _used_by_others(
    tx: Connection, traces: Traces, ids: Collection[int], fetch_columns: Iterable[str], version_column: str
) -> set[int]:
    queries = [
        f"SELECT DISTINCT {column}, o.record FROM {_FETCHED} WHERE s.dataset = :dataset AND {column} IN :keys"
        for column in fetch_columns
    ]
    queries.append(
        f"SELECT v.{version_column}, v.record FROM {_VERSIONS} "
        f"WHERE i.dataset = :dataset AND v.{version_column} IN :keys"
    )
    rows = [row for sql in queries for row in bulk.among(tx, bulk.text(sql), ids, dataset=traces.dataset)]
    others = {record for _, record in rows} - traces.records
    # What a broken parser took from its own page, with no key, is its own all the same.
    keyless = _look_up(tx, t.records.c.id, t.records.c.id, others, t.records.c.item == KEYLESS)
    used = {number for number, record in rows if record in others and record not in keyless}
    if version_column == "page":
        traces.records |= {record for page, record in rows if record in keyless and page not in used}
    return used


def _look_up(
    tx: Connection, wanted: Column[Any], by: Column[Any], keys: Iterable[Any], *only: sa.ColumnElement[bool]
) -> set[int]:
    """The values of `wanted` in the rows whose `by` is among `keys`."""
    query = sa.select(wanted).where(*only, bulk.is_in(by))
    return {value for (value,) in bulk.among(tx, query, keys) if value is not None}
