"""`skip_unchanged`."""

import pytest
from scrapy.http import HtmlResponse

from scrapy_history import HistoryError, skip_unchanged
from scrapy_history.skipping.parts import Part
from tests.support.sql import ask
from tests.support.story import current

COSTLY = '''
import dataclasses, datetime, decimal, enum

import attrs, pydantic, scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

import scrapy_history as history


class Mood(enum.Enum):
    GOOD = "good"

class Plain(scrapy.Item):
    url = history.key()
    value = scrapy.Field()
    viewers = history.ignored()

@dataclasses.dataclass
class Data:
    url: str
    value: object

    def __post_init__(self):
        self.url += "#"

@attrs.frozen
class Attrs:
    url: str
    value: object

class Model(pydantic.BaseModel):
    url: str
    value: object

class Pipeline:
    def process_item(self, item):
        print(type(item).__name__, repr(item).replace("\\n", ""))
        if isinstance(item, dict):
            item["value"] += "!"
        return item


class Costly(CrawlSpider):
    name = "costly"
    rules = [
        Rule(LinkExtractor(allow=f"/{name}$"), name, cb_kwargs={"extra": 1})
        for name in ("function", "generator", "coroutine", "async_generator", "custom", "ignoring", "secret")
    ]

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def think(self, response):
        self.crawler.stats.inc_value("ran" + response.url[response.url.rindex("/"):])
        return response.css("main::text").get()

    @history.skip_unchanged
    def function(self, response, extra):
        return {"url": response.url, "value": self.think(response)}

    @history.skip_unchanged(css="main")
    def generator(self, response, extra=0):
        """
        @url CONTRACT_URL
        @returns items 1 1
        @returns requests 1 1
        """
        value = (self.think(response), decimal.Decimal("1.50"), datetime.date(2025, 1, 2), Mood.GOOD)
        yield Plain(url=response.url, value=value)
        link = response.css("a::attr(href)").get()
        yield response.follow(link, self.child, cb_kwargs={"item": Plain(url=link)})

    @history.skip_unchanged(xpath="//main")
    async def coroutine(self, response, extra):
        return [Data(response.url, Attrs("inner", self.think(response))), Attrs(response.url, {1: b"x"})]

    @history.skip_unchanged(css="main")
    async def async_generator(self, response, extra):
        yield Model(url=response.url, value=self.think(response))

    @history.skip_unchanged
    def custom(self, response, extra):
        yield Plain(url=response.url, value=range(len(self.think(response))))

    @history.skip_unchanged
    def ignoring(self, response, extra):
        yield Plain(url=response.url, value=self.think(response), viewers=3)

    @history.skip_unchanged
    def secret(self, response, extra):
        self.think(response)
        yield response.follow("/child?api_key=hunter2", self.child, cb_kwargs={"item": None})

    def child(self, response, item):
        return item
'''
KINDS = {"function", "generator", "coroutine", "async_generator"}


def serve(site, names=KINDS, main="text", aside="ad", script="1", link="/child"):
    site["/"] = "".join(f'<a href="/{name}">{name}</a>' for name in names)
    site["/child"] = "child"
    for name in names:
        site[f"/{name}"] = f'<main>{main}</main><p>{aside}</p><a href="{link}">a</a><script>{script}</script>'


def ran(result):
    return {name.removeprefix("ran/") for name in result.stats if name.startswith("ran/")}


@pytest.fixture
def costly(project, site):
    project.spider(COSTLY.replace("CONTRACT_URL", site.url("/generator")))
    project.settings |= {"URL": site.url("/"), "ITEM_PIPELINES": {"bot.spiders.spider.Pipeline": 1}}
    serve(site)
    return lambda **options: project.crawl("costly", **options)


def printed(result):
    return sorted(result.stdout.splitlines())


def test_every_kind_of_callback_and_item_comes_back_the_same(costly, site, store_address, tmp_path):
    first = costly(errors=True)
    assert (ran(first), len(printed(first))) == (KINDS, 6)
    serve(site, main="\n text ", script="2")
    for options in ({}, {"JOBDIR": str(tmp_path / "job")}):
        again = costly(errors=True, settings=options)
        assert (ran(again), again.stats["history/callbacks_skipped"]) == (set(), 4)
        assert printed(again) == printed(first)


def test_a_callback_runs_when_what_it_depends_on_changes(costly, site, project):
    def crawl(**options):
        return ran(costly(errors=True, **options))

    crawl()
    serve(site, aside="another ad")
    assert crawl() == {"function"}
    serve(site, aside="another ad", link="/child?2")
    assert crawl() == {"generator"}
    serve(site, main="other")
    assert crawl() == KINDS
    assert crawl(args={"model": "large"}) == KINDS
    project.edit("bot/spiders/spider.py", '"main::text"', '"main ::text"')
    assert crawl(args={"model": "large"}) == KINDS


