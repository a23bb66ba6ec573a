import gzip

import pytest

from tests.support.project import time_of
from tests.support.scheduling import RESTFUL, ask, assert_sound, events, products, sitemap, why
from tests.support.site import Page

OLD = "2025-01-01"
# Pages rest, yet a flag is followed the next day.
SLOW = """
from scrapy_history import Policy

class Slow(Policy):
    def interval_days(self, page):
        return 10**6
"""
SITEMAP_SPIDER = """
from scrapy.spiders import SitemapSpider

from bot.spiders.shop import ShopSpider


class Mapped(SitemapSpider):
    name = "mapped"
    parse = ShopSpider.parse_product

    async def start(self):
        self.sitemap_urls = [self.settings["SHOP_URL"] + "sitemap.xml"]
        async for request in super().start():
            yield request
"""


@pytest.fixture
def dated(project, shop):
    project.module("policy", SLOW)
    project.spider(SITEMAP_SPIDER, "mapped")
    project.settings |= {"HISTORY_SCHEDULE": "bot.policy.Slow", "HISTORY_MAX_INTERVAL": "10000y"}
    for product in shop.values():
        product.lastmod = OLD
    return shop


@pytest.mark.core
def test_history_feeds_make_changed_pages_due_and_are_no_part_of_the_run(project, site, dated):
    site["/robots.txt"] = Page(
        f"Sitemap: {site.url('/index.xml.gz')}\n", headers={"Content-Type": "text/plain"}
    )
    children = "".join(
        f"<sitemap><loc>{site.url(p)}</loc></sitemap>" for p in ("/sitemap.xml", "/index.xml.gz")
    )
    site["/index.xml.gz"] = gzip.compress(f"<sitemapindex>{children}</sitemapindex>".encode())
    first = project.crawl("shop")
    dated["A2"].price, dated["A2"].lastmod = "18.00", time_of(1.5).isoformat()
    dated["A3"].lastmod = "2999-01-01"
    dated.add("A9", listed=False)
    site.take_requests()
    second = project.crawl("shop", settings={"HISTORY_FEEDS": [site.url("/")]})
    assert site.statuses("/index.xml.gz") == [200]
    assert products(site) == ["A2"]
    assert (len(second.items), second.stats["history/pages"]) == (12, first.stats["history/pages"])
    assert why(project, site, "/product/A2").cause == "flagged"
    project.crawl("shop", settings={"HISTORY_FEEDS": [site.url("/")]})
    assert products(site) == []


def test_bad_feeds_warn_and_keep_what_is_whole(project, site, dated):
    project.crawl("shop")
    changed = time_of(1.5).isoformat()
    cut = sitemap(site, {"/product/A1": changed, "/product/A2": "whenever", "/product/A3": changed}).body[
        :-40
    ]
    site.update({"/cut": cut, "/html": "<html><body>Hi", "/down": Page("", 503), "/drop": Page(drop=True)})
    site["/bomb"] = gzip.compress(b"<urlset>" + b" " * 2**26, 1)
    paths = ("/cut", "/html", "/down", "/drop", "/bomb", "/missing")
    site.take_requests()
    settings = {"HISTORY_FEEDS": [site.url(path) for path in paths], "RETRY_ENABLED": False}
    crawl = project.crawl("shop", settings=settings | {"CLOSESPIDER_PAGECOUNT": 20})
    assert products(site) == ["A1"]
    for path in paths:
        assert any(f"{site.url(path)}: " in warning for warning in crawl.warnings), path
    assert any("unreadable date" in warning for warning in crawl.warnings)
    assert (len(crawl.items), crawl.stats["history/verdict"]) == (12, "complete")


def test_a_cut_sitemap_of_the_spiders_own_removes_nothing(project, site, dated):
    project.crawl("mapped")
    whole = sitemap(site, {f"/product/{sku}": OLD for sku in dated})
    whole.body = whole.body[: whole.body.rindex("<url>")]
    site["/sitemap.xml"] = whole
    for _ in range(2):
        crawl = project.crawl("mapped")
        assert len(crawl.items) == 11
        assert any("sitemap.xml" in warning for warning in crawl.warnings)
    assert events(project, "removed") == []


def test_changed_and_new_pages_go_first_with_scheduling_off_too(project, site, dated):
    project.settings |= {"HISTORY_SCHEDULE": "off", "CONCURRENT_REQUESTS": 1}
    project.crawl("mapped")
    dated["A2"].lastmod = time_of(1.5).isoformat()
    dated.add("A0")
    site["/sitemap.xml"] = sitemap(site, {f"/product/{sku}": dated[sku].lastmod for sku in sorted(dated)})
    site.take_requests()
    project.crawl("mapped")
    order = products(site)
    assert len(order) == 13
    assert {"A0", "A2"} <= set(order[:3])
    off = {"SPIDER_MIDDLEWARES": {"scrapy_history.SitemapMiddleware": None}}
    assert "history/feeds/read" not in project.crawl("mapped", settings=off).stats


