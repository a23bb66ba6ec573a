"""Pools of driver connections. SQLAlchemy is imported for PostgreSQL only: it doubles a crawl's start-up."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from scrapy_history.errors import StoreError

if TYPE_CHECKING:
    from sqlalchemy import URL

SCHEMA = "scrapy_history"
# A server that has vanished from the network is given up on, rather than left to stall the crawl.
_PATIENCE = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# Work goes in chunks by key. A plan that scans a table is cheap for one chunk, and quadratic for them all.
_PLANNER = {
    "jit": "off",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "random_page_cost": 1,
    "max_parallel_workers_per_gather": 0,
    "default_statistics_target": 10,
}
_OLDEST_SQLITE = (3, 35)


class Pool(Protocol):
    errors: tuple[type[Exception], ...]

    def lend(self) -> AbstractContextManager[Any]:
        """A connection in autocommit mode. One that raised a database error is never lent again."""

    def close(self) -> None: ...


class SqlitePool:
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(self, path: Path, timeout: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
                "Use a newer Python, or PostgreSQL."
            )
        self._path = path
        self._timeout = timeout
        self._idle: list[sqlite3.Connection] = []

    @contextmanager
    def lend(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        sound = True
        try:
            yield connection
        except sqlite3.Error:
            sound = False
            raise
        finally:
            if sound and not connection.in_transaction:
                self._idle.append(connection)
            else:
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=48,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        return connection

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()


class PostgresPool:
    def __init__(self, url: "URL", timeout: float) -> None:
        from sqlalchemy import create_engine
        from sqlalchemy.exc import SQLAlchemyError

        settings = {"search_path": SCHEMA, "lock_timeout": round(timeout * 1000), **_PLANNER}
        options = " -c ".join([str(url.query.get("options", "")), *(f"{k}={v}" for k, v in settings.items())])
        self._engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**_PATIENCE, **url.query, "options": options},
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            pool_reset_on_return=None,
            pool_size=2,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        self.errors: tuple[type[Exception], ...] = (self._engine.dialect.loaded_dbapi.Error, SQLAlchemyError)

    @contextmanager
    def lend(self) -> Iterator[Any]:
        pooled = self._engine.raw_connection()
        try:
            yield pooled.driver_connection
        except self.errors:
            pooled.invalidate()
            raise
        finally:
            pooled.close()

    def close(self) -> None:
        self._engine.dispose()
