"""Two scrapy-redis workers share a crawl of a million pages on PostgreSQL, and the next day's."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import redis

from benchmarks.made_up_site import HOSTS, LISTED, QUEUE, has_changed, is_gone, listings
from benchmarks.measure import MB, ROOT, Bench, Figure, Sample, history, python, ratio
from scrapy_history.store.bodies import body_tables
from tests.support.servers import Postgres, Redis

_SIZES = (
    "SELECT relname, pg_total_relation_size(oid) FROM pg_class "
    "WHERE relkind = 'r' AND relnamespace = 'scrapy_history'::regnamespace"
)


def _night(bench: Bench, queue: Redis, products: int, day: int, store: str | None) -> Sample:
    """With no store, bare Scrapy. CPU is both workers', and memory the larger one's."""
    with redis.Redis.from_url(queue.url()) as server:
        server.rpush(QUEUE, *listings(products))
    settings = {
        "SPIDER_MODULES": "benchmarks.made_up_site",
        "DOWNLOAD_HANDLERS": json.dumps({"http": "benchmarks.made_up_site.Shops", "https": None}),
        "SHOPS_DAY": day,
        "REDIS_URL": queue.url(),
        "ADDONS": json.dumps({"scrapy_history.Addon": 0} if store else {}),
        "HISTORY_STORE": store or "",
        "HISTORY_RUN_ID": f"day-{day}",
        "HISTORY_SCOPE": "*",
        "HISTORY_FIELDS": json.dumps({"sku": "key", "price": "tracked:price", "stock": "tracked"}),
        "LOG_LEVEL": "INFO",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }
    (bench.folder / "empty_settings.py").touch()

    def work(name: str) -> dict:
        report = bench.folder / f"{name}.json"
        sample = python(
            *("-m", "scrapy", "crawl", "worker", "-a", f"report={report}"),
            *(f"--set={name}={value}" for name, value in settings.items()),
            cwd=bench.folder,
            env={"PYTHONPATH": f"{bench.folder}:{ROOT}", "SCRAPY_SETTINGS_MODULE": "empty_settings"},
        )
        return sample | json.loads(report.read_text())

    with ThreadPoolExecutor() as pool:
        workers = list(pool.map(work, "ab"))
    items = sum(worker["items"] for worker in workers)
    if items != sum(not is_gone(number, day) for number in range(products)):
        raise SystemExit(f"The workers scraped {items:,} of {products:,} products.")
    progress = max(workers, key=lambda worker: worker["items"])["progress"]
    fifth = len(progress) // 5
    return {
        "cpu": sum(worker["cpu"] for worker in workers),
        "memory": max(worker["memory"] for worker in workers),
        "slowing": _pace(progress[-fifth:]) / _pace(progress[:fifth]),
    }


def _pace(progress: list[tuple[int, float]]) -> float:
    (first, began), (last, ended) = progress[0], progress[-1]
    return (ended - began) / max(1, last - first)


def _server_cpu(postgres: Postgres) -> float:
    """Of all its processes, and of those that have ended."""
    time.sleep(1)  # so that none is ending just now
    parent = str(postgres.process.pid)
    pids = [parent, *subprocess.check_output(["pgrep", "-P", parent], text=True).split()]
    ticks = (Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[11:15] for pid in pids)
    return sum(int(each) for four in ticks for each in four) / os.sysconf("SC_CLK_TCK")


def _sizes(store: str) -> dict[str, int]:
    with psycopg.connect(store) as connection:
        tables = dict(connection.execute(_SIZES).fetchall())
    bodies = sum(size for name, size in tables.items() if name in body_tables.metadata.tables)
    return {"rows": sum(tables.values()) - bodies, "bodies": bodies}


def _check(store: str, products: int, day: int) -> None:
    with psycopg.connect(store, options="-c search_path=scrapy_history") as connection:
        verdicts = connection.execute("SELECT verdict FROM snapshots").fetchall()
        [(versions,)] = connection.execute("SELECT COUNT(*) FROM versions")
    wanted = products + sum(has_changed(number, day) for number in range(products))
    if verdicts != [("complete",)] * day or versions != wanted:
        raise SystemExit(f"Day {day} left {verdicts} and {versions:,} versions, not {wanted:,}.")


def two_days(bench: Bench) -> Iterator[Figure]:
    step = HOSTS * LISTED
    products = max(10, bench.size(1_000_000) // step) * step
    # Bare Scrapy's cost for a page doesn't grow, so it crawls fewer.
    fewer = min(products, 50_000)
    with Redis() as queue, Postgres(fsync="on") as postgres:
        bare = _night(bench, queue, fewer, 1, None)
        bare["cpu"] *= products / fewer
        store = postgres.create_database()
        sizes = {"rows": 0, "bodies": 0}
        for day in (1, 2):
            name, began = f"{products:,} pages, day {day}", _server_cpu(postgres)
            workers = _night(bench, queue, products, day, store)
            yield ratio(f"{name}: workers' CPU, beside bare Scrapy", workers, bare, "cpu")
            yield ratio(f"{name}: a worker's memory", workers, bare, "memory")
            yield Figure(f"{name}: CPU, last fifth beside first", workers["slowing"], 1.2)
            crawled = _server_cpu(postgres)
            yield Figure(f"{name}: PostgreSQL's CPU in the crawl", crawled - began, unit="s")
            finish = history("finish", f"day-{day}", "--store", store)
            yield Figure(f"{name}: CPU of finish", finish["cpu"], unit="s")
            yield Figure(f"{name}: memory of finish", finish["memory"] / MB, unit="MB")
            yield Figure(f"{name}: PostgreSQL's CPU in finish", _server_cpu(postgres) - crawled, unit="s")
            _check(store, products, day)
            before, sizes = sizes, _sizes(store)
            for part, size in sizes.items():
                yield Figure(f"{name}: {part} added", (size - before[part]) / MB, unit="MB")
