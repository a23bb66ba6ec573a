"""Long answers in flat memory, with no transaction left open while the caller dawdles."""

from collections.abc import Iterator, Sequence
from typing import Any

from scrapy_history.store.legacy import Row
from scrapy_history.store.store import Store

PAGE = 500


def pages_of(
    store: Store, sql: str, params: Sequence[Any], start: Row, size: int = PAGE
) -> Iterator[list[Row]]:
    """Keyset paging. `sql` is ordered by its first columns, and its last placeholders ask for rows past them.

    `start` is before every row, and says how many columns those are.
    """
    after = start
    while True:
        with store.db.read() as tx:
            rows = tx.rows(f"{sql} LIMIT {size}", *params, *after)
        if rows:
            yield rows
        if len(rows) < size:
            return
        after = rows[-1][: len(start)]


def paged(store: Store, sql: str, params: Sequence[Any], start: Row, size: int = PAGE) -> Iterator[Row]:
    for rows in pages_of(store, sql, params, start, size):
        yield from rows
