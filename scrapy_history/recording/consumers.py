"""Whether the feeds, later pipelines and signal handlers took every item of a crawl.

Where one of them fails to write an item or to close, Scrapy logs it and goes on, with no signal and no stat.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.utils.python import global_object_name
from twisted.python.failure import Failure

# Scrapy takes each item through the pipelines in a context of its own.
_handed_over: ContextVar[bool] = ContextVar("history_handed_over", default=False)
# A handler of one of these may take items, or write out what it has gathered.
_TAKING = (
    signals.item_scraped,
    signals.feed_slot_closed,
    signals.feed_exporter_closed,
    signals.spider_closed,
    signals.engine_stopped,
)


class Consumers:
    """`report` is called last of all in a crawl, with None if they have every item."""

    def __init__(self, crawler: Crawler, report: Callable[[str | None], Awaitable[None]]) -> None:
        self._crawler = crawler
        self._report = report
        self._underway = 0
        self._closed_batches: set[tuple[str, int]] = set()
        self._fault: str | None = None

    def attach(self) -> None:
        crawler = self._crawler
        assert crawler.engine is not None
        send, close = crawler.signals.send_catch_log_async, crawler.engine.scraper.close_spider_async

        async def send_and_look(signal: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
            results = await send(signal, **kwargs)
            self._look_at(signal, results)
            if signal is signals.engine_stopped:
                await self._report(self._fault or self._loss())
            return results

        async def close_and_look() -> None:
            try:
                await close()
            except Exception:
                self._fault = "a pipeline failed to close"
                raise

        crawler.signals.send_catch_log_async = send_and_look  # type: ignore[method-assign]
        crawler.engine.scraper.close_spider_async = close_and_look  # type: ignore[method-assign]
        crawler.signals.connect(self._batch_closed, signals.feed_slot_closed)

    def hand_over(self) -> None:
        """The current item leaves HistoryPipeline."""
        self._underway += 1
        _handed_over.set(True)

    def _look_at(self, signal: object, results: list[tuple[Any, Any]]) -> None:
        if signal in _TAKING:
            for handler, result in results:
                if isinstance(result, BaseException | Failure):
                    self._fault = f"{getattr(handler, '__qualname__', 'a signal handler')} failed"
        if (signal is signals.item_scraped or signal is signals.item_dropped) and _handed_over.get():
            self._underway -= 1
            _handed_over.set(False)

    def _batch_closed(self, slot: FeedSlot) -> None:
        self._closed_batches.add((slot.uri_template, slot.batch_id))

    def _loss(self) -> str | None:
        if self._underway:
            return "a later pipeline failed"
        crawler = self._crawler
        exporter = crawler.get_extension(FeedExporter)
        if exporter is None:
            return "the feeds couldn't be set up" if self._wants_feeds() else None
        if len(exporter.slots) < len(exporter.feeds):
            return "a feed couldn't be opened"
        filled = {
            (slot.uri_template, batch)
            for slot in exporter.slots
            for batch in range(1, slot.batch_id + bool(slot.itemcount))
        }
        assert crawler.stats is not None
        refused = any(name.startswith("feedexport/failed_count") for name in crawler.stats.get_stats())
        return "a feed wasn't stored" if refused or filled - self._closed_batches else None

    def _wants_feeds(self) -> bool:
        settings = self._crawler.settings
        numbers = settings.getdict("EXTENSIONS")
        off = any(numbers.get(name, 0) is None for name in (FeedExporter, global_object_name(FeedExporter)))
        return bool(settings["FEEDS"] or settings["FEED_URI"]) and not off
