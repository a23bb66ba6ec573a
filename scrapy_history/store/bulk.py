"""Many rows, or many keys, at once.

Core takes four times as long as the driver to bind a row. So statements that write are compiled once and rows
go to the driver as tuples: many to a statement on SQLite, and by COPY on PostgreSQL.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Literal, TypeVar

import sqlalchemy as sa
from sqlalchemy import Column, ColumnElement, Connection, Executable, Table, TextClause
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement
from sqlalchemy.types import UserDefinedType

from scrapy_history.store.database import is_postgres

T = TypeVar("T")
Columns = Iterable[str | Column[Any]]
Rows = Sequence[Sequence[Any]]
# For a row whose primary key is taken. "update" sets the other columns given. A function gets the columns of
# the refused row and returns what to set; define it at module level, or nothing is compiled only once.
OnConflict = Literal["ignore", "update"] | Callable[[Any], Mapping[str, Any]] | None

_ROWS_AT_ONCE = 100
# To be able to undo one statement, SQLite would copy each page that it touches to a temporary file.
# There is no need: a failure rolls the whole transaction back.
_NO_STATEMENT_JOURNAL = "OR FAIL"
_IN_LIST = re.compile(r"\b(NOT\s+)?IN\s+:(\w+)")


def batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Pieces small enough for `is_in`: SQLite takes 32,766 parameters."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def next_id(tx: Connection, table: Table) -> int:
    """Writers take turns on both databases, so no sequence is needed and ids follow commit order."""
    return int(tx.scalar(_last_id(table)) or 0) + 1


@lru_cache
def _last_id(table: Table) -> Executable:
    return sa.select(sa.func.max(table.c.id))


# Lists of keys. PostgreSQL takes one as a single array, and SQLite as a parameter for each key.


def is_in(column: ColumnElement[Any], values: Collection[Any] | str = "keys") -> ColumnElement[bool]:
    """`values` is the list itself, or the name of the parameter that will bring it. `~` negates it."""
    name, given = (values, None) if isinstance(values, str) else (None, list(values))
    parameter = partial(sa.bindparam, name, given, _AsGiven(), required=given is None)
    return _IsIn(column.in_(parameter(expanding=True)), column == sa.any_(parameter()))


def text(sql: str) -> TextClause:
    """SQLAlchemy's `text`, in which `IN :name` and `NOT IN :name` take a list. Give values to `execute`."""
    return _TextWithLists(sql)


def among(tx: Connection, statement: Executable, keys: Iterable[Any], /, **params: Any) -> list[Any]:
    """The rows for any number of keys, which the statement takes a batch at a time as the list `keys`."""
    rows: list[Any] = []
    for batch in batches(keys):
        if isinstance(statement, _TextWithLists) and not is_postgres(tx):
            rows += tx.exec_driver_sql(*_expanded(tx.dialect, statement.text, batch, params)).all()
        else:
            rows += tx.execute(statement, {**params, "keys": batch}).all()
    return rows


def _expanded(
    dialect: sa.Dialect, sql: str, keys: list[Any], params: Mapping[str, Any]
) -> tuple[str, tuple[Any, ...]]:
    """Core would name a parameter for each key, which takes as long as SQLite's search for it."""
    state = _compiled(dialect, sql).construct_expanded_state({**params, "keys": keys})
    values = chain.from_iterable(
        _as_bytearrays(keys) if each is keys else [each] for each in state.positional_parameters
    )
    return state.statement.replace("IN KEYS(?)", f"IN {_marks('?', len(keys))}"), tuple(values)


@lru_cache(256)
def _compiled(dialect: sa.Dialect, sql: str) -> SQLCompiler:
    return text(re.sub(r"\bIN\s+:keys\b", "IN KEYS(:keys)", sql)).compile(dialect=dialect)


class _AsGiven(UserDefinedType[Any]):
    cache_ok = True


