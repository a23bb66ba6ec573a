"""What `verify` looks for in the rows. Each check yields a sentence for each fault, in flat memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

from sqlalchemy import select, text

from scrapy_history.rules.http.renewals import Start
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.rules.values.normal_form import normal_json
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.queries.paging import BY_OBSERVATION, paged, pages_of
from scrapy_history.store.records import record_digests
from scrapy_history.store.settling.deriving.deriver import Deriver
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.store import Store

_PAGE = 2000
_SHOWN = 1000
# Addresses for one record. With more, its digest goes unchecked.
_MOST_TRIED = 1000

_Forms = dict[Hashable, list[str]]

# Each is a condition on the item `i` that says what is wrong with it.
_VERSIONS = "SELECT 1 FROM versions v WHERE v.item = i.id"
_NEXT = "SELECT 1 FROM versions v LEFT JOIN versions n ON n.item = v.item AND n.number = v.number + 1"
ONE_OPEN_VERSION = {
    "has a wrong number of open versions": (
        "(SELECT COUNT(*) FROM versions v WHERE v.item = i.id AND v.valid_to IS NULL) <> "
        "CASE WHEN i.version IS NOT NULL AND i.removed_at IS NULL THEN 1 ELSE 0 END"
    ),
    "doesn't point at its latest version": (
        "COALESCE(i.version, 0) <> (SELECT COALESCE(MAX(number), 0) FROM versions v WHERE v.item = i.id)"
    ),
}
VERSIONS_JOIN_UP = {
    "has a gap or an overlap between versions": (
        f"EXISTS ({_NEXT} WHERE v.item = i.id AND v.number < i.version AND (n.item IS NULL "
        "OR v.valid_to IS NULL OR v.valid_to > n.valid_from "
        "OR v.removal_at IS NULL AND v.valid_to < n.valid_from))"
    ),
    "has lost its first version": f"i.version IS NOT NULL AND NOT EXISTS ({_VERSIONS} AND v.number = 1)",
}
VERSIONS_LAST = {
    "has a version that ends before it has begun": f"EXISTS ({_VERSIONS} AND v.valid_to <= v.valid_from)",
    "has a window that ends before it begins": f"EXISTS ({_VERSIONS} AND v.window_from > v.valid_from)",
}

_REFERENCES = {
    "schemas": "dataset:datasets",
    "legs": "run:runs",
    "snapshots": "dataset:datasets run:runs manifest:runs schema:schemas",
    "pages": "body:bodies headers:texts",
    "page_bodies": "page:pages body:bodies",
    "fetches": "run:runs page:pages leg:legs body:bodies headers:texts landing:texts",
    "records": "item:items schema:schemas shape:texts",
    "observations": "snapshot:snapshots item:items record:records",
    "doubts": "run:runs page:pages snapshot:snapshots",
    "probes": "run:runs item:items page:pages body:bodies",
    "findings": "snapshot:snapshots item:items",
    "claims": "item:items since:snapshots",
    "items": "dataset:datasets record:records snapshot:snapshots",
    "versions": "item:items snapshot:snapshots record:records leg:legs page:pages body:bodies",
    "events": "item:items snapshot:snapshots old_record:records new_record:records",
}


def database_faults(db: Database) -> Iterator[str]:
    """For SQLite."""
    with db.read() as tx:
        found = tx.exec_driver_sql("PRAGMA integrity_check").scalars().all()
    yield from (f"{db.shown}: {line}" for line in found if line != "ok")


def invalid_indexes(db: Database) -> Iterator[str]:
    """PostgreSQL has no check of its own short of an extension, but it knows these."""
    invalid = text(
        "SELECT c.relname FROM pg_index x JOIN pg_class c ON c.oid = x.indexrelid "
        "WHERE NOT x.indisvalid AND c.relnamespace = current_schema()::regnamespace"
    )
    with db.read() as tx:
        found = tx.scalars(invalid).all()
    yield from (f"the index {name} is invalid" for name in found)


def item_faults(db: Database, conditions: dict[str, str]) -> Iterator[str]:
    """An item's history is written in one transaction, so these hold even while it is being settled."""
    for fault, condition in conditions.items():
        with db.read() as tx:
            sql = f"SELECT d.name, i.key FROM items i JOIN datasets d ON d.id = i.dataset WHERE {condition}"
            found = tx.execute(text(f"{sql} LIMIT {_SHOWN}")).all()
        yield from (f"{key!r} in {dataset} {fault}" for dataset, key in found)


