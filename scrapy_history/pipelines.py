"""The three item pipelines. None of them changes an item, and no error of theirs costs one."""

from typing import Any

from scrapy.crawler import Crawler

from scrapy_history.component import Component


class _Pipeline(Component):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._items.wanted = True


class RawBodyPipeline(_Pipeline):
    """Binds the item to its response and stored body, before other pipelines can copy or convert it."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._items.has_first_pipeline = True

    def process_item(self, item: Any) -> Any:
        if self._session.recording:
            with self._session.minding(None):
                self._items.enter(item)
        return item


class FingerprintPipeline(_Pipeline):
    """Takes the values that will be keyed and fingerprinted; later changes to the item aren't history."""

    def process_item(self, item: Any) -> Any:
        if self._session.recording:
            with self._session.minding(None):
                self._items.encode(self._items.current(item), item)
        return item


class HistoryPipeline(_Pipeline):
    """Adds the observation to the run's snapshot, and applies HISTORY_EMIT."""

    async def process_item(self, item: Any) -> Any:
        session, recorded = self._session, None
        if session.recording:
            with session.minding(None):
                binding = self._items.current(item)
                if binding.data is None:
                    self._items.encode(binding, item)
                self._items.record(binding)
                recorded = binding
                if session.writer.is_behind:
                    await session.wait_for_writer()
        await self._emitter.sift(recorded)
        return item
