"""Statements with `?` placeholders, sent straight to the driver. A list, set or tuple fills `IN ?`."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Table

from scrapy_history.store.connections import SCHEMA

Row = Any  # a tuple of whatever the statement selects
T = TypeVar("T")
_LISTS = (list, set, frozenset, tuple)
_ROWS_AT_ONCE = 100


def batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Pieces small enough for `IN ?`: SQLite takes 32,766 parameters."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def _is_bytes_list(value: object) -> bool:
    """psycopg would spell out each hash of such a list in hex, in Python."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], bytes)


class Tx(Connection):
    def __enter__(self) -> "Tx":
        return self

    @property
    def postgres(self) -> bool:
        return self.dialect.name == "postgresql"

    def _execute(self, sql: str, params: Sequence[Any]) -> Any:
        if self.postgres:
            if not params:
                return self.connection.cursor().execute(sql)
            sql = sql.replace("%", "%%").replace("NOT IN ?", "<> ALL(?)").replace("IN ?", "= ANY(?)")
            values = [list(param) if isinstance(param, _LISTS) else param for param in params]
            marks = ["%b" if _is_bytes_list(value) else "%s" for value in values]
            head, *tails = sql.split("?")
            sql = head + "".join(chain.from_iterable(zip(marks, tails, strict=True)))
            # A plan made for one run's rows is wrong for the next's, so none is kept.
            return self.connection.cursor().execute(sql, values)
        if "IN ?" not in sql:
            return self.connection.cursor().execute(sql, params)
        head, *tails = sql.split("?")
        values = []
        for param, tail in zip(params, tails, strict=True):
            if isinstance(param, _LISTS):
                head += f"({','.join('?' * len(param))}){tail}"
                values.extend(param)
            else:
                head += f"?{tail}"
                values.append(param)
        return self.connection.cursor().execute(head, values)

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

    def create(self, table: Table) -> None:
        table.create(self)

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
