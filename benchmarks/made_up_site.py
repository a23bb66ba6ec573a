"""Ten shops that exist only in a download handler, and the worker that crawls them from a shared queue."""

import json
import random
import re
import time
from pathlib import Path
from typing import ClassVar

import scrapy
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.http import HtmlResponse
from scrapy_redis.spiders import RedisSpider

HOSTS = 10
LISTED = 100
QUEUE = "listings"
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


def listings(products):
    return [f"http://shop{number % HOSTS}.invalid/list/{number}" for number in range(products // LISTED)]


def _product(number, day):
    pick = random.Random(number)
    price = pick.randint(500, 50_000) + sum(has_changed(number, each) for each in range(day + 1))
    return (
        f"<p class=name>{' '.join(pick.choices(_WORDS, k=4))}</p><p class=sku>P{number:07}</p>"
        f"<p class=price>${price / 100:.2f}</p><p class=stock>In stock</p>"
        f"<div class=about>{' '.join(pick.choices(_WORDS, k=60))}</div>"
    ), price


class Shops(BaseDownloadHandler):
    """Listings link to products. Every other shop sends ETags."""

    async def download_request(self, request):
        day = self.crawler.settings.getint("SHOPS_DAY")
        _, _, host, kind, number = request.url.split("/")
        shop, number, headers = int(host[4]), int(number), {"Content-Type": "text/html; charset=utf-8"}
        if kind == "list":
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


class Worker(RedisSpider):
    """Takes listings from the queue, and saves its CPU time as it goes, to show if later pages cost more.

    It does as little as a spider can, and keeps no set of seen requests, so that what grows is the add-on's.
    """

    name = "worker"
    redis_key = QUEUE
    redis_batch_size = 4
    max_idle_time = 1
    custom_settings: ClassVar = {
        "CONCURRENT_ITEMS": 1,
        "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
        **{f"{part}_ENABLED": False for part in ("COOKIES", "HTTPPROXY", "METAREFRESH", "REFERER")},
    }

    async def start(self):
        self.scraped, self.progress = 0, []
        for request in self.next_requests():
            yield request

    def make_request_from_data(self, data):
        return scrapy.Request(data.decode())

    def parse(self, response):
        return [scrapy.Request(url, self.parse_product) for url in _LINK.findall(response.text)]

    def parse_product(self, response):
        self.scraped += 1
        if self.scraped % LISTED == 0:
            self.progress.append((self.scraped, time.process_time()))
        yield {"url": response.url, **dict(_FIELD.findall(response.text))}

    def closed(self, _):
        Path(self.report).write_text(json.dumps({"items": self.scraped, "progress": self.progress}))
