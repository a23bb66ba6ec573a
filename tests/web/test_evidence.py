"""An item's page and its evidence: proofs, corrections, lasting addresses and whole values."""

from contextlib import closing

import pytest

from scrapy_history.rules.times import SECOND, iso, to_datetime
from scrapy_history.store.store import Store
from tests.support.recording import Run, Visit, day, imported, listing, products, schema
from tests.support.viewer import Visitor

SPIDER = "bot/spiders/shop.py"
RIGHT, WRONG = '".price::text"', '".list_price::text"'


def night(number, body=None, **values):
    return Run(number, [Visit("/", [{"sku": "A1", **values}], body=body)], schema=schema(sku="key"))


def start_of(number):
    return iso(to_datetime(day(number) + SECOND))


def corrections(page):
    return list(zip(page.texts(".correction del"), page.texts(".correction ins"), strict=True))


def test_the_proof_says_why_it_was_chosen_or_that_there_is_none(past, visitor):
    page = "<aside>Also bought: <b>&euro;24.99</b></aside>\n<p>Our kettle, now at <b>&euro;{}</b>".format
    past.add(night(1, page("29.99"), price=29.99, weight=7), night(2, page("24.99"), price=24.99, weight=7))
    past.add(night(3, page("24.99"), price=24.99, weight=8))
    proof = visitor.get("/evidence", key="A1", at=start_of(2))
    price, weight = proof.texts("#places dd")
    assert "The previous page had the old value in this spot. line 2" in price
    assert proof.texts("mark") == ["&euro;24.99"] and "Not found on this page" in weight
    assert proof.follow("line 2").texts(".source td")[0] == "2"
    later = proof.follow("Version 3")
    assert (
        "in 2 places, but nothing ties one of them to this item" in later.text and later.texts("mark") == []
    )
    first = proof.follow("← Version 1")
    assert first.texts("mark") == ["&euro;29.99"] and "The next version's page" in first.text


def test_the_latest_values_are_looked_for_variant_by_variant(past, visitor):
    keyed = schema(sku="key", **{"variants.size": "key", "variants.price": "tracked:price"})
    item = {"sku": "A1", "variants": [{"size": "S", "price": "€20"}, {"size": "M", "price": "€18"}]}
    body = (
        "<p>A1</p><select><option>S - €20</option><option>M - €18</option><option>L - €18</option></select>"
    )
    past.add(Run(1, [Visit("/", [item], body=body)], schema=keyed))
    latest = visitor.get("/evidence", key="A1")
    assert latest.texts("#places dt") == ["variants[M].price", "variants[S].price", "sku"]
    assert latest.texts("mark")[:2] == ["€18", "€20"]


def test_a_drop_across_a_gap_says_what_it_is_measured_from(past, visitor):
    priced = schema(sku="key", price="tracked:price")
    for number, price in enumerate(("€400.00", "Sold out", "€200.00"), 1):
        past.add(Run(number, [Visit("/", [{"sku": "A1", "price": price}])], schema=priced))
    item = visitor.get("/item", key="A1")
    for page in (item, item.follow("Evidence for version 3")):
        assert page.texts(".movement") == ["down 200.00 (50%) from €400.00"]


@pytest.mark.parametrize(
    ("tags", "gone", "come"), [("abc", [], ["• c"]), ("cab", [], ["• c"]), ("ac", ["b"], ["c"])]
)
def test_a_list_changes_member_by_member(past, visitor, tags, gone, come):
    past.add(night(1, tags=["a", "b"]), night(2, tags=list(tags)))
    item = visitor.get("/item", key="A1")
    assert (item.texts("dd del"), item.texts("dd ins")) == (gone, come)


def test_backfills_keep_their_corrections_and_credit_the_crawl(project, shop):
    for sku in list(shop)[2:]:
        del shop[sku]
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    shop["A1"].price = "18.00"
    project.crawl("shop")
    project.edit(SPIDER, WRONG, '".viewers::text"')
    project.crawl("shop")
    with closing(Store(project.store)) as store:
        visitor = Visitor(store)
        before = corrections(visitor.get("/item", key="A1"))
        assert before == [("99.00", "0")]
        project.edit(SPIDER, 'price=response.css(".viewers::text")', f"price=response.css({RIGHT})")
        project.history("backfill", "shop")
        project.edit(SPIDER, f"{RIGHT}).get()", f'{RIGHT}).get().replace("20", "21")')
        project.history("backfill", "shop")
        item = visitor.get("/item", key="A1")
        told = [c.fields["price"] for c in visitor.history.changes(key="A1") if c.kind == "corrected"]
        assert sorted(corrections(item)) == sorted((each.old, each.new) for each in told)
        assert {*before, ("0", "20.00"), ("20.00", "21.00")} <= set(corrections(item))
        assert "3 Mar 2025, 07:00: a backfill read run 1's page of 1 Mar 2025, 06:00" in item.text
        for version, run in ((1, "run 1"), (2, "run 2")):
            proof = item.follow(f"Evidence for version {version}")
            assert proof.texts(".columns dd a[href^='/run']")[-1] == run and corrections(proof)
        assert visitor.get("/evidence", key="A1").texts(".columns dd a[href^='/run']")[-1] == "run 3"
        links = {link for page in (item, proof) for link in page.css("main a::attr(href)").getall()}
        assert not [link for link in links if "version=" in link]
        for link in links:
            if link.startswith("/"):
                visitor.get(link.partition("#")[0])


