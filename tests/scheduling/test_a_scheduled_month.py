import pytest

from benchmarks.schedule_simulation import SITEMAPS, simulate
from example_project.shop.catalogue import time_of as shop_time
from scrapy_history.rules.schedule.policies import Freshness
from scrapy_history.rules.schedule.scheduler import Scheduler
from scrapy_history.rules.times import to_micros
from tests.support.project import day_of, time_of
from tests.support.scheduling import ask

DAYS = range(1, 31)


def test_a_month_of_the_example_shop_agrees_with_the_simulation(project, example_shop):
    project.settings |= {
        "HISTORY_SCHEDULE": "freshness",
        "HISTORY_FEEDS": [f"{example_shop.url}/sitemap.xml"],
    }
    catalogue = example_shop.catalogue
    steady = {sku for sku in catalogue.offers(1) if all(sku in catalogue.offers(day) for day in DAYS)}
    pages, asked, right = example_shop.pages.__class__, [], 0

    class Watched(pages):
        def get(self, path):
            asked.append(path.rpartition("/")[2])
            return super().get(path)

    for day in DAYS:
        example_shop.pages = Watched(catalogue, day, example_shop.url)
        crawl = project.crawl("products", day)
        offers = catalogue.offers(day)
        assert sorted(item["sku"] for item in crawl.items) == sorted(offers)
        assert crawl.stats["history/verdict"] == "complete"
        right += all(
            (i["price"], i["stock"]) == (offers[i["sku"]].price, offers[i["sku"]].stock) for i in crawl.items
        )
    assert right == len(DAYS)

    change_days = catalogue.change_days(DAYS[-1])
    changes = {
        f"{example_shop.url}/product/{sku}": [to_micros(shop_time(day)) for day in change_days[sku]]
        for sku in sorted(steady)
    }
    runs = [to_micros(time_of(day)) for day in DAYS]
    simulated = simulate(changes, runs, Scheduler(Freshness()), sitemap=SITEMAPS["honest"])
    requests = sum(name in steady for name in asked)
    assert requests == pytest.approx(sum(map(len, simulated.fetched)), rel=0.1)
    assert requests < 0.25 * len(steady) * len(DAYS)

    history = ask(project, "changes")
    assert sum(event.kind == "changed" and event.key in steady for event in history) == simulated.caught
    first_days = {event.key: day_of(event.at) for event in history if event.kind == "new"}
    assert first_days == {sku: days[0] for sku, days in change_days.items()}
    removals = [event for event in history if event.kind == "removed"]
    assert removals
    assert not [event for event in removals if event.key in catalogue.offers(day_of(event.at))]
    assert [(host.feed, host.signal) for host in ask(project, "hosts")] == [("trusted", "feed")]
