"""Helpers on an item class that lies in another's field."""

import json
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import attrs
import pydantic
import pytest
import scrapy

import scrapy_history as history
from scrapy_history import History
from scrapy_history.project.declarations import fields_from_setting, item_values, schema_for
from scrapy_history.project.held_classes import describe, held_of, updated
from scrapy_history.project.held_items import held_in, without_ignored
from scrapy_history.rules.values import codec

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


def as_in_a_setting(schema):
    return {name: replace(each, owner=None) for name, each in schema.fields.items()}


@pytest.mark.parametrize("item_class", [ItemShirt, DataShirt, AttrsShirt, ModelShirt])
def test_an_annotation_leads_to_the_nested_class(item_class):
    assert as_in_a_setting(schema_for(item_class, {})) == fields_from_setting(WANTED)


def test_the_setting_overrides_a_nested_helper_or_all_of_them():
    price = fields_from_setting({"variants.price": "overwritten", "other.price": "tracked"})
    assert as_in_a_setting(schema_for(ItemShirt, price)) == fields_from_setting(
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
    held = set(held_in(item_values(item)))
    assert held == held_of(describe(dict, held)) == {("colours", Colour), ("colours.sizes", type(variant))}
    assert list(schema_for(dict, {}, held).fields) == ["colours.sizes.price", "colours.sizes.size"]


def schema_of(item, **roles):
    return schema_for(type(item), fields_from_setting(roles), set(held_in(item_values(item))))


def stored(item, **roles):
    schema = schema_of(item, **roles)
    return schema.encode(without_ignored(item_values(item), schema))


def compared(item, **roles):
    schema = schema_of(item, **roles)
    return [
        name
        for name, each in schema.placed(codec.decode(stored(item, **roles)), {}).items()
        if not each.is_member
    ]


@pytest.mark.parametrize(
    ("roles", "wanted"),
    [
        ({}, ["title", "colours[#1].name", "colours[#1].sizes[M].price"]),
        ({"sku": "key", "note": "tracked"}, ["colours[#1].sizes[M].price"]),
        ({"colours.sizes.price": "tracked"}, ["colours[#1].sizes[M].price"]),
    ],
)
def test_a_nested_class_speaks_only_for_its_own_fields(roles, wanted):
    item = {"title": "Coat", "colours": [{"name": "blue", "sizes": [ItemVariant(size="M", price="$1")]}]}
    assert compared(item, **roles) == wanted


def test_an_optional_field_of_a_nested_class_excuses_no_item_that_lacks_the_class():
    class Offer(scrapy.Item):
        price = history.tracked(optional=True)
        seller = scrapy.Field()

    schema = schema_of({"offer": Offer()}, title="tracked")
    assert [schema.read({"offer": offer}, None).empty for offer in (None, {"seller": "x"})] == [True, False]


def test_a_field_that_is_tracked_whole_is_filled_by_members_with_no_price():
    class Offer(scrapy.Item):
        price = history.tracked()
        seller = scrapy.Field()

    for item in ({"in": [ItemVariant(size="M")]}, {"in": Offer(seller="Ann")}):
        stored_values = codec.decode(stored(item))
        roles = [{}, {"in": "tracked"}, {"title": "tracked"}]
        assert [schema_of(item, **each).read(stored_values, None).empty for each in roles] == [
            False,
            False,
            True,
        ]


class Keyed(scrapy.Item):
    size = history.key()
    price = scrapy.Field()
    code = scrapy.Field()


class Bare(scrapy.Item):
    price = scrapy.Field()
    code = scrapy.Field()


class Voucher(scrapy.Item):
    kind = history.key()
    value = history.tracked()
    code = history.ignored()


class Gift(scrapy.Item):
    kind = history.key()
    code = history.ignored()


@pytest.mark.parametrize("other", [Voucher, Gift])
@pytest.mark.parametrize(("member", "name"), [(Keyed(size="M"), "M"), (Bare(), "?")])
def test_a_class_speaks_for_no_other_class_in_its_field(member, name, other):
    item = {"in": [type(member)(member, price="$1", code="EAN"), other(kind="card", code="hush")]}
    assert {f"in[{name}].price", f"in[{name}].code"} <= set(compared(item))
    assert "hush" not in stored(item)
    assert bool(schema_of(item).read(codec.decode(stored(item)), None).unmatched) == (name == "?")


def test_an_empty_list_under_a_label_changes_no_name():
    for used in ([], [ItemVariant(size="L", price="$1")]):
        item = {"offers": {"new": [ItemVariant(size="M", price="$1")], "used": used}}
        assert compared(item) == ["offers[new, M].price", *["offers[used, L].price"] * len(used)]


@dataclass(frozen=True)
class Seller:
    name: Annotated[str, history.tracked()] = "Ann"
    phone: Annotated[str, history.ignored()] = "hush"
    partner: object = None


SELLER, VARIANT = Seller(), ItemVariant(size="M", price="$1")


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ([{"name": "Bo"}, None, SELLER], "by[#2].name"),
        ([VARIANT, SELLER], "by[?].name"),
        ([[SELLER]], "by[#1].name"),
        ({SELLER}, "by[#1].name"),
        (deque([SELLER]), "by[#1].name"),
        (OrderedDict(north=SELLER, south=False), "by[north].name"),
        ({"north": [SELLER]}, "by[north].name"),
        ([{"north": SELLER}], "by[north].name"),
        ({"note": "x", "seller": SELLER}, "by.seller.name"),
        ({"name": SELLER, "other": Seller("Bo")}, "by.other.name"),
        ([{"town": None, "sellers": [SELLER]}], "by[#1].sellers[#1].name"),
        (Seller(partner=Seller("Bo", partner=SELLER)), "by.name"),
        ({"a": 1, "b": {"a": 1, "b": {"a": 1, "b": {"a": 1, "b": {"a": 1, 7: SELLER}}}}}, "by"),
    ],
)
def test_a_nested_class_counts_wherever_it_lies(value, wanted):
    assert "hush" not in stored({"by": value})
    assert wanted in compared({"by": value})


