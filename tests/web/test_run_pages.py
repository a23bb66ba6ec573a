"""The overview and the runs' pages say what each run did, and never more than it can tell."""

from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.store.host_rows import add_trust
from scrapy_history.store.store import Store
from tests.support.recording import Run, Visit, day, details, imported, listing, products
from tests.support.retention import history_on
from tests.support.site import Page
from tests.support.viewer import Visitor
from tests.support.waiting import wait_until

NO_CHANGE = "brought no such change"


@pytest.fixture
def visit(project):
    def visit(path, **query):
        with closing(Store(project.store)) as store:
            return Visitor(store).get(path, **query)

    return visit


def add_spider(project, name, url, item):
    project.spider(
        f"""
        import scrapy
        class Spider(scrapy.Spider):
            name = {name!r}
            start_urls = [{url!r}]
            def parse(self, response):
                yield {item}
        """,
        name,
    )


def test_a_run_that_is_cut_off_claims_no_calm_and_stays_killed(project, site, shop, visit):
    site["/other"] = "other"
    add_spider(project, "other", site.url("/other"), '{"name": "x"}')
    project.crawl("shop")
    for product in shop.values():
        product.price = "18.00"
    gate = site.hold("/product/B6")
    crawl = project.start("shop")
    gate.wait(crawl)
    wait_until(lambda: visit("/run", id=2).css("#changes"), "its first items")
    assert NO_CHANGE not in visit("/run", id=2).text and "still running" in visit("/run", id=2).text
    crawl.kill()
    gate.release()
    assert NO_CHANGE not in visit("/run", id=2).text and visit("/run", id=2).texts(".badge") == ["killed"]

    gate = site.hold("/other")
    other = project.start("other")
    gate.wait(other)
    assert visit("/run", id=2).texts(".badge") == ["killed"]
    assert [run["state"] for run in project.history("runs")] == ["settled", "dead", "running"]
    assert "Run 2 of shop.Product died" in visit("/").text
    gate.release()
    other.wait()
    assert visit("/runs", dataset="shop.Product").texts(".badge") == ["partial", "killed", "complete"]
    assert "removes nothing" in visit("/run", id=2, kind="removed").text
    assert "can't tell of the others" in visit("/run", id=2, kind="new").text


def test_spiders_that_share_a_dataset_deploy_only_their_own_code(project, site, visit):
    site["/"] = "tea"
    project.settings |= {"HISTORY_DATASET": "drinks", "HISTORY_SCOPE": "*"}
    add_spider(project, "one", site.url("/"), '{"id": "tea", "price": 1}')
    add_spider(project, "two", site.url("/"), 'dict(id="tea", price=1)')
    deploys = [project.crawl(name).stats["history/deploy"] for name in ("one", "two", "one")]
    project.edit("bot/spiders/two.py", "price=1", "price=2 - 1")
    assert [*deploys, project.crawl("two").stats["history/deploy"]] == [False, False, False, True]
    assert visit("/runs").texts(".badge").count("deploy") == 1


def test_a_store_with_no_items_says_what_needs_attention(project, site, shop, visit):
    site["/"] = Page("No", 403)
    project.crawl("shop", errors=True)
    assert all("no items: 1 of its 1 pages failed" in visit(path).text for path in ("/", "/items"))
    assert visit("/runs").texts("td[data-label=Failed] a") == ["1"]


def test_a_spider_that_never_gave_an_item_is_noted_on_the_empty_overview(past):
    past.add(Run(1, [Visit("/")]))
    overview = Visitor(past.store).get("/")
    assert "as have all its runs" in overview.text and "No items yet" in overview.text


def test_the_table_names_the_source_and_leads_to_what_it_counts(past, store_address):
    prices = dict.fromkeys("abcdefghijkl", 1)
    extra, failed = (Visit("/x", parent="/", status=status) for status in (200, 503))
    past.add(imported(0, products(prices)), Run(1, [*details(prices), extra]))
    del prices["l"]
    past.add(Run(2, [*details(prices), extra]), Run(3, [*details(prices | {"a": 2, "m": 1}), failed]))
    past.add(Run(4, details(dict.fromkeys(prices))))
    visitor = Visitor(past.store)
    runs = visitor.get("/runs", dataset="shop")
    assert runs.texts("td.long .value") == ["shop"] * 4 + ["export.jsonl"]
    held, busy = runs.texts("td.number")[:5], runs.texts("td.number")[5:10]
    assert (held[1:4], busy) == (["–not known"] * 3, ["12", "1", "1", "1", "1"])
    links = runs.css("td.number a::attr(href)").getall()[:4]
    assert [visitor.get(link.partition("#")[0]).keys for link in links] == [
        *(["m"], ["a"], ["l"]),
        ["https://shop.example/x"],
    ]


