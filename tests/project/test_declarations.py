"""One contract, for every item type and every way to declare."""

import copy
import dataclasses
import pickle
from typing import Annotated, ClassVar, TypedDict

import attrs
import pydantic
import pytest
import scrapy
from itemloaders.processors import TakeFirst
from scrapy.exporters import PythonItemExporter
from scrapy.loader import ItemLoader
from scrapy.settings import Settings

from scrapy_history.declare import ignored, key, overwritten, tracked
from scrapy_history.errors import UsageError
from scrapy_history.project.declarations import dataset_for, fields_from_setting, item_values, schema_for
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema

SETTING = {"sku": "key", "price": "tracked:price", "viewers": "ignored"}
VALUES = {"sku": "a1", "price": "$5", "title": "Kettle", "viewers": "3"}
PRICE = tracked("price", output_processor=TakeFirst(), serializer=lambda price: f"<{price}>")


class AsItem(scrapy.Item):
    history_dataset = "products"
    sku = key()
    price = PRICE
    title = scrapy.Field()
    viewers = ignored()


class Inherited(AsItem):
    pass


@dataclasses.dataclass(slots=True)
class AsDataclass:
    history_dataset = "products"
    sku: str = dataclasses.field(default=None, metadata=key())
    price: str = dataclasses.field(default=None, metadata=PRICE)
    title: str = None
    viewers: str = dataclasses.field(default=None, metadata=ignored())


@attrs.define
class AsAttrs:
    history_dataset = "products"
    sku: str = attrs.field(default=None, metadata=key())
    price: str = attrs.field(default=None, metadata=PRICE)
    title: str = None
    viewers: str = attrs.field(default=None, metadata=ignored())


@dataclasses.dataclass
class AnnotatedDataclass:
    history_dataset: ClassVar[str] = "products"
    sku: Annotated[str, key()]
    price: Annotated[str, tracked("price")] | None
    title: str
    viewers: Annotated[str | None, "other", ignored()]


@attrs.define
class PostponedAttrs:
    history_dataset: ClassVar[str] = "products"
    sku: "Annotated[str, key()]"
    price: "Annotated[only.ForCheckers[int] | None, tracked('price')] | None"  # noqa: F821
    title: "NotImported"  # noqa: F821
    viewers: "Annotated[str, ignored()]"


class AsPydantic(pydantic.BaseModel):
    history_dataset: ClassVar[str] = "products"
    sku: Annotated[str, pydantic.Field(min_length=1), key()]
    price: Annotated[str, tracked("price")] | None = None
    title: str = ""
    viewers: "Annotated[str, ignored()]" = ""


WITH_METADATA = [AsItem, Inherited, AsDataclass, AsAttrs]
every_class = pytest.mark.parametrize(
    "kind", [*WITH_METADATA, AnnotatedDataclass, PostponedAttrs, AsPydantic]
)


@every_class
def test_every_type_declares_the_same_schema_as_a_dict(kind):
    assert schema_for(kind, {}).to_json() == schema_for(dict, fields_from_setting(SETTING)).to_json()


@every_class
def test_values_are_a_copy_of_the_fields(kind):
    item = kind(**VALUES)
    item_values(item).clear()
    assert item_values(item) == VALUES


@every_class
def test_the_setting_wins_and_other_classes_fields_are_left_out(kind):
    schema = schema_for(
        kind, fields_from_setting({"price": overwritten(), "title": tracked(), "isbn": "key"})
    )
    assert (schema.key_fields, schema.declared_tracked) == (("sku",), ("title",))
    assert schema_for(kind, fields_from_setting({"*": "key"})).whole_record


@every_class
def test_a_class_names_its_dataset(kind):
    assert dataset_for(kind, "shop", "other") == "products"


@pytest.mark.parametrize("kind", WITH_METADATA)
def test_loaders_and_exporters_get_their_metadata(kind):
    loader = ItemLoader(kind())
    for name, value in VALUES.items():
        loader.add_value(name, value)
    item = loader.load_item()
    assert PythonItemExporter().export_item(item)["price"] == "<$5>"
    reading = schema_for(kind, {}).read(item_values(item), None)
    assert (reading.key, reading.normal) == ("a1", '{"price":{"amount":5,"currency":"USD"}}')


