"""Conditional requests against servers that behave, and servers that don't."""

import os
import shutil

import pytest

from scrapy_history import History
from tests.support.project import day_of
from tests.support.site import Page, redirect
from tests.support.story import current, news, versions

OLD = "Sat, 01 Feb 2025 00:00:00 GMT"
SPIDER = """
import scrapy

class S(scrapy.Spider):
    name = "s"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        yield scrapy.Request(self.settings["URL"], **self.settings.getdict("OPTIONS"))

    def parse(self, response):
        if response.status == 200:
            yield {"text": response.text, "flags": response.flags}
"""


@pytest.fixture
def crawl(project, site):
    project.spider(SPIDER)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"flags": "ignored"}, "RETRY_TIMES": 1}

    def crawl(day=None, settings=None, **options):
        site.take_requests()
        return project.crawl("s", day, settings={"OPTIONS": options, **(settings or {})}, errors=True).items

    site["/"] = "one"
    return crawl


def test_a_replay_is_flagged_and_counted(crawl, project, site):
    crawl()
    assert crawl() == [{"text": "one", "flags": ["history-304"]}]
    host = project.history("hosts")[0]
    assert [host[name] for name in ("host", "requests", "conditional", "not_modified")] == [
        site.host,
        2,
        1,
        1,
    ]


def test_validators_go_back_as_they_came(crawl, site):
    site["/"] = Page("one", etag="W/unquoted", headers={"Last-Modified": OLD})
    crawl()
    crawl()
    sent = site.requests[0].headers
    assert (sent["If-None-Match"], sent["If-Modified-Since"]) == ("W/unquoted", OLD)


def test_a_page_is_fetched_in_full_when_it_is_time_or_when_asked(crawl, site):
    statuses = []
    for day, meta in [(1, {}), (4, {}), (7, {}), (8, {"history_force": True}), (9, {})]:
        crawl(day, {"HISTORY_FULL_REFETCH": "5d"}, meta=meta)
        statuses += site.statuses()
    assert statuses == [200, 304, 200, 200, 304]


def test_validators_do_not_follow_a_redirect(crawl, site):
    site["/"] = Page("one", etag=False, headers={"Last-Modified": OLD})
    crawl()
    site["/"], site["/new"] = redirect("/new"), Page("two", etag=False, headers={"Last-Modified": OLD})
    assert crawl()[0]["text"] == "two"


def test_a_304_with_another_etag_is_fetched_in_full_once(crawl, site):
    crawl()
    site["/"] = lambda request: Page("", 304, {"ETag": '"other"'}) if request.conditional else "two"
    assert crawl()[0]["text"] == "two"
    assert site.statuses() == [304, 200]


def test_a_server_error_is_never_answered_from_the_store(crawl, project, site):
    crawl()
    site["/"] = Page("Oops", 503)
    assert crawl() == []
    assert day_of(current(project)[site.url("/")].last_seen) == 1


@pytest.mark.parametrize(
    ("page", "options", "settings"),
    [
        (Page("one", headers={"Vary": "*"}), {}, {}),
        (Page("one", headers={"Vary": "User-Agent"}), {}, {"USER_AGENT": "another"}),
        (Page("one", etag=False, headers={"Last-Modified": OLD, "Date": OLD}), {}, {}),
        (Page("one"), {"meta": {"playwright": True}}, {}),
        (Page("one"), {"meta": {"zyte_api_automap": {}}}, {}),
        (Page("one"), {"meta": {"dont_history": True}}, {}),
        (Page("one"), {}, {"HISTORY_CONDITIONAL": False}),
        (Page("one"), {}, {"DOWNLOADER_MIDDLEWARES": {"scrapy_history.ConditionalMiddleware": None}}),
    ],
    ids=["vary *", "vary", "young", "playwright", "zyte", "dont_history", "setting", "switched off"],
)
def test_when_no_validators_are_sent(crawl, site, page, options, settings):
    site["/"] = page
    crawl()
    assert crawl(settings=settings, **options) == [{"text": "one", "flags": []}]
    assert not site.requests[0].conditional


def test_a_body_over_the_limit_is_hashed_but_not_stored(crawl, project, site):
    crawl(settings={"HISTORY_MAX_BODY_SIZE": 2})
    result = project.command("raw", project.history("log")[0]["body_sha256"])
    assert (result.exit_code, "HISTORY_MAX_BODY_SIZE" in result.stderr) == (1, True)
    assert crawl()[0]["flags"] == []


def test_a_projects_own_validators_are_left_alone_and_their_304_removes_nothing(crawl, project, site):
    site["/"] = Page("one", etag='"mine"')
    project.settings |= {"HISTORY_REMOVE_AFTER": 1, "HISTORY_MIN_COUNT_RATIO": 0}
    crawl()
    assert crawl(headers={"If-None-Match": '"mine"'}) == []
    assert (site.statuses(), news(project)) == ([304], [])


def test_secrets_in_requests_are_not_stored(crawl, project, site):
    site["/"] = Page("one", headers={"Set-Cookie": "id=hush-1", "X-Auth-Token": "hush-2"})
    project.settings["URL"] = site.url("/?api_key=hush-3")
    options = {
        "headers": {"Authorization": "hush-5"},
        "cookies": {"a": "hush-6"},
        "meta": {"m": "hush-7", "http_pass": "hush-4"},
    }
    project.crawl("s", args={"password": "hush-8"}, settings={"OPTIONS": options})

    assert len(current(project)) == 1
    assert not [file for file in project.path.glob(".scrapy/**/*.sqlite*") if b"hush-" in file.read_bytes()]


DOCS = """
import scrapy

class Docs(scrapy.Spider):
    name = "docs"

    async def start(self):
        for path in self.settings["PATHS"]:
            yield scrapy.Request(self.settings["URL"] + path)

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
"""


@pytest.mark.parametrize("server", ["nginx", "apache"])
def test_the_python_docs_behind_a_real_server(request, project, python_docs, public_dir, server):
    root = public_dir / "html"
    shutil.copytree(python_docs, root, ignore=shutil.ignore_patterns("_static", "_sources", "*.js", "*.gz"))
    server = request.getfixturevalue(server)(root)
    project.spider(DOCS)
    paths = sorted(str(file.relative_to(root)) for file in root.rglob("*.html"))
    project.settings |= {"URL": server.url("/"), "PATHS": paths}
    first = project.crawl("docs")
    server.take_requests()

    assert project.crawl("docs").sorted_items == first.sorted_items
    assert [request.status for request in server.take_requests()] == [304] * len(paths)
    assert len(paths) > 500

    edited = root / "library" / "json.html"
    edited.write_bytes(edited.read_bytes().replace(b"<title>", b"<title>Edited: "))
    os.utime(edited, (2_000_000_000, 1_700_000_000))
    project.crawl("docs")

    key = server.url("/library/json.html")
    assert news(project) == [("changed", key, 3)]
    assert versions(project, key) == [("new", 1, 3), ("changed", 3, None)]
    with History.open(project.store) as history:
        evidence = list(history.log(key))[-1].body_sha256
    assert project.command("raw", evidence).output == edited.read_bytes()


def test_a_block_pages_date_is_not_sent_back(crawl, site):
    site["/"] = real = Page("one", etag=False, headers={"Last-Modified": OLD})
    crawl()
    later = {"Last-Modified": "Sun, 02 Mar 2025 00:00:00 GMT"}
    site["/"] = Page("<h1>Are you a robot?</h1>", etag=False, headers=later)
    crawl()
    site["/"] = real
    assert crawl()[0]["text"] == "one"
