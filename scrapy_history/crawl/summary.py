"""What a crawl says at its end, in the log and in Scrapy's stats."""

import logging

from scrapy.utils.asyncio import run_in_thread

from scrapy_history.crawl.session import Session


async def summarise(session: Session) -> None:
    counts = session.counts
    session.log(logging.INFO, "History: %s", dict(counts))
