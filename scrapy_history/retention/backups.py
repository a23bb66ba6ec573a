"""Backing a store up, and copying it to PostgreSQL: table by table, between any two databases."""

import shutil
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, Table

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.health.verify import Check, verify
from scrapy_history.retention.pruning import exclusively
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.addresses import is_url, postgresql_url
from scrapy_history.store.bodies import body_tables
from scrapy_history.store.database import Database, create_schema, has_table
from scrapy_history.store.locks import Locks
from scrapy_history.store.misplaced import misplaced_schema
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.search import tables as search_tables
from scrapy_history.store.search import upkeep
from scrapy_history.store.settling.settle import settle, unsettled_datasets
from scrapy_history.store.store import BODIES_FILE, ROWS_FILE, Store
from scrapy_history.store.views import refresh_views

_Rows = list[tuple[Any, ...]]
_ALL_TABLES = (*t.metadata.tables.values(), *body_tables.TABLES)
_UNFINISHED = "unfinished"
# Rows at a time. A frame can be as large as a body.
_BATCH = 5000
_SMALLER_BATCHES = {"body_frames": 50, "body_spares": 50, "body_groups": 10, "records": 1000}


@dataclass(frozen=True)
class CopyResult:
    """`cut_short` counts runs that were under way. `cold_bytes` are in the cold store, which both share."""

    store: str
    rows: int
    cut_short: int
    cold_bytes: int
    checks: list[Check]


def backup(store: Store, folder: str) -> CopyResult:
    if is_url(folder) or not folder.strip():
        raise UsageError("A backup goes to a new or an empty directory. For PostgreSQL, use `copy`.")
    path = Path(folder).expanduser().absolute()
    with exclusively(store):
        return _finish_copy(store, str(path), _copy_to_directory(store, path))


def copy(store: Store, url: str) -> CopyResult:
    if not is_url(url):
        raise UsageError("Give a URL like postgresql://user@host/database. For a directory, use `backup`.")
    with exclusively(store):
        return _finish_copy(store, url, _copy_to_postgresql(store, url))


def _finish_copy(source: Store, address: str, rows: int) -> CopyResult:
    """To the copy, a crawl that was under way looks killed; it is settled as one."""
    with closing(Store(address, timeout=source.db.timeout, cold=source.cold)) as store:
        with store.db.read() as tx:
            cut_short = tx.execute(sa.select(sa.func.count()).where(t.runs.c.ended_at.is_(None))).scalar_one()
        refresh_views(store.db)
        close_crashed_runs(store)
        for dataset in unsettled_datasets(store):
            settle(store, dataset)
        upkeep.catch_up(store.db)
        return CopyResult(store.shown, rows, cut_short, store.bodies.usage().cold_bytes, list(verify(store)))


def _copy_to_directory(source: Store, folder: Path) -> int:
    """Returns the number of rows. The file by which a store is known comes last, when all is whole."""
    work = folder / _UNFINISHED
    try:
        _clear(folder, work)
        with (
            closing(Store(work, create=True)) as new,
            new.db.write() as rows,
            new.bodies_db.write() as frames,
        ):
            count = _copy(source, rows, frames)
        # Closing the last connection has emptied each write-ahead log into its file.
        for name in (BODIES_FILE, ROWS_FILE):
            (work / name).rename(folder / name)
        shutil.rmtree(work)
    except OSError as error:
        raise StoreError(f"The copy in {folder} can't be written: {error}.") from None
    return count


def _clear(folder: Path, work: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a new or an empty directory.")
    found = {path.name for path in folder.glob("*")} - {"lost+found"}
    # What a killed copy leaves is cleared away.
    if work.is_dir() and all(
        path.name.startswith((ROWS_FILE, BODIES_FILE, "locks")) for path in work.iterdir()
    ):
        found -= {_UNFINISHED, BODIES_FILE}
    if found:
        raise UsageError(f"{folder} is not empty. Give a new or an empty directory.")
    (folder / BODIES_FILE).unlink(missing_ok=True)
    if work.exists():
        shutil.rmtree(work)


def _copy_to_postgresql(source: Store, address: str) -> int:
    """Returns the number of rows. It is one transaction, tables and all, so a killed copy leaves nothing."""
    with closing(Database.postgresql(postgresql_url(address), "rows")) as db:
        with Locks(db).hold("format", db.timeout) as had:
            if not had:
                raise StoreError(f"Another job is creating a store in {db.shown}. Give an empty database.")
            if schema := misplaced_schema(db):
                raise UsageError(
                    f"{db.shown} holds a history in the schema {schema}. Give an empty database."
                )
            with db.write() as tx:
                _prepare(tx, db.shown)
                count = _copy(source, tx, tx)
        with db.session() as tx:
            tx.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in _ALL_TABLES)}")
    return count


def _prepare(tx: Connection, shown: str) -> None:
    if has_table(tx, t.meta):
        tables = [table for table in _ALL_TABLES if table is not t.meta]
        if any(tx.scalar(sa.select(sa.exists().select_from(table))) for table in tables):
            raise UsageError(f"{shown} already holds a history. Give an empty database.")
        return
    create_schema(tx)
    body_tables.create_tables(tx)
    for table in t.metadata.tables.values():
        table.create(tx)
    search_tables.create_tables(tx)


def _copy(source: Store, rows: Connection, frames: Connection) -> int:
    """Rows first: a body is stored before any row refers to it, so the later read has all that they need."""
    rows.execute(sa.delete(t.meta))
    count = _copy_tables(source.db, rows, t.metadata.tables.values())
    upkeep.start_afresh(rows)
    with source.bodies_db.read() as tx:
        tables = body_tables.tables_in(tx)
    return count + _copy_tables(source.bodies_db, frames, tables)


def _copy_tables(source: Database, target: Connection, tables: Collection[Table]) -> int:
    count, sent = 0, {table.name: sha256() for table in tables}
    with closing(_read_all(source, tables)) as batches:
        for table, rows in batches:
            bulk.insert(target, table, table.c, rows)
            sent[table.name].update(repr(rows).encode())
            count += len(rows)
    for table in tables:
        arrived = sha256()
        for rows in _read(target, table):
            arrived.update(repr(rows).encode())
        if arrived.digest() != sent[table.name].digest():
            raise StoreError(f"The table {table.name} didn't arrive as it was sent, so no copy was made.")
    return count


def _read_all(db: Database, tables: Collection[Table]) -> Generator[tuple[Table, _Rows], None, None]:
    """One transaction. As a generator, it doesn't take the target's failures for its own."""
    with db.read() as tx:
        for table in tables:
            yield from ((table, rows) for rows in _read(tx, table))


def _read(tx: Connection, table: Table) -> Iterator[_Rows]:
    key = table.primary_key.columns
    first = sa.select(table).order_by(*key).limit(_SMALLER_BATCHES.get(table.name, _BATCH))
    rows = tx.execute(first).all()
    while rows:
        # As tuples, since a Row's repr cuts long values short, and the copy is checked by it.
        yield [tuple(row) for row in rows]
        last = [rows[-1]._mapping[column] for column in key]
        rows = tx.execute(first.where(sa.tuple_(*key) > tuple(last))).all()
