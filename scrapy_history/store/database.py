"""Transactions on SQLite and PostgreSQL, with writers that take turns and failures that a user can read."""

import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, Table, inspect
from sqlalchemy.exc import PendingRollbackError, SQLAlchemyError, StatementError
from sqlalchemy.schema import CreateSchema

from scrapy_history.errors import StoreError
from scrapy_history.store.connections import CACHE, sqlite_engine
from scrapy_history.store.connections import SCHEMA as SCHEMA
from scrapy_history.store.file_locks import lock_file
from scrapy_history.store.read_only import READ_ONLY, read_only_engine, unchanged_meanwhile

DEFAULT_TIMEOUT = 30.0
# The first half of each PostgreSQL advisory lock's key, which keeps ours apart from other programs'.
WRITE_LOCKS = 0x5C4A01
NAMED_LOCKS = 0x5C4A02
_WRITER_POLL = 0.005
_LONGEST_PAUSE = 0.15


def advisory_key(kind: int, name: str) -> str:
    """The arguments of PostgreSQL's advisory lock functions."""
    return f"{kind}, {zlib.crc32(name.encode()) - 2**31}"


def is_postgres(tx: Connection) -> bool:
    return tx.dialect.name == "postgresql"


def has_table(tx: Connection, table: Table) -> bool:
    return inspect(tx).has_table(table.name, SCHEMA if is_postgres(tx) else None)


def create_schema(tx: Connection) -> None:
    """IF NOT EXISTS would need the right to create it even where it exists."""
    if not inspect(tx).has_schema(SCHEMA):
        tx.execute(CreateSchema(SCHEMA))


def _cause(error: BaseException) -> str:
    """The driver's own words, without the statement and the link that SQLAlchemy adds."""
    if isinstance(error, StatementError) and error.orig:
        return _cause(error.orig)
    if isinstance(error, PendingRollbackError):
        return "the connection is closed"
    return " ".join(
        str(error.args[0] if isinstance(error, SQLAlchemyError) and error.args else error).split()
    )


def _is_lock_timeout(cause: str) -> bool:
    return "database is locked" in cause or "lock timeout" in cause


