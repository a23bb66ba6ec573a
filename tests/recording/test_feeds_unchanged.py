"""With only the ADDONS line, a spider's feed is what it was: on the first crawl, and on one of 304s."""

import gzip
import itertools
import json

import pytest

from scrapy_history import History
from tests.support.site import Page, redirect

pytestmark = pytest.mark.core


@pytest.fixture
def compare(project, site):
    """Crawls without the add-on and twice with it. Returns the items, and the last statuses by path."""

    def crawl_thrice(source, **settings):
        project.spider("import scrapy\n" + source.replace("SITE", site.url("")))
        bare = project.crawl("s", addon=False, settings=settings).sorted_items
        assert bare
        for _ in range(2):
            site.take_requests()
            assert project.crawl("s", settings=settings).sorted_items == bare
        with History.open(project.store) as history:
            assert [run.verdict for run in history.runs()] == ["complete", "complete"]
            assert [version.kind for version in history.log()] == ["new"] * len(bare)
        return bare, {request.path: request.status for request in site.requests}

    return crawl_thrice


def links(*paths):
    return "".join(f'<a href="{path}">to {path}</a>' for path in paths)


FOLLOW = """
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail)

    def detail(self, response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "status": response.status,
            "class": type(response).__name__,
            "encoding": response.encoding,
            "type": response.headers["Content-Type"].decode(),
            "total": response.headers.get("X-Total", b"").decode(),
            "via": response.meta.get("redirect_urls"),
        }
"""


@pytest.mark.parametrize(
    "settings",
    [{}, {"TWISTED_REACTOR": "twisted.internet.epollreactor.EPollReactor"}],
    ids=["asyncio", "epoll"],
)
def test_redirects_gzip_and_legacy_encodings(compare, site, settings):
    site["/"] = links("/plain", "/gzip", "/cyrillic", "/japanese", "/moved", "/refresh")
    site["/plain"] = Page("<h1>Plain</h1>", headers={"X-Total": "7"})
    site["/gzip"] = Page("<h1>Pressé</h1>", gzip=True)
    site["/cyrillic"] = Page(
        "<h1>Цена</h1>".encode("cp1251"), headers={"Content-Type": "text/html; charset=cp1251"}
    )
    japanese = '<meta charset="shift_jis"><h1>価格</h1>'.encode("shift_jis")
    site["/japanese"] = Page(japanese, headers={"Content-Type": "text/html"})
    site["/moved"], site["/again"], site["/target"] = (
        redirect("/again", 301),
        redirect("/target"),
        "<h1>Here</h1>",
    )
    site["/refresh"], site["/fresh"] = '<meta http-equiv="refresh" content="0;url=/fresh">', "<h1>Fresh</h1>"

    items, statuses = compare(FOLLOW, **settings)

    assert {item["title"] for item in items} == {"Plain", "Pressé", "Цена", "価格", "Here", "Fresh"}
    assert {path for path, status in statuses.items() if status != 304} == {"/moved", "/again", "/refresh"}


def test_without_a_reactor(compare, site):
    site["/"], site["/a"] = links("/a"), "<h1>A</h1>"
    pytest.importorskip("aiohttp")
    if not hasattr(pytest.importorskip("scrapy.core.downloader.handlers._aiohttp"), "AiohttpDownloadHandler"):
        pytest.skip("this Scrapy has no handler that works without a reactor")
    assert compare(FOLLOW, TWISTED_REACTOR_ENABLED=False)[1] == {"/": 304, "/a": 304}


def test_crawl_spider(compare, site):
    site["/"], site["/list"] = links("/list", "/item/1"), links("/item/2", "/")
    site["/item/1"], site["/item/2"] = "<h1>One</h1>", "<h1>Two</h1>"
    items, statuses = compare("""
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class S(CrawlSpider):
    name = "s"
    start_urls = ["SITE/"]
    rules = [Rule(LinkExtractor("/item/"), "item"), Rule(LinkExtractor())]

    def item(self, response):
        yield {"title": response.css("h1::text").get(), "link": response.meta["link_text"]}
""")
    assert (len(items), set(statuses.values())) == (2, {304})


