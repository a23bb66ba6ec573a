"""Room on disk for work that would otherwise grow in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_history.errors import StoreError


@contextmanager
def temporary_database(holding: str) -> Iterator[sqlite3.Connection]:
    """It has no file until it outgrows its cache, and SQLite unlinks that at once, so no kill leaves it."""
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
