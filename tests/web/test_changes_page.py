"""The Changes page, which must agree with `changes` and `summary`."""

import csv
import io
import random
from datetime import timedelta

import pytest
from sqlalchemy import text

from scrapy_history.alerts.alert_rules import parse_rule
from scrapy_history.answers.period_figures import about_period
from scrapy_history.answers.period_runs import Period
from scrapy_history.history import History
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.times import to_datetime
from scrapy_history.store.queries.events import EventReader
from tests.support.recording import Past, Recording, Run, Visit, day, listing, schema
from tests.support.viewer import Visitor

AT_ONCE = RemovalPolicy(remove_after=1, min_count_ratio=0)
GOODS = schema(sku="key", price="tracked", stock="tracked", **{"sizes.name": "key", "sizes.price": "tracked"})


def shelf(**prices):
    return [
        Visit("/", [{"sku": sku, "price": price, "title": f"Kettle {sku}"} for sku, price in prices.items()])
    ]


def figures(page):
    return dict(zip(page.texts(".figures dt"), page.texts(".figures dd"), strict=True))


@pytest.fixture
def visitor(past, store_address):
    past.add(Run(1, shelf(A="$20", B="$50", C="$5", D="$9"), policy=AT_ONCE))
    past.add(Run(3, shelf(A="$18", B="$25", C="$6", E="$1"), policy=AT_ONCE))
    for number, price in ((1, "€10"), (3.01, "€7")):
        Recording(past.store, Run(number, listing({"=X": price}, "/x")), "other").end()
        past.settle()
    return Visitor(past.store, clock=lambda: to_datetime(day(3.2)))


def test_it_opens_on_the_last_day_of_all_datasets_with_the_summarys_figures(visitor):
    page = visitor.get("/changes")
    assert page.keys[0] == "=X" and sorted(page.keys[1:]) == [f"Kettle {sku}" for sku in "ABCDE"]
    assert figures(page) == {"Drops": "3", "Rises": "1", "Items changed": "4", "New": "1", "Gone": "1"}
    assert page.follow("3").keys[:4] == ["Kettle B", "=X", "Kettle A", "Kettle C"]
    week = page.follow("Last 7 days")
    assert "don't count as new: 1 item of other, 4 items of shop." in week.text and len(week.keys) == 6
    assert "$25" in page.follow("Evidence for B").text


@pytest.mark.parametrize(
    "asked",
    [{"where": "price fell by 30%"}, {"kind": "removed"}, {"dataset": "other"}, {"field": "price"}],
    ids=str,
)
def test_the_list_and_its_download_are_those_of_changes(visitor, asked):
    page = visitor.get("/changes", sort="drop", **asked)
    expected = list(visitor.history.changes(since="1d", sort="drop", **asked))
    assert expected and page.keys == [change.label or change.key for change in expected]
    rows = list(csv.DictReader(io.StringIO(page.follow("Download").response.text)))
    assert [row["key"] for row in rows] == [change.key.replace("=", "'=") for change in expected]


def test_a_mistake_keeps_the_form_and_a_silent_period_is_no_good_news(visitor):
    page = visitor.get("/changes", 400, where="cost fell")
    assert "“Rule” is about 'cost', which isn't tracked" in page.text
    assert page.css("[name=where]::attr(value)").get() == "cost fell"
    assert "not a time" in visitor.get("/changes", 400, since="yesterday").text
    visitor.get("/changes.csv", 400, field="cost")
    quiet = visitor.get("/changes", until=to_datetime(day(2.9)).isoformat())
    assert "shop had no run in this period" in quiet.text and not quiet.keys


def test_screens_give_each_change_once_and_what_was_rejected_is_left_out(past, store_address):
    before = {f"P{number}": f"${number + 10}" for number in range(120)}
    past.add(Run(1, listing(before)))
    second = past.add(Run(2, listing(dict.fromkeys(before, "$1"))))
    visitor = Visitor(past.store, clock=past.now)
    for start in ("/changes", "/changes?sort=drop", "/changes?where=price+fell", f"/run?id={second}"):
        first = visitor.get(start)
        pages = [first, following := first.follow("Next"), following.follow("Next")]
        assert sorted(key for page in pages for key in page.keys) == sorted(before)
    visitor.history.reject(second)
    assert not visitor.get("/changes").keys and figures(visitor.get("/changes"))["Drops"] == "0"
    assert len(visitor.get("/changes", kind="retracted").keys) == 50


