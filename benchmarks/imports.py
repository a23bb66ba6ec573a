"""Importing, beside dlt's scd2 and beside ourselves at other sizes and ages."""

import json
import os
import random
import shutil
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

from benchmarks.crawls import fresh
from benchmarks.measure import MB, Bench, Figure, Sample, history, in_turns, python, ratio, size_on_disk
from tests.support.servers import Postgres

_OPTIONS = ("--dataset", "products", "--field", "sku=key")
_DAY_BY_DAY = """
import json, sys
from scrapy_history.cli.main import main

sys.exit(any(main(["import", file, *json.loads(sys.argv[1])]) for file in sys.argv[2:]))
"""
_DLT = """
import json, sys, dlt

@dlt.resource(write_disposition={"disposition": "merge", "strategy": "scd2"})
def products():
    with open(sys.argv[1]) as lines:
        while batch := lines.readlines(1_000_000):
            yield [json.loads(line) for line in batch]

duckdb = dlt.destinations.duckdb(sys.argv[2] + "/history.duckdb")
pipeline = dlt.pipeline("bench", pipelines_dir=sys.argv[2], destination=duckdb)
pipeline.run(products(), loader_file_format="jsonl")
"""


def daily_files(folder: Path, size: int, turnover: int = 0) -> Iterator[Path]:
    """Six-field records. Each day another 5% get a new price, and the oldest `turnover` give way to new."""
    chance = random.Random(0)
    cents = [chance.randrange(100, 50_000) for _ in range(size)]
    for day in range(1000):
        file = folder / f"products-{size}_{date(2025, 1, 1) + timedelta(day)}.jsonl"
        with file.open("w") as lines:
            for n, price in enumerate(cents, day * turnover):
                record = {"sku": f"P{n:07}", "title": f"Product number {n}", "price": price / 100}
                record |= {
                    "in_stock": n % 9 > 0,
                    "brand": f"Brand {n % 200}",
                    "url": f"https://example.com/p/{n}",
                }
                print(json.dumps(record), file=lines)
        yield file
        for n in chance.sample(range(size), size // 20):
            cents[n] += 1
        cents = cents[turnover:] + [chance.randrange(100, 50_000) for _ in range(turnover)]


def ours(file: Path, store: object) -> Sample:
    return history("import", file, "--store", store, *_OPTIONS, cwd=file.parent)


def each_in_turn(files: Iterable[Path], store: object, folder: Path) -> None:
    """An import for each file, in one process."""
    options = json.dumps(["--store", str(store), *_OPTIONS])
    python("-c", _DAY_BY_DAY, options, *files, cwd=folder)


def verify(store: object, folder: Path) -> Sample:
    return history("verify", "--store", store, cwd=folder)


def onto(before: Path, file: Path) -> Sample:
    scratch = shutil.copytree(before, fresh(before.with_name("scratch")))
    os.sync()  # or the import's first commit would pay for writing the copy
    return ours(file, scratch)


def beside_dlt(bench: Bench) -> Iterator[Figure]:
    size, store, pipeline = bench.size(100_000), bench.folder / "store", bench.folder / "dlt"
    files, large_files = daily_files(bench.folder, size), daily_files(bench.folder, 10 * size)
    first, second = next(files), next(files)
    ours(first, store)

    def dlt() -> Sample:
        fresh(pipeline).mkdir()
        return [python("-c", _DLT, file, pipeline, cwd=bench.folder) for file in (first, second)][-1]

    with Postgres(fsync="on") as postgres:

        def on_postgres() -> Sample:
            url = postgres.create_database()
            return [ours(file, url) for file in (first, second)][-1]

        sides = {
            "first": lambda: ours(first, fresh(bench.folder / "first")),
            "ours": lambda: onto(store, second),
            "dlt": dlt,
            "postgres": on_postgres,
        }
        got = in_turns(bench.rounds, sides)
    yield ratio(f"{size:,} onto {size:,}: CPU, beside dlt", got["ours"], got["dlt"], "cpu", 0.5)
    yield ratio(f"{size:,} onto {size:,}: memory, beside dlt", got["ours"], got["dlt"], "memory", 1)
    yield ratio(f"the first {size:,}: CPU, beside the next", got["first"], got["ours"], "cpu", 2)
    yield ratio("the next on PostgreSQL: wall time, beside SQLite", got["postgres"], got["ours"], "wall", 2)

    large_first, large = (ours(next(large_files), bench.folder / "large") for _ in range(2))
    yield ratio(f"{10 * size:,}: CPU for each item", {"cpu": large["cpu"] / 10}, got["ours"], "cpu", 1.5)
    yield Figure(f"{10 * size:,}: memory", max(large["memory"], large_first["memory"]) / MB, 250, "MB")


def ageing(bench: Bench) -> Iterator[Figure]:
    size, young, old = bench.size(20_000), bench.folder / "young", bench.folder / "old"
    files = daily_files(bench.folder, size)
    ours(next(files), old)
    shutil.copytree(old, young)
    ours(second := next(files), old)
    for _ in range(97):
        ours(file := next(files), old)
        file.unlink()
    last = next(files)
    got = in_turns(2 * bench.rounds, {"2nd": lambda: onto(young, second), "100th": lambda: onto(old, last)})
    yield ratio(f"the 100th run of {size:,} items: CPU, beside the 2nd", got["100th"], got["2nd"], "cpu", 1.2)
    growth = (size_on_disk(old) - size_on_disk(young)) / 98 / size
    yield Figure("growth for an item, a run, 5% changing", growth, 64, "bytes")


def a_year(bench: Bench) -> Iterator[Figure]:
    """Items come and go, so the store knows ever more of them."""
    size, folder = bench.size(1000), bench.folder
    files = list(islice(daily_files(folder, size, turnover=max(1, size // 100)), 365))
    young, old = folder / "young", folder / "old"
    each_in_turn(files[:35], young, folder)
    each_in_turn(files[35:364], shutil.copytree(young, old), folder)
    sides = {"36": lambda: onto(young, files[35]), "365": lambda: onto(old, files[364])}
    got = in_turns(3 * bench.rounds, sides)
    yield ratio(
        f"the 365th import of {size:,} items: CPU, beside the 36th", got["365"], got["36"], "cpu", 1.2
    )

    ours(files[35], young)
    ours(files[364], old)
    got = in_turns(bench.rounds, {"36": lambda: verify(young, folder), "365": lambda: verify(old, folder)})
    yield ratio("verify on 365 runs: CPU, beside 36", got["365"], got["36"], "cpu", 10)
