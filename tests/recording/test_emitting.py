"""HISTORY_EMIT = "changed": an item may come twice, but a change is never lost."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.scheduling import RESTFUL
from tests.support.sql import ask
from tests.support.story import current, verdicts
from tests.support.waiting import wait_until


def skus(result):
    return sorted(item["sku"] for item in result.items)


def prices(result):
    return {item["sku"]: item["price"] for item in result.items}


def test_only_new_changed_and_reappeared_items_are_emitted(project, shop, store_address):
    project.settings |= {"HISTORY_EMIT": "changed", "HISTORY_REMOVE_AFTER": 1}
    assert len(project.crawl("shop").items) == 12
    shop["A1"].price, shop["A2"].price, shop["A3"].title, shop["B6"].listed = "18.00", "20.0", "New", False
    shop.add("A7")
    second = project.crawl("shop")
    assert (skus(second), second.stats["history/items_unchanged"]) == (["A1", "A7"], 10)
    assert "Dropped" not in second.log
    assert current(project)["A3"].values["title"] == "New"
    shop["B6"].listed = True
    assert skus(project.crawl("shop")) == ["B6"]
    assert verdicts(project) == ["complete"] * 3


def test_an_archived_item_is_emitted_only_when_it_changes(project, shop):
    project.settings |= {"HISTORY_EMIT": "changed", "HISTORY_ARCHIVE_OLDER_THAN": "0"}
    assert project.crawl("shop").stats["history/archived"] == 12
    shop["A1"].price = "18.00"
    assert skus(project.crawl("shop")) == ["A1"]


def test_backfilled_items_that_are_not_due_are_emitted_once(project, shop, store_address):
    project.settings |= RESTFUL | {"HISTORY_EMIT": "changed"}
    project.edit("bot/spiders/shop.py", ".price::", ".list_price::")
    project.crawl("shop")
    project.crawl("shop")
    project.edit("bot/spiders/shop.py", ".list_price::", ".price::")
    project.history("backfill", "shop")
    assert [item["price"] for item in project.crawl("shop").items] == ["20.00"] * 12
    again = project.crawl("shop")
    assert (again.items, again.stats["history/not_due"]) == ([], 12)


def test_a_killed_run_loses_no_change(project, shop, site):
    project.crawl("shop")
    project.settings["HISTORY_EMIT"] = "changed"
    shop["A1"].price = "18.00"
    gate = site.hold("/product/B6")
    running = project.start("shop")
    gate.wait(running)
    wait_until(lambda: ask(project.store, "SELECT 1 FROM records WHERE data LIKE '%18.00%'"), "the change")
    running.kill()
    gate.release()
    assert "emits unchanged items too" in project.crawl("shop", args={"category": "toys"}).log
    assert current(project)["A1"].values["price"] == "18.00"
    assert prices(project.crawl("shop"))["A1"] == "18.00"
    assert skus(project.crawl("shop")) == []


def test_what_a_held_run_emitted_is_put_right(project, shop):
    project.settings["HISTORY_EMIT"] = "changed"
    project.crawl("shop")
    for product in shop.values():
        product.price = ""
    project.crawl("shop", errors=True)
    assert verdicts(project)[-1] == "held"
    for product in shop.values():
        product.price = "20.00"
    assert len(project.crawl("shop").items) == 12
    assert project.crawl("shop").items == []


CONSUMERS = """
import errno, io

from scrapy import signals
from scrapy.exceptions import DropItem
from scrapy.exporters import JsonItemExporter
from scrapy.extensions.feedexport import BlockingFeedStorage