def restless_shop(past, seed):
    rng = random.Random(seed)
    prices = ["$10", "$10.00", "$12", "$7", "$0", "€9", "Sold out", "Soon", None]
    goods = {}
    for number in range(1, 8):
        for sku in rng.sample(range(40), 40 if number == 1 else 20):
            item = goods.setdefault(sku, {"sku": str(sku), "sizes": []})
            name = rng.choice(["price", "price", "stock", "sizes"])
            sizes = [{"name": size, "price": rng.choice(prices[:4])} for size in "SM" if rng.random() < 0.8]
            item[name] = {"price": rng.choice(prices), "stock": rng.choice("yYn"), "sizes": sizes}[name]
        # Some pages stay as they were when the extractor changes, which makes corrections.
        visits = [
            Visit(f"/{sku}", [dict(item)], "/", body=f"{sku} {sku % 3 and item}")
            for sku, item in goods.items()
        ]
        listed = [visit for visit in visits if rng.random() < 0.9]
        past.add(Run(number, [Visit("/"), *listed], f"v{number // 4}", GOODS, AT_ONCE))


@pytest.mark.parametrize("seed", range(2))
def test_gists_give_the_same_answers_as_the_records(tmp_path, seed):
    past = Past(tmp_path)
    restless_shop(past, seed)
    history = History(past.store, past.now)
    history.reject(5)
    assert past.rows("SELECT COUNT(*) FROM events WHERE kind = 'changed' AND gists IS NULL") == [(0,)]
    kept = past.rows("SELECT id, gists FROM events ORDER BY id")

    for first, last, field in [(1, 8, None), (2, 4, None), (3, 8, "price"), (6, 7, "sizes"), (4, 5, None)]:
        period = Period(day(first), day(last) - 1, False)
        until = to_datetime(day(last)) - timedelta(microseconds=1)
        summary = history.summary(since=to_datetime(period.since), until=until, field=field)
        (shop,) = summary.datasets
        expected = summary.totals | {"changed": shop.changed, "corrected": shop.corrected}
        got = about_period(EventReader(past.store), period, None, field).figures
        assert {
            name: got[name] for name in expected if name not in ("attention", "others")
        }.items() <= expected.items()

    with past.store.db.write() as tx:
        tx.execute(text("UPDATE events SET gists = NULL"))
    rules = [
        "price fell by 20%",
        "price lowest",
        "sizes.price rose above 10",
        "stock became y",
        "price changed",
    ]
    answers = [[c.cursor for c in history.changes(where=rule, sort="drop")] for rule in rules]
    events = list(EventReader(past.store).feed())
    for rule, answer in zip(map(parse_rule, rules), answers, strict=True):
        matching = (e for e in events if rule.matches(e.change.kind, e.differences, e.past.values))
        assert sorted(answer) == [event.change.cursor for event in matching]
    history.rebuild()
    assert past.rows("SELECT id, gists FROM events ORDER BY id") == kept
    assert all(answers) and answers == [
        [c.cursor for c in history.changes(where=rule, sort="drop")] for rule in rules
    ]
    past.close()


def test_odd_values_and_names_are_shown(past):
    for number in (1, 2):
        items = [{"sku": "A", "n": 10**400 + number, "x\ud800": number}, {"sku": "B", "n": 1}]
        past.add(Run(number, [Visit("/", items, body=str(number))], schema=schema(sku="key")))
    visitor = Visitor(past.store, past.now)
    assert visitor.get("/changes").keys == visitor.get("/run", id=2).keys == ["A"]
    assert len(visitor.get("/changes.csv").response.text.splitlines()) == 3
