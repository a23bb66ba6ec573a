"""HISTORY_EMIT = "changed": telling the items that later pipelines and feeds already have.

Every crawl keeps its receipt, so that the setting can be turned on at any time.
"""

import logging
from contextlib import suppress
from functools import partial

from scrapy.exceptions import DropItem
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import deferred_from_coro

from scrapy_history.errors import StoreError
from scrapy_history.recording.batched_reads import Lookups
from scrapy_history.recording.consumers import Consumers
from scrapy_history.recording.item_flow import Binding
from scrapy_history.recording.session import Session
from scrapy_history.rules.terms import State
from scrapy_history.store import receipts
from scrapy_history.store.recording.emitted import Scraped, compare

_WHOLE = (State.SEEN, State.CARRIED, State.CACHED)


class Emitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._only_changes = session.config.emit_changed
        self._lookups = Lookups(partial(compare, session.store), session.fail)
        self._consumers = Consumers(session.crawler, self._note_outcome)
        self._emitted: set[int] = set()
        self._left_a_trace = False
        self._stopping = False
        self._all_recorded = True
        self._ended_whole = False

    def begin(self, process: int) -> None:
        """Blocks. From here on, a crawl that dies or loses its store is known to have done so."""
        session = self._session
        if session.spider.name in receipts.withdraw_receipts(session.store) and self._only_changes:
            message = "An earlier crawl was killed or lost its store, so this one emits unchanged items too."
            session.log(logging.INFO, message)
        receipts.note_emitting(session.store, process)
        self._left_a_trace = True

    def go_unrecorded(self) -> None:
        """Blocks. In place of `begin`, and again at the end, for crawls that began meanwhile."""
        with suppress(OSError, StoreError):
            receipts.note_unrecorded_crawl(self._session.store, self._session.spider.name)
            self._left_a_trace = True

    def attach(self) -> None:
        self._consumers.attach()

    async def sift(self, binding: Binding | None) -> None:
        """Raises DropItem unless the item is to be emitted. One that wasn't recorded has no binding."""
        if self._only_changes:
            if not self._left_a_trace:
                self._stop_the_crawl()
                raise DropItem("history can't note that it went out", log_level="DEBUG")
            if binding is not None and await self._is_unchanged(binding):
                self._session.count(receipts.HELD_BACK)
                raise DropItem('unchanged, and HISTORY_EMIT is "changed"', log_level="DEBUG")
        self._all_recorded &= binding is not None
        self._consumers.hand_over()

    def _stop_the_crawl(self) -> None:
        if not self._stopping:
            self._stopping, engine = True, self._session.crawler.engine
            self._session.log(
                logging.ERROR,
                "The store can't even note that this crawl ran, so a later one couldn't tell what the "
                'feeds hold. As HISTORY_EMIT is "changed", it stops without emitting. '
                "Mend the store and crawl again.",
            )
            assert engine is not None
            deferred_from_coro(engine.close_spider_async(reason="history_store_failed"))

    async def _is_unchanged(self, binding: Binding) -> bool:
        if binding.target is None or binding.data is None or binding.state not in _WHOLE:
            return False
        page = binding.fetch.page
        found = await self._lookups.get(
            Scraped(binding.target, binding.data, page.url if page.method else None)
        )
        # Once other values of an item have gone out, the settled ones are news again.
        if found is not None and (not found.unchanged or not self._session.recording):
            self._emitted.add(found.item)
        return found is not None and found.item not in self._emitted

    def end(self) -> None:
        """Blocks. When the last batch has been written, and before the leg ends."""
        session = self._session
        if self._all_recorded and not session.failed:
            receipts.note_recorded(session.store, session.process.id)
            self._ended_whole = True

    async def _note_outcome(self, fault: str | None) -> None:
        """Feeds are stored after the spider has closed, and a kill until then must count as one."""
        session = self._session
        if not self._ended_whole:
            return
        if fault:
            if self._only_changes:
                session.log(logging.WARNING, "The next crawl will emit this one's items again: %s.", fault)
            return
        try:
            await run_in_thread(receipts.note_delivered, session.store, session.process.id)
        except Exception as error:
            session.log_failure("History couldn't note that this crawl's items were delivered.", error)
        finally:
            await run_in_thread(session.store.close)
