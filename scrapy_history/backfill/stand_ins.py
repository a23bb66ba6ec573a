"""The classes that take the place of the project's pipelines in a backfill."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, NamedTuple

from itemadapter import ItemAdapter, is_item
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from scrapy_history.backfill.guard import Guard, with_spider
from scrapy_history.backfill.replayer import replay_of
from scrapy_history.extension import Component
from scrapy_history.project.declarations import item_values
from scrapy_history.recording.item_flow import current_binding
from scrapy_history.recording.pipeline_watch import path_of, shapes_in
from scrapy_history.rules.guessing.shapes import moment_of
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import normal_json
from scrapy_history.store.recording.pipeline_effects import field_number


class _StandIn(Component):
    original: Any

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._crawler = crawler
        self._stop = partial(replay_of(crawler).stop, path_of(self.original))

    @classmethod
    def of(cls, original: type, **attributes: Any) -> type:
        return type(f"{cls.__name__}{original.__name__}", (cls,), {"original": original, **attributes})


class _Parts(NamedTuple):
    """An item's values: those that history compares, and the others."""

    compared: dict[str, str | None]
    rest: dict[str, Any]

    def changes_to_the_rest(self, earlier: "_Parts") -> list[Any]:
        return [value for name, value in self.rest.items() if value != earlier.rest.get(name)]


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
        before, after = self._parts(item), _Parts({}, {})
        try:
            item = self._call(method, item)
            after = self._parts(item)
            return item
        finally:
            if before.compared != after.compared:
                self._check_inputs(stamped=any(map(moment_of, after.changes_to_the_rest(before))))

    def _check_inputs(self, stamped: bool) -> None:
        """One that stamps items with a time has its reason to read the clock."""
        path = path_of(self.original)
        if file := self.guard.files_read.get(path):
            self._stop(f"it reads the file {file} as it is today, which would rewrite the past")
        if path in self.guard.clock_readers and not stamped:
            self._stop("it reads the clock, and today's time would rewrite the past")

    def _parts(self, item: Any) -> _Parts:
        if not is_item(item):
            return _Parts({}, {})
        schema, values = self._schema_of(type(item)), item_values(item)
        compared = {
            name: normal_json(value)
            for name, value in schema.without_noise(values).items()
            if schema.is_tracked(name) or name in schema.key_fields
        }
        return _Parts(compared, {name: value for name, value in values.items() if name not in compared})

    def close_spider(self) -> None:
        if method := self._methods.get("close_spider"):
            self._call(method)


class LeftOut(_StandIn):
    """For one that crawls never saw alter an item. That says nothing of a kind of value that it never met."""

    met: Collection[int]

    def process_item(self, item: Any) -> Any:
        for name, shape in shapes_in(item_values(item)) if is_item(item) else ():
            if field_number((name, shape)) not in self.met:
                self._stop(f"no crawl has shown what it does where {name!r} has {shape}")
        return item


class StoredMedia(_StandIn):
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
        values, binding = item_values(item), current_binding.get()
        results = self._by_urls.get(normal_json(values.get(self._urls)))
        # A subclass may take its addresses from any field, so the page's likest item stands for it.
        if results is None and binding and (olds := self._by_page.get(binding.fetch.page.identity)):
            marks = _marks(values)
            results = max(olds, key=lambda old: len(old[0] & marks))[1]
        ItemAdapter(item).update(results or {})
        return item


def _marks(values: dict[str, Any]) -> set[int]:
    return {hash((name, normal_json(value))) for name, value in values.items()}
