"""One screenful of a filtered list, in bounded time however rare the matches are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic, thread_time
from typing import Any, Generic, TypeVar

from scrapy_history.store.legacy import Row
from scrapy_history.store.store import Store

T = TypeVar("T")

WINDOW = 2000
_BATCH = 200
_GRACE = 0.03


@dataclass(frozen=True)
class Slice(Generic[T]):
    """`after` is where to go on from, or None at the end. `cut` says that time ran out before it was full."""

    rows: list[T]
    after: Row | None = None
    cut: bool = False


@dataclass(frozen=True)
class Scan:
    """`table`, `within` and `order` must match an index. `select` starts with the columns of `order`."""

    table: str
    within: str
    order: str
    select: str
    joins: str
    where: str = "1 = 1"
    params: Sequence[Any] = ()

    def run(
        self, store: Store, after: Row, make: Callable[[Row], T | None], limit: int, seconds: float
    ) -> Slice[T]:
        """`make` may turn a row down by returning None."""
        deadline, found, last = monotonic() + seconds, list[T](), after
        # Large records are slow to make into rows, and then a screenful is shorter.
        worked = thread_time() + seconds + _GRACE
        while True:
            rows, after = self._window(store, after)
            for row in rows:
                if (made := make(row)) is not None:
                    if len(found) == limit or (found and thread_time() > worked):
                        return Slice(found, last)
                    found.append(made)
                    last = row[: len(last)]
            if after is None:
                return Slice(found)
            if monotonic() >= deadline:
                return Slice(found, after, cut=len(found) < limit)

    def _window(self, store: Store, after: Row) -> tuple[list[Row], Row | None]:
        marks = ", ".join("?" * len(after))
        past = f"{self.within} AND ({self.order}) > ({marks})"
        with store.db.read() as tx:
            sql = f"SELECT {self.order} FROM {self.table} WHERE {past} ORDER BY {self.order}"
            end = tx.row(f"{sql} LIMIT 1 OFFSET {WINDOW - 1}", *after)
            until = "" if end is None else f"AND ({self.order}) <= ({marks})"
            rows = tx.rows(
                f"SELECT {self.select} FROM {self.table} {self.joins} WHERE {past} {until} "
                f"AND {self.where} ORDER BY {self.order} LIMIT {_BATCH}",
                *(*after, *(end or ()), *self.params),
            )
        return rows, rows[-1][: len(after)] if len(rows) == _BATCH else end
