"""`backfill`: today's spider over the stored pages of past runs."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from scrapy_history import History
from scrapy_history.rules.times import LATEST
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.store import Store
from tests.spidermiddlewares.test_following_feeds import SELECTIVE
from tests.support.project import day_of, time_of
from tests.support.shop import Shop
from tests.support.site import Page, redirect
from tests.support.story import current, news, verdicts, versions
from tests.support.waiting import wait_until

SPIDER = "bot/spiders/shop.py"
RIGHT, WRONG = '".price::text"', '".list_price::text"'


def backfill(project, *options, spider="shop", **keywords):
    return project.history("backfill", spider, *options, **keywords)


def prices(project, key):
    with History.open(project.store) as history:
        return [version.values["price"] for version in history.log(key)]


def story(project):
    """All that history says, with days for times."""
    with History.open(project.store) as history:
        log = [
            (
                v.key,
                v.version,
                v.kind,
                v.values,
                v.removed,
                v.body_sha256,
                v.url,
                v.run,
                *map(day_of, (v.valid_from, v.valid_to, v.window_from)),
            )
            for v in history.log()
        ]
        items = [(i.key, i.values, day_of(i.last_seen), day_of(i.missing_since)) for i in history.current()]
    return sorted(log, key=lambda row: row[:2]), items, verdicts(project)


def rows(project):
    with closing(sqlite3.connect(Path(project.store, "history.sqlite"))) as db:
        return list(db.iterdump())


def assert_sound(project):
    result = project.command("verify")
    assert result.exit_code == 0, result.stdout + result.stderr


def test_a_program_backfills_through_the_api(project, shop):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)
    project.settings["COMMANDS_MODULE"] = "bot.commands"
    project.write("bot/commands/__init__.py", "")
    program = f"""
        from scrapy.commands import ScrapyCommand
        from scrapy_history import History

        class Command(ScrapyCommand):
            requires_crawler_process = False

            def short_desc(self):
                return "A program that runs with the project's test settings"

            def run(self, args, opts):
                with History.open({project.store!r}) as history:
                    for dry_run in (True, False):
                        result = history.backfill("shop", dry_run=dry_run)
                        print(result.events, next(history.current()).values["price"])
        """
    project.write("bot/commands/program.py", program)
    result = project.scrapy("program")
    assert result.stdout.splitlines() == ["{'corrected': 12} 99.00", "{'corrected': 12} 20.00"], result.log


def test_a_fixed_parser_corrects_the_past_and_finds_what_it_missed(project, shop, site, store_address):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    shop["A1"].price = "18.00"
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)
    shop["A2"].price = "17.00"
    shop["A3"].viewers = 5
    project.crawl("shop")
    assert versions(project, "A3") == [("new", 1, 3), ("uncertain", 3, None)]
    with History.open(project.store) as history:
        began = next(history.log("A3")).valid_from
    site.take_requests()

    planned = backfill(project, "--dry-run")
    assert versions(project, "A3")[-1][0] == "uncertain"
    done = backfill(project)

    assert planned == done
    assert [(row["result"], row["items_altered"]) for row in done] == [("backfilled", 12)] * 2 + [
        ("skipped", 0)
    ]
    assert site.requests == []
    assert versions(project, "A1") == [("new", 1, 2), ("changed", 2, None)]
    assert prices(project, "A1") == ["20.00", "18.00"]
    assert versions(project, "A2") == [("new", 1, 3), ("changed", 3, None)]
    with History.open(project.store) as history:
        assert [(v.valid_from, v.valid_to) for v in history.log("A3")] == [(began, None)]
        (correction,) = [c for c in history.changes(key="A3") if c.kind == "corrected"]
    assert (correction.fields["price"].old, correction.fields["price"].new) == ("99.00", "20.00")
    assert correction.quiet
    assert {row["result"] for row in backfill(project)} == {"skipped"}
    assert_sound(project)


def test_a_dry_run_shows_the_changes_and_leaves_nothing(project, shop, tmp_path):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)
    before = rows(project)
    result = project.command("backfill", "shop", "--dry-run")
    assert "price: 99.00 -> 20.00" in result.stdout
    assert "12 corrected" in result.stdout
    assert rows(project) == before


def test_a_new_field_gets_its_past_and_a_second_parser_can_follow_the_first(project, shop):
    project.crawl("shop")
    shop["A1"].list_price = "80.00"
    project.crawl("shop")
    original = story(project)
    project.edit(SPIDER, "a.category, a.next", "a.category")
    assert [row["items_lost"] for row in backfill(project)] == [6, 6]
    assert "A6" not in current(project)
    project.edit(SPIDER, '"a.category"', '"a.category, a.next"')
    backfill(project)
    assert story(project) == original

    project.edit("bot/items.py", "    title =", "    was = history.tracked()\n    title =")
    project.edit(SPIDER, "sku=sku,", f"sku=sku, was=response.css({WRONG}).get(),")
    backfill(project)
    with History.open(project.store) as history:
        assert [(v.values["was"], day_of(v.valid_from)) for v in history.log("A1")] == [
            ("99.00", 1),
            ("80.00", 2),
        ]
    assert_sound(project)


def test_a_held_run_becomes_good(project, shop, site):
    project.crawl("shop")
    for path in [path for path in site if path.startswith("/product/")]:
        site[path] = lambda request, page=site[path]: page(request).replace('class="price"', 'class="cost"')
    shop["A1"].price = "18.00"
    project.crawl("shop", errors=True)
    assert verdicts(project) == ["complete", "held"]
    project.edit(SPIDER, RIGHT, '".price::text, .cost::text"')
    (row,) = backfill(project, "--since", f"{(project.day - 2) * 24 + 2}h")
    assert (row["verdicts_before"], row["verdicts"]) == (
        {"shop.Product": "held"},
        {"shop.Product": "complete"},
    )
    assert versions(project, "A1") == [("new", 1, 2), ("uncertain", 2, None)]
    assert [row["run"] for row in backfill(project, "--until", time_of(1.5).isoformat())] == [1]
    assert versions(project, "A1") == [("new", 1, 2), ("changed", 2, None)]


def test_old_observations_stand_where_a_page_is_not_stored_or_the_callback_raises(project, shop, site):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.crawl("shop")
    project.edit(SPIDER, WRONG, RIGHT)
    project.edit(
        SPIDER, "        if sku :=", '        assert not response.url.endswith("A1")\n        if sku :='
    )
    project.edit(
        SPIDER,
        '        yield from response.follow_all(css="a.category, a.next")',
        """        yield from response.follow_all(css="a.category")
        for link in response.css("a.next::attr(href)").getall():
            yield response.follow(link.replace("toys/2", "toys?page=2"))""",
    )
    site.take_requests()
    result = project.command("backfill", "shop")
    assert result.exit_code == 1
    assert "2 of the pages asked for weren't stored" in result.stderr
    assert "raised on 2 of the pages" in result.stderr
    assert site.requests == []
    old = {key for key, item in current(project).items() if item.values["price"] == "99.00"}
    assert old == {"A1", "B4", "B5", "B6"}
    assert (len(current(project)), verdicts(project)) == (12, ["complete", "complete"])
    assert_sound(project)


def test_items_stand_when_they_now_come_from_pages_that_were_never_fetched(project, shop):
    project.crawl("shop")
    before = story(project)
    project.edit(
        SPIDER, "        if sku :=", '        yield response.follow("?more")\n        if sku := None and'
    )
    for options in ([], ["--force"]):
        (row,) = backfill(project, *options)
        assert (row["pages_not_stored"], row["items_lost"]) == (12, 0)
    assert story(project) == before


def test_a_parser_that_finds_nothing_is_refused(project, shop):
    project.crawl("shop")
    project.edit(SPIDER, ".sku::text", ".nothing::text")
    (row,) = backfill(project, exit_codes=[1])
    assert (row["result"], len(current(project))) == ("refused", 12)


def test_pruned_runs_are_skipped_and_cold_bodies_are_read(project, shop, tmp_path):
    project.edit(SPIDER, RIGHT, WRONG)
    project.settings["TWISTED_REACTOR"] = "twisted.internet.epollreactor.EPollReactor"
    project.crawl("shop", 1)
    project.crawl("shop", 20)
    project.history("prune", "--snapshots", "10d", "--yes")
    cold = {"HISTORY_COLD_STORE": str(tmp_path / "cold")}
    with closing(Store(project.store, cold=open_cold_store(cold["HISTORY_COLD_STORE"], {}))) as store:
        assert store.bodies.move_to_cold(LATEST).bodies
    project.edit(SPIDER, WRONG, RIGHT)
    away = (tmp_path / "cold").rename(tmp_path / "away")
    result = project.command("backfill", "shop", settings=cold)
    assert result.exit_code == 1 and "HISTORY_COLD_STORE" in result.stderr
    away.replace(tmp_path / "cold")
    pruned, cooled = backfill(project, settings=cold)
    assert (pruned["result"], cooled["items_altered"]) == ("skipped", 12)
    assert "pruned" in pruned["note"]
    assert [key for kind, key, _ in news(project) if kind == "corrected"] == sorted(shop)
    assert current(project)["A1"].values["price"] == "20.00"


def test_carried_pages_stay_carried_and_pages_that_only_a_feed_lists_are_replayed(project, shop):
    project.settings |= {"HISTORY_SCHEDULE": "freshness", "HISTORY_MIN_INTERVAL": "5d"}
    project.settings["HISTORY_UNLINKED_CALLBACK"] = "parse_product"
    project.edit(SPIDER, "a.category, a.next", "a.category")
    project.edit(
        SPIDER,
        "    def parse(",
        "        yield scrapy.Request(self.settings['SHOP_URL'] + 'sitemap.xml')\n\n    def parse(",
    )
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    project.crawl("shop")

    def seen(key):
        with History.open(project.store) as history:
            return [(each.state, each.fetched_at) for each in history.snapshots(key)]

    before = seen("A1"), seen("A6")
    assert before[0][1][0] == "carried"
    project.edit(SPIDER, WRONG, RIGHT)
    assert [(row["items_altered"], row["items_lost"]) for row in backfill(project)] == [(12, 0), (12, 0)]
    assert (seen("A1"), seen("A6")) == before


REDIS_SPIDER = """
from scrapy_redis.spiders import RedisSpider