def test_sitemap_spider(compare, site):
    def sitemap(outer, inner, *paths):
        entries = "".join(f"<{inner}><loc>{site.url(path)}</loc></{inner}>" for path in paths)
        return f'<{outer} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{outer}>'.encode()

    site["/robots.txt"] = Page(f"Sitemap: {site.url('/index.xml')}", headers={"Content-Type": "text/plain"})
    site["/index.xml"] = Page(
        sitemap("sitemapindex", "sitemap", "/a.xml.gz"), headers={"Content-Type": "text/xml"}
    )
    packed = gzip.compress(sitemap("urlset", "url", "/1", "/2"), mtime=0)
    site["/a.xml.gz"] = Page(packed, headers={"Content-Type": "application/gzip"})
    site["/1"], site["/2"] = "<h1>One</h1>", "<h1>Two</h1>"
    items, statuses = compare("""
class S(scrapy.spiders.SitemapSpider):
    name = "s"
    sitemap_urls = ["SITE/robots.txt"]

    def parse(self, response):
        yield {"title": response.css("h1::text").get()}
""")
    assert (len(items), set(statuses.values())) == (2, {304})


def test_callback_data_and_copied_meta(compare, site):
    site["/"], site["/a"], site["/more"] = '<a href="/a">9.99</a>', links("/more"), "<h1>More</h1>"
    items, statuses = compare("""
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        price = response.css("a::text").get()
        yield response.follow("/a", self.detail, cb_kwargs={"price": price}, meta={"shelf": 3})

    def detail(self, response, price):
        meta = {name: value for name, value in response.meta.items() if name != "download_latency"}
        yield response.follow("/more", self.more, cb_kwargs={"price": price}, meta=meta)

    def more(self, response, price):
        yield {"price": price, "shelf": response.meta["shelf"], "title": response.css("h1::text").get()}
""")
    assert (items, set(statuses.values())) == ([{"price": "9.99", "shelf": 3, "title": "More"}], {304})


def test_cookie_login_with_a_csrf_form(compare, site, project):
    tokens, sessions = (f"csrf-secret-{n}" for n in itertools.count()), set()

    def form(request):
        token = next(tokens)
        # The validator is weak but honest: nothing that a reader would see has changed.
        body = f'<form method="post" action="/session"><input name="csrf" value="{token[12:]}"></form>'
        return Page(body, etag='W/"form"', headers={"Set-Cookie": f"csrf={token}"})

    def log_in(request):
        if request.headers["Cookie"] != f"csrf=csrf-secret-{request.form['csrf']}":
            return Page("Forbidden", 403)
        sessions.add(session := f"session=session-secret-{len(sessions)}")
        return Page(status=302, headers={"Location": "/account", "Set-Cookie": session})

    def private(body):
        return lambda request: (
            body if sessions & set(request.headers["Cookie"].split("; ")) else Page("", 403)
        )

    site["/login"], site["/session"] = form, log_in
    site["/account"], site["/orders"] = private(links("/orders")), private("<h1>Orders</h1>")
    items, statuses = compare("""
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/login"]

    def parse(self, response):
        data = {"csrf": response.css("input::attr(value)").get(), "password": "password-secret"}
        body = "&".join(f"{name}={value}" for name, value in data.items())
        yield response.follow("/session", self.account, method="POST", body=body)

    def account(self, response):
        yield response.follow("/orders", self.orders)

    def orders(self, response):
        yield {"title": response.css("h1::text").get()}
""")
    assert (items, statuses["/login"], statuses["/orders"]) == ([{"title": "Orders"}], 200, 304)
    assert not [file for file in project.path.glob(".scrapy/**/*.sqlite*") if b"-secret" in file.read_bytes()]


