"""Variants in the SQL views, the exports and the viewer."""

import json
from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.errors import UsageError
from scrapy_history.store.store import Store
from tests.support.recording import Past, Run, Visit, schema
from tests.support.sql import ask
from tests.support.viewer import Visitor

COATS = schema(
    sku="key",
    **{"offer.price": "tracked:price", "colours.name": "key", "colours.sizes.size": "key"},
    **{"colours.sizes.price": "tracked:price", "colours.sizes.in_stock": "tracked"},
)
L, S = "colours[blue].sizes[L]", "colours[blue].sizes[S]"


def coat(offer, **prices):
    sizes = [{"size": s, "price": p, "in_stock": s == "L", "photo": f"{s}.jpg"} for s, p in prices.items()]
    return {
        "sku": "A",
        "title": "Coat",
        "offer": {"price": offer},
        "colours": [{"name": "blue", "sizes": sizes}],
    }


def fill(address, *nights, declared=COATS):
    with closing(Past(address)) as past:
        past.add(*(Run(n, [Visit("/", [item])], schema=declared) for n, item in enumerate(nights, 1)))
    return address


NIGHTS = coat("$9", L="€50"), coat("$8", S="ask", L="€40")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fill(str(tmp_path_factory.mktemp("coats")), *NIGHTS)


def test_the_views_have_a_typed_row_for_each_member(store_address):
    with closing(Past(store_address)) as past:
        past.add(Run(0, [Visit("/", [{"sku": "A", "colours": ["blue"]}])], schema=schema(sku="key")))
    fill(store_address, *NIGHTS)
    sql = "SELECT key, field, variant, name, size, price, price_currency, in_stock FROM shop__variants"
    assert sorted(ask(store_address, sql), key=lambda row: row[2]) == [
        ("A", "colours", "colours[blue]", "blue", None, None, None, None),
        ("A", "colours.sizes", L, "blue", "L", 40, "EUR", True),
        ("A", "colours.sizes", S, "blue", "S", None, None, False),
    ]
    sql = "SELECT version, price, valid_to IS NULL FROM shop__variant_log WHERE price > 0 ORDER BY version"
    assert ask(store_address, sql) == [(2, 50, False), (3, 40, True)]
    assert ask(store_address, "SELECT offer_price, offer_price_currency FROM shop__current") == [(8, "USD")]
    sql = "SELECT field, old_number, new_number FROM shop__changes WHERE version = 3 ORDER BY field"
    assert ask(store_address, sql) == [("colours", None, None), ("offer.price", 9, 8)]


def exported(store, path, what, *names, **options):
    with History.open(store) as history:
        history.export(path, what=what, **options)
    return [tuple(row[name] for name in names) for row in map(json.loads, path.read_text().splitlines())]


def test_the_exports_have_a_typed_row_for_each_member(store, tmp_path):
    out = tmp_path / "out.jsonl"
    assert exported(
        store, out, "variants", "label", "variant", "name", "price", "price_currency", "photo"
    ) == [
        ("Coat", "colours[blue]", "blue", None, None, None),
        ("Coat", S, "blue", "ask", None, "S.jpg"),
        ("Coat", L, "blue", 40, "EUR", "L.jpg"),
    ]
    assert exported(store, out, "variants", "price", as_of="2024-10-05T12:00", as_scraped=True)[-1] == (
        "€50",
    )
    log = exported(store, out, "variant_log", "version", "size", "price")
    assert [row for row in log if row[1] == "L"] == [(1, "L", 50), (2, "L", 40)]
    assert exported(store, out, "current", "offer.price") == [(8,)]
    assert exported(store, out, "versions", "offer.price") == [(9,), (8,)]
    assert exported(store, out, "changes", "old_offer.price", "offer.price")[-1] == (9, 8)
    assert not {"colours", "old_colours", "offer"} & json.loads(out.read_text().splitlines()[-1]).keys()
    with History.open(store) as history:
        assert history.to_arrow(what="variants")["in_stock"].to_pylist() == [None, False, True]


