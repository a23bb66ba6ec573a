"""Deleting the records and texts that nothing cites, while recorders may take any of them up again."""

import json
from collections.abc import Iterator

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Evidence
from scrapy_history.store.bodies.locks import turn
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row

CHUNK = 2000
_RECORD_CITATIONS = {"items": "record", "events": "old_record, new_record"}
_TEXT_CITATIONS = {"fetches": "redirects, detail, headers, landing", "pages": "headers", "records": "shape"}


def corrected_evidence(corrections: str | None) -> list[Evidence]:
    return [Evidence(*old) for _, old in json.loads(corrections or "[]")]


def sweep_records(db: Database, dataset: int) -> None:
    """The caller holds the lease, so only recorders can cite a record anew."""
    with db.read() as tx:
        cited = _cited_records(tx, dataset)
        schemas = tx.column("SELECT id FROM schemas WHERE dataset = ?", dataset)
        open_processes = tx.column("SELECT id FROM legs WHERE ended_at IS NULL")
        next_process = tx.next_id("legs")
    for ids in _uncited(cited):
        with db.read() as tx:
            items = dict(tx.rows("SELECT id, item FROM records WHERE id IN ? AND schema IN ?", ids, schemas))
        if not items:
            continue
        with turn(db) as tx:
            growing = tx.column(
                "SELECT id FROM snapshots WHERE dataset = ? "
                "AND manifest IN (SELECT run FROM legs WHERE id >= ? OR id IN ?)",
                *(dataset, next_process, [0, *open_processes]),
            )
            sql = "SELECT record FROM observations WHERE snapshot = ? AND item IN ?"
            unused = items.keys() - {r for s in growing for r in tx.column(sql, s, set(items.values()))}
            if unused:
                tx.run("DELETE FROM records WHERE id IN ?", unused)


def _cited_records(tx: Connection, dataset: int) -> bytearray:
    cited = bytearray(tx.next_id("records"))
    for snapshot in tx.column("SELECT id FROM snapshots WHERE dataset = ?", dataset):
        _mark(cited, tx, f"SELECT record FROM observations WHERE snapshot = {snapshot}")
    for table, columns in _RECORD_CITATIONS.items():
        _mark(cited, tx, f"SELECT {columns} FROM {table} WHERE dataset = {dataset}")
    for record, corrections in _stream(
        tx,
        f"SELECT v.record, corrections FROM versions v JOIN items i ON i.id = v.item "
        f"WHERE dataset = {dataset}",
    ):
        cited[record] = True
        for evidence in corrected_evidence(corrections) if corrections else ():
            cited[evidence.record] = True
    return cited


def sweep_texts(db: Database) -> None:
    """No index leads from a text to what cites it, so a look under the write lock would stall crawls.

    Instead the uncited lose their digests, after which no writer can find them, and then all is read again.
    """
    hidden = set()
    for ids in _uncited(_cited_texts(db)):
        with db.read() as tx:
            found = tx.column("SELECT id FROM texts WHERE id IN ?", ids)
        if found:
            with turn(db) as tx:
                tx.update("texts", "digest", "id", [(text.to_bytes(8), text) for text in found])
            hidden.update(found)
    if hidden:
        cited = _cited_texts(db)
        for ids in batches((text for text in sorted(hidden) if not cited[text]), CHUNK):
            with turn(db) as tx:
                tx.run("DELETE FROM texts WHERE id IN ?", ids)


def _cited_texts(db: Database) -> bytearray:
    with db.read() as tx:
        cited = bytearray(tx.next_id("texts"))
        for table, columns in _TEXT_CITATIONS.items():
            _mark(cited, tx, f"SELECT {columns} FROM {table}")
    return cited


def _mark(cited: bytearray, tx: Connection, sql: str) -> None:
    for row in _stream(tx, sql):
        for number in row:
            if number is not None:
                cited[number] = True


def _uncited(cited: bytearray) -> Iterator[list[int]]:
    return batches((number for number, is_cited in enumerate(cited) if not is_cited), CHUNK)


def _stream(tx: Connection, sql: str) -> Iterator[Row]:
    if not tx.postgres:
        yield from tx.connection.execute(sql)
        return
    tx.run(f"DECLARE sweep NO SCROLL CURSOR FOR {sql}")
    while rows := tx.rows(f"FETCH {CHUNK} FROM sweep"):
        yield from rows
    tx.run("CLOSE sweep")
