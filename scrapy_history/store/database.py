"""Transactions on SQLite and PostgreSQL, behind one small interface.

SQLAlchemy supplies addresses, pooling and DDL. Statements go straight to the driver, because binding
parameters through Core costs more than the statements themselves in the bulk paths. They are written once,
with `?` placeholders; a list, set or tuple fills `IN ?`.
"""

import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, Table, create_engine
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import QueuePool
from sqlalchemy.schema import CreateIndex, CreateTable

from scrapy_history.errors import StoreError

Row = Any  # a tuple of whatever the statement selects
T = TypeVar("T")

SCHEMA = "scrapy_history"
DEFAULT_TIMEOUT = 30.0
# The first half of each PostgreSQL advisory lock's key, which keeps ours apart from other programs'.
WRITE_LOCKS = 0x5C4A01
NAMED_LOCKS = 0x5C4A02
# A server that has vanished from the network is given up on, rather than left to stall the crawl.
_PATIENCE = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# Held while `forget` keeps writers out for longer than they would otherwise wait.
ROWS_REWRITE = "rows-rewrite"
_LISTS = (list, set, frozenset, tuple)


def batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Pieces small enough for `IN ?`: SQLite takes 32,766 parameters."""
    batch: list[T] = []
    for value in values:
        batch.append(value)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def lock_number(name: str) -> int:
    return zlib.crc32(name.encode()) - 2**31


def _is_lock_timeout(cause: str) -> bool:
    return "database is locked" in cause or "lock timeout" in cause


class Tx:
    """One transaction."""

    def __init__(self, connection: Any, engine: Engine) -> None:
        self.connection = connection
        self.postgres = engine.name == "postgresql"
        self._engine = engine

    def _execute(self, sql: str, params: Sequence[Any]) -> Any:
        if self.postgres:
            if not params:
                return self.connection.execute(sql)
            sql = sql.replace("%", "%%").replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)")
            values = [list(param) if isinstance(param, _LISTS) else param for param in params]
            # A plan made for one run's rows is wrong for the next's, so none is kept.
            return self.connection.execute(sql.replace("?", "%s"), values, prepare=False)
        if "IN ?" not in sql:
            return self.connection.execute(sql, params)
        head, *tails = sql.split("?")
        values = []
        for param, tail in zip(params, tails, strict=True):
            if isinstance(param, _LISTS):
                head += f"({','.join('?' * len(param))}){tail}"
                values.extend(param)
            else:
                head += f"?{tail}"
                values.append(param)
        return self.connection.execute(head, values)

    def rows(self, sql: str, *params: Any) -> list[Row]:
        found: list[Row] = self._execute(sql, params).fetchall()
        return found

    def row(self, sql: str, *params: Any) -> Row | None:
        found = self.rows(sql, *params)
        return found[0] if found else None

    def value(self, sql: str, *params: Any) -> Any:
        found = self.row(sql, *params)
        return None if found is None else found[0]

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *params)]

    def among(self, sql: str, *params: Any) -> list[Row]:
        """`rows`, where the last parameter is a collection of any size."""
        return [row for batch in batches(params[-1]) for row in self.rows(sql, *params[:-1], batch)]

    def run(self, sql: str, *params: Any) -> int:
        """Returns how many rows it changed."""
        return int(self._execute(sql, params).rowcount)

    def insert(self, table: str, columns: str, rows: Sequence[Row], conflict: str = "") -> None:
        """Bulk insert. `conflict` is what follows ON CONFLICT; with DO UPDATE, no two rows may share a key."""
        if not rows:
            return
        clause = f" ON CONFLICT {conflict}" if conflict else ""
        if not self.postgres:
            marks = ",".join("?" * len(rows[0]))
            self.connection.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks}){clause}", rows)
        elif conflict:
            staged = self._stage(table, columns, rows)
            self.run(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged}{clause}")
        else:
            self._copy(table, columns, rows)

    def update(self, table: str, columns: str, keys: str, rows: Sequence[Row]) -> None:
        """Bulk update. Each row holds the values of `columns`, then those of `keys`."""
        if not rows:
            return
        changed, matched = columns.replace(",", " ").split(), keys.replace(",", " ").split()
        if self.postgres:
            staged = self._stage(table, f"{columns}, {keys}", rows)
            sets = ", ".join(f"{name} = s.{name}" for name in changed)
            where = " AND ".join(f"{table}.{name} = s.{name}" for name in matched)
            self.run(f"UPDATE {table} SET {sets} FROM {staged} s WHERE {where}")
        else:
            sets = ", ".join(f"{name} = ?" for name in changed)
            where = " AND ".join(f"{name} = ?" for name in matched)
            self.connection.executemany(f"UPDATE {table} SET {sets} WHERE {where}", rows)

    def next_id(self, table: str) -> int:
        """Writers take turns on both databases, so no sequence is needed and ids follow commit order."""
        return int(self.value(f"SELECT COALESCE(MAX(id), 0) + 1 FROM {table}"))

    def create(self, table: Table) -> None:
        statements: list[Any] = [CreateTable(table), *map(CreateIndex, table.indexes)]
        for statement in statements:
            self.run(str(statement.compile(dialect=self._engine.dialect)))

    def has_table(self, name: str) -> bool:
        if self.postgres:
            sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
            return self.value(sql, SCHEMA, name) is not None
        return self.value("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name) is not None

    def _copy(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        with self.connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _stage(self, table: str, columns: str, rows: Sequence[Row]) -> str:
        staged = f"staged_{zlib.crc32(f'{table} {columns}'.encode())}"
        self.run(
            f"CREATE TEMP TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS AS "
            f"SELECT {columns} FROM {table} LIMIT 0; DELETE FROM {staged}"
        )
        self._copy(staged, columns, rows)
        return staged


class Database:
    """A pool of connections, safe to share between threads. Every failure is a StoreError."""

    def __init__(self, engine: Engine, name: str, shown: str, timeout: float) -> None:
        self.engine = engine
        self.postgres = engine.name == "postgresql"
        self.shown = shown
        self.timeout = timeout
        self.write_lock = f"{WRITE_LOCKS}, {lock_number(name)}"
        # Asked when a transaction can't begin: waits out known long work, and says whether there was any.
        self.outwait: Callable[[], bool] = lambda: False
        self._lease = threading.local()
        self._errors = (engine.dialect.loaded_dbapi.Error, SQLAlchemyError)

    @classmethod
    def sqlite(cls, path: Path, timeout: float = DEFAULT_TIMEOUT) -> "Database":
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(
                path, timeout=timeout, isolation_level=None, check_same_thread=False, cached_statements=32
            )
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA cache_size = -16000")
            connection.execute("PRAGMA journal_size_limit = 16777216")
            return connection

        engine = create_engine(
            "sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1, pool_use_lifo=True
        )
        return cls(engine, path.name, str(path), timeout)

    @classmethod
    def postgresql(cls, url: URL, name: str, timeout: float = DEFAULT_TIMEOUT) -> "Database":
        """Writers that give the same `name` take turns."""
        options = f"{url.query.get('options', '')} -c search_path={SCHEMA} -c jit=off"
        options += f" -c lock_timeout={round(timeout * 1000)}"
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**_PATIENCE, **url.query, "options": options},
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            pool_reset_on_return=None,
            pool_size=2,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        return cls(engine, name, url.set(query={}).render_as_string(hide_password=True), timeout)

    @contextmanager
    def session(self) -> Iterator[Tx]:
        """A connection outside any transaction, for pragmas, VACUUM and session locks."""
        try:
            pooled = self.engine.raw_connection()
            try:
                yield Tx(pooled.driver_connection, self.engine)
            except self._errors:
                pooled.invalidate()
                raise
            finally:
                pooled.close()
        except self._errors as error:
            raise StoreError(self._explain(error)) from None

    def read(self) -> AbstractContextManager[Tx]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ" if self.postgres else "BEGIN")

    def write(self) -> AbstractContextManager[Tx]:
        """One writer at a time on PostgreSQL too, which rules out deadlocks."""
        if self.postgres:
            turn = f"SELECT pg_advisory_xact_lock({self.write_lock})"
            return self._transaction(f"BEGIN; {turn}", writes=True)
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def leased_through(self, session: Tx) -> Iterator[None]:
        """Meanwhile this thread commits only while `session` lives: a restart takes its lock away unseen."""
        outer = getattr(self._lease, "session", None)
        self._lease.session = session
        try:
            yield
        finally:
            self._lease.session = outer

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, begin: str, writes: bool = False) -> Iterator[Tx]:
        with self.session() as tx:
            self._begin(tx, begin)
            try:
                yield tx
                if writes and (lease := getattr(self._lease, "session", None)):
                    lease.value("SELECT 1")
            except BaseException:
                with suppress(*self._errors):
                    tx.run("ROLLBACK")
                raise
            tx.run("COMMIT")

    def _begin(self, tx: Tx, begin: str) -> None:
        while True:
            try:
                tx.run(begin)
                return
            except self._errors as error:
                if not (_is_lock_timeout(str(error)) and self.outwait()):
                    raise
            if self.postgres:
                tx.run("ROLLBACK")

    def _explain(self, error: Exception) -> str:
        cause = " ".join(str(getattr(error, "orig", None) or error).split())
        if _is_lock_timeout(cause):
            cause = (
                f"another program has held its lock for over {self.timeout:g} s. "
                "End that program's transaction, or raise HISTORY_LOCK_TIMEOUT"
            )
        return f"The store {self.shown} failed: {cause.rstrip('.')}."
