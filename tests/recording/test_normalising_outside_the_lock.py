"""However slow a project's normaliser is, other crawls can write to the store meanwhile."""

import pytest

from tests.support.story import current, news

# At each call it takes the write lock through a connection of its own, and notes how that went.
NORMALISER = """
from contextlib import closing

from scrapy_history.errors import StoreError
from scrapy_history.store.store import Store


def upper(value):
    with open("calls.txt", "a+") as calls:
        calls.seek(0)
        if "locked" not in calls.read():
            try:
                with closing(Store({address!r}, timeout=5)) as store, store.db.write():
                    print("free", file=calls)
            except StoreError:
                print("locked", file=calls)
    return value.upper()
"""


@pytest.fixture
def calls(project, shop, store_address):
    project.module("cleaning", NORMALISER.format(address=store_address))
    project.edit("bot/items.py", "import scrapy\n", "import scrapy\nfrom bot.cleaning import upper\n")
    return lambda: (project.path / "calls.txt").read_text().split()


def declare_the_normaliser(project):
    project.edit("bot/items.py", "title = scrapy.Field()", "title = history.tracked(upper)")


def test_while_recording(project, shop, calls):
    declare_the_normaliser(project)
    project.crawl("shop")
    shop["A1"].title = "product a1"
    shop["A2"].title = "Another"
    project.crawl("shop")
    assert set(calls()) == {"free"}
    assert news(project) == [("changed", "A2", 2)]


def test_while_rereading_under_a_guessed_key(project, calls):
    declare_the_normaliser(project)
    project.edit("bot/items.py", "sku = history.key()", "sku = scrapy.Field()")
    project.crawl("shop")
    assert set(calls()) == {"free"}
    assert len(current(project)) == 12


def test_while_rereading_under_new_declarations(project, shop, calls):
    project.crawl("shop")
    shop["A1"].title = "product a1"
    shop["A2"].title = "Another"
    project.crawl("shop")
    declare_the_normaliser(project)
    project.history("rebuild")
    assert calls() == ["free"] * 14  # once for each distinct record
    assert news(project) == [("changed", "A2", 2)]
