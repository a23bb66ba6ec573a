import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_history.errors import UsageError
from scrapy_history.scheduling.schedule_settings import read_schedule
from tests.support.project import day_of
from tests.support.scheduling import RESTFUL, ask, assert_sound, events, products, savings, why
from tests.support.site import Page, redirect

# Each link's `meta` and `method` are given by the site, so that a test needs no spider of its own.
SPIDER = """
import json

import scrapy


class Links(scrapy.Spider):
    name = "links"
    custom_settings = {"HISTORY_FIELDS": {"id": "key", "value": "tracked", "flags": "ignored"}}

    async def start(self):
        yield scrapy.Request(self.settings["SITE"])

    def parse(self, response):
        for link in response.json():
            yield response.follow(callback=self.parse_page, **link)

    def parse_page(self, response, **given):
        assert response.status == 200 and response.meta["download_latency"] >= 0
        for item in json.loads(response.text):
            flags = [flag for flag in response.flags if flag == "history-not-due"]
            via = response.meta.get("redirect_urls")
            yield {**item, **given, "url": response.url, "via": via, "flags": flags}
"""


@pytest.fixture
def links(project, site):
    project.spider(SPIDER)
    project.settings |= RESTFUL | {"SITE": site.url("/")}
    site["/"] = []

    def link(name, *ids, **options):
        site[f"/product/{name}"] = [{"id": each, "value": 1} for each in ids or [name]]
        site["/"].append({"url": f"/product/{name}", **options})
        return site["/"][-1]

    return link


def without_flags(crawl):
    return sorted(({**item, "flags": None} for item in crawl.items), key=lambda item: item["id"])


@pytest.mark.core
def test_pages_that_are_not_due_are_answered_from_the_store(project, site, links, store_address):
    links("plain")
    links("search", method="POST", body="q=kettle")
    links("rendered", meta={"playwright": True})
    links("moved")
    site["/new-place"], site["/product/moved"] = site["/product/moved"], redirect("/new-place", 301)
    first = project.crawl("links")
    site.take_requests()
    for day in (2, 3):
        later = project.crawl("links", day)
        assert [request.path for request in site.take_requests()] == ["/"]
        assert without_flags(later) == without_flags(first)
        assert [item["flags"] for item in later.items] == [["history-not-due"]] * 4
        assert (later.stats["history/not_due"], later.stats["history/verdict"]) == (4, "complete")
    assert {day_of(item.last_seen) for item in ask(project, "current")} == {1}
    page = why(project, site, "/new-place")
    assert (page.fetched, page.cause, page.interval_days) == (False, "not-due", pytest.approx(12, abs=2))
    [saving] = savings(project)
    assert saving.requests_saved == 8
    site["/product/search"] = [{"id": "search", "value": 2}]
    project.crawl("links", 16)
    assert len(products(site)) == 4
    assert events(project, "changed") == ["search"]
    assert_sound(project)


def test_some_pages_are_always_asked_for(project, site, links):
    for name in ("rests", "failed", "empty"):
        links(name)
    away = links("away")
    given = links("given", cb_kwargs={"price": 1})
    links("forced", meta={"history_force": True})
    links("pinned", meta={"history_interval": "1d"})
    links("live", meta={"playwright": True, "playwright_include_page": True})
    links("mistaken", meta={"history_weight": "heavy"})
    links("polled", dont_filter=True)
    site["/product/empty"] = []
    project.crawl("links")
    site["/"].remove(away)
    site["/"][1]["meta"] = {"history_force": True}
    site["/product/failed"] = Page("Oops", 500)
    project.crawl("links", settings={"RETRY_ENABLED": False})
    del site["/"][1]["meta"]
    site["/product/failed"] = [{"id": "failed", "value": 1}]
    site["/"].append(away)
    given["cb_kwargs"] = {"price": 2}
    links("new")
    links("polled", dont_filter=True)
    site.take_requests()
    crawl = project.crawl("links")
    causes = {
        "failed": "failed",
        "empty": "empty",
        "away": "missed",
        "given": "other-input",
        "new": "new",
        "forced": "forced",
        "pinned": "pinned",
        "live": "live",
        "mistaken": "mistake",
    }
    assert sorted(products(site)) == sorted([*causes, "polled"])
    assert {name: why(project, site, f"/product/{name}").cause for name in causes} == causes
    assert why(project, site, "/").cause == "listing"
    assert why(project, site, "/product/pinned").changes_per_interval == 0
    assert sum("history_weight is 'heavy'" in warning for warning in crawl.warnings) == 1
    shown = project.command("why", site.url("/product/rests")).stdout
    assert "Run 3 answered it from the store: it was not due." in shown
    assert "the first run from 2025-03-1" in shown


def test_a_copy_that_new_code_reads_differently_is_checked_and_is_no_change(project, site, shop):
    project.settings |= RESTFUL
    project.crawl("shop")
    shop["A1"].price = shop["A1"].list_price
    project.edit("bot/spiders/shop.py", 'css(".price::text")', 'css(".list_price::text")')
    site.take_requests()
    assert {item["price"] for item in project.crawl("shop").items} == {"99.00"}
    assert products(site) == []
    project.crawl("shop")
    assert len(products(site)) == 12
    page = why(project, site, "/product/A2")
    assert (page.cause, page.checks, page.changes) == ("differed", 1, 0)


