"""Giving disk space back, and getting rid of what deleted rows leave in the files."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, func, select

from scrapy_history.errors import StoreError
from scrapy_history.store.database import Database
from scrapy_history.store.locks import ROWS_REWRITE, hold_for_retention
from scrapy_history.store.search import tables as search_tables

_PRUNED = "observations, findings, failures, fetches, doubts, probes, records, texts"
_HOLDING_VALUES = ("records", "items", "pages", "texts", "runs", "neglected", "events", *search_tables.NAMES)
_STEP = 2000
_POSTGRESQL_REMAINS = (
    "PostgreSQL's write-ahead log (until it is recycled), its archives and replicas may still hold "
    "erased rows. So may the tables, if an older transaction was open, until their next VACUUM FULL."
)


def reclaim_space(db: Database) -> None:
    with db.session() as tx:
        if db.postgres:
            tx.exec_driver_sql(f"VACUUM (ANALYZE) {_PRUNED}")
            return
        free = _free_pages(tx)
    for _ in range(0, free, _STEP):
        with db.write_step() as tx:
            # The pragma frees one page a step, and the driver may take only one step.
            for _ in range(min(_free_pages(tx), _STEP)):
                tx.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
    truncate_wal(db)


def _free_pages(tx: Connection) -> int:
    return int(tx.exec_driver_sql("PRAGMA freelist_count").scalar_one())


def truncate_wal(db: Database, wait: float = 1.0) -> bool:
    """In short tries, since writers wait for as long as a checkpoint waits for a reader."""
    if db.postgres:
        return True
    deadline = time.monotonic() + wait
    while not _try_to_truncate_wal(db):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    return True


def _try_to_truncate_wal(db: Database) -> bool:
    with db.maintenance() as tx:
        tx.exec_driver_sql("PRAGMA busy_timeout = 100").close()
        try:
            return not tx.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            tx.exec_driver_sql(f"PRAGMA busy_timeout = {round(db.timeout * 1000)}").close()


@contextmanager
def long_write(db: Database) -> Iterator[Connection]:
    """A transaction that other writers wait out, however long it takes."""
    with db.write() as tx, hold_for_retention(db, ROWS_REWRITE):
        yield tx


def rewrite_files(db: Database) -> list[str]:
    """Rewrites the files, and says what that leaves."""
    if db.postgres:
        with db.maintenance() as tx, hold_for_retention(db, ROWS_REWRITE), db.writers_excluded(tx):
            return [_POSTGRESQL_REMAINS, *_rewrite_tables(tx)]
    with hold_for_retention(db, ROWS_REWRITE), db.maintenance() as tx:
        tx.exec_driver_sql("VACUUM")
    if not truncate_wal(db, db.timeout):
        raise StoreError(
            f"Another program is still reading {db.shown}, so its files may hold erased values. "
            "End that program's transaction, and run forget again."
        )
    return []


def _rewrite_tables(tx: Connection) -> Iterator[str]:
    # The planner's statistics hold samples of values: they are taken again, and then rewritten too.
    for table in (*_HOLDING_VALUES, "pg_statistic"):
        file = select(func.pg_relation_filenode(table))
        before = tx.scalar(file)
        tx.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {table}")
        # For anyone but the owner, VACUUM only warns.
        if tx.scalar(file) == before:
            yield f"Erased values may stay in the files of {table} until its owner runs VACUUM FULL."
