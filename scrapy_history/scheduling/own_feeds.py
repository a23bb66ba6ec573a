"""Fetching HISTORY_FEEDS. These requests are no part of the run: no callback gets them, and no verdict."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from scrapy.http import Response

from scrapy_history.recording.own_requests import AT_ONCE, download, together
from scrapy_history.recording.session import Session
from scrapy_history.rules.terms import Outcome
from scrapy_history.scheduling.feeds import Feed, FeedWalk
from scrapy_history.scheduling.feeds.feed import MAX_SIZE
from scrapy_history.store.interning import Page, digest


class OwnFeeds:
    def __init__(
        self,
        session: Session,
        urls: Sequence[str],
        read: Callable[[Response, str], Awaitable[Feed]],
        warn: Callable[[str, str], None],
    ) -> None:
        self._session = session
        self._urls = urls
        self._read = read
        self._warn = warn
        self._walk = FeedWalk()
        self._waiting = deque(urls)
        self._whole = True
        # It stands for a start request, so that the items of unlinked pages are covered, and can be removed.
        self._root = Page(digest(f"feeds {session.spider.name} {sorted(urls)}"), "HISTORY_FEEDS")

    async def read_all(self, as_start_request: bool) -> None:
        session = self._session
        while self._waiting and session.crawler.crawling:
            urls = [self._waiting.popleft() for _ in range(min(AT_ONCE, len(self._waiting)))]
            await together(map(self._follow, urls))
        if as_start_request:
            fetch = session.visits.placeholder(self._root)
            fetch.links = 1
            # The items that only a feed leads to are then unknown, and the run has no failed page for it.
            fetch.outcome = Outcome.ANSWERED if self._whole and not self._waiting else Outcome.IGNORED
            session.write_fetch(fetch)

    async def _follow(self, url: str) -> None:
        with self._session:
            if (response := await self._download(url)) is None:
                self._whole = False
                return
            root = self._root.identity.hex()
            feed = await self._read(response, f"{root} {root}")
            onward, warnings = self._walk.follow(url, feed)
            self._waiting.extend(each for each in onward if each not in self._urls)
            self._whole &= feed.complete and not warnings
            if feed.kind == "robots" and not feed.sitemaps:
                warnings.append("It names no sitemap.")
            for warning in warnings:
                self._warn(url, warning)

    async def _download(self, url: str) -> Response | None:
        meta = {
            "allow_offsite": url in self._urls,
            "dont_merge_cookies": True,
            "dont_obey_robotstxt": url.endswith("/robots.txt"),
            "download_maxsize": MAX_SIZE,
        }
        try:
            response = await download(self._session.crawler, url, meta)
        except Exception as error:
            # The exception's text is left out: it may quote a proxy with its password.
            self._warn(url, f"It couldn't be fetched ({type(error).__name__}).")
            return None
        if response.status != 200:
            self._warn(url, f"It was answered with status {response.status}.")
            return None
        return response