def test_a_listing_can_pass_a_date(project, site, dated):
    old = 'yield from response.follow_all(css="a.product", callback=self.parse_product)'
    new = """for path in response.css("a.product::attr(href)").getall():
            meta = {"history_lastmod": self.settings["DATES"].get(path[-2:], "2025-01-01")}
            yield response.follow(path, self.parse_product, meta=meta)"""
    project.edit("bot/spiders/shop.py", old, new)
    project.crawl("shop", settings={"DATES": {}})
    site.take_requests()
    crawl = project.crawl("shop", settings={"DATES": {"B1": time_of(1.5), "B2": "soon"}})
    assert products(site) == ["B1"]
    assert any("history_lastmod is 'soon'" in warning for warning in crawl.warnings)


def test_a_sitemap_that_stamps_every_page_is_dropped_during_the_run(project, site, dated):
    for number in range(40):
        dated.add(f"C{number}", lastmod=OLD)
    project.settings["CONCURRENT_REQUESTS"] = 2
    project.crawl("mapped")
    for product in dated.values():
        product.lastmod = time_of(2).isoformat()
    site.take_requests()
    assert len(project.crawl("mapped").items) == 52
    assert 7 <= len(products(site)) < 25
    assert [host.feed for host in ask(project, "hosts")] == ["ignored"]


def test_unlinked_pages_are_requested_if_wanted_and_removed_only_by_a_whole_feed(project, site, shop):
    project.settings |= {"HISTORY_FEEDS": [site.url("/feed")], "HISTORY_UNLINKED_CALLBACK": "parse_product"}
    shop.add("X1", listed=False)
    site["/feed"] = sitemap(site, {f"/product/{sku}": OLD for sku in shop})
    assert sorted(item["sku"] for item in project.crawl("shop").items) == sorted(shop)
    site["/feed"] = Page("", 403)
    for _ in range(2):
        assert project.crawl("shop").stats["history/verdict"] == "complete"
    assert events(project, "removed") == []
    site["/feed"] = sitemap(site, {"/product/A1": OLD})
    for _ in range(2):
        project.crawl("shop")
    assert events(project, "removed") == ["X1"]
    assert_sound(project)


SELECTIVE = """
import scrapy
import scrapy_history as history

from bot.spiders import shop


class Selective(shop.ShopSpider):
    name = "selective"

    async def start(self):
        if self.settings["MODE"] == "due":
            for url in await history.due_urls(self):
                yield scrapy.Request(url, self.parse_product)
        elif self.settings["MODE"] == "newer" and (since := await history.last_complete_run(self)):
            yield scrapy.Request(f"{self.settings['SHOP_URL']}news?since={since:%d}")
        else:
            yield scrapy.Request(self.settings["SHOP_URL"])
"""


@pytest.mark.parametrize("scope", [None, "all"])
def test_a_crawl_of_the_due_addresses_removes_nothing_and_blocks_no_removal(project, site, shop, scope):
    project.spider(SELECTIVE, "selective")
    project.settings |= RESTFUL | {"HISTORY_SCOPE": scope}
    project.crawl("selective")
    site.take_requests()
    assert project.crawl("selective", settings={"MODE": "due"}).items == []
    shop["A1"].price = "18.00"
    crawl = project.crawl("selective", 20, settings={"MODE": "due", "HISTORY_BUDGET": 11})
    assert len(site.take_requests()) == len(crawl.items) == 11
    assert len(project.crawl("selective", settings={"MODE": "due"}).items) == 1
    assert (events(project, "changed"), events(project, "removed")) == (["A1"], [])
    del shop["B6"]
    site.take_requests()
    for _ in range(2):
        project.crawl("selective")
    assert products(site) == []
    assert events(project, "removed") == ["B6"]
    assert_sound(project)


@pytest.mark.parametrize("scope", [None, "all"])
def test_a_crawl_of_the_due_addresses_is_checked_and_is_no_yardstick(project, site, shop, scope):
    project.spider(SELECTIVE, "selective")
    project.settings |= RESTFUL | {"HISTORY_SCOPE": scope}
    project.crawl("selective")
    project.crawl("selective", settings={"MODE": "due"})
    shop.categories.pop()
    assert project.crawl("selective").stats["history/verdict"] == "partial"
    shop.categories.append("toys")
    project.crawl("selective")
    for product in shop.values():
        product.price = ""
    assert project.crawl("selective", 20, settings={"MODE": "due"}).stats["history/verdict"] == "held"


def test_a_spider_can_ask_only_for_what_is_newer_than_its_last_complete_run(
    project, site, shop, store_address
):
    project.spider(SELECTIVE, "selective")
    project.settings |= {"MODE": "newer", "HISTORY_SCOPE": "all"}
    project.crawl("selective")
    for page in ('<a class="product" href="/product/A1">', Page("", 403), "Nothing new"):
        site["/news"] = page
        project.crawl("selective")
    assert [r.query["since"] for r in site.requests if r.path.startswith("/news")] == ["01", "02", "02"]
    assert [item.missing_since for item in ask(project, "current")] == [None] * 12


def test_a_feed_fetched_first_doesnt_meet_a_page_limit_that_was_never_set(project, shop, site):
    settings = {"HISTORY_FEEDS": [site.url("/sitemap.xml")], "CLOSESPIDER_ITEMCOUNT": 100}
    crawl = project.crawl("shop", settings=settings | {"CLOSESPIDER_PAGECOUNT_NO_ITEM": 100})
    assert (crawl.stats["finish_reason"], len(crawl.items)) == ("finished", 12)
