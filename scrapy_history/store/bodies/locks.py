"""Locks between processes that end with their holder, however it ends."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from scrapy_history.errors import StoreError
from scrapy_history.store.database import NAMED_LOCKS, Database, Tx, lock_number

MAINTENANCE = "maintenance"
REWRITE = "rewrite"
_POLL = 0.05


@contextmanager
def hold(db: Database, name: str) -> Iterator[None]:
    deadline = time.monotonic() + db.timeout
    while True:
        with _attempt(db, name) as held:
            if held:
                yield
                return
        if time.monotonic() > deadline:
            raise StoreError(
                f"Another prune, forget or move to the cold store is at work on {db.shown}. "
                "Run this again when it has ended."
            )
        time.sleep(_POLL)


def wait_for_release(db: Database, name: str) -> bool:
    """Whether it was held."""
    if not db.postgres and not _file(db, name).exists():
        return False
    waited = False
    while True:
        with _attempt(db, name) as free:
            if free:
                return waited
        waited = True
        time.sleep(_POLL)


@contextmanager
def turn(db: Database) -> Iterator[Tx]:
    """One of many write transactions in a row. SQLite has no queue, so those who wait need a gap."""
    with db.write() as tx:
        began = time.monotonic()
        yield tx
    if not db.postgres:
        time.sleep(min(time.monotonic() - began, 0.15))


def _attempt(db: Database, name: str) -> AbstractContextManager[bool]:
    return _advisory_lock(db, name) if db.postgres else _file_lock(_file(db, name))


def _file(db: Database, name: str) -> Path:
    return Path(f"{db.shown}-{name}.lock")


@contextmanager
def _advisory_lock(db: Database, name: str) -> Iterator[bool]:
    key = f"{NAMED_LOCKS}, {lock_number(f'bodies {name}')}"
    with db.session() as tx:
        held = tx.value(f"SELECT pg_try_advisory_lock({key})")
        try:
            yield held
        finally:
            if held:
                tx.run(f"SELECT pg_advisory_unlock({key})")


@contextmanager
def _file_lock(path: Path) -> Iterator[bool]:
    """An empty database, since SQLite locks files on every platform, and between threads too."""
    with ExitStack() as stack:
        try:
            held = _seize(
                stack.enter_context(closing(sqlite3.connect(path, timeout=0, isolation_level=None)))
            )
        except sqlite3.Error as error:
            raise StoreError(f"The lock file {path} can't be used: {error}.") from None
        yield held


def _seize(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
