"""Searching, and the lists of items."""

import random
from contextlib import closing

import pytest

from scrapy_history.rules.times import iso, to_datetime
from scrapy_history.store.queries import item_list, item_orders, item_selection
from scrapy_history.store.search import finding, word_index
from scrapy_history.web import viewer_queries
from tests.support.recording import Past, Run, Visit, day, schema
from tests.support.retention import history_on
from tests.support.viewer import Visitor

PRICED = schema(sku="key", price="tracked:price", stock="tracked")


@pytest.fixture
def past(store_address):
    with closing(Past(store_address)) as past:
        yield past


def run(number, items, declared=PRICED, **options):
    return Run(number, [Visit("/", items)], schema=declared, **options)


def titled(titles):
    return [{"sku": sku, "price": 7, "title": title} for sku, title in titles.items()]


def all_keys(visitor, path, **query):
    pages = [visitor.get(path, **query)]
    while link := pages[-1].css("a[rel=next]::attr(href)").get():
        pages.append(visitor.get(link))
    return [key for page in pages for key in page.keys]


def test_what_finds_what(past):
    titles = {
        "nfc": "Café crème",
        "nfd": "Cafe\u0301 noir",
        "de": "Große Straße, Łódź, Kettle™",
        "ja": "東京都のコーヒーメーカー",
        "hi": "हिन्दी किताब",
        "WH1000XM5": "https://shop.example/p/Bl%C3%A4tter-teig?id=0004711",
        "money": "was $1,299.00, now 19,99",
        "syntax": 'NOT a "quote" it\'s NEAR(b)',
    }
    past.add(run(1, titled(titles)))
    visitor = Visitor(past.store)
    expected = {
        "nfc nfd": ["cafe", "CAFÉ", "cafe\u0301", "caf", "\uff43\uff41\uff46\uff45"],
        "nfc": ["creme cafe", "crème*", '"cafe creme', "cafe:* & creme"],
        "de": ["strasse", "GROSSE STRAẞE", "lodz", "kettle™"],
        "ja": ["東京", "京都", "都", "メーカー", "ｺｰﾋｰ"],
        "hi": ["किताब", "हिन्"],
        "WH1000XM5": ["wh1000", "1000xm5", "xm5", "blatter", "4711", titles["WH1000XM5"]],
        "money": ["1299", "1,299.00", "19.99", "€19,99"],
        "syntax": ["NOT", "NEAR(", "it's", "'a' \\ \0"],
        "": ["afe", "大阪", "東都", "title", "cafe OR strasse", "%", "99.19", "*"],
    }
    for keys, queries in expected.items():
        for query in queries:
            assert visitor.get("/search", q=query).keys == keys.split(), query
            assert visitor.get("/items", q=query).keys == keys.split(), query
    assert "up to 200 words" in visitor.get("/search", 400, q=" ".join(map(str, range(300)))).text


def test_one_search_covers_all_datasets_and_states(past, store_address):
    kettles = titled({"old": "Kettle", "gone": "Kettle", "kept": "Kettle"})
    past.add(
        run(1, kettles[:1], scope="old"), run(50, kettles[1:]), run(51, kettles[2:]), run(52, kettles[2:])
    )
    history_on(past, 53).archive(older_than="30d")
    sizes = schema(sku="key", size="key", price="tracked")
    with closing(Past(store_address, "other")) as other:
        items = [{"sku": "a", "size": "b", "price": 1, "blurb": "A fine and very old copper kettle"}]
        other.add(run(53, [{"sku": "b", "size": "a", "price": 2}, *items], sizes, scope="other"))
    visitor = Visitor(past.store)
    found = visitor.get("/search", q="kettle")
    assert found.keys == ["old", "gone", "kept", "b · a"]
    assert found.texts(".badge") == ["archived", "removed", "active", "active"]
    assert "blurb …very old copper kettle" in found.text
    assert found.follow("Kettle").response.request.path == "/item"
    assert visitor.get("/search", q="kettle", dataset="other").keys == ["b · a"]
    for pasted in ("b · a", '["b", "a"]'):
        assert visitor.get("/search", q=pasted).keys == ["b · a", "a · b"]
    assert "as of a date" in visitor.get("/search", 400, q="kettle", as_of="2024-10-05").text
    history_on(past, 54).restore("old", dataset="shop")
    assert visitor.get("/items", dataset="shop", q="kettle").keys == ["kept", "old"]


