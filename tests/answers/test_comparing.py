import json
from contextlib import closing
from decimal import Decimal

import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.terms import Outcome, State
from scrapy_history.rules.times import to_datetime, to_micros
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
from tests.support.recording import Past, Run, Visit, day, day_of, schema

PRICED = schema(sku="key", price="tracked:price")
UPC = "036000291452"


class Shops:
    def __init__(self, address):
        self.address, self.past = str(address), Past(address)
        self.history = History(self.past.store, self.past.now)

    def crawl(self, name, number, items, schema=PRICED):
        self.visit(name, number, [Visit(f"/{name}", items)], schema)

    def visit(self, name, number, visits, schema=PRICED):
        self.past.name = name
        self.past.add(Run(number, visits, schema=schema))

    def rows(self, *datasets, on="gtin", field="price", **options):
        return list(self.history.compare(datasets, on=on, field=field, **options))

    def by_value(self, *datasets, **options):
        return {row.value: row for row in self.rows(*datasets, **options)}

    def over_time(self, value, on="gtin", field="price", **options):
        rows = self.history.compare_over_time(value, on=on, field=field, **options)
        return [(day_of(to_micros(row.at)), row.values, row.lowest) for row in rows]

    def close(self):
        self.past.close()


def item(gtin, price, **more):
    return {"sku": f"S{gtin}", "gtin": gtin, "price": price, **more}


def stale(row):
    return {name: source["stale"] for name, source in row.sources.items() if source["stale"]}


@pytest.fixture
def shops(request, tmp_path):
    both = "store_address" in request.fixturenames
    with closing(Shops(request.getfixturevalue("store_address") if both else tmp_path)) as shops:
        yield shops


# For each product: what north, south and west ask, which of them is lowest, and words of the row's notes.
CASES = {
    "plain": (["€1,299.00", "€999.50", None], ["south"], ""),
    "tie": (["€5", "5,00 €", "€6"], ["north", "south"], ""),
    "free": (["€0.00", "€1", None], ["north"], "may stand for no price"),
    "alone": ([None, None, "€7"], ["west"], ""),
    "unread": (["Sold out", "€9", None], ["south"], "north has no amount"),
    "all unread": (["Sold out", "Ask", None], [], ""),
    "two currencies": (["€60", "$50", None], [], "not compared: EUR, USD"),
    "two of one currency": (["€60", "$50", "€55"], ["west"], "not compared: EUR, USD"),
    "unknown currency": (["€60", "50 kr", None], [], "not compared"),
    "words": (["From 60.00", "€70", None], ["north"], "north names no currency"),
    "bare number": (["€60", 50, None], ["south"], "south names no currency, and is taken to be in EUR"),
}


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    extras = {
        "north": [
            item(UPC, "€3", title="Soup"),
            item("twice", "€8"),
            item("twice", "€4", sku="T2"),
            item("stated", 10, currency="EUR"),
            item("dollars", "$10", price_currency="CAD"),
            item(None, "€1", sku="no code"),
        ],
        "south": [
            item(f"0{UPC}", "€2"),
            item("twice", "€5"),
            item("stated", 9, currency="gbp"),
            item("dollars", "$9"),
        ],
        "west": [],
    }
    with closing(Shops(tmp_path_factory.mktemp("market"))) as shops:
        for place, (name, extra) in enumerate(extras.items()):
            prices = {case: asked[place] for case, (asked, _, _) in CASES.items() if asked[place] is not None}
            shops.crawl(name, 1, [*(item(case, price) for case, price in prices.items()), *extra])
        shops.crawl("codeless", 1, [{"sku": "a", "price": "€1"}])
        shops.crawl("news", 1, [{"sku": "a", "text": "Rain"}], schema(sku="key"))
        yield shops


@pytest.mark.parametrize("case", CASES)
def test_the_lowest_is_marked_where_amounts_can_be_compared(market, case):
    (asked, lowest, note), row = CASES[case], market.by_value()[case]
    shops = ("north", "south", "west")
    assert row.values == {name: price for name, price in zip(shops, asked, strict=True) if price is not None}
    assert (row.lowest, len(row.notes)) == (lowest, bool(note))
    assert note in "".join(row.notes)


def test_a_currency_may_be_in_a_field_of_its_own(market):
    rows = market.by_value()
    for value, currencies in (("stated", ["EUR", "GBP"]), ("dollars", ["CAD", "USD"])):
        assert [source["currency"] for source in rows[value].sources.values()] == currencies
        assert rows[value].lowest == []


def test_a_dataset_that_has_a_product_twice_stands_with_its_lowest(market):
    row = market.by_value()["twice"]
    assert (row.values, row.lowest) == ({"north": "€4", "south": "€5"}, ["north"])
    assert row.notes == ["north has it 2 times (Stwice; T2), and T2 is shown"]


