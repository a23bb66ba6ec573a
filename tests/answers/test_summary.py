"""`summary`: what a period's net change is, and that quiet never hides a bad run."""

import json
import shlex
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from scrapy_history import History
from scrapy_history.answers.summary_outline import runs_table
from scrapy_history.cli.main import main
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import iso, to_datetime
from tests.support.recording import Past, Run, Visit, day, imported, listing, products, schema

PRICED = schema(sku="key", price="tracked:price")
STEADY = {f"steady{n}": "$5" for n in range(40)}
GONE = None
# Each item's price on days 1 to 8. The period is days 4 to 8.
STORIES = {
    "cut": [100, 100, 100, 90, 90, 80, 80, 80],
    "cut before": [100, 50, 50, 50, 50, 50, 50, 50],
    "raised": [100, 100, 100, 100, 100, 100, 100, 125],
    "dipped": [100, 100, 100, 60, 60, 100, 100, 100],
    "came": [GONE, GONE, GONE, GONE, 30, 20, 20, 20],
    "visited": [GONE, GONE, GONE, 30, GONE, GONE, GONE, GONE],
    "went": [100, 100, 100, 50, GONE, GONE, GONE, GONE],
    "returned": [100, 100, 100, GONE, GONE, GONE, 70, 70],
    "returned at last": [100, GONE, GONE, GONE, GONE, GONE, 100, 100],
    "sold out between": [400, 400, 400, "Sold out", "Sold out", 200, 200, 200],
    "sold out before": [400, "Sold out", "Soon", "Soon", "Soon", 100, 100, 100],
    "sold out": [10, 10, 10, 10, 10, 10, 10, "Sold out"],
    "sold out too": [20, 20, 20, 20, 20, 20, 20, "Sold out"],
    "abroad": [100, 100, 100, 100, "€50", "€50", "€50", "€50"],
}


def at(number):
    return to_datetime(day(number))


def night(number, prices, **options):
    return Run(number, listing(STEADY | prices), schema=PRICED, **options)


def summary(past, now, **asked):
    return History(past.store, lambda: at(now)).summary(**asked)


def moves(rows):
    return [(row.key, row.percent) for row in rows]


def keys(rows):
    return sorted(row.key for row in rows)


def kinds(found):
    return [(matter.kind, matter.problem) for matter in found.attention]


@pytest.fixture
def past(tmp_path):
    with closing(Past(tmp_path / "store")) as past:
        yield past


def test_a_period_is_told_by_net_change(store_address):
    with closing(Past(store_address)) as past:
        for number in range(8):
            prices = {key: story[number] for key, story in STORIES.items() if story[number] is not GONE}
            past.add(night(number + 1, {k: f"${p}" if isinstance(p, int) else p for k, p in prices.items()}))
        found = summary(past, 8.5, since="5d")
        early = summary(past, 8.5, since=at(3.5), until=at(4.5))
    assert moves(found.drops) == [
        ("sold out before", -75),
        ("sold out between", -50),
        ("returned", -30),
        ("cut", -20),
    ]
    assert moves(found.rises) == [("raised", 25)]
    assert [(row.key, row.prices) for row in found.new] == [("came", {"price": "$20"})]
    assert (keys(found.removed), keys(found.came_and_went)) == (["went"], ["visited"])
    assert keys(found.reappeared) == ["returned", "returned at last"]
    assert {(row.old, row.new, row.count) for row in found.others} == {
        ("(amounts)", "Sold out", 2),
        ("Soon", "$100", 1),
        ("$100", "€50", 1),
    }
    [shop] = found.datasets
    assert (shop.runs, shop.good_runs, shop.last_good_run, shop.baseline) == (5, 5, at(8), 0)
    assert (found.ok, found.attention, found.is_cut) == (True, [], False)
    assert moves(early.drops) == [("went", -50), ("dipped", -40), ("cut", -10)]
    assert (early.attention, early.datasets[0].last_good_run) == ([], at(4))


def test_a_baseline_is_a_count_and_its_items_can_fall(past):
    past.add(night(1, {"a": "$10"}), night(2, {"a": "$9", "b": "$1"}))
    found = summary(past, 3)
    assert (found.datasets[0].baseline, keys(found.new), moves(found.drops)) == (41, ["b"], [("a", -10)])


def test_imported_history_counts(past):
    for number, prices in enumerate(({"a": 10}, {"a": 8, "b": 1}), 1):
        past.add(imported(number, products(prices), schema=PRICED))
    found = summary(past, 3)
    assert (moves(found.drops), keys(found.new), found.ok) == ([("a", -20)], ["b"], True)


def test_a_rejected_run_leaves_no_trace(past):
    past.add(night(1, {"a": "$10"}))
    History(past.store).reject(past.add(night(2, {"a": "$1", "b": "$1"})))
    past.add(night(3, {"a": "$10"}))
    assert not any(summary(past, 4).totals.values())


