"""The viewer's pages, on made-up runs."""

import socket
import sqlite3
from contextlib import closing
from hashlib import sha256
from urllib.request import ProxyHandler, build_opener

import pytest

from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.rules.times import LATEST, iso, to_datetime
from scrapy_history.rules.values.keys import key_text
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.store import Store
from scrapy_history.web import sources
from tests.support.recording import Run, Visit, day, details, imported, listing, products, schema
from tests.support.site import Page
from tests.support.viewer import Visitor, serve

PRICED = schema(sku="key", price="tracked:price", blurb="tracked")


def kettle(number, price, blurb="A fine copper kettle for every kitchen", note="", **options):
    """A day of a shop with a kettle, which is missing if it has no price, and a pan."""
    visits = [Visit("/"), Visit("/pan", [{"sku": "pan", "price": "€5", "title": "Große Pfanne"}], "/")]
    if price:
        item = {"sku": "kettle", "price": price, "blurb": blurb, "title": "Kettle"}
        visits.append(
            Visit("/kettle", [item], "/", body=f"<h1>Kettle</h1>\n<b>{price}</b>\n<p>{blurb}{note}")
        )
    return Run(number, visits, schema=PRICED, **options)


@pytest.mark.core
def test_a_price_drop_is_found_from_the_overview_and_proved(past, store_address, visitor):
    past.add(kettle(1, "€20.00"), kettle(2, "€20.00", note="!"), kettle(3, "€18.00", note="!"))
    item = visitor.get("/").follow("Browse items").follow("kettle")
    assert (item.texts("del"), item.texts("ins")) == (["€20.00"], ["€18.00"])
    assert "down 2.00 (10%)" in item.text and "It changed within 24 hours, after 6 Oct 2024" in item.text
    assert item.css("path.line::attr(d)").get() == "M0.0 25.0H100.0V75.0H100.0"
    proof = item.follow("Evidence for version 2")
    body = "<h1>Kettle</h1>\n<b>€18.00</b>\n<p>A fine copper kettle for every kitchen!".encode()
    assert proof.texts("dd.mono")[1] == sha256(body).hexdigest()
    assert proof.css("a[rel]::attr(href)").getall() == ["https://shop.example/kettle"] * 2
    # The previous page is the last with the old price (day 2), so the "!" is no difference.
    assert (proof.texts(".source del"), proof.texts(".source ins")) == (["20.00"], ["18.00"])
    assert "€18.00" in proof.texts("mark")
    download = visitor.client.get(f"/body/{sha256(body).hexdigest()}")
    assert (download.data, download.mimetype) == (body, "application/octet-stream")
    assert download.headers["Content-Disposition"].startswith("attachment")


def test_no_link_is_broken(past, store_address, visitor):
    past.add(imported(0, products({"pan": "€4"}), schema=PRICED), kettle(1, "€20"), kettle(2, None))
    past.add(kettle(3, None), kettle(4, "sold", extractor="v2"))
    failed = kettle(5, None)
    failed.visits.append(Visit("/kettle", parent="/", status=503))
    past.add(failed)
    past.begin(kettle(6, "€1")).write()
    paths = {path.partition("?")[0] for path in visitor.walk()}
    assert paths == {
        *("/", "/items", "/item", "/evidence", "/hosts", "/changes", "/compare"),
        *("/runs", "/run", "/run/figure", "/run/pages", "/page"),
    }


def test_the_timeline_has_words_corrections_and_removals(past, visitor):
    past.add(kettle(1, "€20"), kettle(2, "20.00 €", "A fine steel kettle for every kitchen"))
    past.add(kettle(3, None), kettle(4, None), kettle(5, "€21"))
    fixed = kettle(6, "€21", extractor="v2")
    fixed.visits[-1].items[0]["price"] = "€12"
    past.add(fixed)
    item = visitor.get("/item", key="kettle")
    assert item.texts(".timeline h3") == ["Version 3", "Removed", "Version 2", "Version 1"]
    assert (item.texts("li:nth-child(3) del"), item.texts("li:nth-child(3) ins")) == (["copper"], ["steel"])
    assert (item.texts(".correction del"), item.texts(".correction ins")) == (["€21"], ["€12"])
    assert len(item.css("rect.removed")) == 1
    assert len(visitor.get("/").css("g.deploy")) == 2