def fail(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")

class Raises:
    def process_item(self, item):
        fail()

class FailsToClose:
    def close_spider(self):
        fail()

class Picky:
    def process_item(self, item):
        if item["sku"] == "A2":
            raise DropItem("not wanted")
        return dict(item)

class Unstored(BlockingFeedStorage):
    def __init__(self, *args, **kwargs): pass
    _store_in_thread = fail

class FullDisk(Unstored):
    def open(self, spider):
        return type("File", (io.BytesIO,), {"write": lambda _, data: fail() if b"18.00" in data else 0})()
    def _store_in_thread(self, file): pass

class Unfinished(JsonItemExporter):
    finish_exporting = fail

class FlushesOnClose:
    signal = signals.spider_closed
    def __init__(self, crawler):
        crawler.signals.connect(fail, self.signal)
    from_crawler = classmethod(lambda cls, crawler: cls(crawler))

class FlushesLast(FlushesOnClose):
    signal = signals.engine_stopped
"""


def later(pipeline):
    return {"ITEM_PIPELINES": {"scrapy_history.HistoryPipeline": 500, f"bot.consumers.{pipeline}": 600}}


def feed(uri, format="json", **options):
    return {
        "FEED_STORAGES": {"unstored": "bot.consumers.Unstored", "full": "bot.consumers.FullDisk"},
        "FEED_EXPORTERS": {"unfinished": "bot.consumers.Unfinished"},
        "FEEDS": {uri: {"format": format, **options}},
    }


FAULTS = {
    "a pipeline raises": later("Raises"),
    "a pipeline fails to close": later("FailsToClose"),
    "a feed isn't stored": feed("unstored://x"),
    "a write fails": feed("full://x"),
    "a feed can't be finished": feed("out.json", "unfinished"),
    "a batch can't be finished": feed("out-%(batch_id)d.json", "unfinished", batch_item_count=1),
    "a feed can't be opened": feed("out-%(nothing)s.json", uri_params="bot.consumers.fail"),
    "a feed can't be set up": feed("out.json", "jsno"),
    "a handler fails to flush": later("FlushesOnClose"),
    "a handler fails as the engine stops": later("FlushesLast"),
}


def test_a_change_that_did_not_get_through_is_emitted_again(project, shop):
    project.module("consumers", CONSUMERS)
    project.settings["HISTORY_EMIT"] = "changed"
    project.crawl("shop")
    shop["A1"].price = "18.00"
    for fault, settings in FAULTS.items():
        result = project.crawl("shop", errors=True, settings=settings)
        assert result.stats["history/items_unchanged"] == 11, fault
        assert "emit this one's items again" in result.log, fault
    assert skus(project.crawl("shop")) == ["A1"]


def test_a_feed_that_failed_before_the_setting_was_on_counts_too(project, shop):
    project.module("consumers", CONSUMERS)
    project.crawl("shop")
    shop["A1"].price = "18.00"
    assert "items again" not in project.crawl("shop", errors=True, settings=feed("full://x")).log
    assert skus(project.crawl("shop", settings={"HISTORY_EMIT": "changed"})) == ["A1"]


@pytest.mark.core
def test_batches_filters_and_a_later_pipelines_drops_are_deliveries(project, shop):
    project.module("consumers", CONSUMERS)
    project.settings |= {"HISTORY_EMIT": "changed"} | later("Picky")
    project.settings["FEEDS"] = {
        "out-%(batch_id)d.json": {"format": "json", "batch_item_count": 11},
        "none.csv": {"format": "csv", "item_classes": ["scrapy.Request"], "store_empty": False},
    }
    assert len(project.crawl("shop").items) == 11
    assert project.crawl("shop").stats["history/items_unchanged"] == 12


DIE = "import os\nclass Die:\n    def process_item(self, item): os.kill(os.getpid(), 9)"


def lock(project, name):
    db = sqlite3.connect(Path(project.store, name), isolation_level=None)
    db.execute("BEGIN IMMEDIATE")
    return closing(db)


@pytest.mark.parametrize("trouble", ["history.sqlite", "bodies.sqlite", "kill"])
def test_a_value_that_went_out_unrecorded_is_put_right(project, shop, site, trouble):
    project.settings |= {"HISTORY_EMIT": "changed", "HISTORY_LOCK_TIMEOUT": "0.1s"}
    project.crawl("shop")
    shop["A1"].price = "5.00"
    if trouble == "kill":
        project.module("consumers", DIE)
        assert project.crawl("shop", errors=True, settings=later("Die")).exit_code == -9
    else:
        with lock(project, trouble):
            assert prices(project.crawl("shop", errors=True))["A1"] == "5.00"
    shop["A1"].price = "20.00"
    assert prices(project.crawl("shop"))["A1"] == "20.00"
    assert project.crawl("shop").items == []


def test_a_kill_beside_a_longer_crawl_is_not_forgotten(project, shop, site):
    project.settings["HISTORY_EMIT"] = "changed"
    project.module("consumers", DIE)
    project.crawl("shop")
    gate = site.hold("/product/B6")
    long = project.start("shop", 2)
    gate.wait(long)
    wait_until(lambda: len(ask(project.store, "SELECT 1 FROM observations WHERE snapshot = 2")) == 11, "A1")
    shop["A1"].price = "5.00"
    project.crawl("shop", 2.01, args={"category": "tools"}, errors=True, settings=later("Die"))
    project.crawl("shop", 2.02, args={"category": "none"}, errors=True)
    gate.release()
    long.wait()
    shop["A1"].price = "20.00"
    assert prices(project.crawl("shop", 3))["A1"] == "20.00"


def test_a_field_that_becomes_tracked_is_emitted_after_a_rebuild(project, shop):
    project.settings["HISTORY_EMIT"] = "changed"
    project.crawl("shop")
    shop["A1"].title = "New"
    assert project.crawl("shop").items == []
    project.settings["HISTORY_FIELDS"] = {"title": "tracked"}
    project.history("rebuild")
    assert "New" in [item["title"] for item in project.crawl("shop").items]
    assert project.crawl("shop").items == []


def test_a_crawl_that_can_leave_no_trace_emits_nothing(project, shop, postgres_url):
    def alter(change):
        for table in ("runs", "meta"):
            ask(postgres_url, f"ALTER TABLE {table} {change}")

    project.store = postgres_url
    project.settings["HISTORY_EMIT"] = "changed"
    project.crawl("shop")
    shop["A1"].price = "5.00"
    alter("ADD CONSTRAINT no_room CHECK (false) NOT VALID")
    stopped = project.crawl("shop", errors=True)
    assert (stopped.items, stopped.stats["finish_reason"]) == ([], "history_store_failed")
    alter("DROP CONSTRAINT no_room")
    assert prices(project.crawl("shop")) == {"A1": "5.00"}


TWICE = """
import scrapy

class Twice(scrapy.Spider):
    name = "twice"
    custom_settings = {"HISTORY_FIELDS": {"sku": "key"}, "CONCURRENT_ITEMS": 1}

    async def start(self):
        yield scrapy.Request(self.settings["URL"])

    def parse(self, response):
        yield from ({"sku": "A1", "price": price} for price in response.text.split())
"""


@pytest.mark.parametrize("last", ["10", "5"])
def test_an_item_that_went_out_with_two_values_is_emitted_once_it_has_one(project, site, last):
    project.spider(TWICE)
    project.settings |= {"HISTORY_EMIT": "changed", "URL": site.url("/")}
    site["/"] = "10 5"
    project.crawl("twice")
    site["/"] = last
    assert prices(project.crawl("twice")) == {"A1": last}
    assert project.crawl("twice").items == []


def test_a_whole_record_that_comes_back_is_emitted(project, site):
    project.spider(TWICE.replace('"sku": "key"', '"*": "key"'))
    project.settings |= {"HISTORY_EMIT": "changed", "URL": site.url("/")}
    emitted = []
    for site["/"] in ("10 7", "5 7", "10 7", "10 7"):
        emitted.append([item["price"] for item in project.crawl("twice").items])
    assert emitted == [["10", "7"], ["5"], ["10"], []]


def test_an_undeclared_spider_emits_no_unchanged_item(project, site):
    project.spider(TWICE.replace('"HISTORY_FIELDS": {"sku": "key"}, ', "").replace('"A1"', '"A" + price'))
    project.settings |= {"HISTORY_EMIT": "changed", "URL": site.url("/")}
    site["/"] = " ".join(map(str, range(30)))
    assert [len(project.crawl("twice").items) for _ in range(3)] == [30, 0, 0]


def test_a_wrong_emit_setting_stops_the_crawl(project, shop, site):
    result = project.crawl("shop", errors=True, settings={"HISTORY_EMIT": "new"})
    assert 'Set it to "all" or "changed"' in result.log and site.requests == []
