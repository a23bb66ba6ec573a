"""What a pool of driver connections does, and SQLite's."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from scrapy_history.errors import StoreError

SCHEMA = "scrapy_history"
_OLDEST_SQLITE = (3, 35)
_POLL = 0.005


class Pool(Protocol):
    errors: tuple[type[Exception], ...]

    def lend(self) -> AbstractContextManager[Any]:
        """A connection in autocommit mode. One that raised a database error is never lent again."""

    def sole_writer(self, wait: float) -> AbstractContextManager[None]:
        """Held around every write and checkpoint."""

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

    @contextmanager
    def sole_writer(self, wait: float) -> Iterator[None]:
        """Before 3.51.3, SQLite can lose a commit that resets the log just as another connection starts a
        checkpoint (its WAL-reset bug). COMMIT checkpoints after it has let go of SQLite's own lock.

        Mended versions take this lock too, since they may share the file with one that isn't.
        """
        lock = FileLock(f"{self._path}-writer.lock", thread_local=False)
        try:
            lock.acquire(timeout=wait, poll_interval=_POLL)
        except Timeout:
            raise sqlite3.OperationalError("database is locked") from None
        except OSError as error:
            raise sqlite3.OperationalError(str(error)) from None
        try:
            yield
        finally:
            lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = self._open()
        connection.execute("PRAGMA synchronous = FULL")
        # On macOS a plain fsync leaves the data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        return connection

    def _open(self, options: str = "") -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.absolute().as_uri()}?{options}" if options else self._path,
            uri=bool(options),
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=48,
        )

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()