def test_a_long_timeline_is_paged(past, visitor):
    past.add(*(Run(n, listing({"a": n})) for n in range(1, 28)))
    item = visitor.get("/item", key="a")
    assert item.texts(".timeline h3") == [f"Version {n}" for n in range(27, 2, -1)]
    older = item.follow("Older")
    assert older.texts(".timeline h3") == ["Version 2", "Version 1"]
    assert older.follow("← Newer").texts(".timeline h3")[0] == "Version 27"


def test_items_by_state_date_and_search(past, store_address, visitor):
    past.add(kettle(1, "€20"), kettle(2, "€18"), kettle(3, None), kettle(4, None))

    def keys(**query):
        return visitor.get("/items", **query).keys

    assert (keys(), keys(state="removed"), keys(state="archived")) == (["pan"], ["kettle"], [])
    then = visitor.get("/items", as_of="2024-10-05", time="12:00")
    assert then.keys == ["kettle", "pan"] and "€20" in then.text and "title isn't tracked" in then.text
    assert keys(as_of="2024-10-06", state="removed") == keys(as_of="2020-01-01") == []
    assert keys(q="GROßE pfa") == keys(q="€5") == keys(q="PAN") == ["pan"]
    assert keys(q="price") == keys(q="%") == keys(q="p_n") == keys(q="\0") == []
    assert "very key is now removed" in visitor.get("/items", q="kettle").text
    visitor.history.archive(older_than="1d")
    assert (keys(), keys(state="archived"), keys(as_of="2024-10-09")) == ([], ["pan"], ["pan"])


def test_paging_gives_each_item_once(past, store_address):
    prices = {f"k{n:03}": "rare" if n % 100 == 99 else "usual" for n in range(210)}
    past.add(Run(1, details(prices)))
    visitor = Visitor(past.store)

    def gather(path, **query):
        pages = [visitor.get(path, **query)]
        while link := pages[-1].css("a[rel=next]::attr(href)").get():
            pages.append(visitor.get(link.partition("#")[0]))
        return [key for page in pages for key in page.keys]

    assert gather("/items") == list(prices)
    assert gather("/items", q="rare") == ["k099", "k199"]
    assert sorted(gather("/run", id=1)) == list(prices)
    assert len(set(gather("/run/pages", id=1))) == 211


@pytest.mark.parametrize(
    "key", ["a/../b?c=d&e#f", "[1]", '"q"', "100%25 +", "nul\0\ud800", "x" * 2000, ["a/b", "c"]], ids=range(7)
)
def test_odd_keys_lead_to_their_evidence(past, visitor, key):
    parts = dict(zip("ab", key if isinstance(key, list) else [key], strict=False))
    keyed = schema(**dict.fromkeys(parts, "key"), price="tracked")
    past.add(Run(1, [Visit("/", [parts | {"price": 7}])], schema=keyed))
    item = visitor.get(visitor.get("/items").css("tbody th a::attr(href)").get())
    assert item.follow("Evidence").texts("dd .value")[0] == "7"
    assert visitor.get("/item", key=key_text(key)).texts(".timeline h3") == ["Version 1"]


