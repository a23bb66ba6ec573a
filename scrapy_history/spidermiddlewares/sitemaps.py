"""Reading sitemaps and feeds, so that changed and new pages go first and are due."""

import logging
from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.extension import Component
from scrapy_history.recording.batched_reads import BatchedReads
from scrapy_history.recording.visits import is_new
from scrapy_history.rules.http.urls import redact_text, redact_url
from scrapy_history.rules.schedule.known_page import KnownPage
from scrapy_history.rules.terms import Flag
from scrapy_history.scheduling.feeds import Feed, looks_like_feed, read_feed
from scrapy_history.scheduling.own_feeds import OwnFeeds
from scrapy_history.scheduling.unlinked import Unlinked
from scrapy_history.store.interning import url_hash_of

_NOT_FRESH = Flag.NOT_DUE | Flag.CACHED | Flag.UNTRACKED
# Their parsers forgive a missing end, and the pages beyond the cut would pass for gone.
_CUT_SILENTLY = ("urlset", "sitemapindex", "rss", "atom", "text")
_MOST_WARNINGS = 20
_CHANGED_PRIORITY = 100


class SitemapMiddleware(Component):
    """Reads the sitemaps and feeds that the spider fetches, and those in HISTORY_FEEDS.

    Requests for the pages that they show to be new or changed get a higher priority, and are due. Switched
    off, no sitemap or feed is read, and no request goes first.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._plan = self._scheduling.plan
        callback = self._plan.config.unlinked_callback
        self._unlinked = Unlinked(self._session, callback) if callback else None
        self._lookups = BatchedReads(self._pages_at, self._session.fail)
        self._warnings = 0
        self._prioritising = False

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        if self._plan.config.feeds and self._session.recording:
            with self._session:
                own = OwnFeeds(self._session, self._plan.config.feeds, self._read, self._warn)
                await own.read_all(as_start_request=self._unlinked is not None)
        async for output in start:
            await self._check_listed_date(output)
            yield output

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        visit = self._visit(response.request)
        if visit is not None and response.status == 200 and not visit.fetch.flags & _NOT_FRESH:
            with self._session.isolating(visit.fetch):
                kind = (response.headers.get(b"Content-Type") or b"").decode("latin-1")
                if looks_like_feed(response.body, response.url, kind):
                    feed = await self._read(response, visit.link_tag)
                    if not feed.complete and feed.kind in _CUT_SILENTLY:
                        visit.fetch.flags |= Flag.TRUNCATED
        async for output in result:
            if isinstance(output, Request) and "history_lastmod" in output.meta:
                await self._check_listed_date(output)
            yield output

    async def _check_listed_date(self, output: Any) -> None:
        """A date that a listing passed counts as a feed's does."""
        session = self._session
        if not (isinstance(output, Request) and session.recording and session.knows_pages):
            return
        with session.isolating(None):
            if (lastmod := self._scheduling.listed_date(output)) is not None:
                page = await self._lookups.get(url_hash := url_hash_of(output.url))
                if page is None or self._plan.is_new_or_changed(page, lastmod):
                    self._begin_prioritising()
                    self._plan.changed.add(url_hash)

    def _begin_prioritising(self) -> None:
        """By a signal, as what an errback yields or `engine.crawl()` is given passes no spider middleware."""
        if not self._prioritising:
            self._prioritising = True
            self._session.crawler.signals.connect(self._prioritise, signals.request_scheduled)

    def _prioritise(self, request: Request) -> None:
        if is_new(request) and url_hash_of(request.url) in self._plan.changed:
            request.priority += _CHANGED_PRIORITY

    def _pages_at(self, addresses: list[int]) -> dict[int, KnownPage]:
        return {page.url_hash: page for page in self._plan.pages_at(addresses)}

    async def _read(self, response: Response, link_tag: str) -> Feed:
        total = response.headers.get(b"X-WP-TotalPages") or b""
        pages = int(total) if total.isdigit() and len(total) < 10 else None
        feed = await run_in_thread(read_feed, response.body, response.url, total_pages=pages)
        listed = await run_in_thread(self._plan.add_entries, feed.entries)
        if self._plan.changed:
            self._begin_prioritising()
        if self._unlinked is not None:
            self._unlinked.add(listed, link_tag)
        self._session.count("feeds/read")
        self._session.count("feeds/entries", len(feed.entries))
        for warning in feed.warnings:
            self._warn(response.url, warning)
        return feed

    def _warn(self, url: str, warning: str) -> None:
        self._warnings += 1
        self._session.count("feeds/warnings")
        level = logging.WARNING if self._warnings <= _MOST_WARNINGS else logging.DEBUG
        self._session.log(level, "History: the sitemap or feed %s: %s", redact_url(url), redact_text(warning))
