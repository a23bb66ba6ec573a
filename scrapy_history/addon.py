"""The one line in settings.py, and the map of the components that it places.

A response passes the downloader middlewares from high numbers to low, and a callback's output passes the
spider middlewares likewise. An item passes the pipelines from low to high.
"""

from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_history import _compat
from scrapy_history.downloadermiddlewares.capture import CaptureMiddleware
from scrapy_history.downloadermiddlewares.conditional import ConditionalMiddleware
from scrapy_history.downloadermiddlewares.manifest import ManifestMiddleware
from scrapy_history.downloadermiddlewares.outputs import OutputsMiddleware
from scrapy_history.extension import HistoryExtension, without_traceback
from scrapy_history.pipelines import FingerprintPipeline, HistoryPipeline, RawBodyPipeline
from scrapy_history.settings import Reader
from scrapy_history.spidermiddlewares.lineage import CallbackMiddleware, LineageMiddleware
from scrapy_history.spidermiddlewares.sitemaps import SitemapMiddleware


class Addon:
    def update_settings(self, settings: BaseSettings) -> None:
        with without_traceback():
            enabled = Reader(settings).flag("HISTORY_ENABLED")
        if not enabled or _compat.in_inspecting_command():
            settings.set("HISTORY_ENABLED", False, "cmdline")
            raise NotConfigured
        # The project's own number, or None, wins.
        place = settings.setdefault_in_component_priority_dict

        # Opens the run, and settles it into history when the spider closes.
        place("EXTENSIONS", HistoryExtension, 0)

        # Sends validators, and answers a 304 or a page that is not due from the store. It lies between
        # redirects (600) and the downloader's stats (850).
        place("DOWNLOADER_MIDDLEWARES", ConditionalMiddleware, _before_zyte(settings) or 840)
        # Takes the body, after decompression (590).
        place("DOWNLOADER_MIDDLEWARES", CaptureMiddleware, CaptureMiddleware.PLACE)
        # Loads what `skip_unchanged` callbacks gave the last time.
        place("DOWNLOADER_MIDDLEWARES", OutputsMiddleware, _below_all(settings, "DOWNLOADER_MIDDLEWARES"))
        # Notes each request and its final answer, and lets that answer's body into the store.
        place("DOWNLOADER_MIDDLEWARES", ManifestMiddleware, _below_all(settings, "DOWNLOADER_MIDDLEWARES"))

        # Notes what the spider gave each request and each callback.
        place("SPIDER_MIDDLEWARES", CallbackMiddleware, _above_all(settings, "SPIDER_MIDDLEWARES"))
        # Reads sitemaps and feeds, and puts new and changed pages first.
        outermost = _below_all(settings, "SPIDER_MIDDLEWARES")
        place("SPIDER_MIDDLEWARES", SitemapMiddleware, outermost)
        # Notes the items and links of each page.
        place("SPIDER_MIDDLEWARES", LineageMiddleware, outermost - 1)

        first, last = _below_all(settings, "ITEM_PIPELINES"), _above_all(settings, "ITEM_PIPELINES")
        chosen = _numbers(settings, "ITEM_PIPELINES").get(HistoryPipeline)
        # Binds the item to its page, before the project's pipelines.
        place("ITEM_PIPELINES", RawBodyPipeline, first)
        # Takes its values after them, or just before HistoryPipeline where the project has numbered that.
        place("ITEM_PIPELINES", FingerprintPipeline, last if chosen is None else chosen - 0.5)
        # Adds those values to the run's snapshot, and applies HISTORY_EMIT.
        place("ITEM_PIPELINES", HistoryPipeline, last + 1)


def _numbers(settings: BaseSettings, name: str) -> dict[type, Any]:
    return {load_object(path): n for path, n in settings.getdict(name).items() if n is not None}


def _before_zyte(settings: BaseSettings) -> int | None:
    """scrapy-zyte-api counts every request that reaches its middleware, so a replay must come first."""
    if not settings.getint("ZYTE_API_MAX_REQUESTS"):
        return None
    numbers = _numbers(settings, "DOWNLOADER_MIDDLEWARES")
    own = next(
        (n for kind, n in numbers.items() if kind.__name__ == "ScrapyZyteAPIDownloaderMiddleware"), 633
    )
    return int(own) - 1 if 601 < own <= 840 else None


def _taken(settings: BaseSettings, name: str) -> list[float]:
    """Scrapy's own lie between 0 and 1000."""
    return [0, 1000, *(n for n in settings.getdict(name).values() if isinstance(n, int | float))]


def _below_all(settings: BaseSettings, name: str) -> int:
    return int(min(_taken(settings, name))) - 1


def _above_all(settings: BaseSettings, name: str) -> int:
    return int(max(_taken(settings, name))) + 1