def test_every_mark_of_the_charts_is_in_their_key(past):
    past.add(
        Run(1, listing({"a": 1})), Run(2, listing({"a": 2}), "v2"), Run(3, listing({}), reason="shutdown")
    )
    visitor = Visitor(past.store)
    visitor.history.reject(2)
    past.record(Run(4, listing({"a": 1})))
    recordings = [past.begin(Run(number, listing({"a": 1}))) for number in (5, 6)]
    for recording in recordings:
        recording.write()
    recordings[0].process.alive.close()
    overview = visitor.get("/")
    assert overview.texts(".key b") == overview.texts("text.flag")[:5] == list("RPUKO")
    assert overview.css(".key.complete") and overview.css(".key.deploy")


def test_the_overview_takes_a_dataset(past):
    past.add(Run(1, listing({"a": 1})))
    past.name = "toys"
    past.add(Run(2, listing({"b": 1}, "/toys")))
    visitor = Visitor(past.store)
    assert visitor.get("/", dataset="toys").texts(".row h2") == ["toys"]
    assert "The store has: shop, toys" in visitor.get("/", 404, dataset="x").text


def test_lying_hosts_are_one_note(past, store_address):
    past.add(Run(1, listing({"a": 1})))
    liar = HostTrust(validators=ValidatorTrust(lies=1, last_lie_at=day(1)))
    with past.store.db.write() as tx:
        add_trust(tx, {"honest.example": HostTrust(), **{f"{n}.example": liar for n in range(7)}})
    status = history_on(past, 1.5).status()
    assert (status.ok, [matter.kind for matter in status.attention]) == (True, ["lying"])
    overview = Visitor(past.store).get("/")
    assert "7 hosts lie (0.example, 1.example" in overview.text and "honest.example" not in overview.text


def test_a_pruned_runs_figures_stay_and_say_what_is_gone(past, store_address):
    failed = Visit("/x", parent="/", status=503)
    past.add(*(Run(n, [*details({"a": n, "b": 1, "c": None}), failed]) for n in range(1, 7)))
    visitor = Visitor(past.store)
    before = visitor.get("/run", id=1).texts(".figures dd")
    history_on(past, 7).prune(snapshots="2d")
    assert visitor.get("/run", id=1).texts(".figures dd") == before
    assert not visitor.get("/run", id=1).css("a[href*=figure]")
    assert "has been pruned" in visitor.get("/run/figure", id=1, name="seen").text
    assert "has been pruned" in visitor.get("/run/pages", id=1, only="failed").text


def test_an_open_runs_failed_pages_are_listed(past):
    past.begin(Run(1, [*details({"a": 1}), Visit("/x", parent="/", status=503)])).write()
    assert Visitor(past.store).get("/run/pages", id=1, only="failed").keys == ["https://shop.example/x"]


def test_the_few_items_that_lack_a_field_are_found_among_many(past, store_address):
    items = [{"sku": f"k{n:04}", "price": 1, "title": "x" if n % 400 else None} for n in range(1, 1201)]
    past.add(Run(1, [Visit("/", items)]))
    found = Visitor(past.store).get("/run/figure", id=1, name="unfilled:title")
    assert sorted(found.keys) == ["k0400", "k0800", "k1200"]


def test_an_unchanged_export_is_credited_to_its_own_file(tmp_path):
    with History.open(tmp_path / "store", create=True) as history:
        for date in ("2025-03-01", "2025-03-02"):
            file = tmp_path / f"{date}.jsonl"
            file.write_text('{"sku": "A", "price": 1}\n')
            history.import_files([file], dataset="shop", at=date)
        assert len(list(history.log())) == 1
        assert "2025-03-02.jsonl" in Visitor(history._store).get("/run", id=2).text
