"""Transactions on SQLite and PostgreSQL, behind one small interface.

Statements go straight to the driver, because binding parameters through SQLAlchemy Core costs more than the
statements themselves in the bulk paths. They are written once, with `?` placeholders; a list, set or tuple
fills `IN ?`.
"""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy_history.errors import StoreError
from scrapy_history.store.connections import SCHEMA as SCHEMA
from scrapy_history.store.connections import Pool, SqlitePool
from scrapy_history.store.read_only import ReadOnlyPool

if TYPE_CHECKING:
    from sqlalchemy import URL, Column, Table

Row = Any  # a tuple of whatever the statement selects
T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
# The first half of each PostgreSQL advisory lock's key, which keeps ours apart from other programs'.
WRITE_LOCKS = 0x5C4A01
NAMED_LOCKS = 0x5C4A02
# Held while `forget` keeps writers out for longer than they would otherwise wait.
ROWS_REWRITE = "rows-rewrite"
_LISTS = (list, set, frozenset, tuple)
_ROWS_AT_ONCE = 100
_REWRITTEN_EACH_RUN = ("items", "pages")


def batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Pieces small enough for `IN ?`: SQLite takes 32,766 parameters."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def lock_number(name: str) -> int:
    return zlib.crc32(name.encode()) - 2**31


def _is_lock_timeout(cause: str) -> bool:
    return "database is locked" in cause or "lock timeout" in cause


