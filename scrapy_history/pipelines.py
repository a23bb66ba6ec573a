"""The item pipelines: three steps, with the project's own pipelines between the first and the second.

A later step does the work of an earlier one that is switched off, so only HistoryPipeline is needed. None of
them changes an item, and no error of theirs costs one.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from itemadapter import is_item
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.utils.defer import deferred_from_coro

from scrapy_history.extension import Component
from scrapy_history.project.declarations import item_values
from scrapy_history.project.held_items import without_ignored
from scrapy_history.recording.batched_reads import BatchedReads
from scrapy_history.recording.item_flow import Binding, current_binding
from scrapy_history.rules.history.absences import is_failure
from scrapy_history.rules.terms import Flag, State
from scrapy_history.rules.values.codec import TooLarge
from scrapy_history.store import receipts
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.recording.emitted import Scraped, compare
from scrapy_history.store.recording.recorder import Fetch, Target

_STATE_BY_FLAG = (
    (Flag.UNTRACKED, State.UNTRACKED),
    (Flag.CACHED, State.CACHED),
    (Flag.NOT_DUE, State.CARRIED),
)
_COMPARABLE = (State.SEEN, State.CARRIED, State.CACHED)
_STABILITY_SAMPLE = 20


class _Pipeline(Component):
    """The steps themselves, since any of the three may have to do another's."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not self._items.has_pipeline:
            self._items.has_pipeline = True
            crawler.signals.connect(self._item_lost, signals.item_dropped)
            crawler.signals.connect(self._item_lost, signals.item_error)

    def _bind(self, item: Any) -> Binding:
        """RawBodyPipeline's step."""
        session, items = self._session, self._items
        binding = items.take(item)
        if binding is None:
            # No callback yielded this object: an errback did, or a pipeline made it.
            page = Page(digest(f"errback {session.spider.name}"), "errback")
            binding = Binding(item, session.visits.placeholder(page), State.FAILED)
        if is_item(item):
            values = item_values(item)
            items.note_held(type(item), values)
            binding.first_key = _key_values(items.target(type(item)), values)
        current_binding.set(binding)
        return binding

    def _binding_of(self, item: Any) -> Binding:
        binding, items = current_binding.get(), self._items
        if binding is None or binding.recorded or (not items.binds_first and items.is_waiting(item)):
            return self._bind(item)
        return binding

    def _encode(self, binding: Binding, item: Any) -> None:
        """FingerprintPipeline's step."""
        if not is_item(item):
            # A pipeline that returns nothing has dropped the item, as far as history goes.
            binding.state, item = State.DROPPED, binding.item
            if not is_item(item):
                return
        # A pipeline that turns an item into a dict doesn't make it another kind of item.
        kind, values = type(binding.item if type(item) is dict else item), item_values(item)
        self._items.note_held(kind, values)  # a pipeline may have built them
        target = binding.target = self._items.target(kind)
        if binding.state is State.SEEN:
            binding.state = _state(binding.fetch)
            self._check_values(binding, target, values)
        try:
            if binding.state is not State.UNTRACKED:
                binding.data = target.schema.encode(without_ignored(values, target.schema))
                return
        except TooLarge as error:
            binding.state = State.OVERSIZE
            self._session.count("items_not_recorded")
            message = "An item from %s is in your feeds but was not recorded: %s"
            self._session.log(logging.WARNING, message, binding.fetch.page.url, error)
        binding.fetch.flags |= Flag.LOSSY
        binding.data = "{}"
        with suppress(TooLarge):
            names = () if target.schema.whole_record else _key_names(target)
            binding.data = target.schema.encode({name: values[name] for name in names if name in values})

    def _check_values(self, binding: Binding, target: Target, values: Mapping[str, Any]) -> None:
        """Whether pipelines rewrite keys, and which fields can't be compared from one run to the next."""
        items = self._items
        items.encoded += 1
        try:
            items.keys_change |= bool(binding.first_key != _key_values(target, values))
        except Exception:
            items.keys_change = True  # the values can't even be compared
        if items.encoded <= _STABILITY_SAMPLE:
            for name in target.schema.unstable_fields(values):
                self._session.count(f"unstable/{name}")

    def _record(self, binding: Binding) -> None:
        """HistoryPipeline's step."""
        binding.recorded = True
        if binding.target is not None and binding.data is not None:
            self._session.write_observation(binding.target, binding.fetch, binding.data, binding.state)

    def _item_lost(self, item: Any) -> None:
        """A pipeline dropped the item or raised on it, which must not pass for its removal from the site."""
        if not self._session.recording:
            return
        with self._session:
            binding = current_binding.get()
            if binding is None or binding.item is not item:
                binding = self._items.take(item)
            if binding is not None and not binding.recorded:
                binding.state = State.DROPPED
                self._encode(binding, item)
                self._record(binding)
                self._items.note_drop(binding.fetch)


