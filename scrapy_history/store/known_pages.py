"""The scheduling state of pages. It is changed in place, so it doesn't grow with the number of runs."""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, text

from scrapy_history.rules.schedule.known_page import Check, KnownPage
from scrapy_history.rules.schedule.scheduler import PageSchedule
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database

CHUNK = 4000
# `pages.learned`: the fields of PageSchedule, then those of Check.
_LEARNED = struct.Struct("<qqIIddddq?" + "qqqqqqII")
_NULL = -(2**63)
_SCHEDULE_FIELDS = attrgetter(*PageSchedule.__slots__)
# The fields of KnownPage, in their order. `c` is the page after redirects, which has the stored response.
_SELECT = """
    SELECT p.id, p.identity, p.url, p.method, p.host, p.address, p.last_run, p.last_source, p.last_ending,
        p.weight, p.pin, p.last_redirects, c.landing, p.differed, c.identity AS final_identity,
        c.host AS final_host, c.body, c.fetched_at, c.checked_at, c.personal,
        EXISTS (SELECT 1 FROM fetches f WHERE f.run = p.last_run AND f.page = p.id AND f.parent IS NULL),
        p.learned
    FROM pages p JOIN pages c ON c.id = COALESCE(p.last_final, p.id)
    WHERE p.last_run IS NOT NULL AND p.method IS NOT NULL
"""
_BY_ID = bulk.text(f"{_SELECT} AND p.id IN :keys")
_BY_IDENTITY = bulk.text(f"{_SELECT} AND p.identity IN :keys")
_BY_URL_HASH = bulk.text(f"{_SELECT} AND p.address IN :keys")
_BY_SPIDER_AND_URL_HASH = bulk.text(f"{_SELECT} AND p.spider = :spider AND p.address IN :keys")
_STARTS_AMONG = bulk.text("SELECT page FROM fetches WHERE run = :run AND parent IS NULL AND page IN :keys")
# How many of a spider's runs are searched for one that covered a page.
_RUNS_BACK = 200


def encode_learned(schedule: PageSchedule, check: Check) -> bytes:
    return _LEARNED.pack(*[_NULL if v is None else v for v in (*_SCHEDULE_FIELDS(schedule), *check)])


def decode_learned(learned: bytes | None) -> tuple[PageSchedule, Check] | tuple[None, None]:
    if learned is None:
        return None, None
    values: list[Any] = [None if value == _NULL else value for value in _LEARNED.unpack(learned)]
    return PageSchedule(*values[:10]), Check._make(values[10:])


def _pages(rows: Sequence[Any]) -> list[KnownPage]:
    return [KnownPage(*columns, *decode_learned(learned)) for *columns, learned in rows]


def by_identity(tx: Connection, identities: Collection[bytes]) -> list[KnownPage]:
    return _pages(bulk.among(tx, _BY_IDENTITY, identities))


def by_url_hash(tx: Connection, spider: str | None, hashes: Collection[int]) -> list[KnownPage]:
    if spider is None:
        return _pages(bulk.among(tx, _BY_URL_HASH, hashes))
    return _pages(bulk.among(tx, _BY_SPIDER_AND_URL_HASH, hashes, spider=spider))


def of_spider(db: Database, spider: str) -> Iterator[list[KnownPage]]:
    low, sql = 0, text(f"{_SELECT} AND p.id > :low AND p.spider = :spider ORDER BY p.id LIMIT :size")
    while True:
        with db.read() as tx:
            pages = _pages(tx.execute(sql, {"low": low, "spider": spider, "size": CHUNK}).all())
        if not pages:
            return
        yield pages
        low = pages[-1].id


def page_chunks(db: Database, run: int) -> Iterator[list[int]]:
    """Chunks are measured in fetches, as a crawl that runs for days may visit each page very often."""
    low, sql = 0, text("SELECT page FROM fetches WHERE run = :run AND page > :low ORDER BY page LIMIT :size")
    while True:
        with db.read() as tx:
            pages = list(dict.fromkeys(tx.scalars(sql, {"run": run, "low": low, "size": CHUNK}).all()))
        if not pages:
            return
        yield pages
        low = pages[-1]


def of_run(db: Database, run: int) -> Iterator[list[KnownPage]]:
    for ids in page_chunks(db, run):
        with db.read() as tx:
            pages = _pages(bulk.among(tx, _BY_ID, ids))
        yield pages


class Coverage:
    """Which pages the previous run that covered them didn't request. One with no removals covers none."""

    def __init__(self, tx: Connection, spider: str, whole_runs_only: bool = False) -> None:
        only_whole = "AND problems = '[]'" if whole_runs_only else ""
        sql = text(
            "SELECT id, scope FROM runs WHERE spider = :spider AND kind = 'crawl' AND ended_at IS NOT NULL "
            f"AND remove_after IS NOT NULL {only_whole} ORDER BY id DESC LIMIT :most"
        )
        self._runs = tx.execute(sql, {"spider": spider, "most": _RUNS_BACK}).all()

    def mark_missed(self, tx: Connection, pages: Sequence[KnownPage]) -> None:
        for run, scope in self._runs:
            pages = [page for page in pages if page.last_run < run and not page.missed]
            if not pages:
                return
            by_source = defaultdict(list)
            for page in pages:
                by_source[page.source].append(page)
            covered = (
                [scope] if scope else [row.page for row in bulk.among(tx, _STARTS_AMONG, by_source, run=run)]
            )
            for source in covered:
                for page in by_source.get(source, ()):
                    page.missed = True


def keep_own_intervals(tx: Connection, rows: Sequence[tuple[int | None, int]]) -> None:
    """(interval, page) as a project's own policy set it, for `why`, which can't call that policy."""
    bulk.update(tx, t.pages, ["own_interval"], ["id"], rows)


def url_hashes(tx: Connection, pages: Collection[int]) -> list[int]:
    sql = bulk.text("SELECT address FROM pages WHERE id IN :keys")
    return [url_hash for (url_hash,) in bulk.among(tx, sql, pages)]