@pytest.mark.parametrize("role", ["overwritten", "tracked:casefold"])
def test_what_a_nested_class_ignores_is_stored_only_if_the_setting_names_it(role):
    assert "hush" not in schema_of({"by": SELLER}, by=role).encode({"by": vars(SELLER)})
    assert "hush" in stored({"by": SELLER}, **{"by.phone": role})
    assert "hush" in stored({"by": SELLER}, by="key")


def test_an_item_that_holds_itself_is_refused_as_too_large():
    loop = [SELLER]
    loop += [loop, {"a": 1, "b": loop}, Seller(partner=loop)]
    with pytest.raises(codec.TooLarge):
        stored({"by": loop})


def test_a_label_is_no_field_once_the_class_is_known_to_stand_under_labels():
    odd, usual = {"M": VARIANT, "S": "sold out"}, {"M": VARIANT, "S": VARIANT}
    held = updated(set(), {*held_in({"v": odd}), *held_in({"v": usual})})
    assert list(schema_for(dict, {}, held).fields) == ["v.price", "v.size"]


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


def test_a_class_that_a_pipeline_builds_counts(project, site):
    pipeline = """
    class Building:
        def process_item(self, item):
            return Shirt(item, variants=[Variant(each) for each in item["variants"]])
    """
    project.spider(SPIDER.replace('Variant(each, token="hush")', "each") + pipeline)
    project.settings |= {"SITE": site.url("/"), "ITEM_PIPELINES": {"bot.spiders.spider.Building": 300}}
    for prices in ({"M": "$20", "XL": "$25"}, {"XL": "$25", "M": "$10"}):
        variants = [{"size": size, "price": price} for size, price in prices.items()]
        site["/"] = json.dumps([{"sku": "A", "title": "Shirt", "variants": variants}])
        project.crawl("s")
    assert [list(row["fields"]) for row in project.history("changes", "--kind", "changed")] == [
        ["variants[M].price"]
    ]
