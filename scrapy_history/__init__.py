"""Versioned items, the pages that prove them, and crawls that cost what changed, for Scrapy.

Names are imported on first use: every `scrapy` command imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scrapy_history import signals as signals

if TYPE_CHECKING:
    from scrapy_history.addon import Addon as Addon
    from scrapy_history.declare import ignored as ignored
    from scrapy_history.declare import key as key
    from scrapy_history.declare import overwritten as overwritten
    from scrapy_history.declare import tracked as tracked
    from scrapy_history.downloadermiddlewares.capture import CaptureMiddleware as CaptureMiddleware
    from scrapy_history.downloadermiddlewares.conditional import (
        ConditionalMiddleware as ConditionalMiddleware,
    )
    from scrapy_history.errors import HistoryError as HistoryError
    from scrapy_history.errors import InputError as InputError
    from scrapy_history.errors import NotFoundError as NotFoundError
    from scrapy_history.errors import StoreError as StoreError
    from scrapy_history.errors import UsageError as UsageError
    from scrapy_history.extension import HistoryExtension as HistoryExtension
    from scrapy_history.history import History as History
    from scrapy_history.pipelines import FingerprintPipeline as FingerprintPipeline
    from scrapy_history.pipelines import HistoryPipeline as HistoryPipeline
    from scrapy_history.pipelines import RawBodyPipeline as RawBodyPipeline
    from scrapy_history.rules.schedule.policies import PageStats as PageStats
    from scrapy_history.rules.schedule.policies import Policy as Policy
    from scrapy_history.selective import due_urls as due_urls
    from scrapy_history.selective import last_complete_run as last_complete_run
    from scrapy_history.skipping.decorator import skip_unchanged as skip_unchanged
    from scrapy_history.spidermiddlewares.sitemaps import SitemapMiddleware as SitemapMiddleware

_MODULES = {
    "Addon": "addon",
    "CaptureMiddleware": "downloadermiddlewares.capture",
    "ConditionalMiddleware": "downloadermiddlewares.conditional",
    "FingerprintPipeline": "pipelines",
    "History": "history",
    "HistoryError": "errors",
    "HistoryExtension": "extension",
    "HistoryPipeline": "pipelines",
    "InputError": "errors",
    "NotFoundError": "errors",
    "PageStats": "rules.schedule.policies",
    "Policy": "rules.schedule.policies",
    "RawBodyPipeline": "pipelines",
    "SitemapMiddleware": "spidermiddlewares.sitemaps",
    "StoreError": "errors",
    "UsageError": "errors",
    "due_urls": "selective",
    "ignored": "declare",
    "key": "declare",
    "last_complete_run": "selective",
    "overwritten": "declare",
    "skip_unchanged": "skipping.decorator",
    "tracked": "declare",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
