"""The one line in settings.py."""

import inspect
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_history.downloadermiddlewares.capture import CaptureMiddleware
from scrapy_history.downloadermiddlewares.conditional import ConditionalMiddleware
from scrapy_history.downloadermiddlewares.manifest import ManifestMiddleware
from scrapy_history.extension import HistoryExtension
from scrapy_history.pipelines import FingerprintPipeline, HistoryPipeline, RawBodyPipeline
from scrapy_history.refusals import told_plainly
from scrapy_history.settings import Reader
from scrapy_history.skipping.skipper import OutputsMiddleware
from scrapy_history.spidermiddlewares.lineage import CallbackMiddleware, LineageMiddleware
from scrapy_history.spidermiddlewares.sitemaps import SitemapMiddleware

# These open the real spider to look at it, which must not become a run.
_INERT_COMMANDS = {
    f"scrapy.commands.{name}" for name in ("shell", "fetch", "view", "parse", "check", "bench")
}


class Addon:
    def update_settings(self, settings: BaseSettings) -> None:
        with told_plainly():
            enabled = Reader(settings).flag("HISTORY_ENABLED")
        if not enabled or _in_inert_command():
            settings.set("HISTORY_ENABLED", False, "cmdline")
            raise NotConfigured
        place = settings.setdefault_in_component_priority_dict
        place("EXTENSIONS", HistoryExtension, 0)

        # After decompression (590), and between redirects (600) and the downloader's stats (850).
        place("DOWNLOADER_MIDDLEWARES", CaptureMiddleware, 584)
        place("DOWNLOADER_MIDDLEWARES", ConditionalMiddleware, _before_zyte(settings) or 840)
        place("DOWNLOADER_MIDDLEWARES", OutputsMiddleware, _span(settings, "DOWNLOADER_MIDDLEWARES")[0])
        place("DOWNLOADER_MIDDLEWARES", ManifestMiddleware, _span(settings, "DOWNLOADER_MIDDLEWARES")[0])

        outermost, innermost = _span(settings, "SPIDER_MIDDLEWARES")
        place("SPIDER_MIDDLEWARES", LineageMiddleware, outermost - 1)
        place("SPIDER_MIDDLEWARES", SitemapMiddleware, outermost)
        place("SPIDER_MIDDLEWARES", CallbackMiddleware, innermost)

        first, last = _span(settings, "ITEM_PIPELINES")
        chosen = _numbers(settings, "ITEM_PIPELINES").get(HistoryPipeline)
        place("ITEM_PIPELINES", RawBodyPipeline, first)
        # Where the user has numbered HistoryPipeline, nothing may come between the two.
        place("ITEM_PIPELINES", FingerprintPipeline, last if chosen is None else chosen - 0.5)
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


def _span(settings: BaseSettings, name: str) -> tuple[int, int]:
    """A number below all of the project's components, and one above them."""
    numbers = [0, 1000, *(n for n in settings.getdict(name).values() if isinstance(n, int | float))]
    return int(min(numbers)) - 1, int(max(numbers)) + 1


def _in_inert_command() -> bool:
    """Scrapy tells add-ons nothing of the command, and takes its name out of sys.argv."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        command = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(command, ScrapyCommand):
            return any(kind.__module__ in _INERT_COMMANDS for kind in type(command).__mro__)
    return False