class Database:
    """An engine, safe to share between threads. Every failure is a StoreError."""

    def __init__(
        self, engine: Engine, name: str, shown: str, timeout: float, read_only: bool = False
    ) -> None:
        self.engine = engine
        self.postgres = engine.dialect.name == "postgresql"
        self.read_only = read_only
        self.shown = shown
        self.timeout = timeout
        self._write_lock = advisory_key(WRITE_LOCKS, name)
        # Asked when a transaction can't begin: waits out known long work, and says whether there was any.
        self.wait_for_long_work: Callable[[], bool] = lambda: False
        # COPY and backups raise the driver's own errors.
        self.errors: tuple[type[Exception], ...] = (SQLAlchemyError, engine.dialect.loaded_dbapi.Error)
        self._leases = threading.local()
        self._after_close: Callable[[], None] = lambda: None

    @classmethod
    def sqlite(
        cls, path: Path, timeout: float = DEFAULT_TIMEOUT, read_only: bool = False, cache: int = CACHE
    ) -> "Database":
        engine = read_only_engine(path, timeout) if read_only else sqlite_engine(path, timeout, cache)
        return cls(engine, path.name, str(path), timeout, read_only)

    @classmethod
    def postgresql(cls, url: URL, name: str, timeout: float = DEFAULT_TIMEOUT) -> "Database":
        """Writers that give the same `name` take turns."""
        from scrapy_history.store.postgres import postgres_engine

        engine, watchdog = postgres_engine(url, timeout)
        weakref.finalize(engine, watchdog.close)
        db = cls(engine, name, url.set(query={}).render_as_string(hide_password=True), timeout)
        db._after_close = watchdog.close
        return db

    def with_write_lock(self, name: str) -> "Database":
        """The same connections and leases, for writers that take turns apart from these."""
        other = Database(self.engine, name, self.shown, self.timeout)
        other._leases, other._after_close = self._leases, self._after_close
        return other

    @contextmanager
    def session(self) -> Iterator[Connection]:
        """A connection outside any transaction, for pragmas and session locks."""
        try:
            with self.engine.connect() as tx, unchanged_meanwhile(tx) if self.read_only else nullcontext():
                try:
                    yield tx
                except self.errors:
                    tx.invalidate()
                    raise
        except self.errors as error:
            raise self.failure(error) from None

    @contextmanager
    def maintenance(self) -> Iterator[Connection]:
        """A session that writes outside any transaction: for VACUUM and checkpoints."""
        with self.session() as tx, ExitStack() as held:
            self._lock_for_writing(held)
            self._confirm_leases()
            yield tx

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ" if self.postgres else "BEGIN")

    def write(self) -> AbstractContextManager[Connection]:
        """One writer at a time on PostgreSQL too, which rules out deadlocks."""
        if self.postgres:
            lock = f"SELECT pg_advisory_xact_lock({self._write_lock})"
            return self._transaction(f"BEGIN; {lock}", writes=True)
        return self._transaction("BEGIN IMMEDIATE", writes=True)

    @contextmanager
    def write_step(self) -> Iterator[Connection]:
        """One of many write transactions in a row. SQLite has no queue, so those who wait need a gap."""
        with self.write() as tx:
            began = time.monotonic()
            yield tx
        if not self.postgres:
            time.sleep(min(time.monotonic() - began, _LONGEST_PAUSE))

    @contextmanager
    def writers_excluded(self, session: Connection) -> Iterator[None]:
        """Keeps PostgreSQL's writers at the start of their transactions, where they wait without failing."""
        session.exec_driver_sql(f"SELECT pg_advisory_lock({self._write_lock})")
        try:
            yield
        finally:
            session.exec_driver_sql(f"SELECT pg_advisory_unlock({self._write_lock})")

    @contextmanager
    def leased(self, confirm: Callable[[], None]) -> Iterator[None]:
        """Meanwhile this thread commits only if `confirm` passes: a restart takes a lock away unseen."""
        leases = vars(self._leases).setdefault("held", [])
        leases.append(confirm)
        try:
            yield
        finally:
            leases.remove(confirm)

    def _confirm_leases(self) -> None:
        for confirm in tuple(getattr(self._leases, "held", ())):
            confirm()

    def analyse(self, *tables: str) -> None:
        """PostgreSQL takes a run that it hasn't sampled for empty, and plans to read it for each row."""
        if self.postgres:
            with self.session() as tx:
                tx.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(tables)}")

    def close(self) -> None:
        """It connects again if it is used again."""
        self.engine.pool.dispose()
        self._after_close()

    def _lock_for_writing(self, held: ExitStack) -> None:
        """Held around every write and checkpoint.

        Before 3.51.3, SQLite can lose a commit that resets the log just as another connection starts a
        checkpoint (its WAL-reset bug). COMMIT checkpoints after it has let go of SQLite's own lock.
        Fixed versions take this lock too, since they may share the file with one that isn't.
        """
        if self.read_only:
            raise sqlite3.OperationalError(READ_ONLY)
        if self.postgres:
            return
        try:
            had = lock_file(held, f"{self.shown}-writer.lock", self.timeout, poll=_WRITER_POLL)
        except OSError as error:
            raise sqlite3.OperationalError(str(error)) from None
        if not had:
            raise sqlite3.OperationalError("database is locked")

    @contextmanager
    def _transaction(self, begin: str, writes: bool = False) -> Iterator[Connection]:
        with self.session() as tx, self._begin(tx, begin, writes):
            try:
                yield tx
                if writes:
                    self._confirm_leases()
            except BaseException:
                with suppress(*self.errors):
                    tx.rollback()
                raise
            tx.commit()

    def _begin(self, tx: Connection, begin: str, writes: bool) -> ExitStack:
        while True:
            try:
                with ExitStack() as held:
                    if writes:
                        self._lock_for_writing(held)
                    tx.exec_driver_sql(begin)
                    return held.pop_all()
            except self.errors as error:
                if not (_is_lock_timeout(_cause(error)) and self.wait_for_long_work()):
                    raise
            tx.rollback()

    def failure(self, error: Exception, preface: str = "") -> StoreError:
        cause = _cause(error)
        if _is_lock_timeout(cause):
            cause = (
                f"another program has held its lock for over {self.timeout:g} s. "
                "End that program's transaction, or raise HISTORY_LOCK_TIMEOUT"
            )
        elif "no password supplied" in cause:
            cause = "the server wants a password. Set PGPASSWORD, or put it in ~/.pgpass or in the URL"
        return StoreError(f"The store {self.shown} failed: {preface}{cause.rstrip('.')}.")
