"""The benchmarks' side of a crawl: the spider for the Python docs, and the probes."""

import json
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import scrapy
from scrapy import signals

_BEGAN = datetime.now(UTC)


class Docs(scrapy.Spider):
    """One listing links to every page. Nothing else is followed, which would only pad bare Scrapy's time."""

    name = "docs"

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_page)

    def parse_page(self, response):
        yield {
            "url": response.url,
            "title": response.css("title::text").get(),
            "heading": response.css("h1::text").get(),
            "sections": response.css("h2::text").getall(),
            "summary": response.css("div.body p::text").get(),
        }


class SkippingDocs(Docs):
    name = "skipping_docs"

    @classmethod
    def update_settings(cls, settings):
        # Decorated here, so that bare Scrapy's crawl doesn't import the add-on.
        from scrapy_history import skip_unchanged

        cls.parse_page = skip_unchanged(Docs.parse_page)
        super().update_settings(settings)


class Files(Docs):
    name = "files"

    def parse_page(self, response):
        yield {"url": response.url, "size": len(response.body)}


class Polling(scrapy.Spider):
    """Asks for each of the shop's products again as soon as it has read it, as an endless crawl does."""

    name = "polling"

    async def start(self):
        for number in range(1, self.settings.getint("POLLED_PAGES") + 1):
            yield scrapy.Request(f"{self.url}/product/P{number:06}", dont_filter=True)

    def parse(self, response):
        yield {"url": response.url, "price": response.css(".price .now::text").get()}
        if response.meta["depth"] + 1 < self.settings.getint("POLLS"):
            yield scrapy.Request(response.url, dont_filter=True)


def fast_clock():
    """An hour passes in 15 seconds, so that a crawl of minutes is settled as one of a day would be."""
    return _BEGAN + 240 * (datetime.now(UTC) - _BEGAN)


class Probe:
    """Saves the crawl's counts. With PROBE_REACTOR, also the add-on's longest hold of the reactor."""

    def __init__(self, crawler):
        self.crawler = crawler
        self.longest = 0.0
        crawler.signals.connect(self.save, signals.engine_stopped)
        if crawler.settings.getbool("PROBE_REACTOR"):
            crawler.signals.connect(self.watch, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def watch(self):
        threading.Thread(target=self._sample, args=[threading.get_ident()], daemon=True).start()

    def _sample(self, reactor):
        """A hold lasts while one and the same call into the add-on is running in the reactor's thread."""
        call, began = None, 0.0
        while True:
            time.sleep(0.002)
            frame, ours = sys._current_frames().get(reactor), None
            while frame is not None and not (module := frame.f_globals.get("__name__", "")).startswith(
                ("scrapy.core", "scrapy.utils.defer", "scrapy.utils.asyncgen", "twisted.", "asyncio.")
            ):
                ours = frame if module.startswith("scrapy_history") else ours
                frame = frame.f_back
            if ours is None or ours is not call:
                call, began = ours, time.perf_counter()
            else:
                self.longest = max(self.longest, time.perf_counter() - began)

    def save(self):
        stats = self.crawler.stats
        counts = {"items": "item_scraped_count", "bytes": "downloader/response_bytes"}
        found = {name: stats.get_value(stat, 0) for name, stat in counts.items()} | {"held": self.longest}
        Path(self.crawler.settings["PROBE_FILE"]).write_text(json.dumps(found))