def dangling_references(db: Database) -> Iterator[str]:
    for table, references in _REFERENCES.items():
        for column, target in (reference.split(":") for reference in references.split()):
            if count := _count(
                db,
                f"{table} a WHERE a.{column} <> {KEYLESS} "
                f"AND NOT EXISTS (SELECT 1 FROM {target} b WHERE b.id = a.{column})",
            ):
                yield f"{count} rows of {table} cite a {column} that isn't in {target}"
    if count := _count(
        db,
        "observations o JOIN snapshots s ON s.id = o.snapshot WHERE NOT EXISTS "
        "(SELECT 1 FROM fetches f WHERE f.run = s.manifest AND f.page = o.page AND f.visit = o.visit)",
    ):
        yield f"{count} rows of observations cite a fetch that isn't in fetches"


def _count(db: Database, rows: str) -> int:
    with db.read() as tx:
        return int(tx.scalar(text(f"SELECT COUNT(*) FROM {rows}")))


def record_faults(store: Store) -> Iterator[str]:
    schemas: dict[int, Schema] = {}
    sql = (
        "SELECT r.id, r.schema, s.declarations, i.key, r.digest, r.fingerprint, r.normal, r.data, r.origin "
        "FROM records r LEFT JOIN items i ON i.id = r.item CROSS JOIN schemas s WHERE s.id = r.schema"
    )
    for number, schema, declarations, key, *stored in paged(store, sql, {"r.id": 0}, _PAGE):
        try:
            if schema not in schemas:
                schemas[schema] = Schema.from_json(declarations)
            fault = _record_fault(schema, schemas[schema], key, *stored)
            if fault and schemas[schema].nesting:
                fault = _record_fault(schema, _flat(schemas[schema]), key, *stored) and fault
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            fault = "can't be decoded"
        if fault:
            yield f"record {number}, of {key!r}, {fault}"


def _flat(schema: Schema) -> Schema:
    """As release 0.1.0 read records: it took every dotted name for a flat field's."""
    flat = copy(schema)
    flat.nesting = None
    return flat


def _was_read_otherwise(schema: Schema, data: str, stored: str, today: str) -> bool:
    """Whether two normal forms differ only in the prices and dates that another release may read better."""

    def rest(normal: str) -> dict[str, str | None]:
        return {
            name: normal_json(each.normal)
            for name, each in schema.placed(codec.decode(data), load_normal(normal)).items()
            if each.normal is None or each.field not in schema.reread_fields
        }

    if not schema.reread_fields:
        return False
    return load_normal(stored).keys() == load_normal(today).keys() and rest(stored) == rest(today)


def _record_fault(
    number: int,
    schema: Schema,
    key: str | None,
    digest: bytes,
    fingerprint: bytes,
    normal: str,
    data: str,
    origin: str | None,
) -> str | None:
    if sha256(normal.encode()).digest() != fingerprint:
        return "doesn't match its fingerprint"
    # Under a guessed key the digest covers an address too, which only the observations know.
    if not schema.uses_address and record_digests(number, schema, [(data, None)], origin) != [digest]:
        return "doesn't match its digest"
    reading = schema.read(codec.decode(data), None, None if schema.available else load_normal(normal))
    if (
        schema.available
        and reading.normal != normal
        and not _was_read_otherwise(schema, data, normal, reading.normal)
    ):
        return "has tracked values that don't follow from its scraped ones"
    if reading.key != key and (reading.key is not None or not schema.uses_address):
        return "belongs to another key"
    return None


