"""Everything that leans on a private or undocumented part of Scrapy or Twisted.

Each name here has a test in tests/test_compat.py that fails when its part changes. Two more assumptions have
no code here, only tests there: that each item passes the pipelines in a `contextvars` context of its own, and
that an ItemLoader keeps what it has collected in `_values`, which rules/values/codec.py reads.
"""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, cast

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Item, Request, signals
from scrapy.addons import AddonManager
from scrapy.commands import ScrapyCommand
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.exceptions import IgnoreRequest
from scrapy.extensions.closespider import CloseSpider
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.http import Headers, Response
from scrapy.settings import Settings
from scrapy.utils.python import global_object_name
from twisted.internet import defer
from twisted.logger import ILogObserver
from twisted.python.failure import Failure

# Commands and processes

_INSPECTING = {f"scrapy.commands.{name}" for name in ("shell", "fetch", "view", "parse", "check", "bench")}
_CRAWLING = {"scrapy.commands.crawl", "scrapy.commands.runspider"}
_UNKNOWN_COMMAND = (
    "History can't tell which scrapy command is running, and takes it for a crawl. "
    "Give a command that only looks at pages -s HISTORY_ENABLED=False."
)


def in_inspecting_command() -> bool:
    """Whether the running command, or one that it extends, only opens a spider to look at it."""
    command = _running_command()
    if command is ScrapyCommand:
        logging.getLogger("scrapy_history").warning(_UNKNOWN_COMMAND)
    return command is not None and any(kind.__module__ in _INSPECTING for kind in command.__mro__)


def in_crawl_command() -> bool:
    """Whether it is Scrapy's own `crawl` or `runspider`, whose process runs one crawl and ends."""
    command = _running_command()
    return command is not None and command.__module__ in _CRAWLING


def _running_command() -> type[ScrapyCommand] | None:
    """None in a script, and the base class where Scrapy's command line is on the stack and no command is.

    The stack is the only evidence. Scrapy tells add-ons nothing of the command, and takes its name out of
    `sys.argv`; `fetch`, `view` and `parse` leave no mark on the settings either.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        command = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(command, ScrapyCommand):
            return type(command)
        if frame.f_globals.get("__name__") == "scrapy.cmdline":
            return ScrapyCommand
    return None


def crawler_process(settings: Settings) -> CrawlerProcess | AsyncCrawlerProcess:
    """Of the class that `scrapy crawl` would choose."""
    on_asyncio = str(settings["TWISTED_REACTOR"]).endswith(".AsyncioSelectorReactor")
    plain = not on_asyncio or settings.getbool("FORCE_CRAWLER_PROCESS")
    needs_twisted = plain and settings.getbool("TWISTED_REACTOR_ENABLED", True)
    return CrawlerProcess(settings) if needs_twisted else AsyncCrawlerProcess(settings)


def crawl_as_it_is(process: Any, crawler: Crawler, arguments: dict[str, str]) -> Any:
    """`process.crawl()`, which would otherwise lay the process's settings over the spider's once more."""
    process.create_crawler = lambda _: crawler
    return process.crawl(crawler, **arguments)


def after_addons(crawler: Crawler, change: Callable[[Settings], None]) -> None:
    """`change` gets the settings once the spider exists and all add-ons have run, before they are frozen."""

    class Manager(AddonManager):
        def load_settings(self, settings: Settings) -> None:
            super().load_settings(settings)
            change(settings)

    crawler.addons = Manager(crawler)


def hide_unhandled_failures(is_hidden: Callable[[object], bool]) -> None:
    """Twisted writes those of a Deferred to standard error itself, whatever Python's logging does."""
    observer: Any = defer.log.observer

    def observe(event: dict[str, Any]) -> None:
        if not is_hidden(getattr(event.get("log_failure"), "value", None)):
            observer(event)

    defer.log.observer = cast(ILogObserver, observe)


def has_seen_requests(jobdir: str) -> bool:
    seen = Path(jobdir, "requests.seen")
    return seen.exists() and seen.stat().st_size > 0


# The engine


def _engine(crawler: Crawler) -> ExecutionEngine:
    assert crawler.engine is not None
    return crawler.engine


def is_idle(crawler: Crawler) -> bool:
    """Whether the spider is open, and has nothing scheduled, downloading or in a callback."""
    engine = _engine(crawler)
    return engine.spider is not None and engine.spider_is_idle()


def before_closing(crawler: Crawler, step: Callable[[str], Awaitable[str | None]]) -> None:
    """`step` gets the reason of each call to close the spider, while requests can still be downloaded.

    It returns the reason to close with, or None to leave the closing to another call. No signal would do: a
    `spider_idle` handler can't tell whether another keeps the spider open, and `spider_closed` is too late.
    """
    engine = _engine(crawler)
    close = engine.close_spider_async

    async def step_and_close(*, reason: str = "cancelled") -> None:
        if (chosen := await step(reason)) is not None and engine.spider is not None:
            await close(reason=chosen)

    engine.close_spider_async = step_and_close  # type: ignore[method-assign]


def add_to_page_count(crawler: Crawler, amount: int) -> None:
    """The counts behind CLOSESPIDER_PAGECOUNT and CLOSESPIDER_PAGECOUNT_NO_ITEM."""
    if limits := crawler.get_extension(CloseSpider):
        limits.counter["pagecount_since_last_item"] += amount
        # With no limit, a count that climbs back to 0 would meet it.
        if limits.close_on["pagecount"]:
            limits.counter["pagecount"] += amount


# Signals

_RAISED = (BaseException, Failure)


