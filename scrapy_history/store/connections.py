"""Making connections: the options that all engines have, SQLite's own, and temporary databases."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import URL, Engine, NullPool, QueuePool, create_engine

from scrapy_history.errors import StoreError

SCHEMA = "scrapy_history"
_OLDEST_SQLITE = (3, 35)
# In kB, for each connection. A crawl has several and writes little at a time, so more would only fill up.
CACHE, CRAWL_CACHE = 16_000, 3_000

# A project that logs its own engine's statements and rows doesn't get ours.
logging.getLogger(f"sqlalchemy.engine.Engine.{SCHEMA}").setLevel(logging.WARNING)


def make_engine(url: URL | str, **options: Any) -> Engine:
    """The driver begins no transaction by itself, since `Database` says what kind each one is."""
    return create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        pool_reset_on_return=None,
        hide_parameters=True,
        logging_name=SCHEMA,
        enable_from_linting=False,
        **options,
    )


class SqliteConnection(sqlite3.Connection):
    """Its results end with their transaction. One left half-read would hold on to its snapshot."""

    def __init__(self, path: Path, timeout: float, options: str = "") -> None:
        super().__init__(
            f"{path.absolute().as_uri()}?{options}" if options else path,
            uri=bool(options),
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=48,
        )
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        cursor = super().cursor(factory)
        self._cursors.add(cursor)
        return cursor

    def commit(self) -> None:
        self._close_cursors()
        super().commit()

    def rollback(self) -> None:
        self._close_cursors()
        super().rollback()

    def close(self) -> None:
        self._close_cursors()
        super().close()

    def _close_cursors(self) -> None:
        while self._cursors:
            self._cursors.pop().close()


def sqlite_engine(path: Path, timeout: float, cache: int) -> Engine:
    _refuse_old_sqlite()
    creator = partial(_connect, path, timeout, cache)
    return make_engine("sqlite://", creator=creator, poolclass=QueuePool, pool_size=0, pool_use_lifo=True)


def unpooled_engine(creator: Callable[[], SqliteConnection]) -> Engine:
    _refuse_old_sqlite()
    return make_engine("sqlite://", creator=creator, poolclass=NullPool)


def _refuse_old_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
            "Use a newer Python, or PostgreSQL."
        )


def _connect(path: Path, timeout: float, cache: int) -> SqliteConnection:
    connection = SqliteConnection(path, timeout)
    connection.execute("PRAGMA synchronous = FULL")
    # On macOS a plain fsync leaves the data in the drive's cache.
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute(f"PRAGMA cache_size = -{cache}")
    connection.execute("PRAGMA journal_size_limit = 16777216")
    return connection


@contextmanager
def temporary_database(holding: str) -> Iterator[sqlite3.Connection]:
    """Room on disk for work that would otherwise grow in memory.

    It has no file until it outgrows its cache, and SQLite unlinks that at once, so no kill leaves it.
    """
    connection = sqlite3.connect("", isolation_level=None)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        yield connection
    except sqlite3.Error as error:
        raise StoreError(
            f"A temporary file failed ({error}). Set TMPDIR to a directory with room for {holding}."
        ) from None
    finally:
        connection.close()
