"""A bookshop, a spider that declares nothing, and the story that every other add-on must leave true.

/           links to the books
/id/1       redirects to /book/1
/book/1     a book, in Latin-1, with its price and the price that a wrong parser picks up
"""

from importlib.util import find_spec

from scrapy_history import History
from tests.support.scheduling import RESTFUL
from tests.support.servers import missing
from tests.support.site import Page, redirect
from tests.support.story import news, verdicts

_OURS = "scrapy_history.Addon"
SPIDER_FILE = "bot/spiders/spider.py"
SPIDER = """
import scrapy


class Books(scrapy.Spider):
    name = "books"

    async def start(self):
        yield scrapy.Request(self.settings["SHOP_URL"])

    def parse(self, response):
        yield from response.follow_all(css="a.book", callback=self.book, meta=self.settings.getdict("META"))

    def book(self, response):
        yield {"url": response.url, "price": response.css(".was::text").get()}
"""


def need(*modules):
    for module in modules:
        if find_spec(module) is None:
            missing(module)


def add_addon(project, path, number):
    project.settings.setdefault("ADDONS", {_OURS: 0})[path] = number


def crawl_without_history(project):
    others = {path: number for path, number in project.settings.get("ADDONS", {}).items() if path != _OURS}
    return project.crawl("books", project.day, settings={"ADDONS": others})


class Bookshop:
    """`prices` and `extras`, which is more markup, are by the book's number. `attribute` names the prices."""

    def __init__(self, site, project):
        self.site = site
        self.prices = {1: "£11.00", 2: "£12.00", 3: "£13.00"}
        self.extras = dict.fromkeys(self.prices, "")
        self.attribute = "class"
        site["/"] = _html("Books", *(f'<a class="book" href="/id/{n}">Book {n}</a>' for n in self.prices))
        for n in self.prices:
            site[f"/id/{n}"] = redirect(f"/book/{n}", 301)
            site[f"/book/{n}"] = lambda _, n=n: self._book(n)
        project.spider(SPIDER)
        project.settings["SHOP_URL"] = site.url("/")

    def url(self, number):
        return self.site.url(f"/book/{number}")

    def by_url(self, *values):
        return {self.url(n): value for n, value in zip(self.prices, values, strict=True)}

    def book_requests(self):
        """Since the last call."""
        return [request for request in self.site.take_requests() if request.path.startswith("/book/")]

    def _book(self, n):
        prices = f'<s {self.attribute}="was">£99.00</s><b {self.attribute}="price">{self.prices[n]}</b>'
        body = _html(f"Book {n}", prices, self.extras[n]).encode("latin-1")
        return Page(body, headers={"Content-Type": "text/html; charset=iso-8859-1"})


def _html(title, *parts):
    head = '<head><meta charset="iso-8859-1"><link rel="icon" href="data:,"></head>'
    return f"<html>{head}<body><h1>{title}</h1>{''.join(parts)}</body></html>"


def logged(project, field="price"):
    """By key, the field's value in each version."""
    found = {}
    with History.open(project.store) as history:
        for version in history.log():
            found.setdefault(version.key, []).append(version.values.get(field))
    return found


def fix_parser(project, file=SPIDER_FILE):
    project.edit(file, ".was::", ".price::")


def backfill(project, *options):
    return project.history("backfill", "books", *options)


def live_through_a_parser_fix(project, shop, *, revalidates, parser=SPIDER_FILE, feed=None):
    """A first crawl, a second, one with nothing due, one after a fix, and a backfill.

    `feed` gives what is to be equal in the crawls' results.
    """
    feed = feed or (lambda result: result.sorted_items)
    first = project.crawl("books")
    assert {item["url"]: item["price"] for item in first.items} == shop.by_url(*["£99.00"] * 3)
    shop.site.take_requests()

    second = project.crawl("books")
    answers = [(request.conditional, request.status) for request in shop.book_requests()]
    assert answers == [(True, 304) if revalidates else (False, 200)] * 3
    assert feed(second) == feed(first)

    resting = project.crawl("books", settings=RESTFUL)
    assert [request.path for request in shop.site.take_requests()] == ["/"]
    assert feed(resting) == feed(first)
    assert news(project) == []
    assert feed(crawl_without_history(project)) == feed(first)

    fix_parser(project, parser)
    shop.prices[1] = "£9.50"
    project.crawl("books")
    assert news(project) == [
        *(("corrected", shop.url(n), 4) for n in (2, 3)),
        ("uncertain", shop.url(1), 4),
    ]
    shop.site.take_requests()

    runs = backfill(project)
    assert [(run["result"], run["items_altered"]) for run in runs] == [("backfilled", 3)] * 3 + [
        ("skipped", 0)
    ]
    assert not any(run["items_added"] or run["items_lost"] or run["pages_not_stored"] for run in runs)
    assert shop.site.requests == []
    assert logged(project) == shop.by_url(["£11.00", "£9.50"], ["£12.00"], ["£13.00"])
    assert verdicts(project) == ["complete"] * 4
