"""Nothing that goes wrong in a crawl removes or changes an item falsely."""

import json
import signal

import pytest

from scrapy_history.rules.history.challenges import is_empty_list
from tests.support.project import day_of
from tests.support.site import Page, redirect
from tests.support.story import current, news, reasons, verdicts

# With the count checks off, only the rules under test stand between a bad night and a removal.
UNGUARDED = {"HISTORY_MIN_COUNT_RATIO": 0, "RETRY_ENABLED": False}
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1}


def two_nights(project, **options):
    return [project.crawl("shop", errors=True, **options) for _ in range(2)][-1]


@pytest.fixture
def known(project, shop):
    project.crawl("shop", 1)
    return shop


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/tools/2", Page("Oops", 500)),
        ("/tools", Page(drop=True)),
        ("/tools", Page("<h1>Please hold on</h1>")),
        ("/tools/2", redirect("/")),
        ("/tools/2", Page('<meta http-equiv="refresh" content="0;url=/">')),
        ("/tools/2", Page(b"not gzip", headers={"Content-Encoding": "gzip"})),
        ("/product/A2", Page("<title>Just a moment...</title>")),
        ("/product/A2", redirect("/product/A2")),
    ],
    ids=["500", "dropped", "blank", "redirect", "refresh", "undecodable", "captcha", "loop"],
)
def test_a_page_fails_two_nights_while_a_real_removal_is_recorded(project, shop, site, path, answer):
    for number in range(60):  # so that what the page hides is under a tenth
        shop.add(f"C{number}", "garden")
    project.crawl("shop")
    site[path] = answer
    del shop["B6"]
    result = two_nights(project, settings=UNGUARDED)

    assert news(project) == [("removed", "B6", 2)]
    assert result.stats["history/failed_pages"] == 1
    assert not any(item.missing_since for item in current(project).values())


def test_a_product_that_is_gone_is_removed_though_a_listing_still_links_to_it(project, known, site):
    site["/product/A1"], site["/product/B1"] = Page("Gone", 410), redirect("/toys")
    two_nights(project)
    assert news(project) == [("removed", "A1", 2), ("removed", "B1", 2)]


def test_a_listing_is_believed_gone_from_the_second_night(project, known):
    known.fail("/tools/2", 404)
    two_nights(project, settings=UNGUARDED)
    assert news(project) == []
    project.crawl("shop", settings=UNGUARDED)
    assert news(project) == [("removed", sku, 3) for sku in ("A4", "A5", "A6")]


def test_a_captcha_that_the_parser_takes_for_a_product_changes_nothing(project, shop):
    project.edit("bot/spiders/shop.py", 'response.css(".sku::text").get()', 'response.url.rpartition("/")[2]')
    project.edit("bot/spiders/shop.py", 'response.css(".stock::text").get()', '"in stock" in response.text')
    project.crawl("shop")
    shop.captcha("/product/A1")
    result = two_nights(project)

    assert (len(result.items), news(project)) == (12, [])
    assert day_of(current(project)["A1"].last_seen) == 1


def test_a_captcha_on_the_start_page(project, known):
    known.captcha("/")
    two_nights(project)
    assert news(project) == []
    assert len(current(project)) == 12


def test_an_errbacks_placeholder_is_no_sighting(project, shop, site):
    project.edit(
        "bot/spiders/shop.py", "callback=self.parse_product", "callback=self.parse_product, errback=self.no"
    )
    errback = '    def no(self, failure):\n        yield Product(sku=failure.request.url[-2:], stock="?")\n\n'
    project.edit("bot/spiders/shop.py", "    def parse_product(", errback + "    def parse_product(")
    project.crawl("shop")
    site["/product/A1"], site["/product/A2"] = Page(drop=True), Page("Oops", 503)
    result = two_nights(project, settings=UNGUARDED)

    assert (len(result.items), news(project)) == (12, [])


def test_a_callback_that_raises(project, shop):
    project.edit(
        "bot/spiders/shop.py",
        'response.css(".price::text").get()',
        'float(response.css(".price::text").get())',
    )
    project.crawl("shop")
    shop["A1"].price = "call us"
    assert two_nights(project).stats["spider_exceptions/count"] == 1
    assert news(project) == []


def test_robots_txt_blocks_a_category(project, known, site):
    site["/robots.txt"] = "User-agent: *\nDisallow: /toys"
    two_nights(project, settings=UNGUARDED | {"ROBOTSTXT_OBEY": True})
    assert news(project) == []


@pytest.mark.core
def test_start_raises(project, known):
    raising = '        raise OSError("no list")\n\n    def parse(self'
    project.edit("bot/spiders/shop.py", "\n    def parse(self", raising)
    project.crawl("shop", errors=True)
    assert (verdicts(project)[-1], "start()" in reasons(project)) == ("partial", True)