class Queue(RedisSpider):
    name = "shop"

    def parse(self, response):
        yield {"url": response.url, "price": response.css(".price::text").get()}
"""


@pytest.mark.parametrize("mode", ["due", "newer"])
def test_a_spider_that_asks_what_is_due_or_new_gets_the_answer_of_that_day(project, shop, site, mode):
    project.spider(SELECTIVE, "selective")
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("selective")
    site["/news"] = '<a class="product" href="/product/A1">'
    shop["A1"].price = "18.00"
    project.crawl("selective", settings={"MODE": mode})
    del shop["A1"]
    project.crawl("selective")
    project.edit(SPIDER, WRONG, RIGHT)
    options = ("--since", time_of(1.5).isoformat(), "--until", time_of(2.5).isoformat())
    (row,) = backfill(project, *options, spider="selective", settings={"MODE": mode})
    assert (row["result"], row["pages_not_stored"], row["items_lost"]) == ("backfilled", 0, 0)
    backfill(project, spider="selective")
    assert prices(project, "A1") == ["20.00", "18.00"]
    assert verdicts(project) == ["complete"] * 3


def test_a_redis_spider_starts_from_the_stored_requests_and_leaves_its_queue_alone(project, site, redis_url):
    site["/a"] = '<p class="price">1</p><p class="list_price">2</p>'
    plain = REDIS_SPIDER.replace(
        "(RedisSpider):", f"(__import__('scrapy').Spider):\n    start_urls = [{site.url('/a')!r}]"
    )
    project.spider(plain)
    project.crawl("shop")
    project.spider(REDIS_SPIDER.replace(RIGHT, WRONG))
    project.settings |= {
        "REDIS_URL": redis_url,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    }
    with redis.from_url(redis_url) as server:
        server.lpush("shop:start_urls", site.url("/b"))
        backfill(project)
        assert server.keys() == [b"shop:start_urls"]
    assert prices(project, site.url("/a")) == ["2"]


TRICKY = """
import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class Tricky(CrawlSpider):
    name = "tricky"
    rules = [Rule(LinkExtractor(allow="/p/"), "product", cb_kwargs={"shelf": "top"}, errback="failed")]
    seen = set()

    async def start(self):
        token = __import__("uuid").uuid4().hex
        yield scrapy.Request(self.settings["URL"], headers={"Authorization": token})

    def product(self, response, shelf):
        if response.url not in self.seen:
            self.seen.add(response.url)
            name = response.url.rpartition("/")[2] + str(response.meta.get("redirect_reasons", ""))
            yield response.follow("/stock?" + name, self.stock, cb_kwargs={"name": name, "shelf": shelf})

    async def stock(self, response, name, shelf):
        inline = await self.crawler.engine.download_async(scrapy.Request(response.urljoin("/rate")))
        yield {"name": name, "shelf": shelf, "stock": response.json()["old"], "rate": inline.text}

    def failed(self, failure):
        self.logger.info("failed: %s", failure.type.__name__)