class RawBodyPipeline(_Pipeline):
    """Binds the item to the page, and so the stored body, that it came from.

    It stores no body: pages with no items have one too, so that is the downloader middlewares' job.

    It comes first because an item is known by its object, which a pipeline may replace. Switched off, an item
    that reaches the next step as another object has no page, and is left out of history.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._items.binds_first = True

    def process_item(self, item: Any) -> Any:
        if self._session.recording:
            with self._session.isolating(None):
                self._bind(item)
        return item


class FingerprintPipeline(_Pipeline):
    """Takes the values that will be keyed and fingerprinted. Later changes to the item aren't history.

    The writer's thread computes the fingerprint from them (store/records.py), so that no normaliser holds
    the reactor up. Switched off, HistoryPipeline takes the values at its own place.
    """

    def process_item(self, item: Any) -> Any:
        if self._session.recording:
            with self._session.isolating(None):
                self._encode(self._binding_of(item), item)
        return item


class HistoryPipeline(_Pipeline):
    """Adds the item's values to the run's snapshot, and applies HISTORY_EMIT.

    Switched off, pages and bodies are still recorded, but no item gets into history.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._settled = BatchedReads(partial(compare, self._session.store), self._session.fail)
        self._emitted: set[int] = set()
        self._stopping = False

    async def process_item(self, item: Any) -> Any:
        session, recorded = self._session, None
        if session.recording:
            with session.isolating(None):
                binding = self._binding_of(item)
                if binding.data is None:
                    self._encode(binding, item)
                self._record(binding)
                recorded = binding
                if session.writer.is_behind:
                    await session.wait_for_writer()
        if session.config.emit_changed:
            if not self._receipt.is_begun:
                self._stop_the_crawl()
                raise DropItem("history can't note that it went out", log_level="DEBUG")
            if recorded is not None and await self._is_unchanged(recorded):
                session.count(receipts.HELD_BACK)
                raise DropItem('unchanged, and HISTORY_EMIT is "changed"', log_level="DEBUG")
        self._receipt.add_item(recorded=recorded is not None)
        return item

    async def _is_unchanged(self, binding: Binding) -> bool:
        if binding.target is None or binding.data is None or binding.state not in _COMPARABLE:
            return False
        page = binding.fetch.page
        found = await self._settled.get(
            Scraped(binding.target, binding.data, page.url if page.method else None)
        )
        # Once other values of an item have gone out, the settled ones are a change again.
        if found is not None and (not found.unchanged or not self._session.recording):
            self._emitted.add(found.item)
        return found is not None and found.item not in self._emitted

    def _stop_the_crawl(self) -> None:
        if not self._stopping:
            self._stopping, engine = True, self._session.crawler.engine
            self._session.log(
                logging.ERROR,
                "The store can't even note that this crawl ran, so a later one couldn't tell what the "
                'feeds hold. As HISTORY_EMIT is "changed", it stops without emitting. '
                "Fix the store and crawl again.",
            )
            assert engine is not None
            deferred_from_coro(engine.close_spider_async(reason="history_store_failed"))


def _key_names(target: Target) -> Sequence[str]:
    return target.schema.key_fields or ("url",)


def _key_values(target: Target, values: Mapping[str, Any]) -> Any:
    names = values if target.schema.whole_record else _key_names(target)
    return target.dataset, [values.get(name) for name in names]


def _state(fetch: Fetch) -> State:
    for flag, state in _STATE_BY_FLAG:
        if fetch.flags & flag:
            return state
    return State.FAILED if is_failure(fetch.status) else State.SEEN