def test_closespider_itemcount(project, known):
    two_nights(project, settings=UNGUARDED | ONE_AT_A_TIME | {"CLOSESPIDER_ITEMCOUNT": 2})
    assert (verdicts(project), news(project)) == (["complete", "partial", "partial"], [])
    assert "closespider_itemcount" in reasons(project)


def interrupt(project, site, path, **settings):
    gate = site.hold(path)
    running = project.start("shop", settings=UNGUARDED | ONE_AT_A_TIME | settings)
    gate.wait(running)
    running.signal(signal.SIGINT)
    running.wait_for_log("Closing spider (shutdown)")
    gate.release()
    return running.wait()


def test_ctrl_c(project, known, site):
    project.settings["HISTORY_REMOVE_AFTER"] = 1
    assert len(interrupt(project, site, "/toys").items) < 12
    assert (verdicts(project), news(project)) == (["complete", "partial"], [])


@pytest.mark.core
def test_a_jobdir_is_one_run_and_is_no_use_a_second_time(project, known, site, tmp_path):
    project.settings |= {"JOBDIR": str(tmp_path / "job"), "HISTORY_REMOVE_AFTER": 1} | UNGUARDED
    del known["A6"]
    paused = interrupt(project, site, "/toys/2")
    assert (verdicts(project), news(project)) == (["complete", "partial"], [])

    resumed = project.crawl("shop", 2.5)
    assert len(paused.items) + len(resumed.items) == 11
    assert (verdicts(project), news(project)) == (["complete"] * 2, [("removed", "A6", 2)])

    assert project.crawl("shop", 3).items == []
    assert (verdicts(project)[-1], news(project)) == ("partial", [("removed", "A6", 2)])
    assert "JOBDIR" in reasons(project)


def test_a_job_for_one_category_removes_only_its_own(project, shop):
    project.crawl("shop", args={"category": "tools,toys"})
    del shop["A6"], shop["B6"]
    two_nights(project, args={"category": "tools"})
    assert (verdicts(project), news(project)) == (["complete"] * 3, [("removed", "A6", 2)])


def test_one_start_url_added_to_a_broken_run(project, shop):
    project.crawl("shop", args={"category": "tools,toys"})
    shop.add("C1", "garden")
    for sku in ("A2", "A3", "A4", "A5", "B2", "B3", "B4"):
        shop[sku].listed = False
    two_nights(project, args={"category": "tools,toys,garden"})

    assert (verdicts(project), news(project)) == (["complete", "partial", "partial"], [])
    assert project.command("status").exit_code == 1


def test_a_redesign_that_empties_a_selector_is_held_until_accepted(project, known):
    for product in known.values():
        product.price = ""
    result = two_nights(project)

    assert (verdicts(project), news(project)) == (["complete", "held", "held"], [])
    assert "'price'" in reasons(project)
    assert any("accept" in warning for warning in result.warnings)
    assert project.command("accept", 2).exit_code == 0
    assert (verdicts(project), len(news(project))) == (["complete"] * 3, 12)


PIPELINES = """
from scrapy.exceptions import DropItem

class Filter:
    def process_item(self, item):
        if item["stock"] == "drop":
            raise DropItem("not wanted")
        if item["stock"] == "raise":
            raise ValueError("a bug")
        return item

class Prefix:
    def process_item(self, item):
        item["sku"] = "X-" + item["sku"]
        return item
"""


@pytest.mark.core
@pytest.mark.parametrize("prefix", ["", "X-"], ids=["same keys", "keys rewritten afterwards"])
def test_a_pipeline_that_drops_or_raises(project, shop, prefix):
    project.module("pipelines", PIPELINES)
    project.settings["ITEM_PIPELINES"] = {
        "bot.pipelines.Filter": 1,
        "bot.pipelines.Prefix": 2 if prefix else None,
    }
    project.crawl("shop")
    shop["A1"].stock, shop["A2"].stock = "drop", "raise"
    del shop["B6"]
    assert len(two_nights(project).items) == 9
    assert news(project) == [("removed", f"{prefix}B6", 2)]


def test_a_fresh_token_each_night_does_not_hide_a_failed_listing(project, shop):
    token = 'headers={"Authorization": self.settings["TOKEN"]}'
    project.edit("bot/spiders/shop.py", 'css="a.category, a.next"', f'css="a.category, a.next", {token}')
    project.crawl("shop", settings={"TOKEN": "Bearer first"})
    shop.fail("/tools/2")
    for night in range(2):
        project.crawl("shop", errors=True, settings=UNGUARDED | {"TOKEN": f"Bearer {night}"})
    assert news(project) == []


API = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        yield self.ask(1)

    def ask(self, page):
        url = f"{self.settings['URL']}?page={page}"
        return scrapy.Request(url, cb_kwargs={"page": page}, errback=self.again, dont_filter=True)

    def again(self, failure):
        yield self.ask(failure.request.cb_kwargs["page"])

    async def parse(self, response, page):
        for sku in response.json()["results"]:
            if self.settings["INLINE"]:
                price = await self.crawler.engine.download_async(scrapy.Request(response.urljoin(sku)))
                if price.status != 200:
                    continue
            yield {"sku": sku, "price": 1}
        if response.json()["results"]:
            yield self.ask(page + 1)
