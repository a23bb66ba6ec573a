"""`changes`, for a team that watches two shops."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values.amounts import are_amounts, signed_percent
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.text_diff import excerpts
from tests.support.recording import Past, Run, Visit, day, imported, schema

DECLARED = schema(sku="key", price="tracked:price", left="tracked", note="tracked")
UNDECLARED = schema(sku="key")
FILLER = "Nothing here has changed. " * 30


def north(prices, **extra):
    return [
        {"sku": s, "title": f"Item {s}", "price": p, "left": 9, **extra.get(s, {})} for s, p in prices.items()
    ]


def south(**changed):
    rows = {f"s{n}": {"price": "$20.00", "model": f"Mark {n}"} for n in range(12)}
    rows["s0"]["model"] = "100"
    return [{"sku": sku, **values, **changed.get(sku, {})} for sku, values in rows.items()]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def address(request, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("changes") / "store")
    if request.param == "postgresql":
        address = request.getfixturevalue("postgres").create_database()
    first = {"a": "€100", "b": "€50", "c": "€400", "d": "€10", "e": "€0", "f": "€8"}
    second = first | {"b": "€49", "c": "Sold out"}
    third = second | {"a": "€60", "c": "€200", "d": "€12", "e": "€5", "f": "$4", "g": "€1"}
    with closing(Past(address, "north")) as past:
        for number, prices, note in ((1, first, "old"), (3, second, "old"), (20, third, "new")):
            items = north(prices, b={"note": f"{FILLER}The {note} terms. {FILLER}"}, d={"left": 21 - number})
            past.add(Run(number, [Visit("/north", items)], schema=DECLARED))
    with closing(Past(address, "south")) as past:
        past.add(imported(1, south(), schema=UNDECLARED))
        past.add(imported(20, south(s1={"price": "$15"}, s0={"model": "1"}), schema=UNDECLARED))
    return address


@pytest.fixture
def history(address):
    with History.open(address, clock=lambda: to_datetime(day(21))) as history:
        yield history


@pytest.fixture
def cli(address, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main([*words, "--store", address]) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"kind": "new", "since": "7d"}, "g"),
        ({"kind": ["changed", "removed"], "until": timedelta(days=7)}, "b c d"),
        ({"where": "price fell by 25%"}, "a c s1"),
        ({"where": ["price rose", "new"], "since": "1w", "dataset": "north"}, "d e g"),
        ({"where": "price lowest"}, "b a c s1"),
        ({"key": "c", "dataset": "north", "kind": "changed", "since": "2d"}, "c"),
        ({"sort": "drop", "since": "7d"}, "d c a s1 b e f g s0"),
        ({"sort": "drop", "field": "price", "kind": "changed"}, "c a s1 b d c e f"),
        ({"sort": "drop", "where": "price changed", "since": "7d"}, "c a s1 d e f"),
        ({"sort": "rise", "dataset": "south"}, "s1 s0"),
    ],
)
def test_sifting_and_sorting(history, options, keys):
    assert " ".join(change.key for change in history.changes(**options)) == keys


def test_a_cursor_runs_through_all_datasets(history):
    changes = list(history.changes())
    assert [change.cursor for change in changes] == list(range(1, len(changes) + 1))
    assert {change.dataset for change in changes} == {"north", "south"}
    assert list(history.changes(after=10, since="1y")) == changes[10:]


def test_only_amounts_have_a_difference_and_a_percent(cli):
    rows = {row["key"]: row for row in json.loads(cli("changes", "--kind", "changed", "--json"))}
    assert [rows["a"][name] for name in ("dataset", "label", "url")] == [
        "north",
        "Item a",
        "https://shop.example/north",
    ]
    moved = {key: list(row["fields"].get("price", {}).values())[2:] for key, row in rows.items()}
    assert moved == {
        "a": [-40, -40],
        "c": [-200, -50, "€400"],
        "d": [2, 20],
        "e": [5],
        "s1": [-5, -25],
        "b": [],
        "f": [],
        "s0": [],
    }
    assert (rows["s0"]["fields"], rows["s0"]["url"]) == ({"model": {"old": "100", "new": "1"}}, None)


def test_the_table_folds_baselines_and_shows_the_words_that_differ(cli):
    lines = cli("changes").splitlines()
    assert [line.split(".")[0] for line in lines[:2]] == [
        "north: run 1 is a baseline of 6 items",
        "south: run 4 is a baseline of 12 items",
    ]
    assert len(lines) == 15
    for words in (
        "€100 -> €60 (-40%)",
        "Sold out -> €200 (-50% from €400)",
        "The old terms",
        "The new terms",
    ):
        assert sum(words in line for line in lines) == 1
    for command in (["log", "b"], ["snapshots", "b"], ["diff", "2", "3"]):
        assert "The new terms" in cli(*command, "--dataset", "north")


def test_an_age_stands_for_a_time(history):
    assert [item.values["price"] for item in history.current(as_of="7d", dataset="north")][:2] == [
        "€100",
        "€49",
    ]
    assert list(history.current(as_of="999999y", dataset="north")) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "prize fell"}, "'prize', which isn't tracked. Use one of: left, model, note, price"),
        ({"where": "price dropped"}, "--where has the rule"),
        ({"where": "held"}, "about runs"),
        ({"kind": "added"}, "Use one of new, changed"),
        ({"sort": "price"}, "Use drop or rise"),
        ({"since": "1d", "until": "7d"}, "Swap them"),
        ({"since": "7 days"}, "an age like 7d"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(history, options, words):
    with pytest.raises(UsageError, match=words):
        history.changes(**options)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x" * 900 + "1", "x" * 900 + "2"),
        ("字" * 500 + "旧" + "字" * 500, "字" * 500 + "新" + "字" * 500),
        (FILLER, FILLER + "More."),
        ("First. " + FILLER, FILLER),
    ],
)
def test_excerpts_are_short_and_differ(old, new):
    before, after = excerpts(old, new, 80)
    assert before != after
    assert max(len(before), len(after)) <= 80


def test_words_in_place_of_a_price_are_not_held_against_a_field():
    assert are_amounts(["$1", "$2", "Sold out", None])
    assert not are_amounts(["1", "2", "Mark 3"])
    assert not are_amounts(["1", "red", "blue"])


def test_a_percentage_is_never_rounded_to_nothing_or_everything():
    assert list(map(signed_percent, (-30.04, 0.004, -99.97, -100, 1250))) == [
        *("-30%", "+0.004%", "-99.97%", "-100%", "+1,250%")
    ]


def test_a_label_is_the_items_own_name():
    assert label_of({"brand_name": "Acme", "Product Name": " Red\nkettle "}) == "Red kettle"
    assert label_of({"title": "", "name": ["Kettle"]}) == "Kettle"
    assert label_of({"seller_name": "Acme"}) is None