class _IsIn(FunctionElement[bool]):
    """It has no Boolean type, to which SQLite's dialect would add `= 1` and so lose the index."""

    inherit_cache = True


@compiles(_IsIn)
def _compile_is_in(element: _IsIn, compiler: SQLCompiler, **options: Any) -> str:
    expanded, array = element.clauses
    return f"({compiler.process(array if compiler.dialect.name == 'postgresql' else expanded, **options)})"


class _TextWithLists(TextClause):
    inherit_cache = True


@compiles(_TextWithLists)
def _compile_text(element: _TextWithLists, compiler: SQLCompiler, **options: Any) -> str:
    sql, postgres = element.text, compiler.dialect.name == "postgresql"
    names = {name for _, name in _IN_LIST.findall(sql)}
    if postgres:
        sql = _IN_LIST.sub(lambda found: f"{'<> ALL' if found[1] else '= ANY'}(:{found[2]})", sql)
    lists = [sa.bindparam(name, type_=_AsGiven(), expanding=not postgres) for name in names]
    return compiler.process(sa.text(sql).bindparams(*lists), **options)


# Writing. A column is given as itself or by its key.


def insert(
    tx: Connection, table: Table, columns: Columns, rows: Rows, on_conflict: OnConflict = None
) -> None:
    """Where conflicts update, no two rows may share a key."""
    if not rows:
        return
    names = _stored_names(table, columns)
    if not is_postgres(tx) or len(rows) == 1:
        _with_values(tx, _insert_sql(tx.dialect, table, names, on_conflict, None), rows)
    elif on_conflict:
        tx.exec_driver_sql(_insert_sql(tx.dialect, table, names, on_conflict, _stage(tx, table, names, rows)))
    else:
        _copy(tx, table.name, names, rows)


def insert_row(tx: Connection, table: Table, row: Mapping[str, Any], on_conflict: OnConflict = None) -> None:
    insert(tx, table, row, [tuple(row.values())], on_conflict)


def update(tx: Connection, table: Table, columns: Columns, keys: Columns, rows: Rows) -> None:
    """Each row holds the values of `columns`, then those of `keys`."""
    if not rows:
        return
    changed, matched = _stored_names(table, columns), _stored_names(table, keys)
    if is_postgres(tx):
        staged = _stage(tx, table, changed + matched, rows)
        tx.exec_driver_sql(_update_sql(tx.dialect, table, changed, matched, staged))
    else:
        _with_values(tx, _update_sql(tx.dialect, table, changed, matched, None), rows)


def delete(tx: Connection, table: Table, keys: Rows) -> None:
    """Each row holds the values of a primary key."""
    if not keys:
        return
    names = _stored_names(table, table.primary_key)
    head = f"DELETE FROM {table.name} WHERE ({', '.join(names)})"
    if is_postgres(tx):
        tx.exec_driver_sql(f"{head} IN (SELECT * FROM {_stage(tx, table, names, keys)})")
    else:  # given a list of rows, SQLite may search by their first columns only
        tx.exec_driver_sql(f"{head} = {_marks('?', len(names))}", list(map(tuple, keys)))


def _stored_names(table: Table, columns: Columns) -> tuple[str, ...]:
    return tuple((table.c[each] if isinstance(each, str) else each).name for each in columns)


