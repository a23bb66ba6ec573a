"""Versioned items, the pages that prove them, and crawls that cost what changed, for Scrapy.

Names are imported on first use: every `scrapy` command imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scrapy_history import signals as signals

if TYPE_CHECKING:
    from scrapy_history.crawl.addon import Addon as Addon
    from scrapy_history.crawl.capture import CaptureMiddleware as CaptureMiddleware
    from scrapy_history.crawl.conditional import ConditionalMiddleware as ConditionalMiddleware
    from scrapy_history.crawl.extension import HistoryExtension as HistoryExtension
    from scrapy_history.crawl.pipelines import FingerprintPipeline as FingerprintPipeline
    from scrapy_history.crawl.pipelines import HistoryPipeline as HistoryPipeline
    from scrapy_history.crawl.pipelines import RawBodyPipeline as RawBodyPipeline
    from scrapy_history.crawl.selective import due_urls as due_urls
    from scrapy_history.crawl.selective import last_complete_run as last_complete_run
    from scrapy_history.crawl.sitemaps import SitemapMiddleware as SitemapMiddleware
    from scrapy_history.crawl.skipping.decorator import skip_unchanged as skip_unchanged
    from scrapy_history.declare import ignored as ignored
    from scrapy_history.declare import key as key
    from scrapy_history.declare import overwritten as overwritten
    from scrapy_history.declare import tracked as tracked
    from scrapy_history.errors import HistoryError as HistoryError
    from scrapy_history.history import History as History
    from scrapy_history.rules.policies import PageStats as PageStats
    from scrapy_history.rules.policies import Policy as Policy

_MODULES = {
    "Addon": "crawl.addon",
    "CaptureMiddleware": "crawl.capture",
    "ConditionalMiddleware": "crawl.conditional",
    "FingerprintPipeline": "crawl.pipelines",
    "History": "history",
    "HistoryError": "errors",
    "HistoryExtension": "crawl.extension",
    "HistoryPipeline": "crawl.pipelines",
    "PageStats": "rules.policies",
    "Policy": "rules.policies",
    "RawBodyPipeline": "crawl.pipelines",
    "SitemapMiddleware": "crawl.sitemaps",
    "due_urls": "crawl.selective",
    "ignored": "declare",
    "key": "declare",
    "last_complete_run": "crawl.selective",
    "overwritten": "declare",
    "skip_unchanged": "crawl.skipping.decorator",
    "tracked": "declare",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
