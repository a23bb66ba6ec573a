"""Crawls through scrapy-poet. The spider asks for the item, and only SCRAPY_POET_DISCOVER finds its page."""

import pytest

from tests.support.plugins import (
    SPIDER_FILE,
    Bookshop,
    add_addon,
    backfill,
    live_through_a_parser_fix,
    logged,
    need,
)
from tests.support.scheduling import RESTFUL
from tests.support.story import news, problems, verdicts, versions

PAGES_FILE = "bot/pages/books.py"
ITEMS = """
import attrs


@attrs.define
class Book:
    url: str
    price: str
"""
PAGES = """
import attrs
from web_poet import HttpClient, ItemPage, RequestUrl, WebPage, field, handle_urls

from bot.items import Book


@handle_urls("")
@attrs.define
class BookPage({base}[Book]):
{members}
"""
FROM_THE_PAGE = """
    @field
    def url(self):
        return str(self.response.url)

    @field
    def price(self):
        return self.css(".was::text").get().strip()
"""
FROM_THE_ADDRESS = """
    asked: RequestUrl

    async def to_item(self):
        return Book(str(self.asked), "Ask us")
"""
FROM_AN_OFFER = """
    http: HttpClient
    asked: RequestUrl

    @field
    def url(self):
        return str(self.asked)

    @field
    async def price(self):
        offer = await self.http.get(str(self.asked).replace("/id/", "/offer/").replace("/book/", "/offer/"))
        return offer.json()["was"]
"""


@pytest.fixture
def shop(project, site):
    need("scrapy_poet")
    shop = Bookshop(site, project)
    add_addon(project, "scrapy_poet.Addon", 300)
    project.settings["SCRAPY_POET_DISCOVER"] = ["bot.pages"]
    project.module("items", ITEMS)
    project.module("pages/__init__", "")
    project.write(PAGES_FILE, PAGES.format(base="WebPage", members=FROM_THE_PAGE))
    imports = "import scrapy\nfrom scrapy_poet import DummyResponse\n\nfrom bot.items import Book"
    project.edit(SPIDER_FILE, "import scrapy", imports)
    project.edit(SPIDER_FILE, "book(self, response)", "book(self, response: DummyResponse, book: Book)")
    project.edit(SPIDER_FILE, '{"url": response.url, "price": response.css(".was::text").get()}', "book")
    return shop


def test_a_fix_in_a_page_object_is_a_correction_and_is_backfilled(project, shop):
    live_through_a_parser_fix(project, shop, revalidates=True, parser=PAGES_FILE)


def test_a_page_object_that_raises_removes_nothing_in_a_crawl_or_in_a_backfill(project, shop):
    project.settings["HISTORY_REMOVE_AFTER"] = 1
    project.crawl("books")
    shop.attribute, shop.prices[1] = "id", "£9.50"

    assert project.crawl("books", errors=True).items == []

    assert (news(project), verdicts(project)) == ([], ["complete", "partial"])
    assert list(problems(project)) == ["partial"]
    assert "--pages failed" in problems(project)["partial"].fix
    assert project.command("runs", "2", "--pages", "failed", "--json").stdout.count("page object") == 3

    project.edit(PAGES_FILE, ".was::", "#price::")
    result = project.command("backfill", "books")

    assert result.exit_code == 1
    assert "raised on 3 of the pages" in result.stderr
    assert "AttributeError" in result.stderr
    assert logged(project) == shop.by_url(["£99.00", "£9.50"], ["£99.00", "£12.00"], ["£99.00", "£13.00"])
    assert verdicts(project) == ["complete"] * 2


def use_offers(project, shop, base):
    project.write(PAGES_FILE, PAGES.format(base=base, members=FROM_AN_OFFER))
    for n in shop.prices:
        shop.site[f"/offer/{n}"] = lambda _, n=n: {"was": "£99.00", "now": shop.prices[n]}


@pytest.mark.parametrize(("base", "path"), [("WebPage", "/book/"), ("ItemPage", "/id/")])
def test_a_new_answer_to_an_additional_request_is_no_correction(project, shop, site, base, path):
    project.settings |= RESTFUL
    use_offers(project, shop, base)
    if base == "WebPage":  # its request is made in the callback, and the other's in scrapy-poet's middleware
        project.edit(SPIDER_FILE, "items import Book", "pages.books import BookPage")
        project.edit(SPIDER_FILE, "def book(", "async def book(")
        project.edit(SPIDER_FILE, "book: Book)", "page: BookPage)")
        project.edit(SPIDER_FILE, "yield book", "yield await page.to_item()")
    project.crawl("books")
    shop.prices[1] = "£9.50"
    project.edit(PAGES_FILE, '"was"', '"now"')

    project.crawl("books")

    one, two, three = (site.url(f"{path}{n}") for n in shop.prices)
    assert news(project) == [("corrected", two, 2), ("corrected", three, 2), ("uncertain", one, 2)]
    assert bool(shop.book_requests()) == (base == "WebPage")
    backfill(project)
    assert site.requests == []
    assert logged(project) == {one: ["£11.00", "£9.50"], two: ["£12.00"], three: ["£13.00"]}
    assert versions(project, one) == [("new", 1, 2), ("changed", 2, None)]
    assert verdicts(project) == ["complete"] * 2


def test_observations_stand_where_an_additional_request_has_no_stored_answer(project, shop):
    project.crawl("books")
    use_offers(project, shop, "WebPage")
    project.edit(PAGES_FILE, "offer = await", "with suppress(HttpError):\n            offer = await")
    project.edit(PAGES_FILE, "return offer", "    return offer")
    imports = "from contextlib import suppress\nimport attrs\nfrom web_poet.exceptions import HttpError"
    project.edit(PAGES_FILE, "import attrs", imports)

    [run] = backfill(project)

    assert (run["items_altered"], run["pages_standing"]) == (0, 3)
    assert logged(project) == shop.by_url(*[["£99.00"]] * 3)


def test_a_download_that_was_skipped_is_not_replayed_as_an_empty_page(project, shop):
    project.settings |= RESTFUL
    project.write(PAGES_FILE, PAGES.format(base="ItemPage", members=FROM_THE_ADDRESS))
    project.crawl("books")
    project.write(PAGES_FILE, PAGES.format(base="WebPage", members=FROM_THE_PAGE))

    [run] = backfill(project)

    assert (run["items_altered"], run["pages_standing"], run["pages_raised"]) == (0, 3, 0)
    assert [item["price"] for item in project.crawl("books").items] == ["£99.00"] * 3
