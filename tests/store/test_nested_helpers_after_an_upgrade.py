"""Helpers on nested classes did nothing in release 0.1.0. That they count now is no news, and hides none.

Run as a module on that release's code, this adds its store to tests/stores/.
"""

import json

from scrapy_history import History
from tests.store.test_released_stores import add_store
from tests.support.released import unpack_store

NAME = "format-1-nested"
SPIDER = """
import scrapy
import scrapy_history as history

class Variant(scrapy.Item):
    size = history.key()
    price = history.tracked("price")

class Seller(scrapy.Item):
    id = history.key()
    rating = history.tracked()

class Contact(scrapy.Item):
    town = scrapy.Field()
    phone = history.ignored()

class Shirt(scrapy.Item):
    sku = history.key()
    title = scrapy.Field()
    price = scrapy.Field()
    variants = scrapy.Field()
    seller = scrapy.Field()
    stores = scrapy.Field()

class Shirts(scrapy.Spider):
    name = "shirts"

    async def start(self):
        yield scrapy.Request(self.settings["SHOP_URL"] + self.name)

    def parse(self, response):
        for row in response.json():
            yield Shirt(
                row,
                variants=[Variant(size=size, price=price) for size, price in row["variants"].items()],
                seller=Seller(id=7, rating=5),
                stores={"north": Contact(town="Leeds", phone="0113 496 0000")},
            )
"""


def crawl(project, site, day, **news):
    project.spider(SPIDER)
    project.settings |= {"SHOP_URL": site.url(), "HISTORY_SCOPE": "*"}
    usual = {"title": "Shirt", "price": "$20", "variants": {"M": "$20", "XL": "$25"}}
    shirts = dict.fromkeys("ABCD", usual) | {"plain": usual | {"variants": {}}}
    site["/shirts"] = [{"sku": sku} | shirt | news.get(sku, {}) for sku, shirt in shirts.items()]
    return project.crawl("shirts", day)


def changes(store):
    with History.open(store) as history:
        assert [check for check in history.verify() if check.result == "failed"] == []
        return [(each.key, list(each.fields)) for each in history.changes()]


def test_an_upgrade_tells_nothing_and_the_outer_fields_stay_tracked(project, site, tmp_path):
    project.store = tmp_path / "store"
    unpack_store(NAME, project.store, tmp_path)
    before, digests = changes(project.store), []
    site["/hook"] = lambda request: digests.append(json.loads(request.body)) or "thanks"
    project.settings |= {"HISTORY_ALERT_WEBHOOK": site.url("/hook"), "HISTORY_EMIT": "changed"}
    project.settings["HISTORY_ALERTS"] = ["new", "changed", "removed"]

    quiet = crawl(project, site, 3)
    assert (changes(project.store), digests) == (before, [])
    assert "changed its type" not in quiet.log

    news = {"A": {"title": "Top"}, "B": {"price": "$9"}, "C": {"variants": {"XL": "$15", "M": "$20"}}}
    assert sorted(item["sku"] for item in crawl(project, site, 4, **news).items) == ["A", "B", "C"]
    assert sorted(changes(project.store)[len(before) :]) == [
        ("A", ["title"]),
        ("B", ["price"]),
        ("C", ["variants[XL].price"]),
    ]


if __name__ == "__main__":
    add_store(NAME, lambda project, shop: [crawl(project, shop.site, day) for day in (1, 2)])
