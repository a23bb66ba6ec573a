"""What counts as the same value, the same key and a change."""

import itertools
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from scrapy_history.rules.values.dates import read_date, read_datetime
from scrapy_history.rules.values.declaration import Declaration, parse_declaration
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.rules.values.keys import key_text, show_key


def schema(**fields):
    return Schema(
        {
            name: parse_declaration(name, how) if isinstance(how, str) else Declaration("tracked", how)
            for name, how in fields.items()
        }
    )


def read(value, normaliser=None):
    return Schema({"v": Declaration("tracked", normaliser)}).read({"v": value}, None)


def normal(value, normaliser):
    reading = read(value, normaliser)
    return None if reading.unreadable else load_normal(reading.normal)["v"]


def test_the_default_normalisation_joins_each_group_and_no_two():
    groups = [
        [None, "", " \xa0", [], {}, [""]],
        [18, 18.0, Decimal("18.00"), Decimal("1.8e1")],
        ["18", " 18\n"],
        [0, -0.0],
        [False],
        [True],
        [1],
        [0.1, Decimal("0.10")],
        [10**40, 1e40],
        [10**40 + 1, Decimal(10**40 + 1)],
        [math.nan, Decimal("NaN")],
        ["café au lait", "cafe\u0301\xa0 au\tlait"],
        [datetime(2024, 5, 15, 8, tzinfo=UTC), datetime.fromisoformat("2024-05-15T10:00+02:00")],
        [[1, 2], (1, 2.0), {2, 1}],
        [[2, 1]],
        [{"a": 1, "b": " x"}, {"b": "x", "a": 1.0, "c": None}],
        [date(2024, 5, 15)],
        [{"$date": "2024-05-15"}],
    ]
    prints = [{read(value).fingerprint for value in group} for group in groups]
    assert [len(group) for group in prints] == [1] * len(groups)
    assert len(set().union(*prints)) == len(groups)


def test_a_reading():
    shop = schema(
        sku="key", price="tracked:price", day="tracked:date", stock="tracked:decimal", seen="ignored"
    )
    reading = shop.read(
        {"sku": 7, "price": ["$18.50"], "day": "15 May 2024", "stock": "few", "seen": 1}, None
    )
    assert (
        reading.normal
        == '{"day":{"$date":"2024-05-15"},"price":{"amount":18.5,"currency":"USD"},"stock":"few"}'
    )
    assert reading.types == (("day", "date"), ("price", "price"), ("sku", "integer"), ("stock", "text"))
    assert (reading.key, reading.tracked_filled, reading.unreadable) == ("7", 3, ("stock",))
    assert shop.encode({"sku": 7, "seen": 1, 5: "x"}) == '{"sku":7,"5":"x"}'


@pytest.mark.parametrize(
    ("text", "amount", "currency"),
    [
        ("$1,299.00", "1299", "USD"),
        ("$1,299", "1299", "USD"),
        ("1.299,00\xa0€", "1299", "EUR"),
        ("1 299,5 zł", "1299.5", "PLN"),
        ("CHF 1’299.–", "1299", "CHF"),
        ("-$5.00", "-5", "USD"),
        ("£−5", "-5", "GBP"),
        ("$.99", "0.99", "USD"),
        ("Price: US$ 0", "0", "USD"),
        ("$5 CAD", "5", "CAD"),
        ("R$ 9,90", "9.9", "BRL"),
        ("₹1,23,456", "123456", "INR"),
        ("Rs.499", "499", None),
        ("Rp 15.000", "15000", "IDR"),
        ("1.250 KWD", "1.25", "KWD"),
        ("￥１,２００", "1200", "JPY"),
        ("99 kr", "99", None),
        (18.1, "18.1", None),
        ({"amount": "5.0", "currency": "eur"}, "5", "EUR"),
    ],
)
def test_prices(text, amount, currency):
    assert normal(text, "price") == {"amount": Decimal(amount), "currency": currency}


