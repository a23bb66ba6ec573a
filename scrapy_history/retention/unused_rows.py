"""Deleting the records and texts that no row refers to, while running crawls may use any of them again."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Evidence
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.search.tables import entries

CHUNK = 2000
_TEXT_REFERENCES = (
    (t.fetches.c.redirects, t.fetches.c.detail, t.fetches.c.headers, t.fetches.c.landing),
    (t.pages.c.headers,),
    (t.records.c.shape,),
)


def corrected_evidence(corrections: str | None) -> list[Evidence]:
    return [Evidence(*old) for _, old in json.loads(corrections or "[]")]


def delete_unused_records(db: Database, dataset: int) -> None:
    """The caller holds the lease, so only crawls that write meanwhile can use a record again."""
    records, processes, seen = t.records.c, t.processes.c, t.observations.c
    with db.read() as tx:
        used = _used_records(tx, dataset)
        schemas = tx.scalars(sa.select(t.schemas.c.id).where(t.schemas.c.dataset == dataset)).all()
        still_open = tx.scalars(sa.select(processes.id).where(processes.ended_at.is_(None))).all()
        begun_since = processes.id >= bulk.next_id(tx, t.processes)
    owners = sa.select(records.id, records.item).where(
        bulk.is_in(records.id), bulk.is_in(records.schema, schemas)
    )
    writing = sa.select(processes.run).where(sa.or_(begun_since, bulk.is_in(processes.id, still_open)))
    growing = sa.select(t.snapshots.c.id).where(
        t.snapshots.c.dataset == dataset, t.snapshots.c.manifest.in_(writing)
    )
    for ids in _unused(used):
        with db.read() as tx:
            items = dict(tx.execute(owners, {"keys": ids}).all())
        if not items:
            continue
        unused = set(items)
        observed = sa.select(seen.record).where(bulk.is_in(seen.item, set(items.values())))
        with db.write_step() as tx:
            for snapshot in tx.scalars(growing).all():
                unused.difference_update(tx.scalars(observed.where(seen.snapshot == snapshot)).all())
            if unused:
                tx.execute(sa.delete(t.records).where(bulk.is_in(records.id, unused)))


def _used_records(tx: Connection, dataset: int) -> bytearray:
    items, events, versions = t.items.c, t.events.c, t.versions.c
    used = bytearray(bulk.next_id(tx, t.records))
    for snapshot in tx.scalars(sa.select(t.snapshots.c.id).where(t.snapshots.c.dataset == dataset)).all():
        _mark(used, tx, sa.select(t.observations.c.record).where(t.observations.c.snapshot == snapshot))
    _mark(used, tx, sa.select(items.record).where(items.dataset == dataset))
    _mark(used, tx, sa.select(entries.c.record).where(entries.c.item == items.id, items.dataset == dataset))
    _mark(used, tx, sa.select(events.old_record, events.new_record).where(events.dataset == dataset))
    of_versions = sa.select(versions.record, versions.corrections).join(t.items, items.id == versions.item)
    for record, corrections in _stream(tx, of_versions.where(items.dataset == dataset)):
        used[record] = True
        for evidence in corrected_evidence(corrections) if corrections else ():
            used[evidence.record] = True
    return used


def delete_unused_texts(db: Database) -> None:
    """No index leads from a text to the rows that use it, so a search under the write lock stalls crawls.

    Instead the unused lose their digests, after which no writer can find them, and then all is read again.
    """
    hidden: set[int] = set()
    for ids in _unused(_used_texts(db)):
        with db.read() as tx:
            found = tx.scalars(sa.select(t.texts.c.id).where(bulk.is_in(t.texts.c.id, ids))).all()
        if found:
            with db.write_step() as tx:
                bulk.update(tx, t.texts, ["digest"], ["id"], [(text.to_bytes(8), text) for text in found])
            hidden.update(found)
    if hidden:
        used = _used_texts(db)
        for ids in bulk.batches((text for text in sorted(hidden) if not used[text]), CHUNK):
            with db.write_step() as tx:
                tx.execute(sa.delete(t.texts).where(bulk.is_in(t.texts.c.id, ids)))


def _used_texts(db: Database) -> bytearray:
    with db.read() as tx:
        used = bytearray(bulk.next_id(tx, t.texts))
        for columns in _TEXT_REFERENCES:
            _mark(used, tx, sa.select(*columns))
    return used


def _mark(used: bytearray, tx: Connection, query: sa.Executable) -> None:
    for row in _stream(tx, query):
        for number in row:
            if number is not None:
                used[number] = True


def _unused(used: bytearray) -> Iterator[list[int]]:
    return bulk.batches((number for number, is_used in enumerate(used) if not is_used), CHUNK)


def _stream(tx: Connection, query: sa.Executable) -> Iterator[Sequence[Any]]:
    for rows in tx.execute(query, execution_options={"yield_per": CHUNK}).partitions(CHUNK):
        yield from rows
