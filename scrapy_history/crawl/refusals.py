"""Stopping a crawl before its first request with a message, and no traceback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_history.errors import HistoryError

logger = logging.getLogger("scrapy_history")

_told: set[str] = set()


@contextmanager
def told_plainly() -> Iterator[None]:
    """The error still goes to a program that awaits the crawl.

    `scrapy crawl` doesn't, so asyncio or Twisted would log it again as unhandled, with all its frames.
    """
    try:
        yield
    except HistoryError as error:
        logger.error("%s", error)
        _told.add(str(error))
        for name in ("asyncio", "twisted"):
            logging.getLogger(name).addFilter(_is_news)
        raise


def _is_news(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, HistoryError) and str(error) in _told)