def test_two_languages_and_two_currencies_of_one_url(compare, site):
    def page(request):
        text = f"<h1>{request.headers['Accept-Language']} {request.headers['Cookie']}</h1>"
        return Page(text, etag=False, headers={"Last-Modified": "Sat, 01 Feb 2025 00:00:00 GMT"})

    site["/"] = page
    items, _ = compare(
        """
class S(scrapy.Spider):
    name = "s"

    async def start(self):
        for language in ("en", "de"):
            for money in ("EUR", "USD"):
                options = {"headers": {"Accept-Language": language}, "cookies": {"money": money}}
                meta = {"cookiejar": money, "asked": language + money}
                yield scrapy.Request("SITE/", dont_filter=True, meta=meta, **options)

    def parse(self, response):
        yield {"asked": response.meta["asked"], "title": response.css("h1::text").get()}
""",
        HISTORY_FIELDS={"asked": "key"},
    )
    assert {"asked": "deUSD", "title": "de money=USD"} in items
    assert site.statuses() == [304] * 4


def test_post_api(compare, site):
    site["/api"] = lambda request: [{"id": f"{json.loads(request.body)['page']}-{n}"} for n in range(2)]
    items, _ = compare(
        """
class S(scrapy.Spider):
    name = "s"

    async def start(self):
        for page in (1, 2):
            yield scrapy.http.JsonRequest("SITE/api", data={"page": page})

    def parse(self, response):
        yield from response.json()
""",
        HISTORY_FIELDS={"id": "key"},
    )
    assert len(items) == 4
    assert not any(request.conditional for request in site.requests)


def test_files_pipeline_and_robots(compare, site, tmp_path):
    site["/"], site["/manual.pdf"], site["/robots.txt"] = "<h1>Tool</h1>", b"%PDF", "User-agent: *"
    items, statuses = compare(
        """
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        yield {"file_urls": [response.urljoin("/manual.pdf")]}
""",
        ITEM_PIPELINES={"scrapy.pipelines.files.FilesPipeline": 1},
        FILES_STORE=str(tmp_path / "files"),
        FILES_EXPIRES=0,
        ROBOTSTXT_OBEY=True,
    )
    assert items[0]["files"][0]["status"] == "downloaded"
    assert statuses == {"/": 304, "/manual.pdf": 200, "/robots.txt": 200}


def test_http_cache_never_passes_for_a_fresh_sighting(project, site):
    site["/"], site["/a"] = links("/a"), "<h1>A</h1>"
    project.spider("import scrapy\n" + FOLLOW.replace("SITE", site.url("")))
    bare = project.crawl("s", 1, addon=False).items
    project.crawl("s", 1)
    site.take_requests()
    for day in (2, 3):
        assert project.crawl("s", day, settings={"HTTPCACHE_ENABLED": True}).items == bare

    assert site.statuses() == [200, 200]
    with History.open(project.store) as history:
        assert [item.last_seen.day for item in history.current()] == [2]  # the day that filled the cache


@pytest.mark.parametrize(
    ("name", "value"),
    [("X-Next-Page-Token", "/2?at=hush"), ("X-Scroll-Id", "/2?at=hush"), ("Link", "</2?access_token=hush>")],
)
def test_the_next_page_is_named_by_a_header_that_is_not_stored(compare, site, project, name, value):
    def first(request):
        unchanged = request.headers["If-None-Match"] == '"1"'
        return Page(status=304) if unchanged else Page("one", etag='"1"', headers={name: value})

    site["/"], site["/2"] = first, lambda request: str(len(request.path))
    items, _ = compare(f"""
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        yield {{"text": response.text}}
        if following := response.headers.get("{name}"):
            yield response.follow(following.decode().strip("<>"))
""")
    assert len(items) == 2
    stored = b"".join(file.read_bytes() for file in project.path.glob(".scrapy/**/*.sqlite*"))
    assert b"token=hush" not in stored


def test_an_item_made_of_the_requests_meta(compare, site):
    site["/"] = "one"
    compare("""
class S(scrapy.Spider):
    name = "s"
    start_urls = ["SITE/"]

    def parse(self, response):
        yield {name: value for name, value in response.meta.items() if name != "download_latency"}
""")
