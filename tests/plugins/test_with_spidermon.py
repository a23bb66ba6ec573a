"""Crawls with Spidermon's item validation, monitors and actions."""

import json

import pytest

from tests.support.plugins import Bookshop, backfill, fix_parser, live_through_a_parser_fix, logged, need

MONITORS = """
from spidermon import MonitorSuite
from spidermon.contrib.scrapy.monitors import ErrorCountMonitor, ItemCountMonitor, ItemValidationMonitor
from spidermon.core.actions import Action


class Note(Action):
    def run_action(self):
        with open("actions.txt", "a") as file:
            print("passed" if self.result.wasSuccessful() else "failed", file=file)


class AtClose(MonitorSuite):
    monitors = [ErrorCountMonitor, ItemCountMonitor, ItemValidationMonitor]
    monitors_finished_actions = [Note]
"""
SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"url": {"type": "string", "format": "url"}, "price": {"type": "string", "pattern": "^£"}},
    "required": ["url", "price"],
}


@pytest.fixture
def shop(project, site):
    need("spidermon", "jsonschema")
    project.module("monitors", MONITORS)
    project.add_settings("import warnings; warnings.filterwarnings('ignore', module='spidermon')")
    project.write("book.json", json.dumps(SCHEMA))
    project.settings |= {
        "SPIDERMON_ENABLED": True,
        "EXTENSIONS": {"spidermon.contrib.scrapy.extensions.Spidermon": 500},
        "ITEM_PIPELINES": {"spidermon.contrib.scrapy.pipelines.ItemValidationPipeline": 800},
        "SPIDERMON_VALIDATION_SCHEMAS": ["book.json"],
        "SPIDERMON_SPIDER_CLOSE_MONITORS": ["bot.monitors.AtClose"],
        "SPIDERMON_MIN_ITEMS": 3,
        "SPIDERMON_MAX_ERRORS": 0,
        "SPIDERMON_MAX_ITEM_VALIDATION_ERRORS": 0,
    }
    return Bookshop(site, project)


def actions(project):
    return (project.path / "actions.txt").read_text().split()


def test_monitors_pass_on_every_crawl_and_a_backfill_fires_no_action(project, shop):
    live_through_a_parser_fix(project, shop, revalidates=True)

    assert actions(project) == ["passed"] * 5


def test_a_backfill_validates_as_a_crawl_does(project, shop):
    project.settings["SPIDERMON_VALIDATION_DROP_ITEMS_WITH_ERRORS"] = True
    shop.prices[1] = "Ask us"
    fix_parser(project)
    assert len(project.crawl("books", errors=True).items) == 2

    [run] = backfill(project, "--force")

    assert (run["result"], run["items_added"]) == ("backfilled", 0)
    assert logged(project) == {shop.url(2): ["£12.00"], shop.url(3): ["£13.00"]}
    assert actions(project) == ["failed"]