"""


@pytest.fixture
def skus(project, site):
    """What an API gives, three to a page, until a page is empty."""
    skus = list("abcdefg")
    site["/"] = lambda request: {"results": skus[3 * int(request.query["page"]) - 3 :][:3], **request.query}
    project.spider(API)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"sku": "key"}, **UNGUARDED}
    return skus


def test_an_apis_last_page_that_answers_as_the_one_past_it_did_is_empty(project, skus):
    project.crawl("api")
    skus.remove("g")
    for _ in range(3):
        project.crawl("api")
    assert news(project) == [("removed", "g", 2)]


@pytest.mark.parametrize(
    "body",
    [
        {"results": [], "error": "slow down"},
        {"results": [], "ERROR": "slow down"},
        {"results": [], "OK": False},
        {"results": [], "products": [1]},
    ],
)
def test_an_empty_list_beside_an_error_or_another_list_is_not_believed(body):
    assert not is_empty_list(json.dumps(body).encode())


def test_a_page_asked_for_again_by_an_errback_is_no_start_request(project, skus, site):
    answers = [Page(drop=True)] * 2  # Twisted itself tries a kept connection again
    site["/?page=2"] = lambda request: answers.pop() if answers else site["/"](request)
    assert project.crawl("api", errors=True).stats["downloader/exception_count"]
    skus[4] = "x"
    for _ in range(2):
        project.crawl("api")
    assert news(project) == [("removed", "e", 2)]


def test_a_failed_download_inside_a_callback_removes_nothing(project, skus, site):
    site.update({f"/{sku}": "1" for sku in skus})
    project.settings["INLINE"] = True
    project.crawl("api")
    site["/e"], site["/b"] = Page("Oops", 500), Page("Gone", 404)
    for _ in range(2):
        project.crawl("api")
    assert news(project) == [("removed", "b", 2)]


def test_a_page_that_its_callback_retries_in_vain_removes_nothing(project, shop, site):
    retry = """        if not response.css(".sku"):
            yield get_retry_request(response.request, spider=self)
"""
    project.edit("bot/spiders/shop.py", "        if sku :=", retry + "        if sku :=")
    imports = "from scrapy.downloadermiddlewares.retry import get_retry_request\nfrom bot"
    project.edit("bot/spiders/shop.py", "from bot", imports)
    project.crawl("shop")
    site["/product/A1"] = "<h1>One moment</h1>"
    del shop["B6"]
    two_nights(project)
    assert news(project) == [("removed", "B6", 2)]


def test_a_start_page_that_is_fetched_again_for_nothing_hides_no_removal(project, shop, site):
    project.edit("bot/spiders/shop.py", "+ category)", "+ category, dont_filter=True)")
    site["/"] = '<a class="category" href="/tools"></a><a class="product" href="/"></a>'
    project.crawl("shop")
    del shop["A6"]
    two_nights(project)
    assert news(project) == [("removed", "A6", 2)]


UNTIL_EMPTY = """
import scrapy

class S(scrapy.Spider):
    name = "pages"
    custom_settings = {"HISTORY_FIELDS": {"sku": "key"}, "HISTORY_MIN_COUNT_RATIO": 0}

    async def start(self):
        yield scrapy.Request(self.settings["URL"] + "1")

    def parse(self, response):
        skus = response.css("li::text").getall()
        for sku in skus:
            yield response.follow("/item?" + sku, self.item) if self.settings["DETAILS"] else {"sku": sku}
        if skus:
            yield response.follow(f"?page={int(response.url.rpartition('=')[2]) + 1}")

    def item(self, response):
        yield {"sku": response.url[-1]}
"""


@pytest.mark.parametrize("details", [False, True], ids=["items on listings", "item pages"])
def test_a_list_that_got_shorter_is_told_from_a_blank_last_page(project, site, store_address, details):
    def listing(request):
        shown = skus[4 * int(request.query["page"]) - 4 :][:4]
        return "<ul>" + "".join(f"<li>{sku}</li>" for sku in shown if request.query["page"] != blank)

    skus, blank = list("abcdefghij"), None
    site["/"], site["/item"] = listing, "An item"
    project.spider(UNTIL_EMPTY)
    project.settings |= {"URL": site.url("/?page="), "DETAILS": details}
    project.crawl("pages", 1)
    skus = list("abcdefgi")
    project.crawl("pages", 2)
    project.crawl("pages", 3)
    assert news(project) == [("removed", "h", 2), ("removed", "j", 2)]

    blank = "2"
    project.crawl("pages", 4)
    project.crawl("pages", 5)
    assert len(news(project)) == 2
