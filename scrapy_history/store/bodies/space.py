"""Deleting frames, and getting rid of what they leave on disk."""

import logging
from collections.abc import Iterable

from sqlalchemy import Connection, Table, exists, func, select

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import (
    body_frames,
    body_hosts,
    body_pages,
    body_spares,
    body_tightened,
)
from scrapy_history.store.bodies.model import LOCAL
from scrapy_history.store.database import Database
from scrapy_history.store.locks import BODIES_REWRITE, hold_for_retention

logger = logging.getLogger(__name__)

POSTGRESQL_REMAINS = (
    "VACUUM can't reach erased frames in PostgreSQL's write-ahead log (until it is recycled), WAL archives "
    "or backups. If an older transaction was open, they also stay in the table until forget is run again."
)
_PAGES_AT_ONCE = 2000
_WITH_FRAMES = ("body_frames", "body_spares", "body_groups")
# The share of its file that compaction must have freed for the file to be rewritten.
_WORTH_A_REWRITE = 0.01
_NO_BASE_OF_ANY = (
    "NOT EXISTS (SELECT 1 FROM body_frames d WHERE d.base_id = f.id) "
    "AND NOT EXISTS (SELECT 1 FROM body_groups g WHERE g.base_id = f.id) AND f.id IN :keys"
)
_FREE = bulk.text(f"SELECT f.id, f.base_id FROM body_frames f WHERE {_NO_BASE_OF_ANY}")
_UNWANTED = bulk.text(
    "SELECT f.id, f.base_id FROM body_frames f JOIN body_hashes h ON h.id = f.id "
    f"WHERE h.state NOT IN :local AND {_NO_BASE_OF_ANY}"
)


def drop_unwanted(tx: Connection, ids: Iterable[int]) -> None:
    """Deletes those of these frames that nothing needs any more, and then their bases likewise."""
    while rows := bulk.among(tx, _UNWANTED, ids, local=LOCAL):
        drop(tx, [row.id for row in rows])
        ids = {row.base_id for row in rows}


def drop_unless_bases(tx: Connection, ids: set[int]) -> set[int]:
    """Deletes those of these frames on which nothing else stands, and returns them."""
    gone: set[int] = set()
    while rows := bulk.among(tx, _FREE, ids - gone):
        drop(tx, [row.id for row in rows])
        drop_unwanted(tx, {row.base_id for row in rows})
        gone.update(row.id for row in rows)
    return gone


def drop(tx: Connection, ids: Iterable[int]) -> None:
    for batch in bulk.batches(ids):
        for table in (body_frames, body_spares, body_tightened):
            tx.execute(table.delete().where(bulk.is_in(table.c.id, batch)))


def reclaim(db: Database) -> None:
    for table in (body_pages, body_hosts):
        _drop_stale_lineages(db, table)
    if db.postgres:
        with db.session() as tx:
            tx.exec_driver_sql(
                f"VACUUM {', '.join(_WITH_FRAMES)}, body_members, body_hashes, body_pages, body_packed"
            )
        return
    release_free_pages(db)
    with db.maintenance() as tx:
        tx.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()


def reclaim_after_compacting(db: Database, saved_bytes: int) -> None:
    """Small frames leave SQLite's pages part empty, and only a rewrite of the file closes those gaps."""
    if db.postgres:
        if saved_bytes:
            reclaim(db)
        return
    with db.session() as tx:
        freed = max(saved_bytes, _free_pages(tx) * _pragma(tx, "page_size"))
        worthwhile = freed >= _WORTH_A_REWRITE * file_bytes(tx)
    if worthwhile:
        try:
            with hold_for_retention(db, BODIES_REWRITE), db.maintenance() as tx:
                tx.exec_driver_sql("VACUUM")
        except StoreError as error:  # as on a disk with no room for a copy
            logger.warning("The bodies' file couldn't be rewritten, so it keeps some gaps. %s", error)
    release_free_pages(db)


def file_bytes(tx: Connection) -> int:
    """An SQLite file's size, once its log is emptied into it."""
    return _pragma(tx, "page_count") * _pragma(tx, "page_size")


def release_free_pages(db: Database) -> None:
    """Shrinks an SQLite file in short transactions."""
    with db.session() as tx:
        free = _free_pages(tx)
    for _ in range(0, free, _PAGES_AT_ONCE):
        with db.write_step() as tx:
            # The pragma frees one page a step, and the driver may take only one step.
            # At a statement for each page, SQLAlchemy would cost more than the work.
            cursor = tx.connection.cursor()
            for _ in range(min(_free_pages(tx), _PAGES_AT_ONCE)):
                cursor.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _free_pages(tx: Connection) -> int:
    return _pragma(tx, "freelist_count")


def _pragma(tx: Connection, name: str) -> int:
    return int(tx.exec_driver_sql(f"PRAGMA {name}").scalar_one())


def _drop_stale_lineages(db: Database, table: Table) -> None:
    key, stale = table.c.name_hash, ~exists().where(body_frames.c.id == table.c.base_id)
    start = -(2**63)
    while True:
        with db.read() as tx:
            keys = tx.scalars(select(key).where(key >= start, stale).order_by(key).limit(5000)).all()
        if not keys:
            return
        with db.write_step() as tx:
            tx.execute(table.delete().where(bulk.is_in(key, keys), stale))
        start = keys[-1]


def scrub(db: Database) -> tuple[str, ...]:
    """Rewrites the frames' files, and says what that leaves.

    Even with secure_delete, SQLite can leave old copies of rows that it moved between pages.
    """
    with hold_for_retention(db, BODIES_REWRITE), db.maintenance() as tx:
        if db.postgres:
            return (POSTGRESQL_REMAINS, *_rewrite_tables(tx))
        tx.exec_driver_sql("VACUUM")
        if tx.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            raise StoreError(
                f"Another program is still reading {db.shown}, so its files may hold erased bodies. "
                "End that program's transaction, and run forget again."
            )
    return ()


def _rewrite_tables(tx: Connection) -> list[str]:
    refused = []
    for table in _WITH_FRAMES:
        file = select(func.pg_relation_filenode(table))
        before = tx.scalar(file)
        tx.exec_driver_sql(f"VACUUM FULL {table}")
        # For anyone but the owner, VACUUM only warns.
        if tx.scalar(file) == before:
            refused.append(f"Erased frames stay in the files of {table} until its owner runs VACUUM FULL.")
    return refused