def _is_bytes_list(value: object) -> bool:
    """psycopg would spell out each hash of such a list in hex, in Python."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], bytes)


class Tx:
    """One transaction."""

    def __init__(self, connection: Any, postgres: bool) -> None:
        self.connection = connection
        self.postgres = postgres

    def _execute(self, sql: str, params: Sequence[Any]) -> Any:
        if self.postgres:
            if not params:
                return self.connection.execute(sql)
            sql = sql.replace("%", "%%").replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)")
            values = [list(param) if isinstance(param, _LISTS) else param for param in params]
            marks = ["%b" if _is_bytes_list(value) else "%s" for value in values]
            head, *tails = sql.split("?")
            sql = head + "".join(chain.from_iterable(zip(marks, tails, strict=True)))
            # A plan made for one run's rows is wrong for the next's, so none is kept.
            return self.connection.execute(sql, values, prepare=False, binary=True)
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
        """`conflict` is what follows ON CONFLICT; with DO UPDATE, no two rows may share a key."""
        if not rows:
            return
        clause = f" ON CONFLICT {conflict}" if conflict else ""
        if not self.postgres:
            self._with_values(f"INSERT INTO {table} ({columns}) ", rows, clause)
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
            sets = ", ".join(f"{name} = s.column{n}" for n, name in enumerate(changed, 1))
            where = " AND ".join(
                f"{table}.{name} = s.column{n}" for n, name in enumerate(matched, len(changed) + 1)
            )
            self._with_values(f"UPDATE {table} SET {sets} FROM (", rows, f") s WHERE {where}")

    def _with_values(self, head: str, rows: Sequence[Row], tail: str) -> None:
        """Many rows to a statement: each one lets go of the GIL, which a busy reactor is slow to return."""
        marks = f"({','.join('?' * len(rows[0]))})"
        for batch in batches(rows, _ROWS_AT_ONCE):
            sql = f"{head}VALUES {','.join([marks] * len(batch))}{tail}"
            self._execute(sql, list(chain.from_iterable(batch)))

    def next_id(self, table: str) -> int:
        """Writers take turns on both databases, so no sequence is needed and ids follow commit order."""
        return int(self.value(f"SELECT COALESCE(MAX(id), 0) + 1 FROM {table}"))

    def _ddl(self, element: Any) -> str:
        from sqlalchemy import make_url

        dialect = make_url("postgresql://" if self.postgres else "sqlite://").get_dialect()()
        return str(element.compile(dialect=dialect))

    def add_column(self, column: "Column[Any]") -> None:
        from sqlalchemy.schema import CreateColumn

        self.run(f"ALTER TABLE {column.table.name} ADD COLUMN {self._ddl(CreateColumn(column))}")

    def create(self, table: "Table") -> None:
        from sqlalchemy.schema import CreateIndex, CreateTable

        statements: list[Any] = [CreateTable(table), *map(CreateIndex, table.indexes)]
        for statement in statements:
            self.run(self._ddl(statement))
        if self.postgres and table.name in _REWRITTEN_EACH_RUN:
            # With room for its next version on its own page, a row is updated without touching the indexes.
            self.run(f"ALTER TABLE {table.name} SET (fillfactor = 30)")

    def create_schema(self) -> None:
        """IF NOT EXISTS would need the right to create it even where it exists."""
        if not self.value("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
            self.run(f"CREATE SCHEMA {SCHEMA}")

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

    def __init__(self, pool: Pool, name: str, shown: str, timeout: float, postgres: bool = False) -> None:
        self.postgres = postgres
        self.read_only = isinstance(pool, ReadOnlyPool)
        self.shown = shown
        self.timeout = timeout
        self.write_lock = f"{WRITE_LOCKS}, {lock_number(name)}"
        # Asked when a transaction can't begin: waits out known long work, and says whether there was any.
        self.outwait: Callable[[], bool] = lambda: False
        self._leases = threading.local()
        self.errors = pool.errors
        self._pool = pool

    @classmethod
    def sqlite(cls, path: Path, timeout: float = DEFAULT_TIMEOUT, read_only: bool = False) -> "Database":
        return cls((ReadOnlyPool if read_only else SqlitePool)(path, timeout), path.name, str(path), timeout)

    @classmethod
    def postgresql(cls, url: "URL", name: str, timeout: float = DEFAULT_TIMEOUT) -> "Database":
        """Writers that give the same `name` take turns."""
        from scrapy_history.store.postgres import PostgresPool

        shown = url.set(query={}).render_as_string(hide_password=True)
        return cls(PostgresPool(url, timeout), name, shown, timeout, postgres=True)

    def beside(self, name: str) -> "Database":
        """The same connections and leases, for writers that take turns apart from these."""
        other = Database(self._pool, name, self.shown, self.timeout, self.postgres)
        other._leases = self._leases
        return other

    @contextmanager
    def session(self) -> Iterator[Tx]:
        """A connection outside any transaction, for pragmas and session locks."""
        try:
            with self._pool.lend() as connection:
                yield Tx(connection, self.postgres)
        except self.errors as error:
            raise self.failure(error) from None

    @contextmanager
    def maintenance(self) -> Iterator[Tx]:
        """A session that writes outside any transaction: for VACUUM and checkpoints."""
        with self.session() as tx, self._pool.sole_writer(self.timeout):
            self._confirm_leases()
            yield tx

    def read(self) -> AbstractContextManager[Tx]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ" if self.postgres else "BEGIN")

    def write(self) -> AbstractContextManager[Tx]:
        """One writer at a time on PostgreSQL too, which rules out deadlocks."""
        if self.postgres:
            turn = f"SELECT pg_advisory_xact_lock({self.write_lock})"
            return self._transaction(f"BEGIN; {turn}", writes=True)
        return self._transaction("BEGIN IMMEDIATE", writes=True)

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
                tx.run(f"ANALYZE (SKIP_LOCKED) {', '.join(tables)}")

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _transaction(self, begin: str, writes: bool = False) -> Iterator[Tx]:
        with self.session() as tx, self._begin(tx, begin, writes):
            try:
                yield tx
                if writes:
                    self._confirm_leases()
            except BaseException:
                with suppress(*self.errors):
                    tx.run("ROLLBACK")
                raise
            tx.run("COMMIT")

    def _begin(self, tx: Tx, begin: str, writes: bool) -> ExitStack:
        while True:
            try:
                with ExitStack() as turn:
                    if writes:
                        turn.enter_context(self._pool.sole_writer(self.timeout))
                    tx.run(begin)
                    return turn.pop_all()
            except self.errors as error:
                if not (_is_lock_timeout(str(error)) and self.outwait()):
                    raise
            if self.postgres:
                tx.run("ROLLBACK")

    def failure(self, error: Exception, preface: str = "") -> StoreError:
        cause = " ".join(str(getattr(error, "orig", None) or error).split())
        if _is_lock_timeout(cause):
            cause = (
                f"another program has held its lock for over {self.timeout:g} s. "
                "End that program's transaction, or raise HISTORY_LOCK_TIMEOUT"
            )
        return StoreError(f"The store {self.shown} failed: {preface}{cause.rstrip('.')}.")