def test_changes_keep_the_columns_of_a_list_that_was_once_compared_whole(tmp_path):
    fill(str(tmp_path), *NIGHTS, declared=schema(sku="key"))
    with closing(Past(str(tmp_path))) as past:
        past.add(Run(3, [Visit("/", [NIGHTS[0]])], schema=COATS))
    rows = exported(tmp_path, tmp_path / "out.jsonl", "changes", "old_colours", "colours")
    assert rows[1] == tuple(night["colours"] for night in NIGHTS)


def test_the_viewer_names_and_charts_a_variants_price(store):
    visitor = Visitor(Store(store))
    with closing(visitor.history):
        item = visitor.get("/item", dataset="shop", key="A")
        assert item.texts("figcaption") == [f"{L}.price, EUR", "offer.price, USD"]
        assert item.texts("#v2 dt") == [f"{L}.price", S, "offer.price", f"{L}.in_stock"]
        assert "(20%)" in item.texts(".movement")[0]
        assert f"{L}.price" in item.follow("Evidence").text
        [row] = item.follow("run 2").texts("#changes tbody tr")
        assert all(words in row for words in ("Coat A", f"{L}.price", "down 10 (20%)"))


def test_every_variant_has_a_chart_and_those_that_moved_come_first(tmp_path):
    prices = {f"{size}": "€50" for size in range(40, 48)}
    visitor = Visitor(Store(fill(str(tmp_path), coat(None, **prices), coat(None, **prices | {"47": "€9"}))))
    with closing(visitor.history):
        first = visitor.get("/item", dataset="shop", key="A")
        shown = first.texts("figcaption") + first.follow("More charts").texts("figcaption")
        assert shown == [f"colours[blue].sizes[{size}].price, EUR" for size in (47, *range(40, 47))]


def test_members_that_are_odd_or_absent_have_the_same_names_everywhere(store_address, tmp_path):
    lists = {
        "null": None,
        "words": ["M", "L"],
        "mapping": {"M": {"price": "$1"}},
        "single": {"size": "M", "price": "$2"},
        "marks": [{"size": "10.5", "price": "$3"}, {"size": "a]'b", "price": "$4"}],
        "shared": [{"size": "M", "price": "$6"}, {"size": "M", "price": "$5"}, {"price": "$7"}],
    }
    declared = schema(sku="key", title="tracked", **{"v.size": "key", "v.price": "tracked:price"})
    items = [{"sku": sku, "title": "Cap", "v": value} for sku, value in lists.items()]
    with closing(Past(store_address)) as past:
        past.add(Run(1, [Visit("/", items)], schema=declared))
    names = ["M", "M", "10.5", '"a]\'b"', "M", "M#2", "?"]
    wanted = [(price, f"v[{name}]") for price, name in enumerate(names, 1)]
    assert ask(store_address, "SELECT price, variant FROM shop__variants ORDER BY price") == wanted
    assert sorted(exported(store_address, tmp_path / "out.jsonl", "variants", "price", "variant")) == wanted


def test_undeclared_prices_are_charted_and_there_are_no_variants_to_export(tmp_path):
    nights = (
        {"sku": "A", "productName": "Cap", "gtin": "2000000000015", "cost": cost} for cost in ("$10", "$9")
    )
    visitor = Visitor(Store(fill(str(tmp_path), *nights, declared=schema(sku="key"))))
    with closing(visitor.history):
        item = visitor.get("/item", dataset="shop", key="A")
        assert (item.texts("h1"), item.texts("figcaption")) == (["Cap"], ["cost, USD"])
        assert "(10%)" in item.texts(".movement")[0]
        with pytest.raises(UsageError, match="has no variants"):
            visitor.history.export(tmp_path / "out.csv", what="variants")
