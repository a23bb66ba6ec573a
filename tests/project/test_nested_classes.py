"""Helpers on an item class that lies in another's field."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Literal

import attrs
import pydantic
import pytest
import scrapy

import scrapy_history as history
from scrapy_history import History
from scrapy_history.project.declarations import fields_from_setting, item_values, schema_for
from scrapy_history.project.held_classes import describe, held_in, held_of

WANTED = {"sku": "key", "variants.size": "key", "variants.price": "tracked:price"}


class ItemVariant(scrapy.Item):
    size = history.key()
    price = history.tracked("price")


class ItemShirt(scrapy.Item):
    sku = history.key()
    variants: list[ItemVariant] = scrapy.Field()


@dataclass
class DataShirt:
    sku: Annotated[str, history.key()]
    variants: "list[DataVariant] | None"
    similar: list["DataShirt"]
    kind: Literal["DataVariant"]
    maker: "NotImported"  # noqa: F821


@dataclass
class DataVariant:
    size: str = field(metadata=history.key())
    price: str = field(metadata=history.tracked("price"))


@attrs.define
class AttrsVariant:
    size: Annotated[str, history.key()]
    price: Annotated[str, history.tracked("price")]


@attrs.define
class AttrsShirt:
    sku: Annotated[str, history.key()]
    variants: dict[str, AttrsVariant]


class ModelVariant(pydantic.BaseModel):
    size: Annotated[str, history.key()]
    price: Annotated[str, history.tracked("price")]


class ModelShirt(pydantic.BaseModel):
    sku: Annotated[str, history.key()]
    variants: tuple[ModelVariant, ...] = ()


@pytest.mark.parametrize("item_class", [ItemShirt, DataShirt, AttrsShirt, ModelShirt])
def test_an_annotation_leads_to_the_nested_class(item_class):
    assert schema_for(item_class, {}).fields == fields_from_setting(WANTED)


def test_the_setting_overrides_a_nested_helper_or_all_of_them():
    price = fields_from_setting({"variants.price": "overwritten", "other.price": "tracked"})
    assert schema_for(ItemShirt, price).fields == fields_from_setting(
        WANTED | {"variants.price": "overwritten"}
    )
    assert list(schema_for(ItemShirt, fields_from_setting({"variants": "ignored"})).fields) == [
        "sku",
        "variants",
    ]


class Colour(scrapy.Item):
    sizes = scrapy.Field()


@pytest.mark.parametrize("variant", [ItemVariant(size="M"), DataVariant("M", "$1"), AttrsVariant("M", "$1")])
def test_an_item_shows_the_classes_that_no_annotation_names(variant):
    item = {"tags": ["a"], "offer": {"price": 1}, "none": [], "colours": [None, Colour(sizes={"M": variant})]}
    held = dict(held_in(item_values(item), (dict,)))
    assert held == held_of(describe(dict, held)) == {"colours": Colour, "colours.sizes": type(variant)}
    assert list(schema_for(dict, {}, held).fields) == ["colours.sizes.price", "colours.sizes.size"]


SPIDER = """
    import json
    import scrapy
    import scrapy_history as history

    class Variant(scrapy.Item):
        size = history.key()
        price = history.tracked("price")
        token = history.ignored()

    class Shirt(scrapy.Item):
        sku = history.key()
        title = history.tracked()
        variants = scrapy.Field()

    class Shirts(scrapy.Spider):
        name = "s"

        async def start(self):
            yield scrapy.Request(self.settings["SITE"])

        def parse(self, response):
            for shirt in json.loads(response.text):
                yield Shirt(shirt, variants=[Variant(each, token="hush") for each in shirt["variants"]])
"""


def test_a_class_that_a_crawl_found_counts_on_later_nights_and_in_commands(project, site):
    def shirts(**prices):
        variants = [{"size": size, "price": price} for size, price in prices.items()]
        return [{"sku": f"A{n}", "title": "Shirt", "variants": variants if n else []} for n in range(12)]

    project.spider(SPIDER)
    project.settings["SITE"] = site.url("/")
    for night in (shirts(M="$20", XL="$25"), shirts(XL="$15", M="$20"), shirts()):
        site["/"] = json.dumps(night)
        project.crawl("s")
    project.history("rebuild")
    feed = project.write("feed.json", json.dumps(shirts(XL="$25.00", M="$20")))
    project.history("import", feed, "--dataset", "s.Shirt", "--at", "2025-03-01T12:00")
    with History.open(project.store) as past:
        assert {tuple(c.fields) for c in past.changes() if c.kind != "new"} == {("variants[XL].price",)}
        assert "'variants.price' is filled in 0%" in str([run.reasons for run in past.runs() if run.id == 3])
        assert "hush" not in str([item.values for item in past.current()])
        assert [check for check in past.verify() if check.result == "failed"] == []
    assert {row["result"] for row in project.history("backfill", "s")} == {"skipped"}
