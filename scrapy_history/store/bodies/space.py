"""Deleting frames, and getting rid of what they leave on disk."""

from collections.abc import Iterable

from sqlalchemy import Connection, Table, exists, func, select

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import body_frames, body_hosts, body_pages, body_spares
from scrapy_history.store.bodies.model import LOCAL
from scrapy_history.store.database import Database
from scrapy_history.store.locks import BODIES_REWRITE, hold_for_retention

POSTGRESQL_REMAINS = (
    "VACUUM can't reach erased frames in PostgreSQL's write-ahead log (until it is recycled), WAL archives "
    "or backups. If an older transaction was open, they also stay in the table until forget is run again."
)
_PAGES_AT_ONCE = 2000
_UNWANTED = bulk.text(
    "SELECT f.id, f.base_id FROM body_frames f JOIN body_hashes h ON h.id = f.id WHERE h.state NOT IN :local "
    "AND NOT EXISTS (SELECT 1 FROM body_frames d WHERE d.base_id = f.id) AND f.id IN :keys"
)


def drop_unwanted(tx: Connection, ids: Iterable[int]) -> None:
    """Deletes those of these frames that nothing needs any more, and then their bases likewise."""
    while rows := bulk.among(tx, _UNWANTED, ids, local=LOCAL):
        drop(tx, [row.id for row in rows])
        ids = {row.base_id for row in rows}


def drop(tx: Connection, ids: Iterable[int]) -> None:
    for batch in bulk.batches(ids):
        for table in (body_frames, body_spares):
            tx.execute(table.delete().where(bulk.is_in(table.c.id, batch)))


def reclaim(db: Database) -> None:
    for table in (body_pages, body_hosts):
        _drop_stale_groups(db, table)
    if db.postgres:
        with db.session() as tx:
            tx.exec_driver_sql("VACUUM body_frames, body_spares, body_hashes, body_pages, body_packed")
        return
    release_free_pages(db)
    with db.maintenance() as tx:
        tx.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()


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
    return int(tx.exec_driver_sql("PRAGMA freelist_count").scalar_one())


def _drop_stale_groups(db: Database, table: Table) -> None:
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
    for table in ("body_frames", "body_spares"):
        file = select(func.pg_relation_filenode(table))
        before = tx.scalar(file)
        tx.exec_driver_sql(f"VACUUM FULL {table}")
        # For anyone but the owner, VACUUM only warns.
        if tx.scalar(file) == before:
            refused.append(f"Erased frames stay in the files of {table} until its owner runs VACUUM FULL.")
    return refused