@lru_cache(256)
def _insert_sql(
    dialect: sa.Dialect, table: Table, names: tuple[str, ...], on_conflict: OnConflict, staged: str | None
) -> str:
    from sqlalchemy.dialects import sqlite

    # Core lists the columns in their table's order, so it is shown a table that has them in the rows'.
    keys = {column.name: column.key for column in table.c}
    columns: list[Column[Any]] = [Column(name, key=keys[name]) for name in dict.fromkeys((*names, *keys))]
    target, given = Table(table.name, sa.MetaData(), *columns), columns[: len(names)]
    statement: Any
    if dialect.name == "postgresql":
        from sqlalchemy.dialects import postgresql

        statement = postgresql.insert(target)
    else:
        statement = sqlite.insert(target).prefix_with(_NO_STATEMENT_JOURNAL)
    if staged:
        statement = statement.from_select(given, sa.select(sa.table(staged, *map(sa.column, names))))
    else:
        statement = statement.values(dict.fromkeys(given, sa.literal_column("?")))
    if on_conflict == "ignore":
        statement = statement.on_conflict_do_nothing()
    elif on_conflict:
        primary_key, refused = [column.name for column in table.primary_key], statement.excluded
        others = {column.key: refused[column.key] for column in given if column.name not in primary_key}
        changes = on_conflict(refused) if callable(on_conflict) else others
        statement = statement.on_conflict_do_update(index_elements=primary_key, set_=changes)
    return str(statement.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


@lru_cache(256)
def _update_sql(
    dialect: sa.Dialect, table: Table, changed: tuple[str, ...], matched: tuple[str, ...], staged: str | None
) -> str:
    names = changed + matched
    source: sa.FromClause
    if staged:
        source = sa.table(staged, *map(sa.column, names))
    else:
        numbered: list[sa.ColumnClause[Any]] = [sa.column(f"column{n + 1}") for n in range(len(names))]
        source = sa.text(f"VALUES {_marks('?', len(names))}").columns(*numbered).subquery("given")
    old, new = {column.name: column for column in table.c}, dict(zip(names, source.c, strict=True))
    statement = sa.update(table).values({old[name]: new[name] for name in changed})
    if not staged:
        statement = statement.prefix_with(_NO_STATEMENT_JOURNAL)
    return str(statement.where(*(old[name] == new[name] for name in matched)).compile(dialect=dialect))


def _marks(mark: str, count: int) -> str:
    return f"({', '.join([mark] * count)})"


def _with_values(tx: Connection, sql: str, rows: Rows) -> None:
    """Many rows to a statement: each one lets go of the GIL, which a busy reactor is slow to return."""
    head, tail = sql.split(_marks("?", len(rows[0])))
    values = list(chain.from_iterable(rows))
    marks = ["%s"] * len(rows[0]) if is_postgres(tx) else _ease_binding(values, len(rows[0]))
    row, width = f"({', '.join(marks)})", len(values) // len(rows)
    for start in range(0, len(values), width * _ROWS_AT_ONCE):
        batch = values[start : start + width * _ROWS_AT_ONCE]
        tx.exec_driver_sql(f"{head}{','.join([row] * (len(batch) // width))}{tail}", tuple(batch))


def _ease_binding(values: list[Any], width: int) -> list[str]:
    """`sqlite3` seeks an adapter for each None and each `bytes`, which takes longer than storing it.

    So columns of None are taken out of the rows' `values`, and bytes become bytearrays. Gives a row's marks.
    """
    marks = ["?"] * width
    for place in reversed(range(width)):
        if type(values[place]) is bytes:
            values[place::width] = _as_bytearrays(values[place::width])
        elif place and values[place] is None and values[place::width].count(None) * width == len(values):
            del values[place::width]
            marks[place], width = "NULL", width - 1
    return marks


def _as_bytearrays(values: list[Any]) -> list[Any]:
    return list(map(bytearray, values)) if {bytes}.issuperset(map(type, values)) else values


def _copy(tx: Connection, table: str, names: tuple[str, ...], rows: Rows) -> None:
    with tx.connection.cursor().copy(f"COPY {table} ({', '.join(names)}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _stage(tx: Connection, table: Table, names: tuple[str, ...], rows: Rows) -> str:
    """Copies the rows to a temporary table, and returns its name."""
    columns = ", ".join(names)
    staged = f"staged_{zlib.crc32(f'{table.name} {columns}'.encode())}"
    tx.exec_driver_sql(
        f"CREATE TEMP TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS AS "
        f"SELECT {columns} FROM {table.name} LIMIT 0; DELETE FROM {staged}"
    )
    _copy(tx, staged, names, rows)
    return staged
