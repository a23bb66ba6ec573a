"""HISTORY_FRESHNESS, in settings and in crawls."""

import threading
from contextlib import closing

import pytest
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_history.errors import UsageError
from scrapy_history.rules.schedule.learning import short_hash
from scrapy_history.rules.times import DAY
from scrapy_history.scheduling import learner
from scrapy_history.scheduling.schedule_settings import read_schedule
from scrapy_history.scheduling.stored_schedule import last_learned_run
from scrapy_history.store.store import Store
from tests.support.scheduling import RESTFUL, products, savings, why

DUE_ONLY = """
import scrapy_history as history
from bot.spiders import shop


class Shop(shop.ShopSpider):
    name = "either"

    async def start(self):
        if self.settings.get("DUE_ONLY"):
            for url in await history.due_urls(self):
                yield shop.scrapy.Request(url, self.parse_product)
        else:
            async for request in super().start():
                yield request
"""

TWICE = """
import asyncio
import scrapy
from scrapy_history.extension import HistoryExtension
from scrapy_history.scheduling import decider

decider._REMEMBERED = 1


class Twice(scrapy.Spider):
    name = "twice"

    async def start(self):
        for path in "ab":
            yield scrapy.Request(self.settings["URL"] + path)
        if self.settings["AGAIN"]:
            while not self.has_stored_both():
                await asyncio.sleep(0.05)
            yield scrapy.Request(self.settings["URL"] + "a", dont_filter=True)

    def has_stored_both(self):
        with self.crawler.get_extension(HistoryExtension).session.store.db.read() as tx:
            return tx.exec_driver_sql("SELECT COUNT(*) FROM pages WHERE last_run = 2").scalar() == 2

    def parse(self, response):
        yield response.json()
"""


def read(in_project, typed=None):
    settings = Settings(in_project)
    settings.setdict(typed or {}, "cmdline")
    config = read_schedule(settings, Spider("any"))
    return config.name, config.target, config.scheduler.ceiling // DAY


@pytest.mark.parametrize(("given", "target"), [(0.98, 0.98), ("0.98", 0.98), (" 99.9 %", 0.999), (1, 1)])
def test_the_setting_alone_turns_scheduling_on(given, target):
    assert read({"HISTORY_FRESHNESS": given}) == ("freshness", target, 30)


@pytest.mark.parametrize("given", [98, "98", 0, "0%", -1, "101%", True, "high", "%", "nan", "0,98", [0.98]])
def test_a_value_that_is_no_share_is_refused(given):
    with pytest.raises(UsageError, match=r"HISTORY_FRESHNESS is .* like 0\.98"):
        read({"HISTORY_FRESHNESS": given})


def test_beside_the_other_settings():
    asked, events = {"HISTORY_FRESHNESS": 0.98}, {"HISTORY_SCHEDULE": "events"}
    assert read({"HISTORY_SCHEDULE": "freshness"}) == ("freshness", None, 14)
    assert read(asked | {"HISTORY_SCHEDULE": "freshness", "HISTORY_MAX_INTERVAL": "14d"})[1:] == (0.98, 14)
    assert read(asked, {"HISTORY_SCHEDULE": "off"}) == read(asked, {"HISTORY_FRESHNESS": "off"}) == read({})
    assert read(events, asked) == read(asked)
    with pytest.raises(UsageError, match="Remove one"):
        read(asked | events)


def test_a_burst_in_shared_runs_is_told_and_then_fetched(project, site, shop, store_address):
    for number in range(28):
        shop.add(f"C{number}", "garden")
    shop.page_size = 40
    project.spider(DUE_ONLY, "either")
    project.settings |= {"HISTORY_FRESHNESS": "96%", "HISTORY_SCOPE": "*"}

    def night(day, **settings):
        crawl = project.crawl("either", day, settings={"HISTORY_RUN_ID": f"n{day}", **settings})
        project.history("finish", f"n{day}")
        return crawl, products(site)

    for day in (1, 8):
        night(day)
    for product in shop.values():
        product.price = "1.00"
    crawl, first = night(15)
    assert 5 < len(first) < len(shop) == len(crawl.items)
    [status] = project.history("status")
    [spider], [matter] = status["scheduling"], status["attention"]
    assert spider["freshness_asked"] == 0.96
    assert spider["freshness_estimated"] == pytest.approx(len(first) / len(shop), abs=0.02)
    assert (matter["kind"], "burst" in matter["message"]) == ("freshness", True)
    others = set(shop) - set(first)
    assert "burst of changes" in why(project, site, f"/product/{min(others)}").outlook

    crawl, second = night(16, DUE_ONLY=True)
    assert others <= set(second) and len(second) < len(shop)
    assert f"{site.host} had a burst of changes" in crawl.log
    assert savings(project)[0].freshness_estimated > 0.95
    assert "Nothing needs attention" in project.command("status").stdout


def test_a_target_that_the_budget_cannot_reach_is_said_to_be_so(project, site, shop):
    project.settings |= {"HISTORY_FRESHNESS": 0.98, "HISTORY_BUDGET": 2}
    project.crawl("shop")
    crawl = project.crawl("shop")
    assert any("HISTORY_BUDGET is too small" in warning for warning in crawl.warnings)
    status = project.command("status").stdout
    [saving] = savings(project)
    assert f"98% asked for, {saving.freshness_estimated:.2%} estimated" in status
    assert "Raise the budget" in status
    project.crawl("shop")
    project.crawl("shop", settings={"HISTORY_BUDGET": 99, "HISTORY_SCOPE": "b"}, args={"job": "b"})
    assert "Raise the budget" in project.command("status").stdout


def test_a_page_that_is_decided_no_longer_is_still_asked_for_again(project, site):
    project.spider(TWICE)
    site["/a"], site["/b"] = {"sku": "a"}, {"sku": "b"}
    project.settings |= RESTFUL | {"URL": site.url("/"), "HISTORY_FIELDS": {"sku": "key"}}
    project.crawl("twice")
    site.take_requests()
    project.crawl("twice", settings={"AGAIN": True})
    assert [request.path for request in site.take_requests()] == ["/a"]


def test_a_worker_waits_for_the_one_that_is_learning(project, shop):
    project.crawl("shop")
    with closing(Store(project.store)) as store:
        with store.db.write() as tx:
            tx.exec_driver_sql("UPDATE runs SET learned_to = NULL")
        second = threading.Thread(target=learner.learn, args=(store, "shop", lambda: 2**61, 60))
        with store.locks.hold(f"learning-{short_hash(b'shop')}"):
            second.start()
            second.join(0.2)
        second.join()
        with store.db.read() as tx:
            assert last_learned_run(tx, "shop") == 1
