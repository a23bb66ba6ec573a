"""`decimal_mark` and `day_first`, in declarations and in imports."""

import json
from contextlib import closing
from dataclasses import dataclass, field
from typing import Annotated

import pytest
import scrapy

import scrapy_history as history
from scrapy_history import History
from scrapy_history.cli.commands.decisions import _as_class
from scrapy_history.errors import UsageError
from scrapy_history.project.declarations import fields_from_setting, schema_for
from scrapy_history.rules.guessing.suggestions import Suggestion
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normalisers import as_text
from tests.support.recording import Past, Run, Visit


def schema(**fields):
    return Schema(fields_from_setting(fields))


@pytest.mark.parametrize(
    ("helper", "text", "value", "normal"),
    [
        (history.tracked("decimal", decimal_mark=","), "tracked:decimal:decimal_mark=,", "1.799", "1799"),
        (history.tracked("price", decimal_mark="."), "tracked:price:decimal_mark=.", "1.799 €", "1.799"),
        (history.tracked("date", day_first=True), "tracked:date:day_first", "3/11/2021", "2021-11-03"),
        (
            history.tracked("datetime", day_first=False),
            "tracked:datetime:day_first=False",
            "3/11/2021",
            "03-11T",
        ),
    ],
)
def test_an_option_is_declared_either_way_and_is_stored(helper, text, value, normal):
    stored = Schema.from_json(schema(v=helper).to_json())
    assert stored == schema(v=text) != schema(v=text.rpartition(":")[0])
    assert normal in stored.read({"v": [value]}, None).normal


def test_options_are_taken_from_item_classes_and_from_json():
    class Scrapys(scrapy.Item):
        price = scrapy.Field(history.tracked("price", decimal_mark=","), serializer=str)
        listed = history.tracked("date", day_first=False)

    @dataclass
    class Pythons:
        price: str = field(metadata=history.tracked("price", decimal_mark=","))
        listed: Annotated[str, history.tracked("date", day_first=False)]

    setting = json.dumps({"price": "tracked:price:decimal_mark=,", "listed": "tracked:date:day_first=false"})
    for found in (schema_for(Scrapys, {}), schema_for(Pythons, {}), Schema(fields_from_setting(setting))):
        assert [each.option for each in found.fields.values()] == [
            ("day_first", False),
            ("decimal_mark", ","),
        ]


def test_an_option_that_is_added_to_a_history_opens_no_version(tmp_path):
    plain = {"sku": "key", "price": "tracked:price", "listed": "tracked:date"}
    settled = plain | {"price": "tracked:price:decimal_mark=,", "listed": "tracked:date:day_first=true"}
    nights = [
        (plain, "€ 1,799", "3/11/2021"),
        (settled, "€ 1,799", "3/11/2021"),
        (settled, "1,799 €", "3 Nov 2021"),
    ]
    with closing(Past(str(tmp_path))) as past:
        for day, (fields, price, listed) in enumerate(nights):
            item = {"sku": "A", "price": price, "listed": listed}
            past.add(Run(day, [Visit("/", [item])], schema=schema(**fields)))
        assert (past.verdicts(), past.events("A")) == (["complete"] * 3, ["new"])


def test_a_schema_without_options_is_stored_as_it_was_released():
    assert schema(v=history.tracked("date")).to_json() == (
        '{"fields":{"v":{"normaliser":"date","role":"tracked"}},"has_undeclared":false,"rules":1}'
    )


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (history.tracked("price", decimal_mark=";"), "Give '.' or ','"),
        (history.tracked("date", day_first="yes"), "day_first='yes'. Give True or False"),
        (history.tracked("price", day_first=False), "only the normalisers 'date' and 'datetime'"),
        (history.tracked(decimal_mark=","), "only the normalisers 'price' and 'decimal'"),
        (history.tracked(float, decimal_mark=","), "only the normalisers 'price' and 'decimal'"),
        (history.overwritten(day_first=True), "only the normalisers 'date' and 'datetime'"),
        ("tracked:price:decimal_mark", "Give '.' or ','"),
        ("tracked:date:dayfirst=true", "unknown option 'dayfirst=true'"),
        ("tracked:decimal_mark=,", "where its normaliser should be"),
    ],
)
def test_a_wrong_option_is_refused(declared, message):
    with pytest.raises(UsageError, match=f"The field 'v' .*{message}"):
        schema(v=declared)


def test_a_key_reads_only_what_is_plain_but_takes_options():
    days = schema(v=history.key("date", day_first=True))
    assert days.key_of({"v": "3/11/2021"}, None) == "2021-11-03"
    assert days.key_of({"v": "3 ноября 2021"}, None) == "3 ноября 2021"
    assert schema(v="key:price").key_of({"v": "From $90"}, None) == "From $90"


@pytest.mark.parametrize(
    ("declared", "options", "readings"),
    [
        (
            "price:decimal_mark=,",
            {},
            {"€ 1,799": "1.799 EUR", "1,799": "1.799", "1.799": "1799", "2.50": "2.5"},
        ),
        ("price:decimal_mark=,", {"decimal_mark": "."}, {"€ 1,799": "1799 EUR", "ab 1.799 €": "1.799 EUR"}),
        ("decimal:decimal_mark=,", {"decimal_mark": "."}, {"1,799": "1799", "-1.799": "-1.799"}),
        ("price", {"decimal_mark": ","}, {"ab € 1,799": "1.799 EUR", "ab 5 €": "5 EUR"}),
        ("price", {}, {"1.450 €": "1450 EUR"}),
        ("date:day_first=false", {}, {"3/11/2021": "2021-03-11", "23/11/2021": "2021-11-23"}),
        (
            "date:day_first=false",
            {"day_first": True},
            {"3/11/2021": "2021-11-03", "Mi, 3.11.2021": "2021-11-03"},
        ),
    ],
)
def test_an_imports_option_comes_before_the_declaration(tmp_path, declared, options, readings):
    fields = {"text": "key", "v": f"tracked:{declared}"}
    file = tmp_path / "values.csv"
    file.write_text("text;v\n" + "".join(f"{text};{text}\n" for text in readings), encoding="utf-8")
    read = schema(**fields).fields["v"].named
    with History.open(tmp_path / "store", create=True) as store:
        store.import_files([file], at="2024-01-01", fields=fields, **options)
        assert {item.key: as_text(read(item.values["v"])) for item in store.current()} == readings


def test_an_option_reaches_exports_and_is_given_back(tmp_path):
    fields = {"sku": "key", "price": "tracked:price:decimal_mark=,"}
    (tmp_path / "in.jsonl").write_text('{"sku": "A", "price": "ab 1,799 EUR"}')
    with History.open(tmp_path / "store", create=True) as store:
        store.import_files([tmp_path / "in.jsonl"], at="2024-01-01", fields=fields)
        store.export(tmp_path / "out.csv")
        assert store.rebuild()[0].fields == fields
        assert "price:decimal_mark=," in {row.normaliser for row in store.suggest()}
    assert "1.799,EUR" in (tmp_path / "out.csv").read_text()


def test_a_suggestion_for_a_class_keeps_the_option():
    row = Suggestion("shop", "price", "tracked", "price:decimal_mark=,", "as you declared it", True, True)
    assert 'history.tracked("price", decimal_mark=",")' in list(_as_class("shop", "Product", [row]))[-1]
