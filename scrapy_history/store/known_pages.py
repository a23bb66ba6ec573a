"""The scheduling state of pages. It is changed in place, so it doesn't grow with the number of runs."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from sqlalchemy import Connection

from scrapy_history.rules.schedule.known_page import Check, KnownPage
from scrapy_history.rules.schedule.scheduler import PageSchedule
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row

CHUNK = 4000
# `pages.learned`: the fields of PageSchedule, then those of Check.
_LEARNED = struct.Struct("<qqIIddddq?" + "qqqqqqII")
_NULL = -(2**63)
_SCHEDULE_FIELDS = attrgetter(*PageSchedule.__slots__)
_SELECT = (
    "SELECT p.id, p.identity, p.url, p.method, p.host, p.address, p.last_run, p.last_source, p.last_ending, "
    "p.weight, p.pin, p.last_redirects, c.landing, p.differed, c.identity, c.host, c.body, c.fetched_at, "
    "c.checked_at, c.personal, EXISTS (SELECT 1 FROM fetches f WHERE f.run = p.last_run AND f.page = p.id "
    "AND f.parent IS NULL), p.learned FROM pages p JOIN pages c ON c.id = COALESCE(p.last_final, p.id) "
    "WHERE p.last_run IS NOT NULL AND p.method IS NOT NULL AND "
)
# How many of a spider's runs are searched for one that covered a page.
_RUNS_BACK = 200


def encode_learned(schedule: PageSchedule, check: Check) -> bytes:
    return _LEARNED.pack(*[_NULL if v is None else v for v in (*_SCHEDULE_FIELDS(schedule), *check)])


def decode_learned(learned: bytes | None) -> tuple[PageSchedule, Check] | tuple[None, None]:
    if learned is None:
        return None, None
    values: list[Row] = [None if value == _NULL else value for value in _LEARNED.unpack(learned)]
    return PageSchedule(*values[:10]), Check._make(values[10:])


def _pages(rows: list[Row]) -> list[KnownPage]:
    return [KnownPage(*row[:-1], *decode_learned(row[-1])) for row in rows]


def by_identity(tx: Connection, identities: Collection[bytes]) -> list[KnownPage]:
    return _pages(tx.among(_SELECT + "p.identity IN ?", identities))


def by_address(tx: Connection, spider: str | None, addresses: Collection[int]) -> list[KnownPage]:
    if spider is None:
        return _pages(tx.among(_SELECT + "p.address IN ?", addresses))
    return _pages(tx.among(_SELECT + "p.spider = ? AND p.address IN ?", spider, addresses))


def of_spider(db: Database, spider: str) -> Iterator[list[KnownPage]]:
    low = 0
    while True:
        with db.read() as tx:
            pages = _pages(
                tx.rows(_SELECT + "p.id > ? AND p.spider = ? ORDER BY p.id LIMIT ?", low, spider, CHUNK)
            )
        if not pages:
            return
        yield pages
        low = pages[-1].id


def page_chunks(db: Database, run: int) -> Iterator[list[int]]:
    """Chunks are measured in fetches, as a crawl that runs for days may visit each page very often."""
    low, sql = 0, "SELECT page FROM fetches WHERE run = ? AND page > ? ORDER BY page LIMIT ?"
    while True:
        with db.read() as tx:
            pages = list(dict.fromkeys(tx.column(sql, run, low, CHUNK)))
        if not pages:
            return
        yield pages
        low = pages[-1]


def of_run(db: Database, run: int) -> Iterator[list[KnownPage]]:
    for ids in page_chunks(db, run):
        with db.read() as tx:
            pages = _pages(tx.among(_SELECT + "p.id IN ?", ids))
        yield pages


def audit_candidates(db: Database, run: int) -> Iterator[Row]:
    """(host, identity, address, time of the last full fetch) of a run's pages that have validators."""
    for ids in page_chunks(db, run):
        with db.read() as tx:
            rows = tx.among(
                "SELECT c.host, p.identity, p.address, c.fetched_at FROM pages p "
                "JOIN pages c ON c.id = COALESCE(p.last_final, p.id) WHERE c.personal = 0 "
                "AND c.method = 'GET' AND p.last_ending = 0 "
                "AND (c.etag IS NOT NULL OR c.last_modified IS NOT NULL) AND p.id IN ?",
                ids,
            )
        yield from rows


class Coverage:
    """Which pages the previous run that covered them didn't request. One with no removals covers none."""

    def __init__(self, tx: Connection, spider: str, whole_runs_only: bool = False) -> None:
        self._runs = tx.rows(
            "SELECT id, scope FROM runs WHERE spider = ? AND kind = 'crawl' AND ended_at IS NOT NULL "
            "AND remove_after IS NOT NULL "
            + "AND problems = '[]' " * whole_runs_only
            + "ORDER BY id DESC LIMIT ?",
            *(spider, _RUNS_BACK),
        )

    def mark_missed(self, tx: Connection, pages: Sequence[KnownPage]) -> None:
        for run, scope in self._runs:
            pages = [page for page in pages if page.last_run < run and not page.missed]
            if not pages:
                return
            by_source = defaultdict(list)
            for page in pages:
                by_source[page.source].append(page)
            sql = "SELECT page FROM fetches WHERE run = ? AND parent IS NULL AND page IN ?"
            for (source,) in [(scope,)] if scope else tx.among(sql, run, by_source):
                for page in by_source.get(source, ()):
                    page.missed = True


def keep_own_intervals(tx: Connection, rows: Sequence[Row]) -> None:
    """(interval, page) as a project's own policy set it, for `why`, which can't call that policy."""
    tx.update("pages", "own_interval", "id", rows)


def addresses(tx: Connection, pages: Collection[int]) -> list[int]:
    return [row[0] for row in tx.among("SELECT address FROM pages WHERE id IN ?", pages)]
