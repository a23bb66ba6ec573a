"""A crawl pays for price-parser and Babel only when a value needs them."""

SPIDER = """
import atexit
import sys
import scrapy
import scrapy_history as history

class Declared(scrapy.Item):
    sku = history.key()
    price = history.tracked("price")
    listed = history.tracked("date")

class Plain(scrapy.Spider):
    name = "plain"
    start_urls = ["data:,"]

    def parse(self, response):
        for n, price in enumerate(["$1,299.00", "18,50 €", "Sold out", 5] * 5, 1):
            values = {"sku": f"Model {n}", "price": price, "listed": f"{n} May 2024"}
            yield Declared(values)
            yield values | {"title": f"{n} Kings 2021"}

    def closed(self, reason):
        atexit.register(lambda: print(sorted({"price_parser", "babel", "lxml"} & sys.modules.keys())))
"""


def test_plain_prices_and_dates_need_no_library(project):
    project.spider(SPIDER)
    crawl = project.crawl("plain", fresh=True)
    assert (len(crawl.items), crawl.stdout.strip()) == (40, "['lxml']")
