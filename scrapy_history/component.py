"""The base of the middlewares and pipelines."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_history.extension import HistoryExtension
from scrapy_history.recording.visits import Visit


class Component:
    """Without the extension there is no run, so every other component stays off too."""

    def __init__(self, crawler: Crawler) -> None:
        extension = crawler.get_extension(HistoryExtension)
        if extension is None:
            raise NotConfigured
        self._session = extension._session
        self._items = extension._items
        self._emitter = extension._emitter
        self._scheduling = extension._scheduling

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _visit(self, request: Request | None) -> Visit | None:
        return self._session.visits.of(request) if self._session.recording else None