def address_digest_faults(store: Store) -> Iterator[str]:
    """The digests that `record_faults` leaves out."""
    db = store.db
    with db.read() as tx:
        declared = tx.execute(select(t.schemas.c.id, t.schemas.c.declarations))
        schemas = {row.id: Schema.from_json(row.declarations) for row in declared}
        guessed = [number for number, schema in schemas.items() if schema.uses_address]
        s = t.snapshots.c
        snapshots = tx.execute(
            select(s.id, s.manifest).where(bulk.is_in(s.schema, guessed)).order_by(s.id)
        ).all()
    reported: set[int] = set()
    by_form = lru_cache(16)(partial(_addresses_by_form, db))
    sql = (
        f"SELECT {', '.join(BY_OBSERVATION)}, r.schema, r.digest, r.data, r.origin, "
        "CASE WHEN p.method IS NOT NULL THEN p.url END "
        "FROM observations o CROSS JOIN records r CROSS JOIN pages p "
        f"WHERE r.id = o.record AND p.id = o.page AND o.snapshot = :snapshot AND o.item > {KEYLESS}"
    )
    for snapshot, manifest in snapshots:
        for row in paged(store, sql, BY_OBSERVATION, _PAGE, snapshot=snapshot):
            _, page, visit, number, _, _, schema, digest, data, origin, url = row
            if schema not in guessed or number in reported or len(reported) >= _SHOWN:
                continue
            if record_digests(schema, schemas[schema], [(data, url)], origin) == [digest]:
                continue
            others = _sent_to(db, manifest, page, visit, url, by_form)
            if len(others) <= _MOST_TRIED and digest not in record_digests(
                schema, schemas[schema], [(data, other) for other in others]
            ):
                reported.add(number)
                yield f"record {number}, from {url}, doesn't match its digest"


def _sent_to(
    db: Database, run: int, page: int, visit: int, url: str | None, by_form: Callable[[str], _Forms]
) -> list[str]:
    """Where a renewed start request may have gone. After a redirect, only its address's form is known."""
    query = text(
        "SELECT (SELECT url FROM pages WHERE id = final), redirects FROM fetches "
        "WHERE run = :run AND page = :page AND visit = :visit AND parent IS NULL"
    )
    with db.read() as tx:
        row = tx.execute(query, {"run": run, "page": page, "visit": visit}).first()
    final, redirects = row or (None, None)
    if redirects and url:
        return by_form(host_of(url)).get(Start("", url).form, [])
    return [final] if final else []


def _addresses_by_form(db: Database, host: str) -> _Forms:
    found: _Forms = defaultdict(list)
    with db.read() as tx:
        for url in tx.scalars(select(t.pages.c.url).distinct().where(t.pages.c.host == host)):
            found[Start("", url).form].append(url)
    return found


def datasets(db: Database) -> Sequence[Any]:
    with db.read() as tx:
        return tx.execute(select(t.datasets.c.id, t.datasets.c.name).order_by(t.datasets.c.name)).all()


def why_in_flux(db: Database, dataset: int) -> str | None:
    pending = t.pending_settlements.c
    unended = text(
        "SELECT r.id FROM snapshots s JOIN runs r ON r.id = s.run "
        "WHERE s.dataset = :dataset AND s.superseded = 0 AND r.ended_at IS NULL"
    )
    with db.read() as tx:
        if tx.scalar(select(pending.id).where(pending.dataset == dataset).limit(1)):
            return "it has runs that are yet to be settled"
        run = tx.scalar(unended, {"dataset": dataset})
    return None if run is None else f"run {run} hasn't ended"


def unsettled_items(db: Database, dataset: int) -> Iterator[str]:
    """The keys whose history deriving it again would change. The caller holds the lease."""
    with db.read() as tx:
        deriver = Deriver(SettleContext(db, tx, dataset), EARLIEST)
    keys_of = select(t.items.c.key).where(bulk.is_in(t.items.c.id)).order_by(t.items.c.id)
    low = KEYLESS
    while True:
        with db.read() as tx:
            if not (items := deriver.next_items(tx, low)):
                return
            changed = sorted(deriver.derive(tx, items).items())
            keys = bulk.among(tx, keys_of, changed)
        yield from (key for (key,) in keys)
        low = items[-1]


def cited_bodies(store: Store) -> Iterator[list[bytes]]:
    for rows in pages_of(store, "SELECT id, sha256 FROM bodies WHERE TRUE", {"id": 0}, _PAGE):
        yield [row.sha256 for row in rows]


def urls_of(db: Database, shas: list[bytes]) -> dict[bytes, str]:
    """A URL at which each body was met."""
    query = bulk.text(
        "SELECT b.sha256, MIN(p.url) FROM page_bodies m JOIN bodies b ON b.id = m.body "
        "JOIN pages p ON p.id = m.page WHERE b.sha256 IN :keys GROUP BY b.sha256"
    )
    with db.read() as tx:
        return dict(bulk.among(tx, query, shas))
