"""Keyset paging: long answers in flat memory, with no transaction left open between two pages.

A statement given here selects the columns that order it first, and ends in its WHERE clause. `after` maps
those columns, in that order, to the values that the answer starts after.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from time import monotonic, thread_time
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
# A search looks at this many rows of its index in one transaction, and takes at most _MATCHES from them.
WINDOW = 2000
_MATCHES = 200
_GRACE = 0.03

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
    """`after` is where to go on from, or None at the end. `cut` says that time ran out before it was full."""

    rows: list[T]
    after: tuple[Any, ...] | None = None
    cut: bool = False


def screen(
    store: Store, sql: str, after: Position, make: Callable[[Row[Any]], T], limit: int, /, **params: Any
) -> Screen[T]:
    with store.db.read() as tx:
        rows = _read(tx, sql, params, after, limit + 1)
    last = tuple(_position_of(rows[limit - 1], after).values()) if len(rows) > limit else None
    return Screen([make(row) for row in rows[:limit]], last)


@dataclass(frozen=True)
class Search:
    """A filtered list, of which one screen takes bounded time however rare the matches are.

    `table`, `within` and the order must match an index. `where` may be any condition.
    """

    table: str
    within: str
    columns: str
    joins: str
    where: str
    params: Mapping[str, Any] = field(default_factory=dict)

    def screen(
        self, store: Store, after: Position, make: Callable[[Row[Any]], T | None], limit: int, seconds: float
    ) -> Screen[T]:
        """`make` may turn a row down by returning None."""
        deadline, found, last_found = monotonic() + seconds, list[T](), after
        # Large records are slow to decode, and then a screen is shorter.
        cpu_deadline = thread_time() + seconds + _GRACE
        while True:
            rows, end = self._window(store, after)
            for row in rows:
                if (made := make(row)) is not None:
                    if len(found) == limit or (found and thread_time() > cpu_deadline):
                        return Screen(found, tuple(last_found.values()))
                    found.append(made)
                    last_found = _position_of(row, after)
            if end is None:
                return Screen(found)
            if monotonic() >= deadline:
                return Screen(found, tuple(end.values()), cut=len(found) < limit)
            after = end

    def _window(self, store: Store, after: Position) -> tuple[list[Row[Any]], Position | None]:
        """The next matches, and how far it looked for them: None if to the end."""
        index = f"SELECT {', '.join(after)} FROM {self.table} WHERE {self.within}"
        matches = f"SELECT {self.columns} FROM {self.table} {self.joins} WHERE {self.within} AND {self.where}"
        with store.db.read() as tx:
            last = _read(tx, index, self.params, after, 1, offset=WINDOW - 1)
            end = _position_of(last[0], after) if last else None
            rows = _read(tx, matches, self.params, after, _MATCHES, until=end)
        return rows, _position_of(rows[-1], after) if len(rows) == _MATCHES else end


def _position_of(row: Row[Any], order: Position) -> Position:
    return dict(zip(order, row, strict=False))


def _read(
    tx: Connection,
    sql: str,
    params: Mapping[str, Any],
    after: Position,
    limit: int,
    offset: int = 0,
    until: Position | None = None,
) -> list[Row[Any]]:
    order, params = ", ".join(after), dict(params)
    for name, comparison, position in (("after", ">", after), ("until", "<=", until)):
        if position:
            values = {f"{name}_{number}": value for number, value in enumerate(position.values())}
            sql += f" AND ({order}) {comparison} (:{', :'.join(values)})"
            params |= values
    return list(tx.execute(_statement(f"{sql} ORDER BY {order} LIMIT {limit} OFFSET {offset}"), params).all())