"""


@pytest.mark.core
def test_rules_cb_kwargs_redirects_failures_tokens_and_inline_downloads_are_replayed(project, site, tmp_path):
    project.spider(TRICKY)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"name": "key"}, "RETRY_ENABLED": False}
    site["/"] = "".join(f'<a href="/p/{name}">.</a>' for name in ("a", "moved", "alias", "dropped", "broken"))
    site.update({"/p/a": Page("a", gzip=True), "/p/moved": redirect("/p/b", 301), "/p/b": "b", "/rate": "2"})
    site.update({"/p/alias": redirect("/p/a"), "/p/dropped": Page(drop=True), "/p/broken": Page(status=500)})
    site["/stock"] = {"old": 1, "new": 7}
    project.crawl("tricky", errors=True)
    project.crawl("tricky", errors=True)
    before = verdicts(project)
    project.edit("bot/spiders/spider.py", '["old"]', '["new"]')
    feed = tmp_path / "feed.json"
    project.settings |= {"ROBOTSTXT_OBEY": True, "HTTPCACHE_ENABLED": True, "DOWNLOAD_DELAY": 60}
    project.settings |= {"JOBDIR": str(tmp_path / "job"), "FEEDS": {str(feed): {"format": "json"}}}
    site.take_requests()
    done = backfill(project, spider="tricky")
    assert [(row["pages_not_stored"], row["items_altered"]) for row in done] == [(0, 2), (0, 2)]
    assert {key: item.values for key, item in current(project).items()} == {
        name: {"name": name, "shelf": "top", "stock": 7, "rate": "2"} for name in ("a", "b[301]")
    }
    assert (site.requests, verdicts(project)) == ([], before)
    assert not feed.exists() and not (tmp_path / "job").exists()
    assert_sound(project)


NOTICES = """
import scrapy