def test_an_address_by_number_says_when_versions_were_renumbered(past, store_address, visitor):
    past.add(*(Run(number, listing({"a": price})) for number, price in ((1, 20), (3, 18), (5, 16))))
    assert not visitor.get("/evidence", key="a", version=2).texts(".notice")
    by_time = visitor.get("/evidence", key="a", at=start_of(3)).texts("dd ins")
    past.add(imported(2, products({"a": 19})))
    assert not visitor.get("/evidence", key="a", version=1).texts(".notice")
    moved = visitor.get("/evidence", key="a", version=2)
    assert "renumbered" in moved.text and "renumbered" in visitor.get("/item", key="a", upto=2).text
    assert moved.follow("7 Oct 2024").texts("dd ins") == by_time == ["18"]
    visitor.history.reject(3)
    assert "renumbered" in visitor.get("/evidence", key="a", version=4).text
    assert "No version begins on 9 Oct" in visitor.get("/evidence", key="a", at=start_of(5)).text
    assert "no version yet" in visitor.get("/evidence", key="a", at="2020-01-01").text


def test_a_number_may_have_meant_only_the_versions_that_had_it(past, store_address, visitor):
    for number, price in ((3, 100), (5, 80), (7, 70), (1, 120)):
        past.add(imported(number, products({"a": price})))
    meant = visitor.get("/evidence", key="a", version=2).texts(".notice a")
    assert [each.split()[0] for each in meant] == ["7", "9"]


def test_a_cut_value_opens_whole_from_everywhere(past, visitor):
    terms = " ".join(f"Clause {n} binds you." for n in range(6000))
    changed = terms.replace("3000 binds", "3000 frees")
    fixed = night(3, "two", terms=changed.replace("Clause 7 ", "Clause seven "))
    fixed.extractor = "v2"
    past.add(night(1, "one", terms=terms), night(2, "two", terms=changed), fixed)
    item = visitor.get("/item", key="A1")
    places = (".timeline > li > dl", ".correction", ".split > :last-child")
    links = [item.css(f"{place} a.open::attr(href)").get() for place in places]
    links.append(item.follow("Evidence for version 2").css("a.open::attr(href)").get())
    for link in links:
        first = visitor.get(link + "&view=new")
        parts = [page.css("#value::text").get() for page in (first, first.follow("Next"))]
        assert "".join(parts) == fixed.visits[0].items[0]["terms"] and len(first.response.data) < 110_000
    assert visitor.get(links[1]).texts("#value ins") == ["seven"]
    assert visitor.get(links[0]).follow("Before").texts("#value")[0] == terms[:100_000].strip()
    assert "no field 'x'" in visitor.get("/values", 404, key="A1", field="x").text
    assert "no event 99" in visitor.get("/values", 404, key="A1", event=99).text


def test_more_fields_lead_to_the_rest_and_the_changed_come_first(past, visitor):
    values = {f"f{n:03}": "same" for n in range(130)}
    past.add(night(1, **values), night(2, **values | {"f129": "other"}))
    item = visitor.get("/item", key="A1")
    assert item.texts(".timeline dt")[0] == "f129"
    assert item.follow("30 more fields").texts("dt") == list(values)[99:129]


def test_an_item_with_no_version_shows_what_runs_saw(past, store_address, visitor):
    past.add(Run(1, listing({"a": 1, "b": 2, "blank": None})), Run(2, listing({"a": 1, "b": 2, "c": 3})))
    visitor.history.reject(2)
    rejected = visitor.get("/item", key="c")
    assert "The run was rejected" in rejected.text and rejected.texts("dd") == ["c", "3"]
    assert visitor.get("/values", key="c", run=2, field="price").texts("#value") == ["3"]
    assert "None of its tracked fields was filled" in visitor.get("/evidence", key="blank").text


@pytest.mark.parametrize(("sizes", "lines"), [("SML", [3]), ("ABCDEFG", [1] * 6)])
def test_variants_share_a_chart_while_they_are_few(past, visitor, sizes, lines):
    keyed = schema(sku="key", **{"variants.size": "key", "variants.price": "tracked:price"})
    for number in (1, 2):
        variants = [{"size": size, "price": f"€{20 - number * (size == sizes[1])}"} for size in sizes]
        past.add(Run(number, [Visit("/", [{"sku": "A1", "variants": variants}])], schema=keyed))
    item = visitor.get("/item", key="A1")
    assert [len(figure.css("path.line")) for figure in item.css("figure")] == lines
    assert sorted(item.texts(".legend li")) == (sorted(sizes) if len(lines) == 1 else [])