def test_a_low_run_needs_attention_until_it_is_accepted(past):
    visitor = Visitor(past.store)
    past.add(Run(1, listing(dict.fromkeys("abcdefghij", 1))), Run(2, listing({"a": 1, "b": 2})))
    overview = visitor.get("/")
    assert f"scrapy history accept 2 --store {past.store.folder}" in overview.texts("code.command")
    assert overview.css("rect.bar::attr(class)").getall()[:2] == ["bar complete", "bar partial"]
    assert "partial, 50% changed" in " ".join(overview.texts("svg title"))
    assert overview.follow("See the run").follow("8").keys == list("cdefghij")
    visitor.history.accept(2)
    assert "Nothing needs attention" in visitor.get("/").text


def test_a_report_leads_to_its_failed_pages(past, store_address, visitor):
    broken = Run(2, [*details({"a": 1}), Visit("/p/b", parent="/", status=503, body="Try later")])
    past.add(Run(1, details({"a": 1, "b": 1})), broken)
    failed = visitor.get(visitor.get("/run", id=2).css("a[href*=failed]::attr(href)").get())
    assert failed.keys == ["https://shop.example/p/b"]
    assert failed.follow("https://").follow("This page").texts(".source td") == ["1", "Try later"]


def test_with_no_snapshot_the_failed_pages_are_those_of_the_report(past, store_address, visitor):
    visits = [
        Visit("/"),
        Visit("/down", parent="/", status=503),
        Visit("/captcha", parent="/", flags=Flag.WALLED),
        Visit("/offsite", parent="/", status=None, outcome=Outcome.IGNORED),
    ]
    run = past.add(Run(1, visits))
    failed = sorted(visitor.get("/run/pages", id=run, only="failed").keys)
    assert failed == ["https://shop.example/captcha", "https://shop.example/down"]
    assert failed == sorted(page.url for page in visitor.history.pages_behind(run, "failed"))


def test_the_overview_marks_the_deploys_that_reports_name(past, store_address, visitor):
    def job(number, name, extractor="v1", scraper="r1"):
        return Run(number, listing({name: 1}, f"/{name}"), extractor, scraper=scraper)

    past.add(job(1, "tea"), job(2, "coffee", "other"), job(3, "tea"))
    past.add(job(4, "tea", scraper="r2"), job(5, "coffee", "newer"))
    past.begin(job(6, "tea", "unsettled")).write()
    overview, runs = visitor.get("/"), range(1, 7)
    marked = ["deploy" in row for row in overview.texts("tbody tr:not(.why)")[::-1]]
    assert marked == [visitor.history.report(run)[0].deploy for run in runs]
    assert marked == [False, False, False, True, True, False]
    assert len(overview.css("g.deploy")) == 4  # in each of two charts


def test_an_empty_store_says_what_to_do(visitor):
    assert "scrapy crawl SPIDER" in visitor.get("/").text
    assert set(visitor.walk()) == {"/", "/changes", "/compare", "/items", "/runs", "/hosts"}


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("/item?key=teapot", 404, "no item with the key"),
        ("/item?key=[", 404, "no item with the key"),
        ("/item", 400, "names no item"),
        ("/items?dataset=x", 404, "The store has: shop"),
        ("/items?as_of=soon", 400, "not a time"),
        ("/items?as_of=0001-01-01&time=00:00%2B01:00", 400, "outside the calendar"),
        ("/items?state=x", 400, "active, removed, archived"),
        ("/evidence?key=pan&version=2", 404, "latest is version 1"),
        ("/run?id=9", 404, "no run 9"),
        ("/run?id=" + "9" * 30, 400, "whole number"),
        ("/run/figure?id=1&name=x", 400, "no figure"),
        ("/page?run=1&page=99", 404, "no such page"),
        ("/body/" + "0" * 64, 404, "not in this store"),
    ],
)
def test_mistakes_are_explained(past, visitor, path, status, words):
    past.add(kettle(1, "€20"))
    assert words in visitor.get(path, status).text


