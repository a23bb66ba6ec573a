"""The settings under which a spider reaches nothing but the store."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from functools import cached_property
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.logformatter import LogFormatter
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.misc import load_object

from scrapy_history import _compat
from scrapy_history.backfill.guard import Guard, with_spider
from scrapy_history.backfill.pipeline_choice import Choice, Handling
from scrapy_history.backfill.replayer import TRACEBACKS, BackfillExtension, ReplayMiddleware, replay_of
from scrapy_history.backfill.stand_ins import Guarded, LeftOut, StoredMedia
from scrapy_history.downloadermiddlewares.capture import CaptureMiddleware
from scrapy_history.downloadermiddlewares.manifest import ManifestMiddleware
from scrapy_history.project.source_code import ProjectCode
from scrapy_history.recording.pipeline_watch import path_of
from scrapy_history.scheduling.feeds import Feed, read_feed
from scrapy_history.spidermiddlewares.sitemaps import SitemapMiddleware
from scrapy_history.store.interning import url_hash_of

# Above the command line's, since nothing may turn these back on.
FORCED = 1000
_OFF: dict[str, Any] = {
    **dict.fromkeys(("JOBDIR", "FEED_URI", "HISTORY_RUN_ID", "HISTORY_BUDGET"), None),
    **dict.fromkeys(
        f"{name}_ENABLED"
        for name in ("RETRY", "REDIRECT", "METAREFRESH", "HTTPCACHE", "DELTAFETCH", "CRAWL_ONCE")
    ),
    "ROBOTSTXT_OBEY": False,
    "FEEDS": {},
    "DOWNLOAD_DELAY": 0,
    "CONCURRENT_REQUESTS": 32,
    "DOWNLOAD_HANDLERS_BASE": {},
    "DOWNLOAD_HANDLERS": {"http": None, "https": None},
    "EXTENSIONS_BASE": {},
    "EXTENSIONS": {BackfillExtension: 0},
    "DOWNLOADER_MIDDLEWARES_BASE": {},
    "SCHEDULER": default_settings.SCHEDULER,
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
    "STATS_CLASS": default_settings.STATS_CLASS,
    "HISTORY_SETTLE_EVERY": "never",
    "HISTORY_FRESHNESS": None,
    "HISTORY_SCHEDULE": "off",
    "HISTORY_FEEDS": [],
    "HISTORY_ALERT_WEBHOOK": None,
    "HISTORY_ALERT_APPRISE": None,
    "HISTORY_EMIT": "all",
}


class QuietFormatter(LogFormatter):
    """A download that failed long ago is no news, and a few tracebacks are enough to fix a callback."""

    _errors = 0

    def download_error(self, *args: Any, **kwargs: Any) -> Any:
        return {**super().download_error(*args, **kwargs), "level": logging.DEBUG}

    def spider_error(self, *args: Any, **kwargs: Any) -> Any:
        self._errors += 1
        level = logging.ERROR if self._errors <= TRACEBACKS else logging.DEBUG
        return {**super().spider_error(*args, **kwargs), "level": level}


class StoredFeeds(SitemapMiddleware):
    """An old feed still leads to the pages that nothing links to, but its dates are no news."""

    async def _read(self, response: Response, link_tag: str) -> Feed:
        feed = await run_in_thread(read_feed, response.body, response.url)
        if self._unlinked is not None:
            self._unlinked.add([(url_hash_of(entry.url), entry.url) for entry in feed.entries], link_tag)
        return feed


def go_offline(crawler: Crawler, pipelines: Mapping[str, Choice], silenced: Collection[str]) -> None:
    """Called when the spider and all add-ons have had their say. `silenced` middlewares get no requests."""
    settings, replay = crawler.settings, replay_of(crawler)
    middlewares = _middlewares(settings)
    asked = [path_of(kind) for kind in middlewares if hasattr(kind, "process_request")]
    code = ProjectCode(crawler.spidercls, settings)
    preparing = set(code.own(asked)) - set(silenced)
    guarded = preparing | {path for path, choice in pipelines.items() if choice.handling is Handling.GUARDED}
    packages = {path.partition(".")[0] for path in (*guarded, type(crawler.spider).__module__)}
    guard = Guard(packages, replay.stop) if guarded else None
    if guard and preparing:
        replay.prepare = _Preparer(crawler, guard, preparing)
    if settings.get("JOBDIR") and not hasattr(crawler.spider, "state"):
        crawler.spider.state = {}  # type: ignore[union-attr]
    forced = {
        **{name: False if name.endswith("_ENABLED") else value for name, value in _OFF.items()},
        "DOWNLOADER_MIDDLEWARES": middlewares,
        "SPIDER_MIDDLEWARES": {
            StoredFeeds if load_object(path) is SitemapMiddleware else path: number
            for path, number in settings.getdict("SPIDER_MIDDLEWARES").items()
        },
        "ITEM_PIPELINES": _pipelines(crawler, pipelines, guard, code.pipelines),
        "LOG_FORMATTER": QuietFormatter,
    }
    # Another filter may remember earlier crawls, or share its memory with running ones.
    if not path_of(load_object(settings["DUPEFILTER_CLASS"])).startswith("scrapy."):
        forced["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
    settings.setdict(forced, FORCED)


def numbered(settings: BaseSettings, name: str) -> dict[type, float]:
    """The components that are on, in their order."""
    classes = {load_object(path): number for path, number in settings.getwithbase(name).items()}
    on = {kind: float(number) for kind, number in classes.items() if number is not None}
    return dict(sorted(on.items(), key=lambda entry: entry[1]))


def _middlewares(settings: BaseSettings) -> dict[type, float]:
    """A stored body has been through those beyond CaptureMiddleware, and has yet to pass the others."""
    components = numbered(settings, "DOWNLOADER_MIDDLEWARES")
    capture = components.get(CaptureMiddleware, CaptureMiddleware.PLACE)
    kept = {kind: n for kind, n in components.items() if n < capture and kind is not ManifestMiddleware}
    return {ReplayMiddleware: min(kept.values(), default=0) - 1, **kept}


def _pipelines(
    crawler: Crawler, choices: Mapping[str, Choice], guard: Guard | None, own: Collection[str]
) -> dict[type, float]:
    def stand_in(kind: type) -> type | None:
        if (choice := choices.get(path_of(kind))) is None or choice.handling is Handling.RUN:
            return kind
        assert choice.conduct is not None
        if choice.handling is Handling.STORED:
            return StoredMedia.of(kind, wrote=choice.conduct.wrote)
        if choice.handling is Handling.LEFT_OUT:
            return LeftOut.of(kind, met=choice.conduct.met)
        return (
            Guarded.of(kind, guard=guard, is_own=path_of(kind) in own)
            if choice.handling is Handling.GUARDED
            else None
        )

    order = numbered(crawler.settings, "ITEM_PIPELINES")
    return {placed: number for kind, number in order.items() if (placed := stand_in(kind))}


def without_redis(spider_class: type[Spider], start_urls: list[str]) -> type[Spider]:
    """A scrapy-redis spider would take its start requests from the queue that live workers feed on."""

    async def start(self: Spider) -> AsyncIterator[Request]:
        for url in start_urls:
            yield Request(url, dont_filter=True)

    members = {"start": start, "setup_redis": lambda *_: None, "__module__": spider_class.__module__}
    return type(spider_class.__name__, (spider_class,), members)


def uses_redis(spider_class: type) -> bool:
    return any(base.__module__.startswith("scrapy_redis.") for base in spider_class.__mro__)


class _Preparer:
    """Shows a replayed request to the project's downloader middlewares, which may fill in its meta."""

    def __init__(self, crawler: Crawler, guard: Guard, paths: Collection[str]) -> None:
        self._crawler, self._guard, self._paths = crawler, guard, paths

    @cached_property
    def _methods(self) -> list[tuple[str, Callable[..., Any]]]:
        """The middlewares don't exist until the engine does."""
        return [
            (path, with_spider(middleware.process_request, self._crawler))
            for middleware in _compat.downloader_middlewares(self._crawler)
            if (path := path_of(type(middleware))) in self._paths
        ]

    def __call__(self, request: Request) -> None:
        """The stored answer stands, whatever they return. One that would fetch it itself is stopped."""
        for path, method in self._methods:
            try:
                self._guard.run(path, method, request)
            except IgnoreRequest:
                continue
            except Exception as error:  # it may rely on an extension, or on what only a server has
                self._guard.stop(path, f"it raises {type(error).__name__}")