@pytest.mark.parametrize(
    "text",
    [
        "2 for $10",
        "$10 - $20",
        "1.299",
        "1,299 €",
        "$1.2M",
        "20% off",
        "Free",
        "$18⁹⁹",
        "$18 99",
        "€5 USD",
        True,
    ],
)
def test_a_doubtful_price_is_compared_as_text(text):
    reading = read(text, "price")
    assert reading.unreadable == ("v",)
    assert reading.normal == read(text, "text").normal


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-15",
        "2024/5/15",
        "20240515",
        "15 May 2024",
        "15-May-2024",
        "15-05-2024",
        "05/15/2024",
        "May 15, 2024",
        "Wednesday, May 15th 2024 at 8:30 p.m.",
        "15. Mai 2024",
        "15 de mayo de 2024",
        "2024年5月15日",
        "2024-05-15T23:30:00-08:00",
    ],
)
def test_dates(text):
    assert normal(text, "date") == date(2024, 5, 15)


@pytest.mark.parametrize(
    "text",
    ["March 2024", "15 May", "yesterday", "03/04/2024", "15/05/24", "2024-02-30", "2024-05-15 to 20", ""],
)
def test_an_incomplete_or_ambiguous_date_is_not_guessed(text):
    assert read_date(text) is None


def test_day_first_settles_the_order():
    assert read_date("03/04/2024", day_first=True) == date(2024, 4, 3)
    assert read_date("03/04/2024", day_first=False) == date(2024, 3, 4)


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-15T12:30:00.000Z",
        "2024-05-15 14:30+02:00",
        "20240515T123000Z",
        "Wed, 15 May 2024 12:30:00 GMT",
        "Wed, 15 May 24 08:30:00 EDT",
        "Wed, 15 May 2024 07:00:00 -0530",
        "Wed May 15 12:30:00 +0000 2024",
        "May 15, 2024 12:30 PM UTC",
    ],
)
def test_datetimes(text):
    assert read_datetime(text) == normal(text, "datetime") == datetime(2024, 5, 15, 12, 30, tzinfo=UTC)


def test_an_unknown_zone_is_not_guessed():
    assert read_datetime("15 May 2024 12:30 IST") is None


@pytest.mark.parametrize(
    ("normaliser", "one", "same", "other"),
    [
        ("text", 18.0, [" 18"], "18.0"),
        ("casefold", "STRASSE", ["Straße "], "Strase"),
        ("decimal", "1,299.50", [1299.5], "1299.51"),
        ("decimal", ["1", "2,5"], [1, 2.5], [2.5, 1]),
        ("url", "http://h.example/?b=1&a=2", ["http://H.example/?a=2&b=1&utm_medium=x"], "http://h.example/"),
        ("unordered", ["b", 1, {"a": 1}], [{"a": 1.0}, "b ", 1], ["b", "b", 1, {"a": 1}]),
        ("unordered", "a", ["a"], ["a", "b"]),
    ],
)
def test_named_normalisers(normaliser, one, same, other):
    assert read(one, normaliser).normal == read(same, normaliser).normal != read(other, normaliser).normal


@pytest.mark.parametrize("normaliser", [int, lambda value: None, lambda value: ""])
def test_a_callable_that_fails_never_empties_a_value(normaliser):
    reading = read("sold  out", normaliser)
    assert (reading.normal, reading.unreadable, reading.empty) == ('{"v":"sold out"}', ("v",), False)


def test_a_callable_cannot_change_the_record():
    values = [1, 2]
    assert normal(values, list.pop) == 2
    assert values == [1, 2]


def test_an_unstable_callable_is_found():
    counter = itertools.count()
    assert schema(a=lambda value: next(counter), b=str.lower).unstable_fields({"a": "x", "b": "X"}) == ["a"]


