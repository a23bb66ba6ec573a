"""Showing a replayed request to the project's downloader middlewares, which may fill in its meta."""

from collections.abc import Collection

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from scrapy_history.crawl.backfill.guard import Guard, with_spider
from scrapy_history.crawl.watching import path_of


def prepare(crawler: Crawler, guard: Guard, paths: Collection[str], request: Request) -> None:
    """The stored answer stands, whatever they return. One that would fetch it itself is stopped."""
    assert crawler.engine is not None
    for middleware in crawler.engine.downloader.middleware.middlewares:
        if (path := path_of(type(middleware))) in paths:
            try:
                guard.run(path, with_spider(middleware.process_request, crawler), request)
            except IgnoreRequest:
                continue
            except Exception as error:  # it may rely on an extension, or on what only a server has
                guard.stop(path, f"it raises {type(error).__name__}")
