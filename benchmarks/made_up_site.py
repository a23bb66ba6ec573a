"""Ten shops that exist only in a download handler, and the worker that crawls them from a shared queue."""

import json
import random
import time
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.exceptions import DontCloseSpider
from scrapy.http import HtmlResponse

HOSTS = 10
LISTED = 100
_IDLE_SECONDS = 4
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices("etaoinshrdlucmfwyp", k=_letters.randint(3, 9))) for _ in range(5000)]
_MENU = "".join(f'<li class="menu-item">{word}</li>' for word in _WORDS[:30])


def has_changed(product, day):
    """A twentieth of the products get a new price each day."""
    return day > 1 and product % 20 == day % 20


def is_gone(product, day):
    return day > 1 and product % 1000 == 999


def _product(number, day):
    pick = random.Random(number)
    price = pick.randint(500, 50_000) + sum(has_changed(number, each) for each in range(day + 1))
    return (
        f"<h1>{' '.join(pick.choices(_WORDS, k=4))}</h1><p class=sku>P{number:07}</p>"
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
            main = "".join(f'<a href="/list/{each}">More</a>' for each in listings)
        elif kind == "list":
            listed = (n for n in range(number * LISTED, (number + 1) * LISTED) if not is_gone(n, day))
            main = "".join(f'<a href="/product/{each}">P{each:07}</a>' for each in listed)
        else:
            main, price = _product(number, day)
            if shop % 2:
                headers["ETag"] = f'"{number}-{price}"'
                if request.headers.get("If-None-Match") == headers["ETag"].encode():
                    return HtmlResponse(request.url, status=304, headers=headers, request=request)
        page = f"<html><title>{host}</title><body><ul>{_MENU}</ul><main>{main}</main></body></html>"
        return HtmlResponse(request.url, headers=headers, body=page.encode(), request=request)


class Worker(scrapy.Spider):
    """Saves its CPU time after each listing, to show whether later pages cost more."""

    name = "worker"

    async def start(self):
        self.progress, self.worked_at = [], time.monotonic()
        self.crawler.signals.connect(self.stay, signals.spider_idle)
        for shop in range(HOSTS):
            yield scrapy.Request(f"http://shop{shop}.invalid/front/0")

    def parse(self, response):
        self.worked_at = time.monotonic()
        yield from response.follow_all(css="a", callback=self.parse_listing)

    def parse_listing(self, response):
        self.progress.append((self.crawler.stats.get_value("item_scraped_count", 0), time.process_time()))
        yield from response.follow_all(css="a", callback=self.parse_product, priority=1)

    def parse_product(self, response):
        self.worked_at = time.monotonic()
        yield {
            "url": response.url,
            "name": response.css("h1::text").get(),
            **{name: response.css(f".{name}::text").get() for name in ("sku", "price", "stock")},
        }

    def stay(self):
        if time.monotonic() - self.worked_at < _IDLE_SECONDS:
            raise DontCloseSpider

    def closed(self, _):
        report = {"items": self.crawler.stats.get_value("item_scraped_count", 0), "progress": self.progress}
        Path(self.report).write_text(json.dumps(report))
