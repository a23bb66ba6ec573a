"""A crawl's receipt: the store's note that later pipelines, signal handlers and feeds took all its items.

HISTORY_EMIT = "changed" holds back only what a receipt covers. Every crawl keeps one, so that the setting can
be turned on at any time.
"""

import logging
from contextlib import suppress
from typing import Any

from scrapy import signals
from scrapy.utils.asyncio import run_in_thread

from scrapy_history import _compat
from scrapy_history.errors import StoreError
from scrapy_history.recording.item_context import item_variable
from scrapy_history.recording.session import Session
from scrapy_history.store import receipts

_emitted = item_variable("history_emitted", bool)
# A handler of one of these may take items, or write out what it has gathered.
_CONSUMING = (
    signals.item_scraped,
    signals.feed_slot_closed,
    signals.feed_exporter_closed,
    signals.spider_closed,
    signals.engine_stopped,
)


class Receipt:
    _feeds: _compat.FeedExports

    def __init__(self, session: Session) -> None:
        self._session = session
        self.is_begun = False  # the store will show that this crawl ran, however it ends
        self._all_recorded = True
        self._awaits_delivery = False
        self._in_later_pipelines = 0
        self._failure: str | None = None

    def begin(self, process: int) -> None:
        """Notes in the store that this process is emitting items. It blocks."""
        session = self._session
        if session.spider.name in receipts.withdraw_receipts(session.store) and session.config.emit_changed:
            message = "An earlier crawl was killed or lost its store, so this one emits unchanged items too."
            session.log(logging.INFO, message)
        receipts.note_emitting(session.store, process)
        self.is_begun = True

    def note_unrecorded(self) -> None:
        """Blocks. In place of `begin`, and again at the end, for crawls that began meanwhile."""
        with suppress(OSError, StoreError):
            receipts.note_unrecorded_crawl(self._session.store, self._session.spider.name)
            self.is_begun = True

    def attach(self) -> None:
        crawler = self._session.crawler
        _compat.after_each_signal(crawler, self._after_signal)
        _compat.on_pipeline_close_error(crawler, self._pipeline_failed_to_close)
        self._feeds = _compat.FeedExports(crawler)

    def add_item(self, recorded: bool) -> None:
        """The current item leaves HistoryPipeline."""
        self._all_recorded &= recorded
        self._in_later_pipelines += 1
        _emitted.set(True)

    def end(self) -> None:
        """Blocks. When the last batch has been written, and before the run's process ends."""
        session = self._session
        if self._all_recorded and not session.failed:
            receipts.note_recorded(session.store, session.process.id)
            self._awaits_delivery = True

    def _pipeline_failed_to_close(self) -> None:
        self._failure = "a pipeline failed to close"

    async def _after_signal(self, signal: object, failed: list[Any]) -> None:
        if failed and signal in _CONSUMING:
            self._failure = f"{getattr(failed[-1], '__qualname__', 'a signal handler')} failed"
        if (signal is signals.item_scraped or signal is signals.item_dropped) and _emitted.get():
            self._in_later_pipelines -= 1
            _emitted.set(False)
        if signal is signals.engine_stopped and self._awaits_delivery:
            await self._note_delivery()

    async def _note_delivery(self) -> None:
        """Last of all: feeds are stored after the spider has closed, and a kill until then must count."""
        session = self._session
        lost = "a later pipeline failed" if self._in_later_pipelines else None
        if failure := self._failure or lost or self._feeds.failure():
            if session.config.emit_changed:
                session.log(logging.WARNING, "The next crawl will emit this one's items again: %s.", failure)
            return
        try:
            await run_in_thread(receipts.note_delivered, session.store, session.process.id)
        except Exception as error:
            session.log_failure("History couldn't note that this crawl's items were delivered.", error)
        finally:
            await run_in_thread(session.store.close)
