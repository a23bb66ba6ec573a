"""Ten shops that exist only in a download handler, and the worker that crawls them from a shared queue."""

import json
import random
import re
import time
from pathlib import Path
from typing import ClassVar

import scrapy
from scrapy import signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.exceptions import DontCloseSpider
from scrapy.http import HtmlResponse

HOSTS = 10
LISTED = 100
_IDLE_SECONDS = 10
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshrdlucmfwyp", k=_letters.randint(3, 9))) for _ in range(5000)]
_MENU = "".join(f'<li class="menu-item">{word}</li>' for word in _WORDS[:30])
_FIELD = re.compile(r"<p class=(\w+)>([^<]*)")
_LINK = re.compile(r'href="([^"]*)')


def has_changed(product, day):
    """A twentieth of the products get a new price each day."""
    return day > 1 and product % 20 == day % 20


def is_gone(product, day):
    return day > 1 and product % 1000 == 999


def _product(number, day):
    pick = random.Random(number)
    price = pick.randint(500, 50_000) + sum(has_changed(number, each) for each in range(day + 1))
    return (
        f"<p class=name>{' '.join(pick.choices(_WORDS, k=4))}</p><p class=sku>P{number:07}</p>"
        f"<p class=price>${price / 100:.2f}</p><p class=stock>In stock</p>"
        f"<div class=about>{' '.join(pick.choices(_WORDS, k=60))}</div>"
    ), price


class Shops(BaseDownloadHandler):
    """Each shop's front page links to its listings, and those to products. Every other shop sends ETags."""

    async def download_request(self, request):
        day, products = map(self.crawler.settings.getint, ("SHOPS_DAY", "SHOPS_PRODUCTS"))
        _, _, host, kind, number = request.url.split("/")
        shop, number, headers = int(host[4]), int(number), {"Content-Type": "text/html; charset=utf-8"}
        if kind == "front":
            listings = range(shop, products // LISTED, HOSTS)
            main = "".join(f'<a href="http://{host}/list/{each}">More</a>' for each in listings)
        elif kind == "list":
            listed = (n for n in range(number * LISTED, (number + 1) * LISTED) if not is_gone(n, day))
            main = "".join(f'<a href="http://{host}/product/{each}">P{each:07}</a>' for each in listed)
        else:
            main, price = _product(number, day)
            if shop % 2:
                headers["ETag"] = f'"{number}-{price}"'
                if request.headers.get("If-None-Match") == headers["ETag"].encode():
                    return HtmlResponse(request.url, status=304, headers=headers, request=request)
        page = f"<html><title>{host}</title><body><ul>{_MENU}</ul><main>{main}</main></body></html>"
        return HtmlResponse(request.url, headers=headers, body=page.encode(), request=request)


class Worker(scrapy.Spider):
    """Saves its CPU time as it goes, to show whether later pages cost more.

    It does as little as a spider can, so that a million pages take minutes.
    """

    name = "worker"
    custom_settings: ClassVar = {
        "CONCURRENT_ITEMS": 1,
        **{f"{part}_ENABLED": False for part in ("COOKIES", "HTTPPROXY", "METAREFRESH", "REFERER")},
        "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.LifoQueue",
    }

    async def start(self):
        self.scraped, self.progress, self.worked_at = 0, [], time.monotonic()
        self.crawler.signals.connect(self.stay, signals.spider_idle)
        for shop in range(HOSTS):
            yield scrapy.Request(f"http://shop{shop}.invalid/front/0")

    def parse(self, response):
        self.worked_at = time.monotonic()
        return [scrapy.Request(url, self.parse_listing) for url in _LINK.findall(response.text)]

    def parse_listing(self, response):
        return [scrapy.Request(url, self.parse_product) for url in _LINK.findall(response.text)]

    def parse_product(self, response):
        self.worked_at = time.monotonic()
        self.scraped += 1
        if self.scraped % LISTED == 0:
            self.progress.append((self.scraped, time.process_time()))
        yield {"url": response.url, **dict(_FIELD.findall(response.text))}

    def stay(self):
        if time.monotonic() - self.worked_at < _IDLE_SECONDS:
            raise DontCloseSpider

    def closed(self, _):
        report = {"items": self.crawler.stats.get_value("item_scraped_count", 0), "progress": self.progress}
        Path(self.report).write_text(json.dumps(report))
