"""Crawls through scrapy-zyte-api, against a mock of Zyte API on loopback."""

import json
from base64 import b64encode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.support.plugins import (
    SPIDER_FILE,
    Bookshop,
    add_addon,
    backfill,
    fix_parser,
    live_through_a_parser_fix,
    logged,
    need,
)
from tests.support.scheduling import RESTFUL
from tests.support.story import news, verdicts

PRICE = 'response.css(".was::text").get()'


def extract(shop, asked):
    """As Zyte API does, it follows redirects itself, and a browser's HTML is text whatever it declares."""
    assert asked["url"].startswith(shop.site.url("/"))
    headers = {header["name"]: header["value"] for header in asked.get("customHttpRequestHeaders", ())}
    with build_opener(ProxyHandler({})).open(Request(asked["url"], headers=headers)) as page:
        body = page.read()
    if asked.get("geolocation") == "US":
        body = body.replace("£".encode("latin-1"), b"$")
    parts = {
        "browserHtml": lambda: body.decode("latin-1"),
        "httpResponseBody": lambda: b64encode(body).decode(),
        "httpResponseHeaders": lambda: [{"name": name, "value": v} for name, v in page.headers.items()],
        "product": lambda: {"url": page.url, "price": shop.prices[int(page.url[-1])].lstrip("£")},
    }
    return {"url": page.url, "statusCode": page.status} | {
        n: part() for n, part in parts.items() if asked.get(n)
    }


@pytest.fixture
def shop(project, site, make_site):
    # Beside scrapy-poet, the add-on imports its provider.
    need("scrapy_zyte_api", "zyte_common_items")
    shop, api = Bookshop(site, project), make_site()
    api["/extract"] = lambda request: extract(shop, json.loads(request.body))
    add_addon(project, "scrapy_zyte_api.Addon", 500)
    project.settings |= {"ZYTE_API_KEY": "dummy", "ZYTE_API_URL": api.url("/")}
    return shop


def prices(result):
    return [item["price"] for item in sorted(result.items, key=lambda item: item["url"])]


def test_browser_html_keeps_its_landing_address_and_encoding_through_a_parser_fix(project, shop):
    project.settings["META"] = {"zyte_api_automap": {"browserHtml": True}}
    raw = '"raw": response.raw_api_response["browserHtml"], "from": response.raw_api_response["url"]'
    project.edit(SPIDER_FILE, '"url": response.url', f'"url": response.url, {raw}')

    live_through_a_parser_fix(project, shop, revalidates=False)


def test_plain_bodies_are_replayed_without_using_up_the_most_requests(project, shop):
    project.settings |= RESTFUL
    project.edit(SPIDER_FILE, '"url": response.url', '"url": response.raw_api_response["url"]')
    first = project.crawl("books")
    shop.site.take_requests()

    resting = project.crawl("books", settings={"ZYTE_API_MAX_REQUESTS": 2})

    assert [(request.path, request.conditional) for request in shop.site.take_requests()] == [("/", False)]
    assert (resting.sorted_items, resting.stats["finish_reason"]) == (first.sorted_items, "finished")
    fix_parser(project)
    backfill(project)
    assert logged(project) == shop.by_url(["£11.00"], ["£12.00"], ["£13.00"])


def test_each_geolocation_gets_its_own_page(project, shop):
    project.edit(SPIDER_FILE, "response.url", 'response.url + "?in=" + self.settings["HISTORY_SCOPE"]')

    def crawl(country):
        meta = {"zyte_api_automap": {"geolocation": country}}
        result = project.crawl("books", settings={**RESTFUL, "HISTORY_SCOPE": country, "META": meta})
        return set(prices(result)), len(shop.book_requests())

    assert [crawl("GB"), crawl("US"), crawl("GB")] == [({"£99.00"}, 3), ({"$99.00"}, 3), ({"£99.00"}, 0)]
    assert news(project) == []


def inject(project, kind):
    """The callback gets `given` from scrapy-zyte-api's provider, and no page of its own."""
    need("scrapy_poet")
    add_addon(project, "scrapy_poet.Addon", 300)
    project.edit(SPIDER_FILE, "import scrapy", "import scrapy, scrapy_poet, web_poet, zyte_common_items")
    project.edit(
        SPIDER_FILE, "book(self, response", f"book(self, response: scrapy_poet.DummyResponse, given: {kind}"
    )
    project.edit(SPIDER_FILE, "response.url", "str(given.url)")


@pytest.mark.parametrize("by", ["meta", "provider"])
def test_automatic_extraction_is_always_asked_for_and_stands_in_a_backfill(project, shop, by):
    project.settings |= RESTFUL
    if by == "meta":
        project.settings["META"] = {"zyte_api_automap": {"product": True}}
        project.edit(SPIDER_FILE, PRICE, 'response.raw_api_response["product"]["price"]')
    else:
        inject(project, "zyte_common_items.Product")
        project.edit(SPIDER_FILE, PRICE, "given.price")
    project.crawl("books")
    shop.prices[1] = "£9.50"
    project.edit(SPIDER_FILE, "class Books", "RELEASE = 2\n\nclass Books")

    assert prices(project.crawl("books")) == ["9.50", "12.00", "13.00"]
    assert news(project) == [("uncertain", shop.url(1), 2)]

    shop.site.take_requests()
    runs = backfill(project)
    assert [(run["result"], run["pages_standing"]) for run in runs] == [("backfilled", 3), ("skipped", 0)]
    assert shop.site.requests == []
    assert logged(project) == shop.by_url(["11.00", "9.50"], ["12.00"], ["13.00"])
    assert verdicts(project) == ["complete"] * 2


def test_browser_html_from_the_provider_is_backfilled(project, shop):
    inject(project, "web_poet.BrowserResponse")
    project.edit(SPIDER_FILE, "response.css(", "given.css(")
    project.crawl("books")
    fix_parser(project)

    backfill(project)

    assert logged(project) == shop.by_url(["£11.00"], ["£12.00"], ["£13.00"])
