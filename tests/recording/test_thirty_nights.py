"""Random shops through thirty nights of faults, among real changes, drops and removals.

NIGHTS_SEEDS=100-140 runs those seeds in place of the usual ones.
"""

import json
import os
import random
from datetime import timedelta

import pytest

from scrapy_history import History
from tests.support import storefront
from tests.support.project import day_of, time_of
from tests.support.site import Page, redirect
from tests.support.storefront import BUY, SOLD_OUT, WALLS, framed, listing, product

FIRST, LAST = map(int, os.environ.get("NIGHTS_SEEDS", "0-5").split("-"))
ERRORS = [Page("Nein", status) for status in (403, 429, 503)]
FAULTS = [*ERRORS, *WALLS.values(), framed("Moment", '<div class="g-recaptcha"></div>'), "cut", "cut"]

FEED_SPIDER = """
import uuid

import scrapy


class Tea(scrapy.Spider):
    name = "tea"

    async def start(self):
        self.headers = {"Authorization": f"Bearer {uuid.uuid4()}"} if self.settings["TOKEN"] else {}
        yield self.ask(None)

    def ask(self, after):
        kind, url = self.settings["KIND"], self.settings["URL"]
        if kind == "graphql":
            return scrapy.http.JsonRequest(url, data={"after": after}, headers=self.headers)
        page = int(after or 1)
        return scrapy.Request(f"{url}?page={page}", headers=self.headers, meta={"page": page})

    def parse(self, response):
        if self.settings["KIND"] == "tiles":
            page = scrapy.Selector(text=response.text, type="html")
            for tile in page.css(".kachel"):
                price, stock = tile.css(".price::text").get(), bool(tile.css(".buy"))
                yield {"sku": tile.attrib["id"], "price": price, "stock": stock}
            after = page.css(".list::attr(data-page)").get()
        elif self.settings["KIND"] == "graphql":
            data = response.json().get("data") or {}
            yield from data.get("nodes", [])
            after = data.get("next")
        else:
            posts = response.json()
            yield from posts if isinstance(posts, list) else []
            after = isinstance(posts, list) and response.meta["page"] + 1
        if after:
            yield self.ask(after)
"""


