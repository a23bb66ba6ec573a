"""Other tests mean little if these helpers hide a failure, so they are tried on bare Scrapy."""

import signal
from urllib.request import Request, urlopen

import psycopg
import pytest
import redis

from tests.support.project import day_of
from tests.support.servers import program
from tests.support.site import Page

SPIDER = """
    import warnings

    import probe
    import scrapy

    class Spider(scrapy.Spider):
        name = "one"

        async def start(self):
            yield scrapy.Request(self.url)

        def parse(self, response):
            yield {"text": response.text, "parser": 1, "at": probe.now().isoformat()}
"""


@pytest.fixture
def bare(project, site):
    site["/"] = "hello"
    project.spider(SPIDER)
    return {"args": {"url": site.url()}, "addon": False}


@pytest.mark.core
@pytest.mark.parametrize("fresh", [False, True])
def test_a_crawl_gives_its_feed_and_stats_on_the_day_asked(project, bare, fresh):
    result = project.crawl("one", day=3, fresh=fresh, **bare)
    assert [(item["text"], day_of(item["at"])) for item in result.items] == [("hello", 3)]
    assert result.stats["finish_reason"] == "finished"


def test_a_rewritten_spider_runs_its_new_code(project, bare):
    assert project.crawl("one", **bare).items[0]["parser"] == 1
    project.edit("bot/spiders/spider.py", '"parser": 1', '"parser": 2')
    assert project.crawl("one", **bare).items[0]["parser"] == 2


@pytest.mark.parametrize("fault", ["1 / 0", "warnings.warn('old', DeprecationWarning)"])
def test_errors_and_deprecations_fail_the_test(project, bare, fault):
    project.edit("bot/spiders/spider.py", "response.text", fault)
    with pytest.raises(AssertionError, match=r"ZeroDivisionError|DeprecationWarning"):
        project.crawl("one", **bare)


def test_a_running_crawl_can_be_stopped_or_killed(project, site, bare):
    site["/other"] = "hello"
    gate, other_gate = site.hold("/"), site.hold("/other")
    stopped = project.start("one", **bare)
    killed = project.start("one", args={"url": site.url("/other")}, addon=False)
    other_gate.wait(killed)
    assert killed.kill().exit_code == -signal.SIGKILL
    gate.wait(stopped)
    stopped.signal(signal.SIGINT)
    stopped.wait_for_log("Closing spider (shutdown)")
    gate.release()
    assert stopped.wait().stats["finish_reason"] == "shutdown"


def test_the_site_answers_304_until_a_page_changes(project, site, bare):
    with urlopen(site.url()) as response:
        settings = {"DEFAULT_REQUEST_HEADERS": {"If-None-Match": response.headers["ETag"]}}
    project.crawl("one", settings=settings, **bare)
    site["/"] = Page("changed", gzip=True)
    assert project.crawl("one", settings=settings, **bare).items[0]["text"] == "changed"
    assert site.statuses("/") == [200, 304, 200]


def test_the_shop_shows_changes_and_faults(project, shop):
    project.module("items", "Product = dict")
    shop["A1"].price = "18.00"
    del shop["A2"]
    shop.fail("/toys/2")
    shop.captcha("/product/B1")
    items = project.crawl("shop", addon=False, errors=True).items
    unchanged = dict.fromkeys(["A3", "A4", "A5", "A6", "B2", "B3"], "20.00")
    assert {item["sku"]: item["price"] for item in items} == {"A1": "18.00", **unchanged}


@pytest.mark.parametrize("name", ["nginx", "apache"])
def test_web_servers_compress_and_log(request, public_dir, name):
    (public_dir / "a.html").write_text("<p>hello</p>" * 100)
    server = request.getfixturevalue(name)(public_dir)
    with urlopen(Request(server.url("/a.html"), headers={"Accept-Encoding": "gzip"})) as response:
        assert response.headers["Content-Encoding"] == "gzip"
    server.stop()
    assert [(access.path, access.status) for access in server.take_requests()] == [("/a.html", 200)]


def test_postgres_keeps_its_address_and_data_over_a_restart(private_postgres):
    url = private_postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 1")
    private_postgres.restart()
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT * FROM kept").fetchall() == [(1,)]


def test_the_project_uses_the_store_address(project, store_address):
    assert project.scrapy("settings", "--get", "HISTORY_STORE").stdout.strip() == store_address


def test_redis_and_s3_start_empty(redis_url, s3):
    assert redis.from_url(redis_url).dbsize() == 0
    assert s3.names() == []


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no-such-program"):
        program("no-such-program")
