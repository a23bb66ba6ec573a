"""What opens a version, and what each one can prove."""

import hashlib
import itertools

import pytest

from scrapy_history import History
from tests.support.project import day_of
from tests.support.story import current, news, verdicts, versions


@pytest.mark.core
def test_the_walk_through(project, shop, store_address):
    project.crawl("shop", 1)
    shop["A1"].price = "18.00"
    project.crawl("shop", 2)
    project.crawl("shop", 3)
    product = shop.pop("A1")
    project.crawl("shop", 4)
    assert day_of(current(project)["A1"].missing_since) == 4
    project.crawl("shop", 5)
    assert "A1" not in current(project)
    shop["A1"] = product
    project.crawl("shop", 6)

    assert versions(project, "A1") == [("new", 1, 2), ("changed", 2, 4), ("reappeared", 6, None)]
    assert news(project) == [("changed", "A1", 2), ("reappeared", "A1", 6), ("removed", "A1", 4)]
    log = project.history("log", "A1")
    assert [(day_of(row["window_from"]), row["removed"]) for row in log] == [
        (None, False),
        (1, True),
        (5, False),
    ]
    item = current(project)["A1"]
    assert (day_of(item.first_seen), day_of(item.last_seen), item.missing_since) == (1, 6, None)


def test_the_twist(project, shop):
    project.crawl("shop", 3)
    product = shop.pop("A1")
    for name in ("B1", "B2", "B3", "B4"):
        shop[name].listed = False
    project.crawl("shop", 4)
    for each in shop.values():
        each.listed = True
    project.crawl("shop", 5)
    shop["A1"] = product
    project.crawl("shop", 6)

    assert verdicts(project) == ["complete", "partial", "complete", "complete"]
    assert news(project) == []


def test_a_rotating_token_opens_no_version_and_one_cent_does(project, shop, site):
    tokens, render = itertools.count(), site["/product/A1"]
    site["/product/A1"] = lambda request: render(request) + f'<input name="csrf" value="{next(tokens)}">'
    project.crawl("shop")
    shop["A2"].viewers, shop["A3"].title, shop["A4"].price = 7, "Renamed", "20"
    again = project.crawl("shop")

    assert news(project) == []
    assert current(project)["A3"].values == {
        "sku": "A3",
        "price": "20.00",
        "stock": "in stock",
        "title": "Renamed",
    }
    assert "0 new, 0 changed, 12 unchanged" in again.log

    shop["A1"].price = "20.01"
    cent = project.crawl("shop")

    assert news(project) == [("changed", "A1", 3)]
    assert (cent.stats["history/changed"], cent.stats["history/not_modified"]) == (1, 16)
    row = project.history("log", "A1")[-1]
    body = project.command("raw", row["body_sha256"]).output
    assert b"20.01" in body
    assert (hashlib.sha256(body).hexdigest(), row["url"]) == (row["body_sha256"], site.url("/product/A1"))


LISTING_PRICE = """
import scrapy

class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        yield response.follow("/a", self.detail, cb_kwargs={"price": response.css("b::text").get()})

    def detail(self, response, price):
        yield {"price": price}
"""


def test_a_listings_new_price_is_no_correction_even_after_a_deploy(project, site):
    project.spider(LISTING_PRICE.replace("SITE", site.url("")))
    site["/a"] = "The same page"
    for price, extractor in [("1", "old"), ("2", "old"), ("3", "new")]:
        site["/"] = f"<b>{price}</b>"
        project.crawl("s", settings={"HISTORY_EXTRACTOR_VERSION": extractor})

    assert versions(project, site.url("/a")) == [("new", 1, 2), ("changed", 2, 3), ("uncertain", 3, None)]


def test_a_parser_fix_corrects_values_and_keeps_dates(project, shop):
    project.edit("bot/spiders/shop.py", '".price::text"', '".list_price::text"')
    project.crawl("shop")
    project.edit("bot/spiders/shop.py", '".list_price::text"', '".price::text"')
    shop["B1"].stock = "sold out"
    project.crawl("shop")

    assert versions(project, "A1") == [("new", 1, None)]
    assert versions(project, "B1") == [("new", 1, 2), ("uncertain", 2, None)]
    assert current(project)["A1"].values["price"] == "20.00"
    corrected = [row for row in project.history("changes") if row["kind"] == "corrected"]
    price = {"old": "99.00", "new": "20.00", "difference": -79, "percent": pytest.approx(-7900 / 99)}
    assert [row["fields"] for row in corrected] == [{"price": price}] * 11


