"""A stored page stands in only for the request that it answered, and for the input that its callback had."""

from itertools import permutations

import pytest

from tests.support.scheduling import RESTFUL, products
from tests.support.site import Page, redirect
from tests.support.story import current, news, verdicts

pytestmark = pytest.mark.core

SHOP = "bot/spiders/shop.py"
ONE_PAGE = """
import scrapy

import scrapy_history as history


class One(scrapy.Spider):
    name = "one"
    country = "here"

    async def start(self):
        proxy = self.settings["PROXY"]
        yield scrapy.Request(self.settings["SITE"] + "product/A1", meta={"proxy": proxy} if proxy else {})

    def parse(self, response):
        yield {"sku": self.country, **response.json()}
"""
PLUGINS = """
import itertools
import os

numbers = itertools.count(os.getpid() * 1000)


class Proxies:
    def process_request(self, request):
        request.meta["proxy"] = os.environ["TONIGHTS_PROXY"]


class Downloads:
    def process_request(self, request):
        request.meta["_hsid"] = request.meta["impersonate_seed"] = next(numbers)


class Lineage:
    async def process_spider_output(self, response, result):
        async for found in result:
            if hasattr(found, "meta"):
                found.meta["_hsparent"] = response.meta["_hsid"]
            yield found
"""


@pytest.fixture
def one(project, site):
    project.spider(ONE_PAGE)
    project.module("plugins", PLUGINS)
    project.settings |= {"SITE": site.url(), "HISTORY_FIELDS": {"sku": "key", "price": "tracked"}}


@pytest.fixture
def proxies(one, site, make_site):
    """A proxy is asked for the whole address."""
    made = {"US": make_site(), "DE": make_site()}
    for country, proxy in made.items():
        proxy[site.url("/product/A1")] = {"price": f"the price in {country}"}
    return made


@pytest.mark.parametrize("scoped", [True, False])
@pytest.mark.parametrize("set_by", ["the spider", "a middleware"])
def test_each_country_gets_its_own_page(project, proxies, scoped, set_by):
    project.settings |= RESTFUL
    for country in ("US", "DE", "US", "DE"):
        url = proxies[country].url("")
        settings = (
            {"PROXY": url}
            if set_by == "the spider"
            else {"DOWNLOADER_MIDDLEWARES": {"bot.plugins.Proxies": 350}}
        )
        settings |= {"HISTORY_SCOPE": country} if scoped else {}
        crawl = project.crawl(
            "one", args={"country": country}, settings=settings, env={"TONIGHTS_PROXY": url}
        )
        assert crawl.items == [{"sku": country, "price": f"the price in {country}"}]
    if scoped:
        expected = [200] if set_by == "the spider" else [200, 304]
        assert [proxy.statuses() for proxy in proxies.values()] == [expected] * 2
    assert news(project) == []


@pytest.mark.parametrize("told_by", ["arguments", "scope", "a setting"])
@pytest.mark.parametrize("option", ["cookies", "headers"])
def test_each_job_gets_the_pages_of_its_own_cookies_and_headers(project, site, option, told_by):
    project.spider(f"""
        import scrapy

        class Prices(scrapy.Spider):
            name = "prices"

            async def start(self):
                yield scrapy.Request("{site.url()}", {option}={{"Currency": self.settings["CURRENCY"]}})

            def parse(self, response):
                headers = {{"Currency": response.request.headers.getlist("Currency")}}
                yield response.follow("/item", self.item, headers=headers)

            def item(self, response):
                yield response.json()
    """)
    site["/"] = "<p>Welcome</p>"
    site["/item"] = lambda request: {"price": (request.headers["Cookie"] or request.headers["Currency"])[-3:]}
    words = {"arguments": "-acurrency=", "scope": "-sHISTORY_SCOPE=", "a setting": "-sCURRENCY="}
    for night, currency in enumerate(("EUR", "USD", "USD")):
        argv = [words[told_by] + currency, f"-sMEMUSAGE_WARNING_MB={9000 + night}"]
        crawl = project.crawl("prices", settings=RESTFUL | {"CURRENCY": currency}, argv=argv)
        assert crawl.items == [{"price": currency}]
    assert site.statuses("/item") == [200, 200]


def test_a_backfill_gives_each_route_its_own_page_whatever_the_job(project, site):
    project.spider(f"""
        import scrapy

        class Prices(scrapy.Spider):
            name = "prices"

            async def start(self):
                for currency in ("EUR", "USD"):
                    yield scrapy.Request("{site.url()}", headers={{"Currency": currency}}, dont_filter=True)

            def parse(self, response):
                yield {{"id": response.request.headers["Currency"].decode(), **response.json()}}
    """)
    site["/"] = lambda request: {"price": request.headers["Currency"]}
    project.settings |= {"HISTORY_FIELDS": {"id": "key"}, "HISTORY_SCOPE": "both", "CONCURRENT_REQUESTS": 1}
    project.crawl("prices")
    for old, new in permutations(('("EUR", "USD")', '("USD", "EUR")')):
        project.edit("bot/spiders/spider.py", old, new)
        assert [run["result"] for run in project.history("backfill", "prices", "--force")] == ["backfilled"]
        assert {key: item.values["price"] for key, item in current(project).items()} == {
            "EUR": "EUR",
            "USD": "USD",
        }


