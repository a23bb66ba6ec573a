"""Deleting frames, and getting rid of what they leave on disk."""

from collections.abc import Iterable

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies import locks
from scrapy_history.store.bodies.model import LOCAL
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database

POSTGRESQL_REMAINS = (
    "VACUUM can't reach erased frames in PostgreSQL's write-ahead log (until it is recycled), WAL archives "
    "or backups. If an older transaction was open, they also stay in the table until forget is run again."
)


def drop_unwanted(tx: Connection, ids: Iterable[int]) -> None:
    """Deletes those of these frames that nothing needs any more, and then their bases likewise."""
    sql = (
        "SELECT f.id, f.base_id FROM body_frames f JOIN body_hashes h ON h.id = f.id WHERE h.state NOT IN ? "
        "AND NOT EXISTS (SELECT 1 FROM body_frames d WHERE d.base_id = f.id) AND f.id IN ?"
    )
    while rows := tx.among(sql, LOCAL, ids):
        drop(tx, [row[0] for row in rows])
        ids = {row[1] for row in rows}


def drop(tx: Connection, ids: Iterable[int]) -> None:
    for batch in batches(ids):
        tx.run("DELETE FROM body_frames WHERE id IN ?", batch)
        tx.run("DELETE FROM body_spares WHERE id IN ?", batch)


def reclaim(db: Database) -> None:
    for table in ("body_pages", "body_hosts"):
        _drop_stale_groups(db, table)
    if db.postgres:
        with db.session() as tx:
            tx.run("VACUUM body_frames, body_spares, body_hashes, body_pages, body_packed")
        return
    with db.session() as tx:
        free = tx.value("PRAGMA freelist_count")
    for _ in range(0, free, 2000):
        with locks.turn(db) as tx:
            # The pragma frees one page a step, and the driver may take only one step.
            for _ in range(min(tx.value("PRAGMA freelist_count"), 2000)):
                tx.rows("PRAGMA incremental_vacuum(1)")
    with db.maintenance() as tx:
        tx.rows("PRAGMA wal_checkpoint(PASSIVE)")


def _drop_stale_groups(db: Database, table: str) -> None:
    stale = f"NOT EXISTS (SELECT 1 FROM body_frames f WHERE f.id = {table}.base_id)"
    select = f"SELECT name_hash FROM {table} WHERE name_hash >= ? AND {stale} ORDER BY name_hash LIMIT 5000"
    start = -(2**63)
    while True:
        with db.read() as tx:
            keys = tx.column(select, start)
        if not keys:
            return
        with locks.turn(db) as tx:
            tx.run(f"DELETE FROM {table} WHERE name_hash IN ? AND {stale}", keys)
        start = keys[-1]


def scrub(db: Database) -> tuple[str, ...]:
    """Rewrites the frames' files, and says what that leaves.

    Even with secure_delete, SQLite can leave old copies of rows that it moved between pages.
    """
    with locks.hold(db, locks.REWRITE), db.maintenance() as tx:
        if db.postgres:
            return (POSTGRESQL_REMAINS, *_rewrite_tables(tx))
        tx.run("VACUUM")
        if tx.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise StoreError(
                f"Another program is still reading {db.shown}, so its files may hold erased bodies. "
                "End that program's transaction, and run forget again."
            )
    return ()


def _rewrite_tables(tx: Connection) -> list[str]:
    refused = []
    for table in ("body_frames", "body_spares"):
        file = f"SELECT pg_relation_filenode('{table}')"
        before = tx.value(file)
        tx.run(f"VACUUM FULL {table}")
        # For anyone but the owner, VACUUM only warns.
        if tx.value(file) == before:
            refused.append(f"Erased frames stay in the files of {table} until its owner runs VACUUM FULL.")
    return refused
