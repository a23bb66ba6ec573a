"""Records: an item's values as scraped, kept once, with what its schema makes of them."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.declaration import Unavailable
from scrapy_history.rules.values.exported import may_be_empty
from scrapy_history.rules.values.fields import Reading, Schema
from scrapy_history.rules.values.normal_form import load_normal
from scrapy_history.rules.values.origins import load_origin
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.datasets import StoredSchema
from scrapy_history.store.interning import text_ids

T = TypeVar("T")
# An item's encoded values, and the URL of its page.
Entry = tuple[str, str | None]
# A record's id, its item's id, and whether it is empty.
RecordIds = tuple[int, int, int]

_COLUMNS = (
    *("id", "item", "empty", "digest", "schema", "fingerprint"),
    *("filled", "shape", "normal", "data", "origin"),
)
SELECT_RECORDS = "SELECT id, schema, digest, fingerprint, filled, normal, data, origin FROM records"
_RECORDS = bulk.text(f"{SELECT_RECORDS} WHERE id IN :keys")
_BY_DIGEST = bulk.text("SELECT digest, id, item, empty, shape FROM records WHERE digest IN :keys")
_SHAPES = bulk.text("SELECT id, text FROM texts WHERE id IN :keys")
ITEMS_BY_KEY = bulk.text("SELECT key, id FROM items WHERE dataset = :dataset AND key IN :keys")


class Record(NamedTuple):
    id: int
    schema: int
    digest: bytes
    fingerprint: bytes
    filled: int
    normal: str
    data: str
    origin: str | None


def load_records(tx: Connection, ids: Collection[int]) -> dict[int, Record]:
    return {record.id: record for record in map(Record._make, bulk.among(tx, _RECORDS, ids))}


def changed_fields(schema: Schema, old: Record, new: Record) -> list[str]:
    """`schema` is the new record's."""
    before, after = codec.decode(old.data), codec.decode(new.data)
    return schema.changed_fields(before, old.normal, after, new.normal, (old.origin, new.origin))


def record_digests(
    number: int, schema: Schema, entries: Sequence[Entry], origin: str | None = None
) -> list[bytes]:
    """What tells records apart. Where the key is guessed, it may come from the URL."""
    prefix = f"{number}:{origin} " if origin else f"{number} "
    if schema.uses_address:
        return [sha256(f"{prefix}{url} {data}".encode()).digest()[:16] for data, url in entries]
    return [sha256((prefix + data).encode()).digest()[:16] for data, _ in entries]


class Entries(NamedTuple):
    """Items' values that share a schema and an origin.

    `known` has the normal values that each had under an earlier schema, for normalisers that this process
    can't call.
    """

    stored: StoredSchema
    entries: Sequence[Entry]
    origin: str | None = None
    known: Mapping[str, dict[str, Any]] | None = None


# Encoded values, what the schema makes of them, and their shape.
_NewRecord = tuple[str, Reading, str]
_Names = tuple[str, ...]


class _NeedsNormalising(Exception):
    """Rolls back a transaction that would have to call a project's normaliser."""


def write_with_records(db: Database, write: Callable[[Connection, "RecordWriter"], T]) -> T:
    """Calls `write` in a write transaction, which never runs a project's normalisers.

    A slow one would hold the lock against every other crawl. So if new records need them, the transaction
    is rolled back, they are run, and `write` is called again. It should store its records early.
    """
    records = RecordWriter()
    while True:
        try:
            with db.write() as tx:
                return write(tx, records)
        except _NeedsNormalising:
            pass
        records.normalise()


class RecordWriter:
    """Finds or adds records and their items. Most were met before, and aren't decoded again."""

    def __init__(self) -> None:
        # By schema, and not by its id, which a rollback may take back.
        self._normalised: dict[tuple[Schema, str | None], dict[Entry, _NewRecord]] = defaultdict(dict)
        self._waiting: list[Entries] = []

    def store(self, tx: Connection, groups: Sequence[Entries]) -> list[list[RecordIds]]:
        """The ids for each entry of each group."""
        ids = [self._store(tx, group) for group in groups]
        if self._waiting:
            raise _NeedsNormalising
        return ids

    def normalise(self) -> None:
        while self._waiting:
            group = self._waiting.pop()
            normalised = self._normalised[group.stored.schema, group.origin]
            normalised.update((entry, _read(group, entry)) for entry in group.entries)

    def _store(self, tx: Connection, group: Entries) -> list[RecordIds]:
        stored, entries, origin, _ = group
        digests = record_digests(stored.id, stored.schema, entries, origin)
        rows = bulk.among(tx, _BY_DIGEST, sorted(digests))
        ids = {key: (record, item, empty) for key, record, item, empty, _ in rows}
        unread = _left_unread(tx, stored.schema, {key: shape for key, *_, shape in rows})
        pairs = zip(digests, entries, strict=True)
        to_read = {key: entry for key, entry in pairs if key not in ids or key in unread}
        if _calls_project_code(stored.schema):
            normalised = self._normalised[stored.schema, origin]
            if waiting := [entry for entry in to_read.values() if entry not in normalised]:
                self._waiting.append(group._replace(entries=waiting))
                return []
            records = {key: normalised[entry] for key, entry in to_read.items()}
        else:
            records = {key: _read(group, entry) for key, entry in to_read.items()}
        # Only the shape, which runs are counted by: fingerprints that change must all change at once.
        if better := {ids[key][0]: now for key, was in unread.items() if (now := records[key][2]) != was}:
            shapes = text_ids(tx, set(better.values()))
            bulk.update(tx, t.records, ["shape"], ["id"], [(shapes[now], n) for n, now in better.items()])
        if new := {key: record for key, record in records.items() if key not in ids}:
            ids.update(_add(tx, stored, new, origin))
        return [ids[key] for key in digests]