def test_a_correction_is_no_change_and_what_was_misread_is_not_compared(past):
    def read(number, extractor, body, **prices):
        visits = [Visit("/", products(prices), body=body)]
        return Run(number, visits, extractor, PRICED)

    past.add(
        read(1, "v1", "one", fixed="$1000", misread="$100", later="$1000", fell="$10"),
        read(2, "v1", "two", fixed="$1000", misread="$5", later="$1000", fell="$9"),
        read(3, "v2", "two", fixed="$10", misread="$100", later="$10", fell="$9"),
        read(4, "v2", "three", fixed="$10", misread="$100", later="$8", fell="$9"),
    )
    found = summary(past, 5)
    assert (moves(found.drops), found.rises) == ([("later", -20), ("fell", -10)], [])
    assert found.datasets[0].corrected == 3


def test_each_field_has_its_own_bounded_list_and_prices_come_first(past, capsys):
    fields = schema(sku="key", price="tracked:price", count="tracked", stock="tracked")
    for number in (0, 1):
        stock = ("in stock", "sold out")[number]
        items = [
            {"sku": f"s{n}", "price": 100 - n * number, "count": 9 - 8 * number, "stock": stock}
            for n in range(9)
        ]
        past.add(Run(number + 1, [Visit("/", items)], schema=fields))
    found = summary(past, 3, limit=2)
    assert [(row.field, row.key) for row in found.drops][2:] == [("price", "s8"), ("price", "s7")]
    assert (found.totals["drops"], [each.field for each in found.fields]) == (17, ["price", "count", "stock"])
    assert [(row.old, row.new, row.count) for row in found.others] == [("in stock", "sold out", 9)]
    text = found.to_markdown()
    assert text.index("Drops in price (8)") < text.index("And 6 more.") < text.index("Drops in count (9)")
    assert {row.field for row in summary(past, 3, field="price").drops} == {"price"}

    assert found.command in text
    assert main([*shlex.split(found.command)[2:], "--store", str(past.store.folder), "--json"]) == 0
    [whole] = json.loads(capsys.readouterr().out)
    assert (len(whole["drops"]), whole["is_cut"]) == (17, False)


def test_variants_are_told_by_net_change_too(past):
    fields = schema(**{"sku": "key", "variants.size": "key", "variants.price": "tracked:price"})
    nights = (
        {"S": 10, "M": 10, "L": 20},
        {"S": 10, "XL": 30},
        {"M": 5, "XL": 25},
        {"XL": 25, "M": 8, "L": 20},
    )
    for number, sizes in enumerate(nights, 1):
        variants = [{"size": size, "price": f"${price}"} for size, price in sizes.items()]
        past.add(Run(number, [Visit("/", [{"sku": "shirt", "variants": variants}])], schema=fields))
    found = summary(past, 5)
    assert [(row.field, row.group, row.percent) for row in found.drops] == [
        ("variants[M].price", "variants.price", -20)
    ]
    assert {(row.old, row.new) for row in found.others} == {("variants[S]", None), (None, "variants[XL]")}
    only = summary(past, 5, field="variants.price")
    assert (only.drops, only.rises, only.others) == (found.drops, [], [])


def test_a_column_that_an_import_lacks_hides_no_change(past):
    fields = schema(sku="key", price="tracked:price", stock="tracked")
    past.add(Run(1, listing({"a": 10}), schema=fields), Run(2, listing({"a": 8}), schema=fields))
    (file := past.store.folder / "stock.csv").write_text("sku,stock\na,few\n")
    History(past.store).import_files(file, dataset="shop", at=at(3))
    assert moves(summary(past, 4).drops) == [("a", -20)]


def test_a_long_text_shows_the_words_that_differ(past):
    for number, days in enumerate(("thirty", "fourteen"), 1):
        past.add(Run(number, listing({"terms": "Some words. " * 50 + f"Return within {days} days."})))
    [row] = summary(past, 3).others
    assert "thirty" in row.old and "fourteen" in row.new and len(row.new) < 200


def test_a_spider_that_did_not_run_is_no_good_news(past):
    past.add(night(1, {}))
    found = summary(past, 20)
    assert (found.ok, kinds(found)) == (False, [("silent", True)])
    assert (found.datasets[0].runs, found.datasets[0].last_good_run) == (0, at(1))
    History(past.store).retire(1)
    assert kinds(summary(past, 20)) == [("silent", False)]


