"""Helpers on an item class that lies in another's field."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import attrs
import pydantic
import pytest
import scrapy

import scrapy_history as history
from scrapy_history.project.declarations import fields_from_setting, schema_for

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
