"""Compacting each page's older bodies: all at once for `compact`, or a share at the end of a crawl."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from sqlalchemy import Connection, text

from scrapy_history.retention.compacting import truncate_wal
from scrapy_history.retention.pruning import exclusively
from scrapy_history.rules.times import DAY, HOUR, LATEST
from scrapy_history.store import meta
from scrapy_history.store.bodies import PagePast
from scrapy_history.store.store import Store

if TYPE_CHECKING:
    from scrapy_history.store.bodies.compactor import Compactor

# What a crawl takes on: bodies that their pages left this long ago, about half a second's encoding,
# and about this many changes of body to look at.
SHARE_AGE = 7 * DAY
SHARE_WORK = 32 << 20
SHARE_ROWS = 5000
_ROWS_AT_ONCE = 2500
_REST = 23 * HOUR
# The last page that crawls have finished, and when they last got to the end.
_PLACE = "compacted_to"

_LAST_PAGE = text("SELECT MAX(page) FROM page_bodies")
_FIRST_RUN = text("SELECT started_at FROM runs WHERE kind = 'crawl' ORDER BY id LIMIT 1")
_PASTS = text(
    "SELECT h.page, b.sha256, h.since, r.sha256 AS replayed FROM page_bodies h "
    "JOIN bodies b ON b.id = h.body JOIN pages p ON p.id = h.page LEFT JOIN bodies r ON r.id = p.body "
    "WHERE h.page > :after AND h.page <= (SELECT MAX(page) FROM "
    "(SELECT page FROM page_bodies WHERE page > :after ORDER BY page LIMIT :limit) next_rows) "
    "ORDER BY h.page, h.since"
)


@dataclass(frozen=True)
class CompactResult:
    """`packed` bodies went into groups, and `encoded_again` stay outside them, made smaller.

    The sizes are of SQLite's bodies file, or of the compressed bodies in PostgreSQL.
    """

    packed: int
    encoded_again: int
    bytes_before: int
    bytes_after: int


def compact(store: Store, progress: Callable[[int, int], None] | None = None) -> CompactResult:
    """`progress` gets the id of the last page that is done, and that of the store's last page."""
    store.insist_on_writing()
    with exclusively(store):
        size = store.bodies.size()
        with store.db.read() as tx:
            last = tx.scalar(_LAST_PAGE) or 0
        with store.bodies.compacting(LATEST) as compactor:
            for page in _sweep(store, compactor, 0):
                if progress:
                    progress(min(page, last), last)
        truncate_wal(store.bodies_db)
        return CompactResult(compactor.packed, compactor.tightened, size, store.bodies.size())


def compact_a_share(store: Store, now: int) -> int:
    """Goes on where the last crawl stopped, and returns how many bodies it packed."""
    before = now - SHARE_AGE
    with store.db.read() as tx:
        after, ended_at = _place(tx)
        first_run = tx.scalar(_FIRST_RUN)
    if first_run is None or first_run >= before or (not after and abs(now - ended_at) < _REST):
        return 0
    with store.bodies.compacting_a_share(before, SHARE_WORK) as compactor:
        if compactor is None:
            return 0
        after = max(_sweep(store, compactor, after, SHARE_ROWS), default=after)
        with store.db.write() as tx:
            ended = after >= (tx.scalar(_LAST_PAGE) or 0)
            meta.write(tx, _PLACE, f"0 {now}" if ended else f"{after} {ended_at}")
    return compactor.packed


def _place(tx: Connection) -> tuple[int, int]:
    after, ended_at = (meta.read(tx, _PLACE) or "0 0").split()
    return int(after), int(ended_at)


def _sweep(store: Store, compactor: "Compactor", after: int, most_rows: int | None = None) -> Iterator[int]:
    """After each step, the last page that is finished."""
    rows = 0
    while (most_rows is None or rows < most_rows) and (pasts := _next_pasts(store, after)):
        pages, done = list(pasts), 0
        for count in compactor.compact(list(pasts.values())):
            done += count
            yield (after := pages[done - 1])
        if done < len(pages):
            return
        rows += sum(len(past.bodies) for past in pasts.values())


def _next_pasts(store: Store, after: int) -> dict[int, PagePast]:
    with store.db.read() as tx:
        rows = tx.execute(_PASTS, {"after": after, "limit": _ROWS_AT_ONCE}).all()
    return {
        page: PagePast([(sha256, since) for _, sha256, since, _ in changes], replayed)
        for (page, replayed), changes in groupby(rows, lambda row: (row[0], row[3]))
    }
