"""Finding all that the store holds of one item. Reads only, and scans whole tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from sqlalchemy import Connection

from scrapy_history.retention.sweeping import corrected_evidence
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.legacy import Row

_OBSERVED = "observations o JOIN snapshots s ON s.id = o.snapshot"
_FETCHED = f"{_OBSERVED} JOIN fetches f ON f.run = s.manifest AND f.page = o.page AND f.visit = o.visit"
_PAGE = 2000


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
    # Those of its own pages that gave items to other datasets too, whose records depend on the address.
    named_pages: set[int] = field(default_factory=set)
    listings: set[int] = field(default_factory=set)
    bodies: set[int] = field(default_factory=set)
    shared_bodies: set[int] = field(default_factory=set)


def find_traces(tx: Connection, dataset: int, item: int) -> Traces:
    key = tx.value("SELECT key FROM items WHERE id = ?", item)
    traces = Traces(dataset, tx.column("SELECT id FROM snapshots WHERE dataset = ?", dataset), {item})
    own = tx.rows("SELECT id, schema, data, normal FROM records WHERE item = ?", item)
    traces.records = {row[0] for row in own}
    _add_other_keys(tx, traces, item, key, own)
    _add_pages_and_bodies(tx, traces)
    return traces


def _keying(schema: Schema) -> Row:
    return schema.keying, schema.guess.noise if schema.whole_record else ()


def _key(schema: Schema, data: str, normal: str, address: str | None = None) -> str | None:
    return schema.read(codec.decode(data), address, None if schema.available else load_normal(normal)).key


def _add_other_keys(tx: Connection, traces: Traces, item: int, key: str, own: list[Row]) -> None:
    """Where the declared key has changed, the same thing is on record under another, or under none."""
    schemas = load_schemas(tx, traces.dataset)
    mine = {_keying(schemas[row[1]]): schemas[row[1]] for row in own}
    others = {number: schema for number, schema in schemas.items() if _keying(schema) not in mine}
    if not others:
        return
    same = {row[2] for row in own}
    aliases = _aliases(tx, traces, item, others.values())
    twins: dict[int, set[int]] = defaultdict(set)
    strangers: set[int] = set()
    after = 0
    sql = "SELECT id, item, data, normal FROM records WHERE id > ? AND schema IN ? ORDER BY id LIMIT ?"
    while rows := tx.rows(sql, after, set(others), _PAGE):
        after = rows[-1][0]
        for record, owner, data, normal in rows:
            keys = {_key(schema, data, normal) for schema in mine.values()} - {None}
            if data in same or key in keys or (owner in aliases and not keys):
                twins[owner].add(record)
            elif keys:
                strangers.add(owner)
    traces.records.update(*twins.values())
    traces.mixed = (twins.keys() & strangers) - {KEYLESS, item}
    traces.items |= twins.keys() - strangers - {KEYLESS}
    traces.records |= _ids(tx, "SELECT id FROM records WHERE item IN ?", traces.items)


def _aliases(tx: Connection, traces: Traces, item: int, schemas: Iterable[Schema]) -> set[int]:
    """The items that other schemas would take its records for."""
    seen = tx.among(
        "SELECT DISTINCT r.data, r.normal, CASE WHEN p.method IS NOT NULL THEN p.url END "
        "FROM observations o JOIN records r ON r.id = o.record JOIN pages p ON p.id = o.page "
        "WHERE o.item = ? AND o.snapshot IN ?",
        *(item, traces.snapshots),
    )
    keys = {_key(schema, *row) for schema in schemas for row in seen} - {None}
    return _ids(tx, "SELECT id FROM items WHERE dataset = ? AND key IN ?", traces.dataset, keys)


def _add_pages_and_bodies(tx: Connection, traces: Traces) -> None:
    """A page or body is its own if no other item of the dataset came from it."""
    pages, sources = _origins(tx, traces)
    traces.shared_bodies = _used_by_others(tx, traces, sources, ("f.body",), "body")
    sources -= traces.shared_bodies
    pages |= _ids(tx, "SELECT page FROM page_bodies WHERE body IN ?", sources)
    traces.shared_pages = _used_by_others(tx, traces, pages, ("f.page", "f.final"), "page")
    # Other cookies or another spider make one address several pages.
    namesakes = (
        _ids(
            tx,
            "SELECT o.id FROM pages p JOIN pages o ON o.address = p.address "
            "WHERE p.method = 'GET' AND o.method = 'GET' AND p.id IN ?",
            pages - traces.shared_pages,
        )
        - pages
    )
    namesakes -= _used_by_others(tx, traces, namesakes, ("f.page", "f.final"), "page")
    own = (pages - traces.shared_pages) | namesakes
    traces.own_pages = _ids(tx, "SELECT id FROM pages WHERE method IS NOT NULL AND id IN ?", own)
    for sql in (
        f"SELECT o.page FROM {_OBSERVED} WHERE s.dataset <> ? AND o.page IN ?",
        "SELECT v.page FROM versions v JOIN items i ON i.id = v.item WHERE i.dataset <> ? AND v.page IN ?",
    ):
        traces.named_pages |= _ids(tx, sql, traces.dataset, traces.own_pages)
    traces.listings -= traces.own_pages | traces.shared_pages
    traces.bodies = sources | (_bodies_of_own_pages(tx, traces) - traces.shared_bodies)


def _bodies_of_own_pages(tx: Connection, traces: Traces) -> set[int]:
    met = _ids(tx, "SELECT body FROM page_bodies WHERE page IN ?", traces.own_pages)
    met |= _ids(tx, "SELECT body FROM fetches WHERE page IN ?", traces.own_pages)
    met |= _ids(tx, "SELECT body FROM pages WHERE id IN ?", traces.own_pages)
    # An error page, or the listing that a dead link leads to, says nothing of it.
    elsewhere = tx.among("SELECT body, page FROM page_bodies WHERE body IN ?", met)
    return met - {body for body, page in elsewhere if page not in traces.own_pages}


def _origins(tx: Connection, traces: Traces) -> tuple[set[int], set[int]]:
    """The pages and bodies that it came from. Versions remember those of pruned snapshots."""
    found: list[Row] = []
    for item in (*traces.items, *traces.mixed, KEYLESS):
        sql = f"SELECT o.record, f.page, f.final, f.body, f.parent FROM {_FETCHED}"
        found += tx.among(f"{sql} WHERE o.item = ? AND o.snapshot IN ?", item, traces.snapshots)
        sql = "SELECT record, page, body, corrections FROM versions WHERE item = ?"
        for record, page, body, corrections in tx.rows(sql, item):
            found.append((record, page, None, body, None))
            found += [(old.record, old.page, None, old.body, None) for old in corrected_evidence(corrections)]
    found = [row for row in found if row[0] in traces.records]
    traces.listings = {row[4] for row in found if row[4]}
    return {page for row in found for page in row[1:3] if page}, {row[3] for row in found if row[3]}


def _used_by_others(
    tx: Connection, traces: Traces, ids: Collection[int], fetch_columns: Iterable[str], version_column: str
) -> set[int]:
    queries = [
        f"SELECT DISTINCT {column}, o.record FROM {_FETCHED} WHERE s.dataset = ? AND {column} IN ?"
        for column in fetch_columns
    ]
    queries.append(
        f"SELECT v.{version_column}, v.record FROM versions v JOIN items i ON i.id = v.item "
        f"WHERE i.dataset = ? AND v.{version_column} IN ?"
    )
    rows = [row for sql in queries for row in tx.among(sql, traces.dataset, ids)]
    others = {record for _, record in rows} - traces.records
    # What a broken night took from its own page, with no key, is its own all the same.
    keyless = _ids(tx, "SELECT id FROM records WHERE item = ? AND id IN ?", KEYLESS, others)
    used = {number for number, record in rows if record in others and record not in keyless}
    if version_column == "page":
        traces.records |= {record for page, record in rows if record in keyless and page not in used}
    return used


def _ids(tx: Connection, sql: str, *params: object) -> set[int]:
    return {row[0] for row in tx.among(sql, *params) if row[0] is not None}