class World:
    """`teas` are the truth. `faults` maps a listing's number, a SKU or "all" to what answers in its place."""

    def __init__(self, rng, project, site):
        self.rng, self.site, self.night = rng, site, 0
        self.teas, self.made, self.faults, self.fault_ends = {}, 0, {}, 0
        self.page_size, self.unpaginated = rng.randint(6, 10), False
        self.spoiled = set()
        for _ in range(rng.randint(40, 60)):
            self.add()
        storefront.install(project, site, TOKEN=rng.random() < 0.5, CREDULOUS=rng.random() < 0.5)

    def add(self):
        self.made += 1
        self.teas[f"T{self.made}"] = (f"{self.rng.randint(100, 999)},00 €", True)

    def next_night(self):
        rng = self.rng
        self.night += 1
        self.spoiled.clear()
        if self.night == 1:
            return
        for sku in rng.sample(sorted(self.teas), rng.randint(0, 4)):
            price, stock = self.teas[sku]
            self.teas[sku] = rng.choice([(f"{rng.randint(100, 999)},00 €", stock), (price, not stock)])
        drops = len(self.teas) > 35 and rng.random() < 0.08
        for sku in rng.sample(
            sorted(self.teas), len(self.teas) * 2 // 5 if drops else rng.choice([0, 0, 1, 2])
        ):
            del self.teas[sku]
        for _ in range(rng.randint(0, 2)):
            self.add()
        if self.night >= self.fault_ends:
            self.faults, self.unpaginated = {}, False
            if rng.random() < 0.3 and self.night <= 25:
                self.fault_ends = self.night + rng.randint(1, 3)
                self.go_wrong()

    def go_wrong(self):
        pages = range(1, len(self.teas) // self.page_size + 2)
        where = self.rng.choice([["all"], [1], [pages[-1]], self.rng.sample(pages, 1)])
        self.faults = dict.fromkeys(where, self.rng.choice(FAULTS))

    @property
    def is_good(self):
        return not (self.faults or self.unpaginated)

    def on_page(self, number):
        return list(self.teas)[(number - 1) * self.page_size :][: self.page_size]

    def has_more(self, number):
        return bool(self.on_page(number + 1)) and not self.unpaginated

    def answer(self, where, body, skus=()):
        fault = self.faults.get(where, self.faults.get("all"))
        if fault is None:
            return body
        self.spoiled.update(skus)
        if fault != "cut":
            return fault
        text = body if isinstance(body, str) else json.dumps(body)
        price = text.rfind(",00")
        return Page(text[: price - 1 if price > 0 else len(text) * 2 // 3], etag=False)


class Shop(World):
    """Listings lead to a page for each product."""

    def __init__(self, rng, project, site):
        self.gone = rng.choice(
            [Page("Weg", 404), Page("Weg", 410), redirect("/catalog-index", 301), redirect("/", 301)]
        )
        super().__init__(rng, project, site)
        project.settings["HISTORY_CONFIRM_REMOVALS"] = rng.choice([None, None, True])
        site["/"] = self.listing
        site["/catalog-index"] = lambda request: self.answer("index", listing(self.on_page(1)))

    def add(self):
        super().add()
        self.site[f"/tee/T{self.made}"] = self.product

    def go_wrong(self):
        kind = self.rng.choice(["listings", "products", "products", "pagination"])
        if kind == "listings":
            super().go_wrong()
        elif kind == "products":
            skus = self.rng.sample(sorted(self.teas), self.rng.choice([1, 2, len(self.teas) // 2]))
            self.faults = {sku: self.rng.choice(FAULTS) for sku in skus}
        else:
            self.unpaginated = True

    def listing(self, request):
        number = int(request.query.get("page", 1))
        if not self.on_page(number):
            return Page("Weg", 404)
        return self.answer(
            number, listing(self.on_page(number), *[f"/?page={number + 1}"] * self.has_more(number))
        )

    def product(self, request):
        sku = request.path.rpartition("/")[2]
        if sku not in self.teas:
            return self.gone
        price, stock = self.teas[sku]
        return self.answer(sku, product(sku, price, BUY if stock else SOLD_OUT), [sku])


class Feed(World):
    """The items stand in the pages of one list."""

    def __init__(self, rng, project, site, kind):
        super().__init__(rng, project, site)
        project.spider(FEED_SPIDER)
        project.settings["KIND"], self.can_be_asked = kind, kind == "tiles"
        site["/"] = getattr(self, kind)

    def go_wrong(self):
        if self.can_be_asked and self.rng.random() < 0.2:
            self.unpaginated = True
        else:
            super().go_wrong()

    def rows(self, number):
        return [{"sku": s, "price": self.teas[s][0], "stock": self.teas[s][1]} for s in self.on_page(number)]

    def graphql(self, request):
        number = int((json.loads(request.body or "{}").get("after") or "1").partition("@")[0])
        after = f"{number + 1}@{self.night}" if self.has_more(number) else None
        if isinstance(self.faults.get(number), dict):
            return {"errors": [{"message": "Gedrosselt"}], "data": None}
        return self.answer(
            number, {"data": {"nodes": self.rows(number), "next": after}}, self.on_page(number)
        )

    def wordpress(self, request):
        number = int(request.query["page"])
        if not self.on_page(number):
            return Page({"code": "rest_post_invalid_page_number", "data": {"status": 400}}, 400)
        return self.answer(number, self.rows(number), self.on_page(number))

    def tiles(self, request):
        number = int(request.query["page"])
        if not self.on_page(number):
            return Page("Weg", 404)
        tiles = "".join(
            f'<li class="kachel" id="{r["sku"]}"><b class="price">{r["price"]}</b>{BUY * r["stock"]}</li>'
            for r in self.rows(number)
        )
        more = f'<a class="list" data-page="{number + 1}">Weiter</a>' * self.has_more(number)
        return self.answer(number, framed("Sorten", f"<ul>{tiles}</ul>{more}"), self.on_page(number))


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_thirty_nights(project, site, seed):
    rng, kind = random.Random(seed), ["shop", "graphql", "shop", "wordpress", "shop", "tiles"][seed % 6]
    world = Shop(rng, project, site) if kind == "shop" else Feed(rng, project, site, kind)
    truth, good_nights, known, waits, diary = {}, 0, {}, [0], []
    for night in range(1, 31):
        world.next_night()
        truth[night] = dict(world.teas)
        good_nights = good_nights + 1 if world.is_good else 0
        fed = {item["sku"] for item in project.crawl("tea", night, errors=True).items}
        hidden = (known.keys() & world.teas.keys()) - (fed - world.spoiled)

        with History.open(project.store, clock=lambda at=night: time_of(at) + timedelta(hours=1)) as history:
            run, status = list(history.runs())[-1], history.status()
            diary.append(
                f"{night}: {len(world.teas)} teas, {str(world.faults)[:80]}, {run.verdict} {run.reasons}"
            )
            story = "\n".join(diary)
            if len(hidden) >= 3 and len(hidden) > len(known) / 10:
                assert not status.ok, story
            known = {item.key: (item.values["price"], item.values["stock"]) for item in history.current()}
            for version in history.log():
                values = version.values["price"], version.values["stock"]
                assert truth[day_of(version.valid_from)].get(version.key) == values, f"{version}\n{story}"
            for change in history.changes():
                assert change.kind in ("new", "changed", "removed"), f"{change}\n{story}"
                if change.kind == "removed":
                    assert change.key not in truth[day_of(change.at)], f"{change}\n{story}"
            if good_nights:
                assert {sku: known.get(sku) for sku in world.teas} == world.teas, story
            # Where nothing can be asked, a run says how long a drop must last.
            waits = [*waits, night] if "it is taken as real" in str(run.reasons) else waits
            assert not (good_nights > 4 and set(waits) >= set(range(night - 4, night + 1))), story
            if good_nights >= 3 and night - max(waits) >= 2:
                assert known.keys() <= {sku for back in range(3) for sku in truth[night - back]}, story
            if night == 30:
                assert {check.result for check in history.verify()} == {"passed"}
