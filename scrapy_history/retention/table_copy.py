"""Copying a store table by table, between any two databases."""

import shutil
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from sqlalchemy import Connection, Table

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store.addresses import postgresql_url
from scrapy_history.store.bodies import tables as bodies
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row
from scrapy_history.store.locks import Locks
from scrapy_history.store.misplaced import misplaced_schema
from scrapy_history.store.store import BODIES_FILE, ROWS_FILE, Store
from scrapy_history.store.tables import metadata

_UNFINISHED = "unfinished"
# Rows at a time. A frame can be as large as a body.
_PAGE = 5000
_PAGES = {"body_frames": 50, "body_spares": 50, "records": 1000}


def copy_to_directory(source: Store, folder: Path) -> int:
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


def copy_to_postgresql(source: Store, address: str) -> int:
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
            tx.run(
                f"ANALYZE {', '.join(table.name for table in (*metadata.tables.values(), *bodies.TABLES))}"
            )
    return count


def _prepare(tx: Connection, shown: str) -> None:
    if tx.has_table("meta"):
        tables = [table for table in (*metadata.tables.values(), *bodies.TABLES) if table.name != "meta"]
        if any(tx.value(f"SELECT 1 FROM {table.name} LIMIT 1") for table in tables):
            raise UsageError(f"{shown} already holds a history. Give an empty database.")
        return
    tx.create_schema()
    bodies.create_tables(tx)
    for table in metadata.tables.values():
        tx.create(table)


def _copy(source: Store, rows: Connection, frames: Connection) -> int:
    """Rows first: a body is stored before any row cites it, so the later look has all that they cite."""
    rows.run("DELETE FROM meta")
    count = _copy_tables(source.db, rows, metadata.tables.values())
    return count + _copy_tables(source.bodies_db, frames, bodies.TABLES)


def _copy_tables(source: Database, target: Connection, tables: Collection[Table]) -> int:
    count, sent = 0, {table.name: sha256() for table in tables}
    with closing(_read_all(source, tables)) as pages:
        for table, rows in pages:
            target.insert(table.name, ", ".join(column.name for column in table.c), rows)
            sent[table.name].update(repr(rows).encode())
            count += len(rows)
    for table in tables:
        arrived = sha256()
        for rows in _read(target, table):
            arrived.update(repr(rows).encode())
        if arrived.digest() != sent[table.name].digest():
            raise StoreError(f"The table {table.name} didn't arrive as it was sent, so no copy was made.")
    return count


def _read_all(db: Database, tables: Collection[Table]) -> Generator[tuple[Table, list[Row]], None, None]:
    """One transaction. As a generator, it doesn't take the target's failures for its own."""
    with db.read() as tx:
        for table in tables:
            yield from ((table, rows) for rows in _read(tx, table))


def _read(tx: Connection, table: Table) -> Iterator[list[Row]]:
    names, key = [column.name for column in table.c], [column.name for column in table.primary_key]
    select = f"SELECT {', '.join(names)} FROM {table.name}"
    order = f"ORDER BY {', '.join(key)} LIMIT {_PAGES.get(table.name, _PAGE)}"
    later = f"{select} WHERE ({', '.join(key)}) > ({', '.join('?' * len(key))}) {order}"
    rows = tx.rows(f"{select} {order}")
    while rows:
        yield rows
        rows = tx.rows(later, *(rows[-1][names.index(name)] for name in key))
