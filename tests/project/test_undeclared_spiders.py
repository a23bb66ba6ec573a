"""Spiders in the styles of well-known public ones: with nothing declared, a week's history is the right one.

Each is crawled twice a day, into two stores: as it is, and with the declarations that its author would give.
"""

import json
import uuid

import pytest

from scrapy_history import History
from tests.support.project import day_of
from tests.support.site import Page

NAMES = "Alder Birch Cedar Elder Fir Hazel Juniper Larch Maple Oak Pine Rowan Spruce Walnut Yew Lime".split()  # noqa: SIM905


def framed(*parts):
    """No two fetches have the same bytes."""
    return f'<html><body data-trace="{uuid.uuid4()}"><nav>Home</nav>{"".join(parts)}</body></html>'


def paginate(site, tiles, size=6):
    for number, first in enumerate(range(0, len(tiles), size), 1):
        more = f'<a class="next" href="/page/{number + 1}">Next</a>' * (first + size < len(tiles))
        site[f"/page/{number}"] = framed(*tiles[first : first + size], more)


class Quotes:
    """Dicts, many to a page, with no id and no address."""

    declared = {"text": "key", "author": "tracked", "tags": "tracked"}
    files = {
        "spiders/spider": """
            import scrapy

            class Quotes(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "page/1")

                def parse(self, response):
                    for quote in response.css("div.quote"):
                        yield {
                            "text": quote.css("q::text").get(),
                            "author": quote.css("cite::text").get(),
                            "tags": quote.css("i::text").getall(),
                        }
                    yield from response.follow_all(css="a.next")
        """
    }

    def serve(self, site, things):
        quote = (
            '<div class="quote"><q>No {} grows in a day.</q><cite>Writer {}</cite><i>trees</i><i>{}</i></div>'
        )
        paginate(site, [quote.format(NAMES[n], n % 5, f"mood-{edits}") for n, edits in things.items()])


class Books:
    """An Item from each book's own page, filled by a loader, and stamped by a pipeline."""

    declared = {"url": "key:url", "title": "tracked", "price": "tracked:price", "crawled": "ignored"}
    settings = {"ITEM_PIPELINES": {"bot.pipelines.Stamp": 100}}
    files = {
        "pipelines": """
            import probe

            class Stamp:
                def process_item(self, item):
                    item["crawled"] = probe.now().strftime("%Y-%m-%d %H:%M:%S")
                    return item
        """,
        "spiders/spider": """
            import scrapy
            from scrapy.loader import ItemLoader

            class Book(scrapy.Item):
                url, title, price, crawled = scrapy.Field(), scrapy.Field(), scrapy.Field(), scrapy.Field()

            class Books(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "page/1")

                def parse(self, response):
                    yield from response.follow_all(css="a.book", callback=self.parse_book)
                    yield from response.follow_all(css="a.next")

                def parse_book(self, response):
                    loader = ItemLoader(Book(), response=response)
                    loader.add_value("url", response.url)
                    loader.add_css("title", "h1::text")
                    loader.add_css("price", ".price::text")
                    yield loader.load_item()
        """,
    }

    def serve(self, site, things):
        paginate(site, [f'<a class="book" href="/book/{n}">More</a>' for n in things])
        for n, edits in things.items():
            site[f"/book/{n}"] = framed(f'<h1>{NAMES[n]}</h1><p class="price">£{30 + n - edits}.25</p>')


class Meetings:
    """A city's calendar: every meeting has the calendar's address, the same title, and an id that is made."""

    declared = {"id": "key", **dict.fromkeys(("title", "start", "location", "links", "source"), "tracked")}
    files = {
        "spiders/spider": """
            from datetime import datetime
            import scrapy

            class Council(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "calendar")

                def parse(self, response):
                    for row in response.css("tr"):
                        title, start, room = row.css("td::text").getall()
                        start = datetime.strptime(start, "%B %d, %Y %H:%M")
                        yield {
                            "title": title,
                            "start": start,
                            "location": {"name": room, "address": "1 Main Street"},
                            "links": [{"href": href} for href in row.css("a::attr(href)").getall()],
                            "source": response.url,
                            "id": f"council/{start:%Y%m%d%H%M}/x/{title.lower()}",
                        }
        """
    }

    def serve(self, site, things):
        row = "<tr><td>Board</td><td>April {}, 2025 18:30</td><td>Room {}</td><th>{}</th></tr>"
        agenda = '<a href="/agenda/{}.pdf">Agenda</a>'.format
        rows = [row.format(n + 1, n % 2, agenda(f"{n}-{edits}") * bool(edits)) for n, edits in things.items()]
        site["/calendar"] = framed("<table>", *rows, "</table>")