def test_a_callables_identity_follows_its_code_alone():
    def identity(source):
        namespace = {"__name__": "shop"}
        exec(source, namespace)
        return schema(v=namespace["f"]).to_json()

    first = identity("CUT = 2\ndef f(v):\n return v[:CUT] if v else None")
    assert first == identity("CUT = 2\n\n\ndef f(v):\n 'Doc.'\n return (v[:CUT]\n if v\n else None)")
    assert first != identity("CUT = 3\ndef f(v):\n return v[:CUT] if v else None")
    assert first != identity("CUT = 2\ndef f(v):\n return v[CUT:] if v else None")


def test_a_stored_schema_reads_with_known_values_in_place_of_callables():
    live = schema(sku="key", name=str.lower, price="tracked:price")
    stored = Schema.from_json(live.to_json())
    values = {"sku": 1, "name": "KETTLE", "price": "$5"}
    reading = live.read(values, None)
    assert (live.available, stored.available, stored.to_json()) == (True, False, live.to_json())
    assert stored.read(values, None, load_normal(reading.normal)) == reading


def test_a_new_declaration_alone_changes_no_field():
    before, after = schema(stock="tracked"), schema(stock="tracked", price="tracked:price", name=str.lower)
    old = {"stock": 1, "price": "$5", "name": "A", "title": "x"}
    new = {"stock": True, "price": "$5.00", "name": "A", "title": "y"}
    normals = load_normal(before.read(old, None).normal), load_normal(after.read(new, None).normal)
    assert after.changed_fields(old, normals[0], new, normals[1]) == ["stock"]


def test_empty():
    assert schema(sku="key", price="tracked").read({"sku": 1, "title": "x"}, None).empty
    assert schema(sku="key").read({"sku": 1, "price": None}, None).empty
    assert not schema(sku="key").read({"sku": 1}, None).empty
    assert not schema().read({"url": "http://h.example/"}, None).empty
    assert not Schema({"sale": Declaration("tracked", optional=True)}).read({}, None).empty


def test_keys():
    one, two = schema(a="key"), schema(b="key", a="key")
    assert {one.key_of({"a": a}, None) for a in (42, " 42 ", ["42"], 42.0)} == {"42"}
    assert [one.key_of({"a": a}, None) for a in ("042", 0, "", [None])] == ["042", "0", None, None]
    assert two.key_of({"b": "bc", "a": "a"}, None) == '["a","bc"]' == key_text(["a", "bc"])
    assert one.key_of({"a": '["a","bc"]'}, None) != key_text(["a", "bc"])
    assert two.key_of({"a": "a"}, None) is None


@pytest.mark.parametrize(
    "key", ["a", "[a", '"a', "a\0\ud800", ["a", "\0"], "é" * 600, ["a", "b " * 600]], ids=len
)
def test_a_shown_key_finds_its_item(key):
    text = key_text(key)
    assert len(text.encode()) <= 1000
    assert "\0" not in text
    assert key_text(show_key(text)) == text
    assert show_key(text) == key or "…" in text


def test_long_keys_stay_distinct():
    assert key_text("a" * 2000 + "1") != key_text("a" * 2000 + "2")


def test_the_guessed_key_is_the_url_field_or_else_the_address():
    guess = schema()
    reading = guess.read({"url": ["http://h.example/a?utm_term=x"], "n": 1}, "http://h.example/list")
    assert (reading.key, reading.normal) == ("http://h.example/a", '{"n":1}')
    assert guess.key_of({"n": 1}, "http://h.example/b#x") == "http://h.example/b"
    assert guess.key_of({"n": 1}, None) is None


def test_the_whole_record_as_key():
    whole = schema(seen="ignored").with_whole_record_key()
    key = whole.key_of({"a": 1, "b": "x", "seen": 1}, "http://h.example/")
    assert len(key) == 32
    assert key == whole.key_of({"b": " x", "a": 1.0, "c": None}, None) != whole.key_of({"a": 1}, None)
    assert whole.key_of({"a": "", "seen": 1}, None) is None
