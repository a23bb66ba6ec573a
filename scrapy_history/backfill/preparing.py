"""Showing a replayed request to the project's downloader middlewares, which may fill in its meta."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from scrapy_history.backfill.guard import Guard, with_spider
from scrapy_history.recording.pipeline_watch import path_of


class Preparer:
    def __init__(self, crawler: Crawler, guard: Guard, paths: Collection[str]) -> None:
        self._crawler, self._guard, self._paths = crawler, guard, paths

    @cached_property
    def _methods(self) -> list[tuple[str, Callable[..., Any]]]:
        """The middlewares don't exist until the engine does."""
        assert self._crawler.engine is not None
        return [
            (path, with_spider(middleware.process_request, self._crawler))
            for middleware in self._crawler.engine.downloader.middleware.middlewares
            if (path := path_of(type(middleware))) in self._paths
        ]

    def __call__(self, request: Request) -> None:
        """The stored answer stands, whatever they return. One that would fetch it itself is stopped."""
        for path, method in self._methods:
            try:
                self._guard.run(path, method, request)
            except IgnoreRequest:
                continue
            except Exception as error:  # it may rely on an extension, or on what only a server has
                self._guard.stop(path, f"it raises {type(error).__name__}")