def test_an_item_that_moves_to_a_resting_page_is_not_removed(project, site, links):
    links("busy", "a", "b", "mover", "leaver", meta={"history_interval": "1d"})
    links("quiet", *"cdefghijk")
    project.crawl("links")
    del site["/product/busy"][2:]
    site["/product/quiet"].append({"id": "mover", "value": 1})
    for day in (2, 3, 4):
        project.crawl("links", day)
    assert events(project, "removed") == []
    project.crawl("links", 16)
    assert events(project, "removed") == ["leaver"]


def test_errors_held_runs_and_bytes_teach_nothing(project, site, shop):
    project.crawl("shop")
    for product in shop.values():
        product.price = ""
    assert project.crawl("shop").stats["history/verdict"] == "held"
    for product in shop.values():
        product.price, product.viewers = "20.00", 7
    shop["A1"].price = "18.00"
    shop.fail("/product/A2", 403)
    site.take_requests()
    project.crawl("shop", settings=RESTFUL)
    assert len(products(site)) == 12
    pages = [why(project, site, f"/product/{sku}") for sku in ("A1", "A2", "A3")]
    assert [(page.checks, page.changes) for page in pages] == [(1, 1), (0, 0), (1, 0)]
    assert pages[0].rate > pages[2].rate


def test_the_budget_goes_round_and_every_item_stays_in_the_feed(project, site, shop):
    project.settings |= {"HISTORY_SCHEDULE": "freshness", "HISTORY_MAX_INTERVAL": "1d", "HISTORY_BUDGET": 6}
    project.crawl("shop")
    site.take_requests()
    shop.add("A7")
    crawl = project.crawl("shop")
    second = products(site)
    assert (len(second), len(crawl.items), crawl.stats["history/over_budget"]) == (7, 13, 6)
    project.crawl("shop")
    assert sorted(second + products(site)) == sorted(shop)


def test_replays_do_not_wait_behind_delayed_requests(project, site, links):
    for number in range(10):
        links(f"rests{number}")
    project.crawl("links")
    for number in range(6):
        links(f"new{number}")
    crawl = project.crawl("links", settings={"CONCURRENT_REQUESTS": 1, "DOWNLOAD_DELAY": 0.05})
    names = [item["id"][:3] for item in crawl.items]
    assert names[-4:] == ["new"] * 4


def test_a_policy_class_sets_the_interval_and_its_errors_cost_only_requests(project, site, links):
    policy = """
        from scrapy_history import Policy

        class ByName(Policy):
            def interval_days(self, page):
                return {"often": 0, "seldom": 1000}[page.url.rpartition("/")[2]] / page.weight
    """
    project.module("policy", policy)
    project.settings |= {"HISTORY_SCHEDULE": "bot.policy.ByName", "HISTORY_MIN_INTERVAL": "1h"}
    project.settings["HISTORY_MAX_INTERVAL"] = "100y"
    for name in ("often", "seldom", "unforeseen"):
        links(name, meta={"history_weight": 1e-6})
    project.crawl("links")
    site.take_requests()
    crawl = project.crawl("links")
    assert sorted(products(site)) == ["often", "unforeseen"]
    assert any("HISTORY_SCHEDULE failed" in warning for warning in crawl.warnings)
    assert why(project, site, "/product/often").interval_days == 1 / 24


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"HISTORY_SCHEDULE": "fresh"}, '"freshness"'),
        ({"HISTORY_SCHEDULE": "bot.nowhere.Policy"}, "ModuleNotFoundError"),
        ({"HISTORY_MIN_INTERVAL": "20d"}, "longer than HISTORY_MAX_INTERVAL"),
        ({"HISTORY_BUDGET": -1}, "a whole number"),
        ({"HISTORY_FEEDS": ["sitemap.xml"]}, "HISTORY_FEEDS"),
        ({"HISTORY_UNLINKED_CALLBACK": "nothing"}, "a method of the spider"),
    ],
)
def test_a_bad_setting_names_its_fix(settings, words):
    with pytest.raises(UsageError, match=words):
        read_schedule(Settings(settings), Spider("any"))


def test_the_loser_of_a_conflict_is_no_change_where_only_its_page_is_due(project, site, links):
    project.edit(
        "bot/spiders/spider.py",
        "        yield scrapy.Request(self.settings",
        "        for url in await history.due_urls(self):\n"
        "            yield scrapy.Request(url, self.parse_page)\n"
        "            return\n"
        "        yield scrapy.Request(self.settings",
    )
    project.edit(
        "bot/spiders/spider.py", "import scrapy\n", "import scrapy\nimport scrapy_history as history\n"
    )
    links("a", "shared", *"bcdefghijklmnop")
    links("z", "shared", meta={"history_interval": "1d"})
    site["/product/z"][0]["value"] = 2
    project.crawl("links")
    site.take_requests()
    project.crawl("links")
    assert (products(site), events(project, "changed")) == (["z"], [])


def test_replays_work_without_asyncio_and_stay_out_of_httpcache(project, site, links):
    project.settings["TWISTED_REACTOR"] = "twisted.internet.selectreactor.SelectReactor"
    links("plain")
    project.crawl("links", settings={"HISTORY_FEEDS": [site.url("/missing.xml")]})
    assert project.crawl("links", settings={"HTTPCACHE_ENABLED": True}).stats["httpcache/store"] == 1
    assert products(site) == ["plain"]
