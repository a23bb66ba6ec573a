"""Odd values survive storage, and addresses lose their secrets."""

import dataclasses
import enum
import json
import math
import os
import sqlite3
import subprocess
import sys
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import attrs
import pydantic
import pytest
import scrapy
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.loader import ItemLoader

from scrapy_history.rules.http.urls import host_of, normalise_url, redact_url
from scrapy_history.rules.values.codec import (
    MAX_DEPTH,
    MAX_RECORD_SIZE,
    TooLarge,
    decode,
    encode,
    input_hash,
    plain,
    storable,
)
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.rules.values.normal_form import is_empty, normal_json

ODD = {
    "decimal": Decimal("18.00"),
    "far": Decimal("1e999999999"),
    "aware": datetime(2024, 5, 15, 8, tzinfo=UTC),
    "naive": datetime.fromisoformat("2024-05-15T08:00"),
    "earliest": datetime.fromisoformat("0001-01-01T00:00+05:00"),
    "date": date(2024, 5, 15),
    "time": time(8, 30),
    "span": timedelta(days=-1, microseconds=5),
    "bytes": b"\0\xff",
    "set": {1, "a", (2, frozenset({3}))},
    "tuple": (1, [2]),
    "uuid": UUID(int=7),
    "infinite": -math.inf,
    "huge": -(10**5000),
    "keys": {1: "a", "1": "b", None: "c", (1, 2): "d"},
    "nul": "a\0b\\u0000",
    "halves": "\ud83d" + "\ude00",
    "look-alike": {"$decimal": "x"},
    "map look-alike": {"$map": [["a", 1]]},
    "name\0\ud800": 1,
    "$date": "not a date",
}

text = st.text(st.characters() | st.sampled_from('\0\ud800\udc00\\$" '), max_size=6)
hashable = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.decimals(allow_nan=False)
    | st.binary(max_size=3)
    | st.datetimes()
    | st.sampled_from(["$text", "$map", "$set"])
    | text
)
values = st.recursive(
    hashable,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.sets(hashable, max_size=3)
        | st.dictionaries(hashable, inner, max_size=2)
    ),
    max_leaves=6,
)


class Product(scrapy.Item):
    sku = scrapy.Field()


class Money:
    def __init__(self, amount):
        self.amount = amount


def stored(value):
    return decode(encode({"v": value}))["v"]


def test_plain_values_are_plain_json_in_field_order():
    assert (
        encode({"z": "é", "a": [1, 2.0, True, None, {"b": ""}]}) == '{"z":"é","a":[1,2.0,true,null,{"b":""}]}'
    )
    assert encode({"price": Decimal("18.00")}) == '{"price":{"$decimal":"18.00"}}'


@pytest.mark.parametrize("name", ODD, ids=ascii)
def test_an_odd_value_comes_back_with_its_type(name):
    back = decode(encode({name: ODD[name]}))
    assert back == {name: ODD[name]}
    assert type(back[name]) is type(ODD[name])
    json.dumps(plain(back), allow_nan=False)


def test_nan_comes_back():
    assert math.isnan(stored(math.nan))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(text, values, max_size=3))
def test_any_record_round_trips_and_has_a_stable_normal_form(record):
    encoded = encode(record)
    assert decode(encoded) == record
    assert storable(encoded) == encoded
    reading = Schema({}).with_whole_record_key().read(record, None)
    assert storable(reading.normal) == reading.normal
    assert tuple(sorted(load_normal(reading.normal))) == reading.filled
    assert all(is_empty(value) == (normal_json(value) is None) for value in record.values())


def odd_texts():
    for name, value in ODD.items():
        record = {name: value, "nan": math.nan}
        yield encode(record)
        yield Schema({}).read(record, None).normal


def test_sqlite_reads_the_text():
    database = sqlite3.connect(":memory:")
    assert all(database.execute("select json_valid(?)", [text]).fetchone() == (1,) for text in odd_texts())
    database.close()


def test_postgresql_reads_the_text(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url.replace("+psycopg", "")) as database:
        for text in odd_texts():
            assert database.execute("select jsonb_typeof(%s::jsonb)", [text]).fetchone() == ("object",)


def test_nested_items_become_dicts():
    as_dataclass = dataclasses.make_dataclass("D", ["sku"], frozen=True)
    items = [Product(sku=1), as_dataclass(1), attrs.make_class("A", ["sku"])(1), OrderedDict(sku=1)]
    items.append(pydantic.create_model("P", sku=(int, ...))(sku=1))
    assert stored(items) == [{"sku": 1}] * 5
    assert plain(stored({as_dataclass(1)})) == [{"sku": 1}]


def test_subclasses_and_enums_become_their_values():
    stock = enum.Enum("Stock", {"IN": "in"})
    assert stored([stock.IN, namedtuple("Pair", "a b")(1, 2), bytearray(b"x")]) == ["in", (1, 2), b"x"]


def test_custom_objects_become_text_without_an_address():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    rest = (n for n in range(3))
    assert stored([Money(Money("5")), Broken(), rest]) == [
        "Money(amount=Money(amount='5'))",
        "<Broken>",
        "<generator>",
    ]
    assert list(rest) == [0, 1, 2]
    assert "0x" not in stored(stored)