def test_a_pydantic_model_keeps_its_json_schema_and_extra_fields():
    class Model(pydantic.BaseModel, extra="allow"):
        name: Annotated[str, tracked(str.lower)]

    assert Model.model_json_schema()["properties"] == {"name": {"title": "Name", "type": "string"}}
    assert item_values(Model(name="a", sku=1)) == {"name": "a", "sku": 1}
    assert schema_for(Model, fields_from_setting(SETTING)).key_fields == ("sku",)


def test_default_datasets():
    class Review(scrapy.Item):
        pass

    assert [dataset_for(kind, "shop", None) for kind in (dict, Review)] == ["shop", "shop.Review"]
    assert dataset_for(Review, "shop", "all") == "all"


def test_a_dataset_name_must_be_a_class_attribute_with_text():
    with pytest.raises(UsageError, match="ClassVar"):
        dataset_for(dataclasses.make_dataclass("D", [("history_dataset", str, "x")]), "shop", None)
    with pytest.raises(UsageError, match="not a name"):
        dataset_for(type("D", (scrapy.Item,), {"history_dataset": 5}), "shop", None)


def test_an_item_that_lacks_all_its_undeclared_fields_is_empty():
    class OnlyKey(scrapy.Item):
        sku = key()

    class Priced(OnlyKey):
        price = scrapy.Field()

    assert not schema_for(OnlyKey, {}).read({"sku": 1}, None).empty
    assert Schema.from_json(schema_for(Priced, {}).to_json()).read({"sku": 1}, None).empty


def item(value):
    return type("Wrong", (scrapy.Item,), {"price": value})


def dataclass(*field):
    return dataclasses.make_dataclass("Wrong", [("price", *field)], slots=True)


class Typed(TypedDict):
    price: Annotated[str, tracked()]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (item(tracked("prize")), "unknown normaliser 'prize'.*price"),
        (item(tracked(normalizer="price")), "Spell it normaliser"),
        (item(tracked(optional="yes")), "True or False"),
        (item(key(str.lower)), "callable"),
        (item(tracked), r"Write tracked\(\)"),
        (item((tracked(),)), "declares nothing"),
        (dataclass(str, tracked()), "declares nothing"),
        (attrs.make_class("Wrong", {"price": attrs.field(default=tracked())}), "declares nothing"),
        (pydantic.create_model("Wrong", price=(str, tracked())), "declares nothing"),
        (pydantic.create_model("Wrong", price=(str, pydantic.Field(json_schema_extra=key()))), "Annotated"),
        (dataclass(Annotated[str, tracked]), r"Write tracked\(\)"),
        (dataclass(Annotated[str, tracked(), ignored()]), "twice"),
        (dataclass(list[Annotated[str, tracked()]]), "whole field"),
        (dataclass(Annotated[str, tracked(serializer=str)]), "never looks"),
        (dataclass("Annotated[str, unknown.tracked()]"), "can't be evaluated"),
        (Typed, "HISTORY_FIELDS"),
    ],
)
def test_a_wrong_declaration_names_the_class_the_field_and_the_fix(kind, message):
    with pytest.raises(UsageError, match=f"{kind.__name__}: .*'price'.*{message}"):
        schema_for(kind, {})


def test_the_setting_takes_json_and_survives_copies():
    expected = {"price": Declaration("tracked", "price")}
    assert fields_from_setting('{"price": "tracked:price"}') == expected
    settings = Settings({"HISTORY_FIELDS": {"price": tracked("price")}})
    for value in (
        copy.deepcopy(settings)["HISTORY_FIELDS"],
        pickle.loads(pickle.dumps(settings["HISTORY_FIELDS"])),
    ):
        assert fields_from_setting(value) == expected


@pytest.mark.parametrize(
    "value",
    ["sku=key", ["sku"], {"a": "traked"}, {"a": "ignored:price"}, {"a": None}, {1: "key"}, {"*": "tracked"}],
)
def test_a_wrong_setting_is_named(value):
    with pytest.raises(UsageError, match="HISTORY_FIELDS"):
        fields_from_setting(value)


def test_a_class_that_only_resembles_a_declaration_passes():
    @dataclasses.dataclass
    class Options:
        __fields__ = ("order",)
        levels = {"scrapy_history": "INFO"}
        order: "Annotated[str, 'key(x)']"

    assert not schema_for(Options, {}).fields
