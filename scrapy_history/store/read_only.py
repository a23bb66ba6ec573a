"""Reading an SQLite file that this user may not write, without making a file beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from scrapy_history.store.connections import SqliteConnection, unpooled_engine

READ_ONLY = "it is on a read-only mount, or this user may not write to it"


def is_read_only(*paths: Path) -> bool:
    return any(path.exists() and not os.access(path, os.W_OK) for path in paths)


def stamp(path: Path | str) -> tuple[int, int]:
    """The size and the time of the last change, or zeros."""
    try:
        found = os.stat(path)
    except OSError:
        return 0, 0
    return found.st_size, found.st_mtime_ns


def read_only_engine(path: Path, timeout: float) -> Engine:
    """No connection is kept, since the way to read depends on whether someone else is writing."""
    return unpooled_engine(partial(_connect, path, timeout))


@contextmanager
def unchanged_meanwhile(tx: Connection) -> Iterator[None]:
    """Fails what was read without locks, if a writer came meanwhile."""
    reader = tx.connection.dbapi_connection
    if not isinstance(reader, _WithoutLocks):
        yield
        return
    try:
        yield
    except (DBAPIError, sqlite3.Error):
        reader.fail_if_changed()
        raise
    reader.fail_if_changed()


def _connect(path: Path, timeout: float) -> SqliteConnection:
    return _beside_a_writer(path, timeout) or _WithoutLocks(path, timeout)


def _is_in_use(path: Path) -> bool:
    return all(os.path.exists(f"{path}-{ending}") for ending in ("wal", "shm"))


def _beside_a_writer(path: Path, timeout: float) -> SqliteConnection | None:
    if not _is_in_use(path):
        return None
    connection = SqliteConnection(path, timeout, "mode=ro")
    with ExitStack() as on_failure:
        on_failure.callback(connection.close)
        try:
            connection.execute("PRAGMA schema_version").close()
        except sqlite3.OperationalError:
            if _is_in_use(path):
                raise
            return None  # the writer has just left
        on_failure.pop_all()
    return connection


class _WithoutLocks(SqliteConnection):
    """SQLite's locks need the -shm file. A writer that comes meanwhile shows in the file's stamp."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._stamp = path, stamp(path)
        # `immutable` would pass over the commits in a log. In exclusive mode, its index is built in memory.
        has_log = stamp(f"{path}-wal")[0] > 0
        no_locks = "win32-none" if os.name == "nt" else "unix-none"
        super().__init__(path, timeout, f"mode=ro&vfs={no_locks}" if has_log else "mode=ro&immutable=1")
        self.execute("PRAGMA locking_mode = EXCLUSIVE").close()

    def fail_if_changed(self) -> None:
        if stamp(self._path) != self._stamp:
            raise sqlite3.OperationalError("another job changed it while it was being read. Try again")