def test_every_list_is_what_reading_all_items_would_give(past, monkeypatch):
    """The sizes are so low that each of the ways that a large store takes is taken."""
    monkeypatch.setattr(word_index, "BLOCK", 8)
    monkeypatch.setattr(finding, "_READ", 3)
    monkeypatch.setattr(viewer_queries, "SCREEN", 9)
    monkeypatch.setattr(item_orders, "_FIRST_STEP", 3)
    monkeypatch.setattr(item_list, "_TRIED", 6)
    monkeypatch.setattr(item_list, "_MOST_TRIES", 3)
    for module in (item_list, item_orders, item_selection):
        monkeypatch.setattr(module, "FEW", 8)
    chance = random.Random(1)
    amounts = {"€9.50": 9.5, "€10": 10, "1.200,00 €": 1200, "€100": 100, "-3.50": -3.5}

    def offer():
        price = chance.choice([*amounts, *amounts, "Sold out", None])
        return {"price": price, "stock": chance.choice(["plenty", "plenty", "plenty", "scarce"])}

    days = [{f"k{n * 7 % 30:02}": offer() for n in range(30)}]
    days.append({key: offer() if chance.random() < 0.4 else was for key, was in days[0].items()})
    days += [dict(list(days[1].items())[5:])] * 2
    days.append(
        {key: offer() if chance.random() < 0.3 else was for key, was in days[1].items() if key != "k00"}
    )
    for number, items in enumerate(days):
        past.add(run(number, [{"sku": key, **values} for key, values in items.items()]))
    gone = {key: was for key, was in days[1].items() if key not in days[2]}
    visitor = Visitor(past.store)
    lists = [({}, days[4]), ({"state": "removed"}, {"k00": gone["k00"]})]
    lists += [({"as_of": iso(to_datetime(day(n + 0.5)))}, days[n]) for n in (0, 3)]
    lists.append(({"as_of": iso(to_datetime(day(3.5))), "state": "removed"}, gone))
    for query, items in lists:
        for word, order in (("", "desc"), ("plenty", "asc"), ("scarce", "desc")):
            wanted = {key: values["price"] for key, values in items.items() if word in values["stock"]}
            back = order == "desc"
            assert all_keys(visitor, "/items", q=word, order=order, **query) == sorted(wanted, reverse=back)
            keys = all_keys(visitor, "/items", q=word, order=order, sort="price", **query)
            prices = sorted((p for p in wanted.values() if p in amounts), key=amounts.get, reverse=back)
            prices += [p for last in ("Sold out", None) for p in wanted.values() if p == last]
            assert (sorted(keys), [wanted[key] for key in keys]) == (sorted(wanted), prices), (query, word)
    assert sorted(all_keys(visitor, "/search", q="k plenty", dataset="shop")) == sorted(
        key for key, values in (gone | days[4]).items() if values["stock"] == "plenty"
    )


def test_a_list_shows_the_label_and_what_changes_also_as_of_a_date(past):
    wide = schema(sku="key", **dict.fromkeys("abcdez", "tracked"))
    item = {"sku": "k", "title": "Kettle", **dict.fromkeys("abcde", "same")}
    past.add(run(1, [item | {"z": "before"}], wide), run(2, [item | {"z": "after"}], wide))
    visitor = Visitor(past.store)
    then = visitor.get("/items", as_of="2024-10-06")
    assert then.texts("thead th")[:4] == ["Key", "title", "z", "a"]
    assert then.texts("tbody td")[:2] == ["Kettle", "before"]
    assert "at=2024-10-05" in then.css("a.proof::attr(href)").get()
    assert "e" in visitor.get("/items", sort="e").texts("thead th")
    assert "must be one of" in visitor.get("/items", 400, sort="title").text
    assert "Leave it out" in visitor.get("/items", 400, sort="z", after="k").text


def test_an_item_with_variants_is_listed_once(past):
    nested = schema(sku="key", **{"variants.size": "key", "variants.price": "tracked:price"})
    prices = {"wide": ["€30", "€5"], "narrow": ["€10", "€20"]}
    items = [
        {"sku": sku, "variants": [{"size": size, "price": p} for size, p in zip("SL", own, strict=True)]}
        for sku, own in prices.items()
    ]
    past.add(run(1, items, nested))
    for order in ("asc", "desc"):
        listed = Visitor(past.store).get("/items", sort="variants.price", order=order)
        assert listed.keys == ["wide", "narrow"] and "€5 · €30" in listed.text


def test_long_keys_show_where_they_differ(past):
    start, end = "https://shop.example/" + "catalogue/" * 9, "?" + "campaign=spring&" * 6
    past.add(run(1, titled({f"{start}{name}{end}": "" for name in ("kettle-red", "kettle-tan", "pan")})))
    keys = Visitor(past.store).get("/items").keys
    assert [name in key for name, key in zip(("kettle-red", "kettle-tan", "pan"), keys, strict=True)] == [
        True
    ] * 3
    assert all(key.startswith("https://shop.example/") and len(key) < 90 for key in keys)


def test_an_item_that_never_had_a_value_is_listed_unless_its_run_was_rejected(past):
    items = titled(dict.fromkeys("abcd", "Pan"))
    past.add(run(1, items))
    second = past.add(run(2, [*items, {"sku": "bare", "price": None, "title": "Kettle"}]))
    visitor = Visitor(past.store)
    assert visitor.get("/items").keys == ["a", "b", "bare", "c", "d"]
    assert visitor.get("/items", sort="price", order="desc").keys[-1] == "bare"
    assert visitor.get("/search", q="kettle").texts(".badge") == ["no value"]
    history_on(past, 3).reject(second)
    assert visitor.get("/items").keys == list("abcd")
    assert visitor.get("/search", q="kettle").keys == visitor.get("/search", q="bare").keys == []
