"""HISTORY_EMIT = "changed": telling the items that later pipelines and feeds already have."""

import logging

from scrapy import signals
from scrapy.exceptions import DropItem
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.crawl.items import Binding
from scrapy_history.crawl.lookups import Lookups
from scrapy_history.crawl.session import Session
from scrapy_history.rules.terms import State
from scrapy_history.store.delivery import Compared, Scraped, compare, note_delivery

_WHOLE = (State.SEEN, State.CARRIED, State.CACHED)


class Unchanged(DropItem):
    def __init__(self) -> None:
        super().__init__('unchanged, and HISTORY_EMIT is "changed"', log_level="DEBUG")


class Emitter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lookups = Lookups(self._load, session.fail)
        self._emitted: set[int] = set()
        self._pending = False
        self._passed: set[int] = set()
        self._lost = False
        connect = session.crawler.signals.connect
        connect(self._item_error, signals.item_error)
        connect(self._item_done, signals.item_scraped)
        connect(self._item_done, signals.item_dropped)
        connect(self._engine_stopped, signals.engine_stopped)

    def _load(self, scraped: list[Scraped]) -> dict[Scraped, Compared]:
        if not self._pending:
            note_delivery(self._session.store, self._session.leg.id, delivered=False)
            self._pending = True
        return compare(self._session.store, scraped)

    async def is_unchanged(self, binding: Binding) -> bool:
        found = None
        if binding.target is not None and binding.data is not None and binding.state in _WHOLE:
            page = binding.fetch.page
            scraped = Scraped(binding.target, binding.data, page.url if page.method else None)
            found = await self._lookups.get(scraped)
        # Once other values of an item have gone out, the settled ones are news again.
        if found is not None and found.unchanged and found.item not in self._emitted:
            self._session.count("items_unchanged")
            return True
        if found is not None:
            self._emitted.add(found.item)
        self._passed.add(id(binding.item))
        return False

    def _item_done(self, item: object) -> None:
        self._passed.discard(id(item))

    def _item_error(self, item: object) -> None:
        self._lost |= id(item) in self._passed

    async def _engine_stopped(self) -> None:
        """Feeds are stored after the spider has closed, and a kill until then must count as one."""
        session, stats = self._session, self._session.crawler.stats
        if not self._pending:
            return
        if self._lost or any(name.startswith("feedexport/failed_count") for name in stats.get_stats()):
            message = (
                "A feed or a later pipeline failed, so the next crawl will emit this one's changes again."
            )
            session.log(logging.WARNING, message)
            return
        try:
            await run_in_thread(note_delivery, session.store, session.leg.id, True)
        except Exception as error:
            session.log_failure("The next crawl will emit this one's changes again.", error)
        finally:
            await run_in_thread(session.store.close)