def has_handlers(crawler: Crawler, signal: object) -> bool:
    return any(True for _ in liveReceivers(getAllReceivers(crawler.signals.sender, signal)))


def after_each_signal(crawler: Crawler, observe: Callable[[object, list[Any]], Awaitable[None]]) -> None:
    """`observe` gets each asynchronous signal after all its handlers, with those of them that raised."""
    send = crawler.signals.send_catch_log_async

    async def send_and_observe(signal: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        results = await send(signal, **kwargs)
        await observe(signal, [each for each, result in results if isinstance(result, _RAISED)])
        return results

    crawler.signals.send_catch_log_async = send_and_observe  # type: ignore[method-assign]


# The downloader

# Scrapy's own meta keys: a proxy whose credentials were moved to a header, and HttpCache's mark for one
# response that it must not store.
AUTH_PROXY, DONT_CACHE_RESPONSE = "_auth_proxy", "_dont_cache"
PRIVATE_META = frozenset({AUTH_PROXY, DONT_CACHE_RESPONSE, "_callback", "_depth", "_scheme_proxy"})
FORBIDDEN_BY_ROBOTS = "Forbidden by robots.txt"


def downloader_middlewares(crawler: Crawler) -> Sequence[Any]:
    return _engine(crawler).downloader.middleware.middlewares


def active_downloads(crawler: Crawler) -> int:
    """Those that are still in a downloader middleware count too."""
    return len(_engine(crawler).downloader.active)


def scraper_is_full(crawler: Crawler) -> bool:
    """Whether the responses that callbacks and pipelines have in hand pass SCRAPER_SLOT_MAX_ACTIVE_SIZE."""
    slot = _engine(crawler).scraper.slot
    return slot is not None and slot.needs_backout()


def on_download_error(crawler: Crawler, report: Callable[[Request, Exception], None]) -> None:
    """Also for what a middleware raises on a response, of which no other middleware hears."""
    manager: Any = _engine(crawler).downloader.middleware
    download = manager.download_async

    async def download_and_report(handler: Any, request: Request) -> Any:
        try:
            return await download(handler, request)
        except Exception as error:
            report(request, error)
            raise

    manager.download_async = download_and_report


def is_robots_request(request: Request) -> bool:
    """Whether RobotsTxtMiddleware made it."""
    return bool(request.meta.get("dont_obey_robotstxt")) and request.url.endswith("/robots.txt")


def is_robots_refusal(error: IgnoreRequest) -> bool:
    return "robots.txt" in str(error)


# Requests, responses and items

# The attribute under which an Item class holds the twin that its metaclass makes.
ITEM_TWIN = "_class"


def set_url(request: Request, url: str) -> None:
    """In place, where `replace()` would make another request."""
    request._set_url(url)


def given_encoding(response: Response) -> str | None:
    """The one that the response was made with. Reading `encoding` would infer one, and decode the body."""
    return getattr(response, "_encoding", None)


def values_of(item: Item) -> dict[str, Any]:
    """`dict(item)`, without a call of Python code for each field."""
    return item._values.copy()


class WatchedHeaders(Headers):
    """Notes the names that it is asked for, all of which Scrapy puts through `normkey`."""

    asked: set[bytes] | None = None

    @classmethod
    def of(cls, headers: Headers, asked: set[bytes]) -> "WatchedHeaders":
        watched = cls(encoding=headers.encoding)
        dict.update(watched, headers)
        watched.asked = asked
        return watched

    def normkey(self, key: str | bytes) -> bytes:
        name = super().normkey(key)
        if self.asked is not None:
            self.asked.add(name.lower())
        return name


# Pipelines and feed exports


def _item_steps(crawler: Crawler) -> Any:
    """A project's own ITEM_PROCESSOR may have none."""
    return getattr(_engine(crawler).scraper.itemproc, "methods", {}).get("process_item", [])


def pipeline_classes(crawler: Crawler) -> list[type]:
    """Those that have a `process_item`, in their order."""
    return [type(getattr(method, "__self__", None)) for method in _item_steps(crawler)]


def insert_item_step(crawler: Crawler, index: int, step: Callable[[Any], Any]) -> None:
    """`step` becomes a `process_item` in front of the one at that index of `pipeline_classes`."""
    _item_steps(crawler).insert(index, step)


def on_pipeline_close_error(crawler: Crawler, report: Callable[[], None]) -> None:
    """Scrapy logs it and goes on, with no signal and no stat."""
    scraper = _engine(crawler).scraper
    close = scraper.close_spider_async

    async def close_and_report() -> None:
        try:
            await close()
        except Exception:
            report()
            raise

    scraper.close_spider_async = close_and_report  # type: ignore[method-assign]


class FeedExports:
    """Whether every batch of every feed export was stored."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._closed_batches: set[tuple[str, int]] = set()
        crawler.signals.connect(self._batch_closed, signals.feed_slot_closed)

    def _batch_closed(self, slot: FeedSlot) -> None:
        self._closed_batches.add((slot.uri_template, slot.batch_id))

    def failure(self) -> str | None:
        """What went wrong, in words. Ask once the engine has stopped."""
        crawler = self._crawler
        exporter = crawler.get_extension(FeedExporter)
        if exporter is None:
            return "the feeds couldn't be set up" if self._are_wanted() else None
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

    def _are_wanted(self) -> bool:
        settings = self._crawler.settings
        numbers = settings.getdict("EXTENSIONS")
        off = any(numbers.get(name, 0) is None for name in (FeedExporter, global_object_name(FeedExporter)))
        return bool(settings["FEEDS"] or settings["FEED_URI"]) and not off
