"""The classes that take the place of the project's pipelines in a backfill."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

from itemadapter import ItemAdapter, is_item
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from scrapy_history.crawl.backfill.guard import Guard, with_spider
from scrapy_history.crawl.backfill.replay import replay_of
from scrapy_history.crawl.component import Component
from scrapy_history.crawl.declarations import item_values
from scrapy_history.crawl.items import current_fetch
from scrapy_history.crawl.watching import path_of, shapes_in
from scrapy_history.rules.fields import Schema
from scrapy_history.rules.normal_form import normal_json
from scrapy_history.store.conduct import field_number


class _StandIn(Component):
    original: Any

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawler = crawler
        self._stop = partial(replay_of(crawler).stop, path_of(self.original))

    @classmethod
    def of(cls, original: type, **attributes: Any) -> type:
        return type(f"{cls.__name__}{original.__name__}", (cls,), {"original": original, **attributes})


class Guarded(_StandIn):
    """Runs the pipeline, from its making to its closing, as long as it only computes."""

    guard: Guard
    is_own: bool

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._schema_of: Callable[[type], Schema] = cache(self._items.schema_of)
        pipeline = self._call(build_from_crawler, self.original, crawler)
        self._methods: dict[str, Callable[..., Any]] = {}
        for name in ("open_spider", "process_item", "close_spider"):
            if (method := getattr(pipeline, name, None)) is not None:
                self._methods[name] = with_spider(method, crawler)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        before = self._spiders_sizes()
        result = self.guard.run(path_of(self.original), function, *args)
        # The spider's own code isn't guarded, and may save what it was handed.
        if any(size != before.get(name, 0) for name, size in self._spiders_sizes().items()):
            self._stop("it hands data to the spider")
        return result

    def _spiders_sizes(self) -> dict[str, int]:
        spider = self._crawler.spider
        members = {**vars(type(spider)), **vars(spider)}
        return {
            name: len(member) for name, member in members.items() if isinstance(member, list | dict | set)
        }

    def open_spider(self) -> None:
        if method := self._methods.get("open_spider"):
            self._call(method)

    def process_item(self, item: Any) -> Any:
        if (method := self._methods.get("process_item")) is None:
            return item
        if not self.is_own:  # what a library reads, as Spidermon its schemas, is its configuration
            return self._call(method, item)
        before, after = self._compared(item), None
        try:
            item = self._call(method, item)
            after = self._compared(item)
            return item
        finally:
            if before != after and (read := self.guard.of_today.get(path_of(self.original))):
                self._stop(f"it reads {read} as it is today, which would rewrite the past")

    def _compared(self, item: Any) -> dict[str, str]:
        """What history goes by, which a time of scraping is no part of."""
        if not is_item(item):
            return {}
        schema = self._schema_of(type(item))
        values = schema.without_noise(item_values(item))
        counted = (name for name in values if schema.is_tracked(name) or name in schema.key_fields)
        return {name: text for name in counted if (text := normal_json(values[name]))}

    def close_spider(self) -> None:
        if method := self._methods.get("close_spider"):
            self._call(method)


class Absent(_StandIn):
    """For one that crawls never saw alter an item. That says nothing of a kind of value that it never met."""

    met: Collection[int]

    def process_item(self, item: Any) -> Any:
        for name, shape in shapes_in(item_values(item)) if is_item(item) else ():
            if field_number((name, shape)) not in self.met:
                self._stop(f"no crawl has shown what it does where {name!r} has {shape}")
        return item


class Stored(_StandIn):
    """For a media pipeline. It gives an item the results that the same addresses had then."""

    wrote: Collection[int]

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        prefix = "IMAGES" if hasattr(self.original, "MIN_WIDTH") else "FILES"

        def field(part: str, default: str) -> str:
            name, get = f"{prefix}_{part}_FIELD", crawler.settings.get
            own = get(f"{self.original.__name__.upper()}_{name}")
            return str(own or get(name) or getattr(self.original, name, default))

        self._urls = field("URLS", f"{prefix[:-1].lower()}_urls")
        wrote = {*self.wrote, field_number(field("RESULT", prefix.lower()))}
        self._by_urls: dict[str | None, dict[str, Any]] = {}
        self._by_page: dict[bytes, list[tuple[set[int], dict[str, Any]]]] = defaultdict(list)
        for page, values in replay_of(crawler).manifest.records():
            results = {name: value for name, value in values.items() if field_number(name) in wrote}
            if self._urls in values and self._urls not in results:
                self._by_urls[normal_json(values[self._urls])] = results
            else:
                self._by_page[page].append((_marks(values), results))

    def process_item(self, item: Any) -> Any:
        if not is_item(item):
            return item
        values, fetch = item_values(item), current_fetch()
        results = self._by_urls.get(normal_json(values.get(self._urls)))
        # A subclass may take its addresses from any field, so the page's likest item stands for it.
        if results is None and fetch and (olds := self._by_page.get(fetch.page.identity)):
            marks = _marks(values)
            results = max(olds, key=lambda old: len(old[0] & marks))[1]
        ItemAdapter(item).update(results or {})
        return item


def _marks(values: dict[str, Any]) -> set[int]:
    return {hash((name, normal_json(value))) for name, value in values.items()}