@pytest.mark.parametrize("match", [None, "gtin"])
def test_it_matches_what_curate_does(market, tmp_path, match):
    market.history.curate(tmp_path / "all.jsonl", ["north", "south"], on="gtin", match=match)
    curated = {json.loads(line)["gtin"] for line in (tmp_path / "all.jsonl").read_text().splitlines()}
    rows = market.by_value("north", "south", match=match)
    assert set(rows) == curated
    if match:
        assert (rows[f"00{UPC}"].label, rows[f"00{UPC}"].lowest) == ("Soup", ["south"])
    else:
        assert f"0{UPC}, which --match gtin would join" in rows[UPC].notes[0]


def test_what_is_left_out_is_told(market, caplog):
    market.rows()
    assert caplog.messages == [
        "The dataset codeless has no field 'gtin', so it is left out.",
        "Left out of north, with no readable gtin: 1 ('no code').",
    ]


@pytest.mark.parametrize(
    "datasets, options, words",
    [
        (["north", "east"], {}, "no dataset 'east'"),
        (["north", "codeless"], {}, "codeless has no field 'gtin'. It has: sku, price"),
        ([], {"field": "prize"}, "north has no field 'prize'"),
        ([], {"match": "fuzzy"}, "--match is 'fuzzy'"),
        ("north", {}, "as a list"),
    ],
)
def test_a_mistake_is_refused_before_any_row_is_asked_for(market, datasets, options, words):
    with pytest.raises(UsageError, match=words):
        market.history.compare(datasets, **{"on": "gtin", "field": "price", **options})


def test_the_command(market, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["--store", market.address, "compare", "--on", "gtin", "--field", "price", *words])
        return status, capsys.readouterr().out

    lines = [
        line.split()
        for line in run("south", "north", "--match", "gtin", "--as-of", "2024-10-06")[1].splitlines()
    ]
    assert lines == [
        ["gtin", "label", "south", "north"],
        [f"00{UPC}", "Soup", "€2", "*", "€3"],
        [],
        ["*", "lowest"],
    ]
    [row] = json.loads(run("--match", "gtin", "--json")[1])
    assert list(row) == ["value", "label", "values", "lowest", "notes", "sources"]
    assert run("--product", "plain")[1].split()[:3] == ["from", "north", "south"]
    assert run("--as-of", "2020-01-01") == (0, "No products.\n")
    assert (run("--product", "nothing")[0], run("--product", "x", "--match", "gtin")[0]) == (1, 2)


@pytest.mark.core
def test_now_then_and_over_time(shops, store_address):
    other = item("b", "€1")
    shops.crawl("north", 1, [item(None, "€100", sku="Sa"), other])
    shops.crawl("south", 1.5, [item("a", "€80"), other])
    shops.crawl("north", 2, [item("a", "100,00 €"), other])
    shops.crawl("north", 3, [item("a", "€60"), other])
    for number in (4, 5):
        shops.crawl("south", number, [other])
    assert shops.by_value()["a"].values == {"north": "€60"}
    then = shops.by_value(as_of=to_datetime(day(1.7)))["a"]
    assert (then.values, then.lowest) == ({"north": "€100", "south": "€80"}, ["south"])
    assert shops.over_time("a") == [
        (1, {"north": "€100"}, ["north"]),
        (1.5, {"north": "€100", "south": "€80"}, ["south"]),
        (3, {"north": "€60", "south": "€80"}, ["north"]),
        (4, {"north": "€60"}, ["north"]),
    ]
    assert len(shops.over_time("a", as_of=to_datetime(day(2)))) == 2
    with pytest.raises(NotFoundError, match="has the gtin 'c'"):
        shops.over_time("c")


def test_a_stale_value_shows_as_such(shops, store_address, capsys):
    def pages(*names):
        return [Visit("/"), *(Visit(f"/{name}", [item(name, "€1")], "/") for name in names)]

    names = ["fresh", "gone", "failed", "not due"]
    shops.visit("north", 1, pages(*names, *"0123456789"))
    failed = Visit("/failed", parent="/", status=503, outcome=Outcome.ANSWERED)
    not_due = Visit("/not due", [item("not due", "€1")], "/", state=State.CARRIED)
    shops.visit("north", 2, [*pages("fresh", *"0123456789"), failed, not_due])
    shops.crawl("south", 2, [item(name, "€2") for name in names])
    for as_of in (None, to_datetime(day(2.5))):
        rows = shops.by_value(as_of=as_of)
        assert [(stale(rows[name]).get("north"), rows[name].lowest) for name in names] == [
            (None, ["north"]),
            ("missing", ["south"]),
            ("unknown", ["north"]),
            (None, ["north"]),
        ]
    assert "last seen 2024-10-05" in rows["failed"].notes[0]
    as_of = to_datetime(day(2.5)).isoformat()
    main(["--store", store_address, "compare", "--on", "gtin", "--field", "price", "--as-of", as_of])
    assert "(missing) in north: its latest run didn't find the item, last seen" in capsys.readouterr().out
    assert not any(map(stale, shops.rows(as_of=to_datetime(day(1.5)))))
    late = History(shops.past.store, lambda: to_datetime(day(10))).compare(on="gtin", field="price")
    assert stale(next(row for row in late if row.value == "fresh")) == {"north": "old", "south": "old"}