def test_rotating_proxies_get_304s_and_a_middlewares_are_skipped_too(project, site, proxies):
    first, second = proxies.values()
    second.update(first)
    for proxy in (first, second):
        project.crawl("one", settings={"PROXY": proxy.url("")})
    assert [request.status for request in second.take_requests()] == [304]

    project.settings |= RESTFUL | {"DOWNLOADER_MIDDLEWARES": {"bot.plugins.Proxies": 350}}
    crawls = [project.crawl("one", env={"TONIGHTS_PROXY": proxy.url("")}) for proxy in (first, second)]
    assert (second.requests, crawls[1].items) == ([], crawls[0].items)


def test_what_plugins_add_is_no_input_even_if_the_spider_hands_its_meta_on(project, shop, site):
    project.module("plugins", PLUGINS)
    project.edit(SHOP, "callback=self.parse_product)", "callback=self.parse_product, meta=response.meta)")
    project.settings |= RESTFUL | {
        "DOWNLOADER_MIDDLEWARES": {"bot.plugins.Downloads": 10000},
        "SPIDER_MIDDLEWARES": {"bot.plugins.Lineage": 0},
    }
    first = project.crawl("shop")
    products(site)
    assert (project.crawl("shop").sorted_items, products(site)) == (first.sorted_items, [])


@pytest.mark.parametrize("name", ["download_count", "retry_reason", "_rank"])
def test_a_key_of_the_users_is_input_whatever_its_name(project, one, site, name):
    callbacks = f"""
        yield response.follow("/reviews", self.reviews, meta={{"{name}": response.json()["price"]}})

    @history.skip_unchanged
    def reviews(self, response):
        yield {{"sku": "A1", "price": response.meta["{name}"]}}"""
    project.edit("bot/spiders/spider.py", 'yield {"sku": self.country, **response.json()}', callbacks)
    project.settings |= RESTFUL
    site["/reviews"] = "<p>Good</p>"
    for price in (10, 12):
        site["/product/A1"] = {"price": price}
        assert project.crawl("one").items == [{"sku": "A1", "price": price}]


@pytest.mark.parametrize("decorator", ["", "@history.skip_unchanged"])
@pytest.mark.parametrize("options", ["", ", scrapy.http.request.NO_CALLBACK"])
def test_the_answer_to_an_inline_request_is_input(project, one, site, decorator, options):
    inline = f"""{decorator}
    async def parse(self, response):
        request = scrapy.Request(response.urljoin("/offer"){options})
        response = await self.crawler.engine.download_async(request)"""
    project.edit("bot/spiders/spider.py", "def parse(self, response):", inline)
    project.settings |= RESTFUL
    site["/product/A1"] = "<p>The same every day</p>"
    for price, extractor in ((20, "old"), (18, "old"), (15, "new")):
        site["/offer"] = {"price": price}
        crawl = project.crawl("one", settings={"HISTORY_EXTRACTOR_VERSION": extractor})
        assert crawl.items == [{"sku": "here", "price": price}]
    assert news(project) == [("changed", "here", 2), ("uncertain", "here", 3)]


def test_a_start_page_with_several_items_is_always_asked_for(project, one, site):
    project.edit("bot/spiders/spider.py", '{"sku": self.country, **response.json()}', "from response.json()")
    project.settings |= RESTFUL
    for count in (2, 3):
        site["/product/A1"] = [{"sku": n, "price": 5} for n in range(count)]
        assert len(project.crawl("one").items) == count


ODD = {
    "no address": redirect("http://[object Object]/x"),
    "no port": redirect("http://127.0.0.1:port/x"),
    "an unknown charset": Page("<p>Hello</p>", headers={"Content-Type": "text/html; charset=nothing"}),
    "a broken link header": Page("<p>Hello</p>", headers={"Link": "<http://[oops/x>; rel=next"}),
    "a broken refresh": '<html><head><meta http-equiv="refresh" content="0; url=http://[oops/x"></head></html>',
}


def test_odd_pages_cost_only_themselves(project, shop, site):
    for n in range(7, 60):
        shop.add(f"A{n}")
    for n, page in enumerate(ODD.values(), 1):
        site[f"/product/A{n}"] = page
    crawl = project.crawl("shop", errors=True)
    assert len(crawl.items) == len(current(project)) == len(shop) - len(ODD)
    assert ("history/errors" in crawl.stats, verdicts(project)) == (False, ["complete"])


def test_a_fix_in_a_spider_middleware_is_a_correction_and_is_backfilled(project, shop):
    project.settings["SPIDER_MIDDLEWARES"] = {"bot.prices.Prices": 500}
    source = """
        class Prices:
            async def process_spider_output(self, response, result):
                async for found in result:
                    if not hasattr(found, "meta"):
                        found["price"] = {} + found["price"]
                    yield found
    """.format
    for sign in ("'$'", "'£'"):
        project.module("prices", source(sign))
        project.crawl("shop")
    assert {kind for kind, _, _ in news(project)} == {"corrected"}
    project.module("prices", source("'€'"))
    assert [row["result"] for row in project.history("backfill", "shop")] == ["backfilled"] * 2
    assert current(project)["A1"].values["price"] == "€20.00"
