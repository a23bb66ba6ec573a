"""Changes that a 304 would hide, in real crawls."""

from itertools import count

import pytest

from tests.support.scheduling import RESTFUL, ask, events, sitemap
from tests.support.site import Page

SPIDER = """
import scrapy

class S(scrapy.Spider):
    name = "s"

    async def start(self):
        yield scrapy.Request(self.settings["URL"] + "list")

    def parse(self, response):
        for row in response.json():
            if self.settings["LISTING"] == "yields":
                yield {"sku": row["sku"], "price": row["price"]}
            passed = {"listed": row["price"]} if self.settings["LISTING"] == "passes" else {}
            yield response.follow(row["sku"], self.parse_page, cb_kwargs=passed)

    def parse_page(self, response, listed=None):
        yield response.json()
        if self.settings["LATE_SITEMAP"] and response.url.endswith("/p0"):
            yield response.follow("sitemap.xml", lambda response: None, priority=-1000)
"""


@pytest.fixture
def prices(project, site):
    """Each page has an ETag of its own, which never changes."""
    prices = {f"p{n}": 10 for n in range(30)}
    project.spider(SPIDER)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"sku": "key"}, "CONCURRENT_REQUESTS": 2}
    site["/list"] = lambda request: [{"sku": sku, "price": price} for sku, price in prices.items()]
    for sku in prices:
        site[f"/{sku}"] = lambda r, sku=sku: Page({"sku": sku, "price": prices[sku]}, etag=f'"{sku}"')
    return prices


def in_full(site):
    return [r.path[1:] for r in site.take_requests() if r.path.startswith("/p") and r.status == 200]


def list_dates(site, prices, date, **others):
    site["/sitemap.xml"] = sitemap(site, {f"/{sku}": others.get(sku, date) for sku in prices})


def test_a_date_of_1980_hides_no_change(project, site, prices):
    dated = {"Last-Modified": "Tue, 01 Jan 1980 00:00:00 GMT"}
    site["/p7"] = lambda request: Page({"sku": "p7", "price": prices["p7"]}, etag=False, headers=dated)
    project.crawl("s")
    assert project.crawl("s").stats["history/validators_withheld"] == 1
    shown = project.command("hosts").stdout
    assert "a date that can't be true" in shown
    prices["p7"] = 11
    project.crawl("s")
    assert events(project, "changed") == ["p7"]


def test_a_sitemap_that_always_says_now_costs_a_few_downloads_once(project, site, prices):
    project.settings["HISTORY_FEEDS"] = [site.url("/sitemap.xml")]
    downloads = []
    for day in (1, 2, 3):
        list_dates(site, prices, f"2025-03-0{day}T05:59:00Z")
        project.crawl("s", day)
        downloads.append(len(in_full(site)))
    assert 10 <= downloads[1] <= 13
    assert downloads[2] <= 4


@pytest.mark.parametrize("late", [False, True])
def test_a_sitemap_shows_a_liar_up(project, site, prices, late):
    project.settings |= {"LATE_SITEMAP": True} if late else {"HISTORY_FEEDS": [site.url("/sitemap.xml")]}
    list_dates(site, prices, "2025-01-01")
    project.crawl("s")
    prices["p7"] = 11
    list_dates(site, prices, "2025-01-01", p7="2025-03-02T01:00:00Z")
    for _ in range(1 + late):
        site.take_requests()
        project.crawl("s")
    assert in_full(site)[:1] == events(project, "changed") == ["p7"]
    assert ask(project, "hosts")[0].validators == "lying"


def test_once_an_audit_finds_a_lie_the_run_believes_no_more_304s(project, site, prices):
    prices |= {f"p{n}": 10 for n in range(30, 60)}
    for sku in prices:
        site[f"/{sku}"] = lambda r, sku=sku: Page({"sku": sku, "price": prices[sku]}, etag='"same"')
    project.crawl("s")
    prices |= dict.fromkeys(prices, 11)
    crawl = project.crawl("s")
    assert sum(item["price"] == 11 for item in crawl.items) > 50
    assert any("changed while its validator didn't" in warning for warning in crawl.warnings)


def test_noise_behind_one_validator_is_no_lie(project, site, prices):
    noise = count()
    for sku in prices:
        site[f"/{sku}"] = lambda r, sku=sku: Page(f'{{"sku": "{sku}"}}' + " " * next(noise), etag='W/"1"')
    project.crawl("s")
    crawl = project.crawl("s")
    assert (crawl.warnings, crawl.stats["history/audits"]) == ([], 30)


def test_pages_that_the_previous_run_left_out_are_audited_too(project, site, prices):
    project.add_settings("from scrapy_history.rules.http import audits\naudits._USUAL = 1")
    site["/other-list"], site["/q"] = [{"sku": "q"}], {"sku": "q"}
    project.crawl("s")
    project.crawl("s", settings={"URL": site.url("/other-")})
    prices["p7"] = 11
    assert "changed while its validator didn't" in project.crawl("s", 5).log


def test_what_a_listing_passes_on_gets_the_page_fetched_at_once(project, site, prices):
    project.settings["LISTING"] = "passes"
    project.crawl("s")
    prices["p7"] = 11
    site.take_requests()
    project.crawl("s")
    assert in_full(site) == events(project, "changed") == ["p7"]
    assert "its listing" in ask(project, "hosts")[0].suspicion


def test_a_listings_own_item_gets_the_page_fetched_in_the_next_run(project, site, prices, store_address):
    project.settings["LISTING"] = "yields"
    project.crawl("s")
    prices["p7"] = 11
    project.crawl("s")
    site.take_requests()
    project.crawl("s")
    assert (in_full(site)[:1], ask(project, "hosts")[0].validators) == (["p7"], "lying")


def test_a_large_body_is_read_when_it_is_needed(project, site, prices):
    prices.clear()
    prices |= {"p1": 1, "p2": 2}
    for sku in prices:
        site[f"/{sku}"] = f'{{"sku": "{sku}"}}' + " " * 6_000_000
    first = project.crawl("s")
    skipped, confirmed = project.crawl("s", settings=RESTFUL), project.crawl("s")
    assert (skipped.stats["history/not_due"], confirmed.stats["history/not_modified"]) == (2, 3)
    assert first.sorted_items == skipped.sorted_items == confirmed.sorted_items
