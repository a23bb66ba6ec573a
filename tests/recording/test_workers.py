"""Many processes on one store: scrapy-redis workers that share a run, and jobs side by side."""

import threading

import pytest
import redis

from scrapy_history import History
from tests.support.project import day_of
from tests.support.story import current, news, reasons, verdicts, versions
from tests.support.waiting import wait_until

WORKER = """
from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from bot.spiders import shop


class Worker(shop.ShopSpider):
    name = "worker"

    async def start(self):
        self.crawler.signals.connect(self.stay, signals.spider_idle)
        self.crawler.engine._slot.heartbeat.interval = 0.1  # how often an idle worker looks at the queue
        self.logger.info("Worker ready")
        for request in ():
            yield request

    def stay(self):
        server = self.crawler.engine._slot.scheduler.server
        if url := server.lpop("start"):
            self.crawler.engine.crawl(shop.scrapy.Request(url.decode()))
        if not server.exists("done"):
            raise DontCloseSpider
"""


@pytest.fixture
def fleet(project, shop, site, redis_url, store_address):
    project.spider(WORKER, "worker")
    server = redis.Redis.from_url(redis_url)
    settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": redis_url,
        "HISTORY_SCOPE": "*",
        "HISTORY_DATASET": "fleet",
        "CONCURRENT_REQUESTS": 1,
        "DOWNLOAD_DELAY": 0.1,
    }

    def night(day, kill=False):
        """Returns how many items each worker that lived has scraped."""
        server.flushall()
        site.take_requests()
        workers = [
            project.start("worker", day, settings=settings | {"HISTORY_RUN_ID": f"n{day}"}) for _ in "abc"
        ]
        for worker in workers:
            worker.wait_for_log("Worker ready")
        assert project.command("finish", f"n{day}").exit_code == 2
        if kill:
            workers.pop().kill()
        server.lpush("start", site.url("/"))
        wait_until(lambda: sum("/product/" in r.path for r in site.requests) == len(shop), "every product")
        server.set("done", 1)
        results = [worker.wait(errors=True) for worker in workers]
        # scrapy-redis earns deprecation warnings of its own.
        assert not [line for result in results for line in result.errors if "Deprecat" not in line]
        project.command("finish", f"n{day}")
        return [len(result.items) for result in results]

    yield night
    server.close()


def test_three_workers_give_the_same_history_as_one_process(project, shop, fleet):
    shares = []
    for day in (1, 2, 3):
        shares.append(fleet(day))
        project.crawl("shop", day, settings={"HISTORY_DATASET": "alone"})
        shop["A1"].price = f"{day}.00"
        shop.pop("B2", None)

    assert max(sum(map(bool, share)) for share in shares) > 1
    assert verdicts(project) == ["complete"] * 6
    assert news(project, dataset="fleet") == [
        ("changed", "A1", 2),
        ("changed", "A1", 3),
        ("removed", "B2", 2),
    ]
    for sku in [*shop, "B2"]:
        assert versions(project, sku, dataset="fleet") == versions(project, sku, dataset="alone")

    del shop["B3"]
    fleet(4, kill=True)
    assert (verdicts(project)[-1], reasons(project)) == ("partial", "a worker died")
    late = project.crawl("worker", settings={"HISTORY_RUN_ID": "n4", "HISTORY_SCOPE": "*"}, errors=True)
    assert (late.exit_code, "has been finished" in late.log) == (1, True)


def test_eight_jobs_race_to_create_a_store_and_share_it_with_a_reader(project, shop, store_address):
    for number in range(40):
        shop.add(f"C{number}", "garden")
    shop.page_size = 20

    def eight_jobs(day):
        jobs = [project.start("shop", day) for _ in range(8)]
        return [len(job.wait().items) for job in jobs]

    assert eight_jobs(1) == [52] * 8
    shop["A1"].price = "18.00"
    del shop["A2"]
    done, counts = threading.Event(), []

    def read():
        with History.open(project.store) as history:
            while not done.wait(0.02):
                counts.append(len(list(history.current())))
        counts.append("ended well")

    reader = threading.Thread(target=read)
    reader.start()
    try:
        assert eight_jobs(2) == [51] * 8
    finally:
        done.set()
        reader.join()

    assert (set(counts[:-1]) <= {51, 52}, counts[-1]) == (True, "ended well")
    assert verdicts(project) == ["complete"] * 16
    assert versions(project, "A1") == [("new", 1, 2), ("changed", 2, None)]
    assert project.command("verify").exit_code == 0


def test_a_long_crawl_applies_its_values_as_it_goes_and_its_absences_at_its_end(
    project, shop, site, store_address
):
    project.settings |= {"HISTORY_REMOVE_AFTER": 1, "HISTORY_SETTLE_EVERY": "0.2s"}
    project.crawl("shop", 1)
    shop["A1"].price = "18.00"
    del shop["A6"]
    gate = site.hold("/product/B6")
    running = project.start("shop", 2)

    wait_until(lambda: news(project), "the first values to be applied")
    assert news(project) == [("changed", "A1", 2)]
    assert (verdicts(project), day_of(current(project)["A6"].missing_since)) == (["complete", None], None)
    gate.release()
    running.wait()
    assert news(project) == [("changed", "A1", 2), ("removed", "A6", 2)]


def test_finish_archives_and_prunes_as_the_workers_were_told_to(project, shop, store_address, tmp_path):
    told = {
        "HISTORY_ARCHIVE_UNSEEN_FOR": "5d",
        "HISTORY_PRUNE_SNAPSHOTS_AFTER": "5d",
        "HISTORY_REMOVE_AFTER": 5,
    }
    told |= {"HISTORY_COLD_AFTER": "5d", "HISTORY_COLD_STORE": str(tmp_path), "HISTORY_SCOPE": "*"}
    project.crawl("shop", 1, settings=told | {"HISTORY_RUN_ID": "n1"})
    done = project.command("finish", "n1", day=1.1)
    assert (done.exit_code, verdicts(project)) == (1, ["complete"])
    assert "Give `finish` their HISTORY_COLD_STORE" in done.log

    del shop["A1"]
    project.crawl("shop", 9, settings=told | {"HISTORY_RUN_ID": "n9"})
    assert project.history("archived") == []
    done = project.command("finish", "n9", day=9.1)
    assert done.exit_code == 1
    assert [row["key"] for row in project.history("archived")] == ["A1"]
    assert "archived 1 items of shop" in done.stdout and "Pruned 1 snapshots of shop" in done.stdout
    done = project.command("finish", "n9", day=9.2, settings={"HISTORY_COLD_STORE": str(tmp_path)})
    assert (done.exit_code, "bodies to the cold store" in done.stdout) == (0, True)

    project.crawl("shop", 20, settings={"HISTORY_SCOPE": "*", "HISTORY_RUN_ID": "n20"})
    done = project.command("finish", "n9", day=20.1)
    assert (done.exit_code, "History:" in done.stdout) == (0, False)
