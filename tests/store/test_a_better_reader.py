"""Prices and dates that release 0.1.0 left unread or misread, and that are read better now, are no news.

Run as a module on that release's code, this adds its stores to tests/stores/.
"""

import csv
import json

import pytest

from scrapy_history import History
from tests.store.test_released_stores import add_store
from tests.support.released import unpack_store
from tests.support.servers import Postgres
from tests.support.sql import ask

SPIDER = """
import scrapy
import scrapy_history as history

class Offer(scrapy.Item):
    history_dataset = "offers"
    sku = history.key()
    price = history.tracked("price")
    listed = history.tracked("date")
    viewers = history.overwritten()

class Slot(scrapy.Item):
    history_dataset = "slots"
    price = history.key("price")
    listed = history.key("date")
    viewers = history.overwritten()

class Offers(scrapy.Spider):
    name = "offers"

    async def start(self):
        yield scrapy.Request(self.settings["SHOP_URL"] + self.name)

    def parse(self, response):
        for row in response.json():
            yield Offer(row)
            if row["sku"] not in ("cut", "respelled"):
                yield Slot(price=row["price"], listed=row["listed"], viewers=row["viewers"])
"""
READ = {"price": "tracked:price", "listed": "tracked:datetime", "viewers": "overwritten"}
IMPORTS = {
    "listed": {"sku": "key", **READ},
    "keyed": {"price": "key:price", "listed": "key:datetime", "viewers": "overwritten"},
    "whole": {"*": "key", **READ, "viewers": "ignored"},
}
PRICES = {
    "plain": "5,50 €",
    "from": "From $90",
    "taxed": "790,00 € HT",
    "dotted": "1.450 €",
    "dashed": "- $44.99",
    "untouched": "1 890 Р",
    "respelled": "US $20",
    "cut": "ab 40 €",
    "litre": "R$ 5,899",
    "dinars": "25.000 IQD",
    "rupees": "₹.499",
    "feet": "6 ft",
}
DATES = {"litre": "18.05.2024 19:30-22:00", "dinars": "15/05/2567", "rupees": "2024-05-15 14:30 EDT -0400"}
NEWS = {"respelled": "From $20.00", "cut": "ab 30 €"}


def rows(day, **prices):
    """A new count of viewers makes a new record of an unchanged item."""
    return [
        {
            "sku": sku,
            "price": price,
            "listed": DATES.get(sku, f"{n} ноября 2021"),
            "viewers": day * (sku != "untouched"),
        }
        for n, (sku, price) in enumerate((PRICES | prices).items(), 1)
    ]


def crawl(project, site, day, **prices):
    project.spider(SPIDER)
    project.settings |= {"SHOP_URL": site.url(), "HISTORY_SCOPE": "*"}
    site["/offers"] = rows(day, **prices)
    return project.crawl("offers", day)


def import_table(store, folder, dataset, day, fields=None, **prices):
    file = folder / f"{dataset}-{day}.csv"
    with file.open("w", encoding="utf-8", newline="") as out:
        table = csv.DictWriter(out, ["sku", "price", "listed", "viewers"])
        table.writeheader()
        table.writerows(rows(day, **prices))
    with History.open(store) as history:
        history.import_files([file], dataset=dataset, at=f"2025-03-0{day}", fields=fields or IMPORTS[dataset])


def events(store):
    with History.open(store) as history:
        assert {check.result for check in history.verify()} == {"passed"}
        return [(each.dataset, each.key, each.kind) for each in history.changes()]


@pytest.fixture
def released(store_address, tmp_path):
    unpack_store("format-1-spellings", store_address, tmp_path / "dump")
    return store_address


def test_crawls_after_an_upgrade_tell_only_real_changes(project, site, released):
    project.store, before, digests = released, events(released), []
    site["/hook"] = lambda request: digests.append(json.loads(request.body)) or "thanks"
    project.settings |= {"HISTORY_ALERT_WEBHOOK": site.url("/hook")}
    project.settings["HISTORY_ALERTS"] = ["new", "changed", "removed", "price fell by 20%"]

    crawl(project, site, 3)
    assert (events(released), digests) == (before, [])
    with History.open(released) as history:
        [report] = history.report(max(run.id for run in history.runs()), dataset="offers")
    assert report.unreadable == {"price": 2, "listed": 1}  # the untouched item is no longer among them

    crawl(project, site, 4, **NEWS)
    assert events(released) == [*before, ("offers", "cut", "changed")]
    [event] = [event for digest in digests for event in digest["events"]]
    assert (event["rules"], event["fields"]["price"]["percent"]) == (["changed", "price fell by 20%"], -25)


def test_imports_after_an_upgrade_open_only_real_changes(released, tmp_path):
    before = events(released)
    for dataset in IMPORTS:
        import_table(released, tmp_path, dataset, 3)
    assert events(released) == before

    options = {"price": "tracked:price:decimal_mark=,", "listed": "tracked:datetime:day_first=true"}
    import_table(released, tmp_path, "listed", 4, IMPORTS["listed"] | options)
    assert events(released) == before

    import_table(released, tmp_path, "listed", 5, IMPORTS["listed"] | options, **NEWS)
    assert events(released) == [*before, ("listed", "cut", "changed")]


def test_exports_read_afresh_and_views_show_what_was_stored(released, tmp_path):
    with History.open(released) as history:
        history.export(tmp_path / "out.jsonl", dataset="offers")
    found = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    assert [(row["price"], row["listed"]) for row in found if row["sku"] == "from"] == [(90, "2021-11-02")]
    sql = "SELECT price, listed FROM offers__current WHERE key IN ('from', 'plain') ORDER BY key"
    assert ask(released, sql) == [(None, None), (5.5, None)]

    before = events(released)
    with History.open(released) as history:
        history.rebuild()
    assert events(released) == before
    assert ask(released, sql) == [(90, "2021-11-02"), (5.5, "2021-11-01")]


def two_nights(project, shop):
    for day in (1, 2):
        crawl(project, shop.site, day)
        for dataset in IMPORTS:
            import_table(project.store, project.path, dataset, day)


if __name__ == "__main__":
    with Postgres() as server:
        add_store("format-1-spellings", two_nights)
        add_store("format-1-spellings-postgresql", two_nights, server.create_database())