def _left_unread(tx: Connection, schema: Schema, shapes: dict[bytes, int]) -> dict[bytes, str]:
    """The shapes of the records with a price or a date that was unread, perhaps by an earlier release."""
    names = schema.reread_fields
    if not (names and schema.available):
        return {}
    texts = bulk.among(tx, _SHAPES, set(shapes.values()))
    unread = {number: text for number, text in texts if names.intersection(json.loads(text)["unreadable"])}
    return {key: unread[number] for key, number in shapes.items() if number in unread}


def _calls_project_code(schema: Schema) -> bool:
    normalisers = (declaration.normaliser for declaration in schema.fields.values())
    return any(callable(each) and not isinstance(each, Unavailable) for each in normalisers)


def _read(group: Entries, entry: Entry) -> _NewRecord:
    stored, _, origin, known = group
    data, url = entry
    values = codec.decode(data)
    reading = stored.schema.read(values, url, known[data] if known else None)
    return (
        data,
        reading,
        _shape(reading.types, reading.unreadable, _blank(values, origin), reading.nested, reading.unmatched),
    )


def _add(
    tx: Connection, stored: StoredSchema, records: dict[bytes, _NewRecord], origin: str | None
) -> dict[bytes, RecordIds]:
    keys = dict.fromkeys(reading.key for _, reading, _ in records.values() if reading.key is not None)
    items = _item_ids(tx, stored.dataset, keys)
    shapes = text_ids(tx, {shape for _, _, shape in records.values()})
    ids, rows = {}, []
    for number, (key, (data, reading, shape)) in enumerate(records.items(), bulk.next_id(tx, t.records)):
        item, empty = KEYLESS if reading.key is None else items[reading.key], int(reading.empty)
        ids[key] = number, item, empty
        rows.append(
            (
                number,
                item,
                empty,
                key,
                stored.id,
                reading.fingerprint,
                reading.tracked_filled,
                shapes[shape],
                reading.normal,
                data,
                origin,
            )
        )
    bulk.insert(tx, t.records, _COLUMNS, rows)
    return ids


def read_again(db: Database, schemas: Mapping[int, StoredSchema], records: Sequence[Record]) -> None:
    """Gives each the normal form that its schema makes of it today."""
    stale = []
    for record in records:
        group = Entries(schemas[record.schema], (), record.origin, {record.data: load_normal(record.normal)})
        _, reading, shape = _read(group, (record.data, None))
        if reading.normal != record.normal:
            stale.append((record.id, reading, shape))
    if stale:
        with db.write() as tx:
            shapes = text_ids(tx, {shape for _, _, shape in stale})
            rows = [(new.fingerprint, new.normal, shapes[shape], number) for number, new, shape in stale]
            bulk.update(tx, t.records, ["fingerprint", "normal", "shape"], ["id"], rows)


def _item_ids(tx: Connection, dataset: int, keys: Collection[str]) -> dict[str, int]:
    ids = dict(bulk.among(tx, ITEMS_BY_KEY, keys, dataset=dataset))
    added = list(enumerate((key for key in keys if key not in ids), bulk.next_id(tx, t.items)))
    bulk.insert(tx, t.items, ("id", "key", "dataset"), [(number, key, dataset) for number, key in added])
    return ids | {key: number for number, key in added}


def _blank(values: Mapping[str, Any], origin: str | None) -> tuple[str, ...]:
    """The fields that are filled only with what may be an exporter's word for nothing."""
    if origin in (None, "json"):
        return ()
    format_of = load_origin(origin).format_of
    return tuple(name for name, value in values.items() if value and may_be_empty(value, format_of(name)))


@lru_cache(maxsize=1024)
def _shape(
    types: tuple[tuple[str, str], ...], unreadable: _Names, blank: _Names, nested: _Names, unmatched: _Names
) -> str:
    """Few shapes serve many records, so fill rates are counted without reading any values."""
    seldom = {"blank": blank, "nested": nested, "unmatched": unmatched}
    return json.dumps(
        {"types": dict(types), "unreadable": unreadable} | {k: v for k, v in seldom.items() if v}
    )
