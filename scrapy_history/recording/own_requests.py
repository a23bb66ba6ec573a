"""Downloads of the add-on's own. They pass the project's middlewares, and reach no callback or feed."""

from collections.abc import Coroutine, Iterable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import DeferredList

from scrapy_history import _compat
from scrapy_history.recording.visits import calling

AT_ONCE = 4
_TIMEOUT = 60.0


async def download(crawler: Crawler, url: str, meta: dict[str, Any], **options: Any) -> Response:
    assert crawler.engine is not None
    limits = {
        "download_timeout": min(_TIMEOUT, crawler.settings.getfloat("DOWNLOAD_TIMEOUT") or _TIMEOUT),
        "max_retry_times": min(1, crawler.settings.getint("RETRY_TIMES")),
        "give_up_log_level": "DEBUG",
    }
    # CLOSESPIDER_PAGECOUNT counts every response, and is meant for the spider's.
    _compat.add_to_page_count(crawler, -1)
    calling.set(None)
    try:
        return await crawler.engine.download_async(Request(url, NO_CALLBACK, meta=meta | limits, **options))
    except Exception:
        _compat.add_to_page_count(crawler, 1)
        raise


async def together(downloads: Iterable[Coroutine[Any, Any, None]]) -> None:
    await maybe_deferred_to_future(DeferredList([deferred_from_coro(each) for each in downloads]))