def test_an_empty_selection_and_history_force_never_count_as_unchanged(costly, site, project):
    forcing = (
        'process_request=lambda r, _: r.replace(meta={**r.meta, "history_force": "func" in r.url}), cb_kw'
    )
    project.edit("bot/spiders/spider.py", "name, cb_kw", f"name, {forcing}")
    serve(site, main=" ")
    costly(errors=True)
    assert ran(costly(errors=True)) == KINDS


def test_what_cannot_be_stored_runs_every_time_and_says_why(costly, site, project):
    serve(site, names={"custom", "ignoring", "secret"})
    costly(errors=True)
    again = costly(errors=True)
    assert ran(again) == {"custom", "ignoring", "secret"}
    assert "'viewers': 3" in again.stdout
    for why in ("a range, which can't be stored", "ignored field 'viewers'", "may hold a secret"):
        assert why in again.log
    assert ask(project.store, "SELECT * FROM callback_outputs") == []


@pytest.mark.parametrize(
    ("variants", "is_stored"),
    [
        ([{"size": "XL", "price": 5, "token": None}], True),
        ([{"size": "S", "price": 5}, {"size": "XL", "price": 5, "token": "hunter2"}], False),
        ({"XL": {"price": 5, "token": "hunter2"}}, False),
    ],
)
def test_an_ignored_field_of_a_variant_is_not_stored(costly, site, project, variants, is_stored):
    project.settings["HISTORY_FIELDS"] = {"variants.size": "key", "variants.token": "ignored"}
    project.edit(
        "bot/spiders/spider.py", '{"url": response.url,', f'{{"variants": {variants}, "url": response.url,'
    )
    serve(site, names={"function"})
    crawl = costly(errors=True)
    assert len(ask(project.store, "SELECT * FROM callback_outputs")) == is_stored
    assert ("ignored field 'variants.*'" in crawl.log) != is_stored


def test_it_does_nothing_without_the_addon_and_contracts_pass(costly, project):
    costly(errors=True)
    assert ran(costly(errors=True, addon=False)) == KINDS
    checked = project.scrapy("check", "costly")
    assert checked.exit_code == 0 and "Ran 2 contracts" in checked.stderr


def test_a_known_body_is_not_parsed(project, shop):
    project.edit("bot/spiders/shop.py", '                viewers=response.css(".viewers::text").get(),\n', "")
    project.edit(
        "bot/spiders/shop.py",
        "    def parse_product(self, response):",
        """    def parse_product(self, response):
        yield from self.costly(response)
        self.crawler.stats.inc_value("parsed", response._cached_selector is not None)

    @__import__("scrapy_history").skip_unchanged
    def costly(self, response):""",
    )
    first = project.crawl("shop")
    shop["A1"].price = "18.00"
    second = project.crawl("shop")
    assert (first.stats["parsed"], second.stats["parsed"], len(second.items)) == (12, 1, 12)
    project.edit("bot/spiders/shop.py", ".price::text", ".list_price::text")
    project.history("backfill", "shop")
    assert {item.values["price"] for item in current(project).values()} == {"99.00"}


@pytest.mark.parametrize("call", [{"css": "a["}, {"xpath": "//["}, {"css": "a", "xpath": "//a"}])
def test_a_wrong_selector_is_refused_at_once(call):
    with pytest.raises(HistoryError, match="skip_unchanged"):
        skip_unchanged(**call)


@pytest.mark.parametrize(
    ("css", "one", "other", "same"),
    [
        (
            None,
            "<p>café\N{NO-BREAK SPACE} au\nlait</p>",
            "<i>cafe\u0301 au lait <!--1--></i>",
            True,
        ),
        (None, "<b>1</b><b>23</b>", "<b>12</b><b>3</b>", False),
        (None, "a<script>1</script>b", "a<script>1</script>c", False),
        ("main", "<main>a<style>1</style></main>b", "<main>a<style>2</style></main>c", True),
        ("script", "<script>1</script>", "<script>2</script>", False),
        ("img::attr(src)", "<img src=1>", "<img src=2>", False),
    ],
)
def test_what_counts_as_the_same_text(css, one, other, same):
    pages = [HtmlResponse("http://shop.test/", body=body, encoding="utf-8") for body in (one, other)]
    first, second = map(Part(css).digest, pages)
    assert first and second and (first == second) is same