def test_attention_is_that_of_status_and_the_periods_bad_runs(past):
    def broken(number):
        return Run(number, listing(dict.fromkeys(STEADY)), schema=PRICED)

    past.add(night(1, {}), broken(2), night(3, {}), broken(4))
    history = History(past.store, lambda: at(9))
    found = history.summary(since=at(0))
    assert kinds(found) == [("overdue", True), ("held", True), ("held", False)]
    assert found.attention[:2] == history.status().attention
    assert (found.datasets[0].runs, found.datasets[0].good_runs) == (4, 2)
    assert kinds(history.summary(until=at(3.5))) == [("held", False)]
    for until, tone in ((9, "warning"), (3.5, "plain")):
        assert runs_table(history.summary(since=at(0), until=at(until))).rows[0].cells[1].tone == tone


def test_a_misspelt_field_and_items_that_stay_unknown_need_attention(past):
    fields = schema(sku="key", price="tracked:price", Stock="tracked")
    for number in (1, 2, 3):
        pages = [Visit(f"/{n}", [{"sku": str(n), "price": 1, "stock": 1}], "/") for n in range(40)]
        if number > 1:
            pages[0] = Visit("/0", parent="/", status=503)
        past.add(Run(number, [Visit("/"), *pages], schema=fields))
    found = summary(past, 3.5)
    assert (found.ok, kinds(found)) == (False, [("field", True), ("unknown", False)])


@pytest.mark.parametrize("crawled_meanwhile", [False, True])
def test_what_an_accept_brings_to_light_is_told_in_its_week(store_address, crawled_meanwhile):
    with closing(Past(store_address)) as past:
        past.add(night(1, {"a": "$10"}))
        held = past.add(Run(6, listing(dict.fromkeys(STEADY) | {"a": "$5"}), schema=PRICED))
        assert summary(past, 7).drops == []
        if crawled_meanwhile:
            past.add(night(7.5, {"a": "$5"}))
        History(past.store, lambda: at(8)).accept(held)
        assert [moves(summary(past, now).drops) for now in (14, 21)] == [[("a", -50)], []]


def test_an_arrival_keeps_its_date(past):
    past.add(night(1, {}), night(2, {"a": "$2"}), night(3, {"a": "$1"}))
    [row] = summary(past, 4).new
    assert (row.at.date(), row.prices) == (at(2).date(), {"price": "$1"})


def test_barcodes_are_no_amounts(past):
    for number, code in enumerate(("4006381333931", "2000000000015"), 1):
        past.add(Run(number, [Visit("/", [{"sku": "a", "ean": code}])], schema=schema(sku="key")))
    found = summary(past, 3)
    assert (found.drops, len(found.others)) == ([], 1)


def test_changes_warns_of_a_field_that_is_not_tracked(past, caplog):
    past.add(night(1, {}))
    assert list(History(past.store).changes(field="Price")) == []
    assert "Use one of: price" in caplog.text


@pytest.mark.parametrize("declared", [PRICED, schema(sku="key")])
def test_the_work_of_summary_and_changes_does_not_grow_with_the_items(tmp_path, declared):
    def steps(count):
        with closing(Past(tmp_path / str(count))) as past:
            prices = {f"s{n}": "$5" for n in range(count)}
            past.add(Run(1, listing(prices), schema=declared))
            past.add(Run(2, listing(prices | {"s1": "$4", "b": "$1"}), schema=declared))
            history, taken = History(past.store, lambda: at(3)), []

            @event.listens_for(Engine, "before_cursor_execute")
            def count_steps(connection, *_):
                connection.connection.driver_connection.set_progress_handler(lambda: taken.append(1), 10)

            try:
                assert history.summary().totals["drops"] == 1
                assert [change.key for change in history.changes(sort="drop")] == ["s1", "b"]
                baselines, others = history.changes(since=at(2)).folded()
                assert (baselines, keys(others)) == ([], ["b", "s1"])
            finally:
                event.remove(Engine, "before_cursor_execute", count_steps)
            return len(taken)

    assert 0 < steps(5000) < 1.2 * steps(1000)


def test_a_baseline_of_one_item_is_a_baseline_to_summary_and_changes(past):
    past.add(*(Run(n, listing({"a": price}), schema=PRICED) for n, price in ((1, "$10"), (2, "$9"))))
    history = History(past.store, lambda: at(3))
    assert (history.summary().datasets[0].baseline, moves(history.summary().drops)) == (1, [("a", -10)])
    assert [change.kind for change in history.changes(sort="drop")] == ["changed"]
    baselines, others = history.changes().folded()
    assert (baselines, [change.kind for change in others]) == ([], ["new", "changed"])


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"field": "prize"}, "one of: price"),
        ({"limit": -1}, "--limit"),
        ({"since": iso(at(2)), "until": iso(at(1))}, "earlier --since"),
        ({"dataset": "shops"}, "no dataset"),
    ],
)
def test_a_wrong_question_is_refused(past, asked, said):
    past.add(night(1, {}))
    with pytest.raises(UsageError, match=said):
        summary(past, 3, **asked)