@pytest.mark.parametrize("fate", ["pruned", "cold", "damaged", "large"])
def test_a_body_that_cannot_be_shown_keeps_its_hash(past, tmp_path, monkeypatch, fate):
    past.add(kettle(1, "€20"), kettle(2, "€18"))
    if fate == "pruned":
        past.store.bodies.prune(LATEST)
    elif fate == "cold":
        with closing(Store(past.store.folder, cold=open_cold_store(str(tmp_path / "cold"), {}))) as store:
            store.bodies.move_to_cold(LATEST)
            assert Visitor(store).get("/evidence", key="kettle").texts(".columns .badge") == ["verified"] * 2
        (tmp_path / "cold").rename(tmp_path / "unplugged")
    elif fate == "damaged":
        with closing(sqlite3.connect(past.store.folder / "bodies.sqlite")) as db, db:
            for table in ("body_frames", "body_spares"):
                db.execute(f"UPDATE {table} SET data = zeroblob(length(data))")
    else:
        monkeypatch.setattr(sources, "MAX_BYTES", 10)
    with closing(Store(past.store.folder)) as store:
        proof = Visitor(store).get("/evidence", key="kettle", at=iso(to_datetime(day(3))))
    assert proof.texts(".columns .badge") == [fate, fate]
    assert [len(digits) for digits in proof.texts("dd.mono")] == [64, 64]
    assert ("Download" in proof.text) == (fate == "large") and proof.texts("ins") == ["€18"]


def test_a_huge_page_is_compared_where_it_differs_and_read_in_parts(past, visitor):
    filler = "".join(f"<li>row {n}</li>" for n in range(60_000))
    for number, price in enumerate((20, 18), 1):
        past.add(Run(number, listing({"a": price}, body=f"{filler}<b>{price}</b>{filler.upper()}")))
    proof = visitor.get("/evidence", key="a", version=2)
    assert (proof.texts(".source del"), proof.texts(".source ins")) == (["20"], ["18"])
    assert "only a part" in proof.text and len(proof.response.data) < 20_000
    assert proof.follow("This page").follow("Next").texts(".source td")[1] == "<li>row 500</li>"


def test_a_real_crawl_with_legacy_and_binary_pages_is_served(project, site):
    site["/old"] = Page("<p>Чайник".encode("koi8-r"), headers={"Content-Type": "text/html; charset=koi8-r"})
    site["/image"] = Page(bytes(range(256)), headers={"Content-Type": "image/png"})
    project.spider(f"""
        import scrapy
        class Spider(scrapy.Spider):
            name = "pages"
            start_urls = {[site.url("/old"), site.url("/image")]}
            def parse(self, response):
                yield {{"url": response.url, "size": len(response.body)}}
    """)
    project.crawl("pages")
    project.crawl("pages")
    running, url = serve(project)

    def read(path):
        with build_opener(ProxyHandler({})).open(url + path, timeout=30) as response:
            return response.read().decode()

    assert url.startswith("http://127.0.0.1:")
    assert "&lt;p&gt;Чайник" in read(f"evidence?key={site.url('/old')}")
    assert "It is not text" in read(f"evidence?key={site.url('/image')}")
    assert "</meter>100%" in read("hosts")
    running.signal()
    assert running.wait().exit_code == 0


def test_a_port_that_is_taken_is_explained(past, capsys):
    from scrapy_history.cli.main import main

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--store", str(past.store.folder), "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another with --port" in capsys.readouterr().err


def test_only_reading_under_its_own_name_is_allowed(visitor):
    def status(host, path="/"):
        return visitor.client.get(path, headers={"Host": host}).status_code

    assert {status(host) for host in ("127.0.0.1:8765", "localhost:9", "[::1]:80")} == {200}
    others = ("shop.example", "localhost.example", "127.0.0.1.example:8765", "")
    assert {status(host, path) for host in others for path in ("/", "/static/viewer.css", "/x")} == {403}
    assert visitor.client.post("/items").status_code == 405
    assert visitor.client.get("/x").headers["Content-Security-Policy"].startswith("default-src 'none';")
