"""The example project as an egg on a real scrapyd."""

import shutil

from scrapy_history import History
from tests.support.example import EXAMPLE_PROJECT
from tests.support.scrapyd import Scrapyd
from tests.support.waiting import wait_until


def test_history_is_right_through_redeploys_parallel_jobs_and_a_cancel(example_shop, store_address, tmp_path):
    source = shutil.copytree(EXAMPLE_PROJECT, tmp_path / "source", ignore=shutil.ignore_patterns(".*"))
    settings = {"SHOP_URL": example_shop.url}
    with Scrapyd() as scrapyd:
        if "://" in store_address:
            store = settings["HISTORY_STORE"] = store_address
        else:
            store = scrapyd.directory / "data" / "scrapy_history" / "pricewatch"

        def crawl(day):
            example_shop.show(day)
            scrapyd.wait(job := scrapyd.schedule("products", settings))
            return job

        scrapyd.deploy(source, "r1")
        jobs = [crawl(1), crawl(2)]
        with open(source / "pricewatch" / "parsing.py", "a") as parser:
            parser.write("\n# Only a comment.\n")
        scrapyd.deploy(source, "r2")
        example_shop.show(3)
        slow = scrapyd.schedule("products", settings | {"DOWNLOAD_DELAY": 0.5, "CONCURRENT_REQUESTS": 1})
        wait_until(lambda: "History: run" in scrapyd.log(slow), "the slow job to begin")
        jobs += [slow, crawl(3)]
        scrapyd.cancel(slow)
        scrapyd.wait(slow)

        with History.open(store) as history:
            runs = list(history.runs())
            assert [run.verdict for run in runs] == ["complete", "complete", "partial", "complete"]
            assert [(run.job_id, run.scraper) for run in runs] == list(
                zip(jobs, ["r1", "r1", "r2", "r2"], strict=True)
            )
            assert len({run.extractor for run in runs}) == 1
            prices = {item.key: item.values["price"] for item in history.current() if not item.missing_since}
            assert prices == {sku: offer.price for sku, offer in example_shop.catalogue.offers(3).items()}
            assert {change.kind for change in history.changes()} <= {"new", "changed", "removed"}
