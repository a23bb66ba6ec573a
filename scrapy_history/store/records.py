"""Records: an item's values as scraped, kept once, with what its schema makes of them."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.exported import may_be_empty
from scrapy_history.rules.values.fields import Reading, Schema
from scrapy_history.rules.values.origins import load_origin
from scrapy_history.store.datasets import StoredSchema
from scrapy_history.store.interning import text_ids

# A record's id, its item's id, and whether it is empty.
Placed = tuple[int, int, int]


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
    rows = tx.among(f"SELECT {', '.join(Record._fields)} FROM records WHERE id IN ?", ids)
    return {row[0]: Record._make(row) for row in rows}


def changed_fields(schema: Schema, old: Record, new: Record) -> list[str]:
    """`schema` is the new record's."""
    before, after = codec.decode(old.data), codec.decode(new.data)
    return schema.changed_fields(before, old.normal, after, new.normal, (old.origin, new.origin))


def record_digests(
    number: int, schema: Schema, entries: Sequence[tuple[str, str | None]], origin: str | None = None
) -> list[bytes]:
    """What tells records apart. Where the key is guessed, it may come from the address."""
    prefix = f"{number}:{origin} " if origin else f"{number} "
    if schema.uses_address:
        return [sha256(f"{prefix}{url} {data}".encode()).digest()[:16] for data, url in entries]
    return [sha256((prefix + data).encode()).digest()[:16] for data, _ in entries]


def place_records(
    tx: Connection,
    stored: StoredSchema,
    entries: Sequence[tuple[str, str | None]],
    known: Mapping[str, dict[str, Any]] | None = None,
    origin: str | None = None,
) -> list[Placed]:
    """Find or add the record and the item of each (encoded values, address).

    Most records were met before, and those are never decoded or normalised again. `known` has the normal
    values that each had under an earlier schema, for normalisers that this process can't call.
    """
    digests = record_digests(stored.id, stored.schema, entries, origin)
    rows = tx.among("SELECT digest, id, item, empty FROM records WHERE digest IN ?", sorted(digests))
    placed: dict[bytes, Placed] = {row[0]: row[1:] for row in rows}
    new = {key: entry for key, entry in zip(digests, entries, strict=True) if key not in placed}
    if new:
        readings = {}
        for key, (data, url) in new.items():
            values = codec.decode(data)
            reading = stored.schema.read(values, url, known[data] if known else None)
            readings[key] = data, reading, _shape(reading.types, reading.unreadable, _blank(values, origin))
        placed.update(_add(tx, stored, readings, origin))
    return [placed[key] for key in digests]


def _add(
    tx: Connection, stored: StoredSchema, readings: dict[bytes, tuple[str, Reading, str]], origin: str | None
) -> dict[bytes, Placed]:
    keys = dict.fromkeys(reading.key for _, reading, _ in readings.values() if reading.key is not None)
    items = _item_ids(tx, stored.dataset, keys)
    shapes = text_ids(tx, {shape for _, _, shape in readings.values()})
    rows = [
        (
            number,
            KEYLESS if reading.key is None else items[reading.key],
            int(reading.empty),
            key,
            stored.id,
            reading.fingerprint,
            reading.tracked_filled,
            shapes[shape],
            reading.normal,
            data,
            origin,
        )
        for number, (key, (data, reading, shape)) in enumerate(readings.items(), tx.next_id("records"))
    ]
    columns = "id, item, empty, digest, schema, fingerprint, filled, shape, normal, data, origin"
    tx.insert("records", columns, rows)
    return {row[3]: row[:3] for row in rows}


def _item_ids(tx: Connection, dataset: int, keys: Collection[str]) -> dict[str, int]:
    ids = dict(tx.among("SELECT key, id FROM items WHERE dataset = ? AND key IN ?", dataset, keys))
    added = list(enumerate((key for key in keys if key not in ids), tx.next_id("items")))
    tx.insert("items", "id, key, dataset", [(number, key, dataset) for number, key in added])
    return ids | {key: number for number, key in added}


def _blank(values: Mapping[str, Any], origin: str | None) -> tuple[str, ...]:
    """The fields that are filled only with what may be an exporter's word for nothing."""
    if origin in (None, "json"):
        return ()
    format_of = load_origin(origin).format_of
    return tuple(name for name, value in values.items() if value and may_be_empty(value, format_of(name)))


@lru_cache(maxsize=1024)
def _shape(types: tuple[tuple[str, str], ...], unreadable: tuple[str, ...], blank: tuple[str, ...]) -> str:
    """Few shapes serve many records, so fill rates are counted without reading any values."""
    return json.dumps({"types": dict(types), "unreadable": unreadable} | ({"blank": blank} if blank else {}))