def test_with_nothing_declared_the_log_names_the_key_and_suggest_can_be_pasted(project, site):
    project.spider(f"""
        import scrapy

        class S(scrapy.Spider):
            name = "s"
            start_urls = ["{site.url("/")}"]

            def parse(self, response):
                yield from response.json()
    """)
    site["/"] = [{"text": f"Quote {n}", "author": "Anon"} for n in range(12)]
    first = project.crawl("s")
    site["/"].append({"text": "Quote 12", "author": "Anon"})
    project.crawl("s")

    assert "so the key is 'text'" in first.log
    assert (verdicts(project), len(current(project)), news(project)) == (["complete"] * 2, 13, [])

    project.add_settings(project.command("suggest").stdout)
    assert project.command("rebuild").exit_code == 0
    site["/"][3]["author"] = "Known"
    project.crawl("s")
    assert news(project) == [("changed", "Quote 3", 3)]
    rows = [(row["field"], row["role"], row["declared"]) for row in project.history("suggest")]
    assert rows == [("text", "key", True), ("author", "tracked", True)]
    assert "HISTORY_SCHEDULE" not in project.command("status").stdout, "its only page is always asked for"


ITEM_TYPES = """
import dataclasses
from typing import Annotated

import attrs, pydantic, scrapy
from itemloaders.processors import TakeFirst
from scrapy.loader import ItemLoader

import scrapy_history as history

class Loaded(scrapy.Item):
    sku = history.key(output_processor=TakeFirst())
    price = history.tracked("price")
    note = history.ignored()

@dataclasses.dataclass
class Data:
    sku: Annotated[str, history.key()]
    price: str = dataclasses.field(metadata=history.tracked("price"))
    note: Annotated[str, history.ignored()]

@attrs.define
class Attrs:
    sku: str = attrs.field(metadata=history.key())
    price: str = attrs.field(metadata=history.tracked("price"))
    note: str = attrs.field(metadata=history.ignored())

class Model(pydantic.BaseModel):
    sku: Annotated[str, history.key()]
    price: Annotated[str, history.tracked("price")]
    note: Annotated[str, history.ignored()]

class AsDict:
    async def process_item(self, item):
        from itemadapter import ItemAdapter
        return ItemAdapter(item).asdict()

class S(scrapy.Spider):
    name = "s"

    async def start(self):
        yield scrapy.Request(self.settings["URL"])
        yield Data("from start", "1", "")

    def parse(self, response):
        values = response.json()
        loader = ItemLoader(Loaded())
        loader.add_value(None, values)
        for item in (loader.load_item(), Data(**values), Attrs(**values), Model(**values)):
            yield item
"""


@pytest.mark.core
def test_every_item_type_even_when_a_pipeline_makes_dicts_of_them(project, site):
    project.spider(ITEM_TYPES)
    project.settings |= {"URL": site.url("/"), "ITEM_PIPELINES": {"bot.spiders.spider.AsDict": 300}}
    for price in ("$20.00", "USD 20", "$19.99"):
        site["/"] = {"sku": "A", "price": price, "note": price}
        project.crawl("s")

    for dataset in ("s.Loaded", "s.Data", "s.Attrs", "s.Model"):
        assert versions(project, "A", dataset=dataset) == [("new", 1, 3), ("changed", 3, None)]
        assert set(current(project, dataset=dataset)["A"].values) == {"sku", "price"}
    assert day_of(current(project, dataset="s.Data")["from start"].last_seen) == 3


ODD = """
import scrapy

class Custom:
    def __init__(self):
        self.size = 3

def nested(depth):
    return [nested(depth - 1)] if depth else 0

class S(scrapy.Spider):
    name = "s"

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def parse(self, response):
        odd = [b"\\xff\\x00", float("nan"), "a\\x00b", "\\ud800", 10**400, Custom(), nested(150), "x" * 2**25]
        for number, value in enumerate(odd):
            yield {"id": number, "value": value}
        yield {"id": "\\x00\\udfff", "value": "odd key"}
"""


def test_odd_values_are_recorded_and_oversize_items_still_reach_the_feed(project, site, store_address):
    project.spider(ODD)
    site["/"] = "page"
    # Scrapy's own JSON exporter can't write most of these.
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"id": "key"}}
    project.settings["FEED_EXPORTERS"] = {"jsonlines": "scrapy.exporters.PickleItemExporter"}
    project.crawl("s")
    result = project.crawl("s")

    assert (result.stats["item_scraped_count"], result.stats["history/items_not_recorded"]) == (9, 2)
    assert sum("not recorded" in warning for warning in result.warnings) == 2
    values = {key: item.values["value"] for key, item in current(project).items()}
    assert [values[key] for key in "0234"] == [b"\xff\x00", "a\x00b", "\ud800", 10**400]
    assert (len(values), news(project), len(project.history("current"))) == (7, [], 7)
    with History.open(project.store) as history:
        assert [run.verdict for run in history.runs()] == ["complete"] * 2