@pytest.mark.parametrize("night", ["held", "down", "overdue"])
def test_so_does_a_whole_shop_whose_crawl_broke(shops, night):
    for number in (1, 2, 3):
        shops.crawl("north", number, [item(str(n), "€1") for n in range(12)])
    if night == "held":
        shops.crawl("north", 4, [item(str(n), None) for n in range(12)])
    elif night == "down":
        shops.visit("north", 4, [Visit("/north", status=503)])
    with shops.past.store.db.write() as tx:
        tx.exec_driver_sql("UPDATE runs SET spider = 'north'")
    shops.crawl("south", 7, [item("1", "€2")])
    expected = {"north": "old" if night == "overdue" else "unknown"}
    assert stale(shops.by_value()["1"]) == expected
    assert stale(shops.history.compare_over_time("1", on="gtin", field="price")[-1]) == expected


def test_an_untracked_field_has_only_the_past_that_snapshots_keep(shops, caplog):
    for number, price in enumerate(("€3", "€3", "€2"), 1):
        shops.crawl("north", number, [item("a", price, stock=1)], schema(sku="key", stock="tracked"))
    assert (shops.rows()[0].values, caplog.text) == ({"north": "€2"}, "")
    assert shops.rows(as_of=to_datetime(day(2.5)))[0].values == {"north": "€3"}
    assert "north doesn't track 'price'" in caplog.text
    assert [(at, values["north"]) for at, values, _ in shops.over_time("a")] == [(1, "€3"), (3, "€2")]


def test_the_fields_own_normalisers_apply(shops):
    own = Schema({"sku": Declaration("key", "casefold"), "price": Declaration("tracked", len)})
    shops.crawl("north", 1, [{"sku": "AB", "price": "***"}], own)
    shops.crawl("south", 1, [{"sku": "ab", "price": "€4"}])
    [row] = shops.rows(on="sku")
    assert (row.value, row.lowest, row.sources["north"]["amount"]) == ("ab", ["north"], Decimal(3))


def test_variants(shops, caplog):
    def shirt(**prices):
        variants = [{"size": size, "gtin": f"g{size}", "price": price} for size, price in prices.items()]
        return [{"sku": "shirt", "title": "Shirt", "postage": 3, "variants": variants}]

    def table(on, field):
        return [(r.value, r.variant, *r.values.values(), r.lowest) for r in shops.rows(on=on, field=field)]

    roles = schema(sku="key", **{"variants.size": "key", "variants.price": "tracked:price"})
    shops.crawl("north", 1, shirt(M="€20", XL="€25"), roles)
    shops.crawl("south", 1.5, shirt(XL="€22", M="€21", S="€9"), roles)
    shops.crawl("north", 2, shirt(M="€20", XL="€15"), roles)
    sizes = [("M", "€20", "€21", ["north"]), ("S", "€9", ["south"]), ("XL", "€15", "€22", ["north"])]
    assert table("sku", "variants.price") == [("shirt", *row) for row in sizes]
    assert table("variants.gtin", "variants.price") == [(f"g{row[0]}", *row) for row in sizes]
    assert table("sku", "variants[XL].price") == [("shirt", *sizes[2])]
    assert table("variants.gtin", "variants[XL].price") == [("gXL", *sizes[2])]
    assert table("variants.gtin", "postage")[0] == ("gM", "M", 3, 3, ["north", "south"])
    assert caplog.text == ""
    assert table("sku", "variants[S].price") == [("shirt", *sizes[1])]
    assert caplog.messages == ["Left out of north, with no variants[S].price: 1 ('shirt')."]
    lowest = [lowest for _, _, lowest in shops.over_time("gXL", "variants.gtin", "variants.price")]
    assert lowest == [["north"], ["south"], ["north"]]
    assert len(shops.over_time("shirt", "sku", "variants.price")) == 6


def test_variants_within_variants_and_flat_fields_with_odd_names(shops):
    roles = {"colours.name": "key", "colours.sizes.size": "key", "colours.sizes.price": "tracked:price"}
    colours = [
        {"name": name, "code": name[0], "sizes": [{"size": "L", "price": price}]}
        for name, price in (("blue", 5), ("red", 6))
    ]
    flat = {"offer.price": 1, "price[net]": 2}
    shops.crawl("north", 1, [{"sku": "a", "colours": colours, **flat}], schema(sku="key", **roles))

    def table(on, field):
        return [(row.value, row.variant, row.values["north"]) for row in shops.rows(on=on, field=field)]

    assert table("colours.code", "colours.sizes.price") == [("b", "blue, L", 5), ("r", "red, L", 6)]
    assert table("sku", "colours[red].sizes[L].price") == [("a", "red, L", 6)]
    assert [table("sku", name) for name in flat] == [[("a", None, 1)], [("a", None, 2)]]