class Notices(scrapy.Spider):
    name = "notices"

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def parse(self, response):
        for row in response.json():
            yield {"id": row["id"], "title": row["title"], "host": self.settings["HOST"]}
"""


@pytest.fixture
def notices(project, site):
    project.spider(NOTICES)
    project.settings |= {"URL": site.url(), "HOST": "ash"}
    site["/"] = [{"id": 10 + 3 * n, "title": f"Notice {n}"} for n in range(12)]
    project.crawl("notices")


def test_noise_that_stands_still_in_a_backfill_stays_noise(project, notices):
    project.crawl("notices", settings={"HOST": "birch"})
    backfill(project, "--force", spider="notices")
    project.crawl("notices", settings={"HOST": "cedar"})
    assert news(project) == []


def test_a_found_key_is_chosen_again_when_its_field_is_renamed(project, notices):
    project.edit("bot/spiders/spider.py", '{"id":', '{"notice_id":')
    project.crawl("notices")
    assert verdicts(project) == ["complete", "held"]
    assert "no key" in backfill(project, spider="notices", exit_codes=[1])[0]["note"]

    backfill(project, "--force", spider="notices")
    project.crawl("notices")
    assert (verdicts(project), set(current(project))) == (["complete"] * 3, set(map(str, range(10, 46, 3))))
    assert_sound(project)


SHELVES = """
import scrapy


class Shelves(scrapy.Spider):
    name = "shelves"

    async def start(self):
        yield scrapy.Request(self.settings["URL"] + "sale")
        yield scrapy.Request(self.settings["URL"] + "shoes")

    def parse(self, response):
        shelf = response.url.rpartition("/")[2]
        if shelf not in self.settings.getlist("SKIPPED"):
            yield from response.follow_all(css="a", callback=self.item, cb_kwargs={"shelf": shelf})

    def item(self, response, shelf):
        yield {"name": response.text, "shelf": shelf}
