"""A request that a pipeline starts carries that item's context on to the items of its response."""

import pytest

from tests.support.story import current

pytestmark = pytest.mark.core

SPIDER = """
import scrapy


class Chain(scrapy.Spider):
    name = "chain"

    async def start(self):
        yield scrapy.Request(self.settings["URL"] + "1")

    def parse(self, response):
        yield {"id": response.url[-1], "price": response.text}
"""
PIPELINE = """
import asyncio

import scrapy


class Follow:
    @classmethod
    def from_crawler(cls, crawler):
        cls.crawler = crawler
        return cls()

    async def process_item(self, item):
        if item["id"] == "1":
            await asyncio.sleep(0.05)  # until the engine has nothing else to do
            self.crawler.engine.crawl(scrapy.Request(self.crawler.settings["URL"] + "2"))
            await asyncio.sleep(0.05)
        return item
"""


@pytest.fixture
def chain(project, site):
    site.update({"/1": "10", "/2": "20"})
    project.spider(SPIDER)
    project.module("pipelines", PIPELINE)
    project.settings |= {"URL": site.url("/"), "HISTORY_FIELDS": {"id": "key", "price": "tracked"}}


def test_a_pipeline_that_alters_nothing_is_not_blamed_for_the_next_items_values(project, chain):
    project.settings["ITEM_PIPELINES"] = {"bot.pipelines.Follow": 300}
    project.crawl("chain")
    assert set(current(project)) == {"1", "2"}
    result = project.command("backfill", "chain", "--force")
    assert result.exit_code == 0 and "Follow is left out" in result.stderr, result.stderr


def test_an_item_that_is_held_back_does_not_count_as_delivered(project, site, chain):
    pipelines = {"scrapy_history.pipelines.HistoryPipeline": 950, "bot.pipelines.Follow": 960}
    project.settings |= {"ITEM_PIPELINES": pipelines, "HISTORY_EMIT": "changed"}
    project.crawl("chain")
    site["/1"] = "11"
    result = project.crawl("chain")
    assert [item["id"] for item in result.items] == ["1"]
    assert not [warning for warning in result.warnings if "again" in warning]
