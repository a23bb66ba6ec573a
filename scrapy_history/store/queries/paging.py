"""Keyset paging: long answers in flat memory, with no transaction left open between two pages.

A statement given here selects the columns that order it first, and ends in its WHERE clause. `after` maps
those columns, in that order, to the values that the answer starts after.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection, Row

from scrapy_history.store import bulk
from scrapy_history.store.store import Store

T = TypeVar("T")
Position = Mapping[str, Any]

# The start of the items `i`, and of the observations `o` of one snapshot.
BY_KEY: Position = {"i.key": ""}
BY_OBSERVATION: Position = dict.fromkeys(("o.item", "o.page", "o.visit", "o.record", "o.state", "o.n"), -1)

PAGE = 500

_statement = lru_cache(bulk.text)


def pages_of(
    store: Store, sql: str, after: Position, size: int = PAGE, /, **params: Any
) -> Iterator[list[Any]]:
    """The caller may empty a page once it is done with it."""
    full = True
    while full:
        with store.db.read() as tx:
            rows = _read(tx, sql, params, after, size)
        if not rows:
            return
        full, after = len(rows) == size, _position_of(rows[-1], after)
        yield rows


def paged(store: Store, sql: str, after: Position, size: int = PAGE, /, **params: Any) -> Iterator[Any]:
    return chain.from_iterable(pages_of(store, sql, after, size, **params))


@dataclass(frozen=True)
class Screen(Generic[T]):
    """`after` is where to go on from, or None at the end."""

    rows: list[T]
    after: tuple[Any, ...] | None = None


def screen(
    store: Store, sql: str, after: Position, make: Callable[[Row[Any]], T], limit: int, /, **params: Any
) -> Screen[T]:
    with store.db.read() as tx:
        rows = _read(tx, sql, params, after, limit + 1)
    last = tuple(_position_of(rows[limit - 1], after).values()) if len(rows) > limit else None
    return Screen([make(row) for row in rows[:limit]], last)


def _position_of(row: Row[Any], order: Position) -> Position:
    return dict(zip(order, row, strict=False))


def _read(tx: Connection, sql: str, params: Mapping[str, Any], after: Position, limit: int) -> list[Row[Any]]:
    order, values = (
        ", ".join(after),
        {f"after_{number}": value for number, value in enumerate(after.values())},
    )
    sql += f" AND ({order}) > (:{', :'.join(values)}) ORDER BY {order} LIMIT {limit}"
    return list(tx.execute(_statement(sql), {**params, **values}).all())