"""


@pytest.mark.core
@pytest.mark.parametrize("link", ["/p/1", "/old/1"])
def test_a_page_on_two_listings_gets_the_data_of_the_one_that_led_to_it_then(project, site, link):
    project.spider(SHELVES)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"name": "key"}}
    site.update({"/p/1": "boot", "/old/1": redirect("/p/1")})
    listings = {"/sale": f'<a href="{link}">.</a>', "/shoes": '<a href="/p/1">.</a>'}

    def late(request):
        wait_until(lambda: site.statuses("/p/1"), "the other listing's link")
        return listings[request.path]

    for slow in listings:
        site.take_requests()
        site.update(listings | {slow: late})
        project.crawl("shelves")
    before = story(project)
    assert [version[3] for version in before[0]] == [{"shelf": "shoes"}, {"shelf": "sale"}]

    backfill(project, "--force", spider="shelves")
    assert story(project) == before

    project.settings["SKIPPED"] = ["sale"]
    backfill(project, "--force", spider="shelves")
    assert [version[3] for version in story(project)[0]] == [{"shelf": "shoes"}]


def test_a_media_pipeline_downloads_nothing_and_its_results_are_kept(project, shop, site, tmp_path):
    site["/manual.pdf"] = "a manual"
    project.edit(
        "bot/items.py",
        "    title =",
        "    file_urls = scrapy.Field()\n    files = scrapy.Field()\n    title =",
    )
    project.edit(SPIDER, "sku=sku,", 'sku=sku, file_urls=[response.urljoin("/manual.pdf")],')
    project.settings |= {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(tmp_path),
    }
    project.crawl("shop")
    files = current(project)["A1"].values["files"]
    project.edit(SPIDER, RIGHT, WRONG)
    site.take_requests()
    backfill(project)
    assert current(project)["A1"].values.items() >= {"files": files, "price": "99.00"}.items()
    assert files and site.requests == []


def test_each_run_gets_its_arguments_and_a_secret_one_is_asked_for(project, shop):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop", args={"category": "tools"})
    project.crawl("shop", args={"category": "toys", "password": "hunter2"})
    project.edit(SPIDER, WRONG, RIGHT)
    first, second = backfill(project, exit_codes=[1])
    assert (first["items_altered"], second["result"]) == (6, "refused")
    assert "-a password=" in second["note"]
    assert [row["items_altered"] for row in backfill(project, "-a", "password=hunter2")] == [0, 6]
    assert "hunter2" not in "".join(rows(project))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_can_be_interrupted_and_run_again(project, shop, number):
    project.edit(SPIDER, RIGHT, WRONG)
    project.crawl("shop")
    shop["B6"].price = "5.00"
    project.crawl("shop")
    pause = """        if b">5.00" in response.body and not __import__("os").path.exists("go"):
            open("reached", "w").close()
            while not __import__("os").path.exists("go"):
                __import__("time").sleep(0.01)
        if sku :="""
    project.edit(SPIDER, WRONG, RIGHT)
    project.edit(SPIDER, "        if sku :=", pause)
    running = project.spawn("history", "backfill", "shop")
    try:
        wait_until((project.path / "reached").exists, "the second run's replay")
        running.signal(number)
        assert running.wait(errors=True).exit_code in (130, -signal.SIGKILL)
    finally:
        project.write("go", "")
    assert [row["result"] for row in backfill(project)] == ["skipped", "backfilled"]
    assert prices(project, "B6") == ["20.00", "5.00"]
    assert sum("'backfill','shop'" in row for row in rows(project)) == 2
    assert_sound(project)


@pytest.mark.parametrize(
    ("argv", "message"),
    [(["shp"], "no spider 'shp'. Its spiders: shop"), (["shop", "--pipelines", "X"], "no pipeline X")],
)
def test_wrong_use_is_explained(project, shop, argv, message):
    result = project.command("backfill", *argv)
    assert result.exit_code == 2 and message in result.stderr


MISTAKES = [
    (RIGHT, WRONG),
    (RIGHT, '".nothing::text"'),
    ("sku=sku,", "sku=sku[0],"),
    ("sku=sku,", "sku=sku if sku < 'B' else 1 / 0,"),
]
SKUS = st.sampled_from(["A1", "A2", "B4"])
HAPPENINGS = st.one_of(
    st.tuples(st.just("price"), SKUS),
    st.tuples(st.just("listed"), SKUS),
    st.tuples(st.just("fail"), st.sampled_from(["/tools", "/toys/2", "/product/A1"])),
)


@pytest.mark.parametrize("mistake", MISTAKES, ids=["field", "empty", "key", "raises"])
def test_a_wrong_parser_and_a_backfill_equal_the_right_parser_all_along(make_project, make_site, mistake):
    made = []

    @settings(
        max_examples=2,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        days=st.lists(st.lists(HAPPENINGS, min_size=1, max_size=3), min_size=3, max_size=3),
        fixed_on=st.sampled_from([4, 3, 2]),
    )
    def check(days, fixed_on):
        shop = Shop(make_site())
        right, wrong = (make_project(f"{name}{len(made)}") for name in ("right", "wrong"))
        made.append(shop)
        shop.install(right)
        shop.install(wrong)
        wrong.edit(SPIDER, *mistake)
        for day, happenings in enumerate(days, 1):
            shop.mend()
            for kind, subject in happenings:
                if kind == "fail":
                    shop.fail(subject, 403)
                else:
                    value = f"{day}.50" if kind == "price" else not shop[subject].listed
                    setattr(shop[subject], kind, value)
            if day == fixed_on:
                shop.install(wrong)
            for running in [right.start("shop"), wrong.start("shop")]:
                running.wait(errors=True)
        shop.install(wrong)
        backfill(wrong)
        assert story(wrong) == story(right)

    check()