def nested(levels):
    value = 1
    for _ in range(levels):
        value = {1: value}
    return value


def test_limits():
    deepest = stored(nested(MAX_DEPTH))
    assert deepest == nested(MAX_DEPTH)
    assert Schema({}).read({"v": deepest}, None).tracked_filled == 1
    loop = []
    loop += [loop, loop]
    for value in (nested(MAX_DEPTH + 1), loop, "é" * (MAX_RECORD_SIZE // 2), [[0] * 10_000] * 10_000):
        with pytest.raises(TooLarge):
            stored(value)


def test_plain():
    record = [Decimal("18.00"), date(2024, 5, 15), b"hi", {10, 9}, math.nan, timedelta(minutes=1.5), {1: ()}]
    assert plain(record) == ["18.00", "2024-05-15", "aGk=", [9, 10], "NaN", "PT90S", {"1": []}]


def test_input_hash_follows_content():
    assert input_hash({}) == 0
    assert input_hash({"a": 1, "b": {"x": 1, "y": 2}}) == input_hash({"b": {"y": 2, "x": 1}, "a": 1})
    assert input_hash({"item": Product(sku=1)}) != input_hash({"item": Product(sku=2)})
    assert input_hash({"money": Money(1)}) is None
    assert input_hash({"rest": iter([1])}) is None


def test_input_hash_sees_a_loaders_values_and_leaves_it_alone():
    loaders = [ItemLoader(Product()) for _ in range(3)]
    for loader, sku in zip(loaders, "aab", strict=True):
        loader.add_value("sku", sku)
    first, same, other = (input_hash({"loader": loader}) for loader in loaders)
    assert first == same != other
    assert not loaders[0].item


def test_hashes_are_the_same_in_every_process():
    script = """
from scrapy_history.rules.values.codec import input_hash
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
schema = Schema({"a": Declaration("tracked", lambda v: v in {"x", "y", "z"}), "b": Declaration("tracked")})
print(input_hash({"a": set("abcdef")}), schema.to_json(), schema.read({"b": set("abcdef")}, None))
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("url", "normal"),
    [
        ("HTTP://Shop.Example:80?b=2&a=1&utm_source=x&gclid=1#top", "http://shop.example/?a=1&b=2"),
        ("https://shop.example:443/p", "https://shop.example/p"),
        ("https://shop.example/p;jsessionid=A1?PHPSESSID=2&sid=3", "https://shop.example/p?sid=3"),
        (
            "https://me:p@ss@shop.example/é?api_key=s&page_token=t",
            "https://me@shop.example/%C3%A9?page_token=t",
        ),
        ("http://[broken/?password=s", "http://[broken/"),
    ],
)
def test_normalise_url(url, normal):
    assert normalise_url(url) == normal == normalise_url(normal)


@pytest.mark.parametrize(
    ("url", "redacted"),
    [
        ("https://me:s@h.example/?b=1&API_KEY=s&a=", "https://me@h.example/?b=1&API_KEY=REDACTED&a="),
        ("https://h.example/?X-Amz-Signature=s", "https://h.example/?X-Amz-Signature=REDACTED"),
        ("https://h.example/#access_token=s", "https://h.example/#access_token=REDACTED"),
        ("https://h.example/?next=/a?api_key=s", "https://h.example/?next=/a?api_key=REDACTED"),
        ("https://h.example:8/@me?pageToken=t&token=u", "https://h.example:8/@me?pageToken=t&token=u"),
        ("https://h.example/\0", "https://h.example/\\u0000"),
    ],
)
def test_redact_url(url, redacted):
    assert redact_url(url) == redacted


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(["", "http://", "http://[", "http://h:", "http://h/?"]), text)
def test_no_address_raises(start, rest):
    for result in (normalise_url(start + rest), redact_url(start + rest), host_of(start + rest)):
        assert storable(result) == result


def test_host_of():
    urls = ["https://u:p@Shop.Example:443/", "http://h.example:443/", "http://[::1]:81/", "data:,x"]
    assert [host_of(url) for url in urls] == ["shop.example", "h.example:443", "[::1]:81", ""]


def test_a_bare_key_parameter_is_redacted_only_if_it_looks_like_a_credential():
    assert redact_url(f"https://a.example/?key=AIza{'x' * 35}") == "https://a.example/?key=REDACTED"
    assert redact_url("https://a.example/?key=product-7") == "https://a.example/?key=product-7"


@pytest.mark.parametrize(
    "text", ["0.0", "-0.0", "100.0", "-10.05", "0.0001", "1.5e-7", "1.5e16", "inf", "nan"]
)
def test_a_float_has_the_normal_form_of_its_digits(text):
    assert normal_json(float(text)) == normal_json(Decimal(text))


@pytest.mark.parametrize("text", ["a b", " a b ", "a  b", "a\tb", "a\x1fb", "a\xa0b"])
def test_every_blank_becomes_one_space(text):
    assert normal_json(text) == '"a b"'