class Gazettes:
    """Editions that share dates and numbers, with downloaded files and a time of scraping."""

    declared = {
        "file_urls": "key",
        "files": "overwritten",
        "scraped_at": "ignored",
        **dict.fromkeys(("date", "edition_number", "is_extra_edition", "power"), "tracked"),
    }
    settings = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
    files = {
        "spiders/spider": """
            from datetime import date
            import probe
            import scrapy

            class Gazette(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "search", method="POST", body="year=2025")

                def parse(self, response):
                    for edition in response.json()["editions"]:
                        yield {
                            "date": date.fromisoformat(edition["day"]),
                            "edition_number": edition["number"],
                            "is_extra_edition": edition["extra"],
                            "power": edition["power"],
                            "file_urls": [response.urljoin(edition["file"])],
                            "scraped_at": probe.now().isoformat(),
                        }
        """
    }

    def serve(self, site, things):
        editions = [
            {"day": f"2025-02-{n // 2 + 1:02}", "number": str(700 + n // 2), "extra": bool(n % 2)}
            | {"power": ("executive", "legislative", "both")[edits], "file": f"/pdf/{n}.pdf"}
            for n, edits in things.items()
        ]
        site["/search"] = {"editions": editions}
        for n in things:
            site[f"/pdf/{n}.pdf"] = Page(f"%PDF-1.4 {n}", headers={"Content-Type": "application/pdf"})


class Places:
    """A chain's stores from JSON in a script, in no fixed order, all with the chain's website."""

    declared = {"ref": "key", **dict.fromkeys(("name", "lat", "website", "hours", "extras"), "tracked")}
    files = {
        "spiders/spider": """
            import json
            import scrapy

            class Chain(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "stores")

                def parse(self, response):
                    for store in json.loads(response.css("script::text").get()):
                        yield {
                            "name": store["name"],
                            "lat": store["lat"],
                            "website": response.url,
                            "hours": store["hours"],
                            "extras": {"@spider": self.name},
                            "ref": store["number"],
                        }
        """
    }

    def serve(self, site, things):
        stores = [
            {"number": 40 + n * 3, "name": NAMES[n] + " Mall" * edits, "lat": 50 + n / 7, "hours": "Mo-Sa"}
            for n, edits in things.items()
        ]
        site["/stores"] = framed(f"<script>{json.dumps(sorted(stores, key=lambda _: uuid.uuid4()))}</script>")


class PageObjects(Books):
    """An attrs item with no address of its own, from a page object, and a new id for each."""

    declared = {"name": "key", "price": "tracked:price", "item_id": "ignored"}
    settings = {"ADDONS": {"scrapy_history.Addon": 0, "scrapy_poet.Addon": 300}}
    files = {
        "spiders/spider": """
            import uuid
            import attrs
            import scrapy
            from web_poet import WebPage, field

            @attrs.define
            class Book:
                name: str
                price: str
                item_id: str

            class BookPage(WebPage[Book]):
                @field
                def name(self):
                    return self.css("h1::text").get()

                @field
                def price(self):
                    return self.css(".price::text").get()

                @field
                def item_id(self):
                    return str(uuid.uuid4())

            class Books(scrapy.Spider):
                name = "s"

                async def start(self):
                    yield scrapy.Request(self.settings["SITE"] + "page/1", self.parse_list)

                def parse_list(self, response):
                    yield from response.follow_all(css="a.book", callback=self.parse_book)
                    yield from response.follow_all(css="a.next", callback=self.parse_list)

                async def parse_book(self, response, page: BookPage):
                    yield await page.to_item()
        """
    }


def week():
    """For each day, the things on the site in their order, and how often each has been edited."""
    things = dict.fromkeys(range(14), 0)
    yield things
    yield things | {3: 1}
    things = {14: 0} | things | {3: 1, 8: 1}
    yield things
    without = {n: edits for n, edits in things.items() if n != 5}
    yield without
    yield without | {3: 2}
    yield {15: 0} | without | {3: 2}
    yield {15: 0} | things | {3: 2, 14: 1}


def histories(store, fields):
    """Each item's versions and the standing events, without the keys, which may be spelled differently."""
    with History.open(str(store)) as history:
        by_key = {}
        for version in history.log():
            values = json.dumps([version.values.get(name) for name in fields], default=str)
            span = day_of(version.valid_from), day_of(version.valid_to)
            by_key.setdefault(version.key, []).append((version.kind, *span, values))
        events = [(day_of(change.at), change.kind) for change in history.changes()]
        return sorted(by_key.values(), key=repr), sorted(events), [run.verdict for run in history.runs()]


@pytest.mark.parametrize("style", [Quotes, Books, Meetings, Gazettes, Places, PageObjects])
def test_a_week_with_nothing_declared_equals_the_declared_one(project, site, tmp_path, style):
    for name, source in style.files.items():
        project.module(name, source)
    project.settings |= {"SITE": site.url("/"), **getattr(style, "settings", {})}
    plain, declared = tmp_path / "plain", tmp_path / "declared"
    for day, things in enumerate(week(), 1):
        site.clear()
        style().serve(site, things)
        project.crawl("s", day, settings={"HISTORY_STORE": str(plain)})
        project.crawl("s", day, settings={"HISTORY_STORE": str(declared), "HISTORY_FIELDS": style.declared})

    tracked = [name for name, role in style.declared.items() if role.startswith("tracked")]
    versions, events, verdicts = histories(plain, tracked)
    assert (versions, events, verdicts) == histories(declared, tracked)
    assert [event for event in events if event[0] > 1] == [
        *((2, "changed"), (3, "changed"), (3, "new"), (4, "removed")),
        *((5, "changed"), (6, "new"), (7, "changed"), (7, "reappeared")),
    ]
