"""Requesting the pages that a feed lists and nothing links to, once the spider has run out of its own."""

from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from scrapy_history import _compat
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import TAG
from scrapy_history.store.interning import url_hash_of

_AT_ONCE = 1000


class Unlinked:
    def __init__(self, session: Session, callback: Callable[..., Any]) -> None:
        self._session = session
        self._callback = callback
        self._requested: set[int] = set()
        self._listed: dict[int, tuple[str, str]] = {}
        session.crawler.signals.connect(self._request_scheduled, signals.request_scheduled)
        session.crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def add(self, listed: Iterable[tuple[int, str]], link_tag: str) -> None:
        for url_hash, url in listed:
            if url_hash not in self._requested:
                self._listed.setdefault(url_hash, (url, link_tag))

    def _request_scheduled(self, request: Request) -> None:
        self._requested.add(url_hash := url_hash_of(request.url))
        self._listed.pop(url_hash, None)

    def _spider_idle(self) -> None:
        crawler = self._session.crawler
        assert crawler.engine is not None
        # Filters may drop a whole batch, and the next idle signal is seconds away.
        while self._listed and _compat.is_idle(crawler):
            for _ in range(min(_AT_ONCE, len(self._listed))):
                _, (url, link_tag) = self._listed.popitem()
                self._session.count("feeds/unlinked")
                crawler.engine.crawl(Request(url, self._callback, meta={TAG: link_tag}))
        if not _compat.is_idle(crawler):
            raise DontCloseSpider
