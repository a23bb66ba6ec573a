"""Reading an SQLite file that this user may not write, without making a file beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NoReturn

from scrapy_history.store.connections import SqlitePool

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


class ReadOnlyPool(SqlitePool):
    """No connection is kept, since the way to read depends on whether someone else is writing."""

    @contextmanager
    def lend(self) -> Iterator[sqlite3.Connection]:
        with ExitStack() as stack:
            yield self._beside_a_writer(stack) or stack.enter_context(self._without_locks())

    def sole_writer(self, wait: float) -> NoReturn:
        raise sqlite3.OperationalError(READ_ONLY)

    def _is_in_use(self) -> bool:
        return all(os.path.exists(f"{self._path}-{ending}") for ending in ("wal", "shm"))

    def _beside_a_writer(self, stack: ExitStack) -> sqlite3.Connection | None:
        if not self._is_in_use():
            return None
        connection = stack.enter_context(closing(self._open("mode=ro")))
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            if self._is_in_use():
                raise
            return None  # the writer has just left
        return connection

    @contextmanager
    def _without_locks(self) -> Iterator[sqlite3.Connection]:
        """SQLite's locks need the -shm file. A writer that comes meanwhile shows in the file's stamp."""
        before = stamp(self._path)
        # `immutable` would pass over the commits in a log. In exclusive mode, its index is built in memory.
        has_log = stamp(f"{self._path}-wal")[0] > 0
        no_locks = "win32-none" if os.name == "nt" else "unix-none"
        with closing(self._open(f"mode=ro&vfs={no_locks}" if has_log else "mode=ro&immutable=1")) as reader:
            reader.execute("PRAGMA locking_mode = EXCLUSIVE")
            try:
                yield reader
            except sqlite3.Error:
                self._insist_on(before)
                raise
        self._insist_on(before)

    def _insist_on(self, before: tuple[int, int]) -> None:
        if stamp(self._path) != before:
            raise sqlite3.OperationalError("another job changed it while it was being read. Try again")
