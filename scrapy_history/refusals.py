"""Stopping a crawl before its first request with a message, and no traceback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from twisted.internet import defer
from twisted.logger import ILogObserver

from scrapy_history.errors import HistoryError

logger = logging.getLogger("scrapy_history")


@contextmanager
def told_plainly() -> Iterator[None]:
    """The error still goes to a program that awaits the crawl.

    `scrapy crawl` doesn't, so asyncio or Twisted would log it again as unhandled, with all its frames.
    """
    try:
        yield
    except HistoryError as error:
        logger.error("%s", error)
        _silence(str(error))
        raise


def _silence(message: str) -> None:
    def is_news(error: object) -> bool:
        return not (isinstance(error, HistoryError) and str(error) == message)

    def observe(event: dict[str, Any]) -> None:
        if is_news(getattr(event.get("log_failure"), "value", None)):
            observer(event)

    logging.getLogger("asyncio").addFilter(lambda record: is_news(record.exc_info and record.exc_info[1]))
    # Twisted writes these to standard error itself, whatever Python's logging does.
    observer: Any = defer.log.observer
    defer.log.observer = cast(ILogObserver, observe)
