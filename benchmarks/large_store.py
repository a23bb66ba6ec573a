"""A store of a million items: one key's history, archived items, and an export's memory.

Usage: python -m benchmarks.large_store FOLDER [--items N]. The stores stay in FOLDER for the next time.
"""

import argparse
import json
import random
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from statistics import median

from benchmarks.measure import MB, Bench, Figure, python
from scrapy_history.history import History
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import Outcome, State
from scrapy_history.rules.times import DAY, HOUR, to_datetime
from scrapy_history.rules.values.declaration import parse_declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import runs
from scrapy_history.store.bodies import NewBody
from scrapy_history.store.bulk import batches
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.recording.recorder import Batch, Fetch, Recorder, Target
from scrapy_history.store.settling.settle import settle, unsettled_datasets
from scrapy_history.store.store import Store
from scrapy_history.store.tables import metadata

MILLION = 1_000_000
EPOCH = 20_000 * DAY
ON_A_PAGE = 25
SHORT_RUNS = 30
ROUNDS = 7
ROLES = {"sku": "key", "price": "tracked:price", "stock": "tracked"}
TARGET = Target("shop", Schema({name: parse_declaration(name, role) for name, role in ROLES.items()}))


def sku(number: int) -> str:
    return f"P{number:07}"


def product(number: int, day: int) -> dict[str, str]:
    """One in a hundred changes its price every day."""
    price = 10 + number % 90 + (day % 7 if number % 100 == 0 else 0)
    return {"sku": sku(number), "price": f"€{price}.50", "stock": "In stock", "title": f"Kettle no. {number}"}


def record(
    store: Store,
    day: int,
    scope: str,
    numbers: Iterable[int],
    make: Callable[[int, int], dict] = product,
    target: Target = TARGET,
) -> None:
    """A crawl of listing pages, written and settled as a real one is."""
    start = EPOCH + day * DAY
    process = runs.begin_process(
        store, runs.RunPlan("crawl", target.dataset, start, "v1", RemovalPolicy(remove_after=1), scope)
    )
    recorder = Recorder(store, process)
    for chunk in batches(numbers, 5000):
        batch, pages = Batch(), {}
        for number in chunk:
            pages.setdefault(number // ON_A_PAGE, []).append(make(number, day))
        for page, items in pages.items():
            url, at = f"https://shop.example/list/{page}", start + page
            body = "\n".join(
                f"<li>{i['sku']} <b>{i['title']}</b> <i>{i['price']}</i>" for i in items
            ).encode()
            fetch = Fetch(
                Page(digest(url), url, "GET"), recorder.next_visit(), at, status=200, items=len(items)
            )
            fetch.outcome, fetch.sha256, fetch.size = Outcome.ANSWERED, sha256(body).digest(), len(body)
            batch.bodies.append(NewBody(fetch.sha256, len(body), body, url, "shop.example", at))
            batch.observations[target] += [(fetch, target.schema.encode(i), State.SEEN) for i in items]
            batch.traffic["shop.example"].update(requests=1, bytes_received=len(body))
        recorder.write(batch, start)
    runs.end_process(store, process, start + HOUR, runs.FINISHED)
    for dataset in unsettled_datasets(store):
        settle(store, dataset)


def cached(folder: Path, name: str, build: Callable[[Store], None]) -> Path:
    layout = sorted(
        (t.name, t.columns.keys(), sorted(i.name for i in t.indexes)) for t in metadata.tables.values()
    )
    path = folder / f"{name}-{sha256(repr(layout).encode()).hexdigest()[:8]}"
    if not (path / "built").exists():
        shutil.rmtree(path, ignore_errors=True)
        with closing(Store(path, create=True)) as store:
            build(store)
        (path / "built").touch()
    return path


def fill_shop(store: Store, items: int) -> None:
    """Two whole crawls, of which the second removes one item in 2,000, then a month of crawls of one page.

    A rival has every tenth item too.
    """
    record(store, 0, "all", range(items))
    record(store, 1, "all", (n for n in range(items) if n % 2000 != 1999))
    for day in range(2, 2 + SHORT_RUNS):
        record(store, day, "front", range(ON_A_PAGE))
    record(store, 3, "all", range(0, items, 10), target=Target("rival", TARGET.schema))


def shop(folder: Path, items: int) -> Path:
    return cached(folder, f"shop-{items}", lambda store: fill_shop(store, items))


def classifieds(folder: Path, active: int, archived: int) -> Path:
    """The active keys are spread among the archived ones, which is the worse case."""
    live = set(random.Random(1).sample(range(active + archived), active))

    def build(store: Store) -> None:
        if archived:
            record(store, 0, "old", (n for n in range(active + archived) if n not in live))
        record(store, 100, "new", sorted(live))
        done = History(store, lambda: to_datetime(EPOCH + 101 * DAY))
        done.archive(older_than="30d")
        assert sum(1 for _ in done.current()) == active

    return cached(folder, f"classifieds-{active}-{archived}", build)


def timed(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    work()
    return 1000 * (clock() - began)


def time_one_key(history: History, items: int) -> dict[str, float]:
    keys = [sku(n) for n in random.Random(2).sample(range(items), 200)]
    return {
        "median_ms": median(timed(lambda key=key: list(history.log(key, dataset="shop"))) for key in keys),
        "longest_history_ms": median(
            timed(lambda: list(history.log(sku(0), dataset="shop"))) for _ in range(ROUNDS)
        ),
    }


def time_active(folder: Path, active: int, archived: int) -> dict[str, float]:
    with (
        History.open(classifieds(folder, active, archived)) as beside,
        History.open(classifieds(folder, active, 0)) as alone,
    ):
        rounds = [
            [timed(lambda h=h: list(h.current()), time.process_time) for h in (beside, alone)]
            for _ in range(ROUNDS)
        ]
    beside_ms, alone_ms = map(median, zip(*rounds, strict=True))
    return {"active": active, "archived": archived, "beside_ms": beside_ms, "alone_ms": alone_ms}


def export_memory(store: Path, out: Path) -> float:
    code = "import sys, scrapy_history as h; h.History.open(sys.argv[1]).export(sys.argv[2], dataset='shop')"
    peak = python("-c", code, store, out)["memory"]
    out.unlink()
    return peak


def run(folder: Path, items: int = MILLION) -> dict:
    """Everything is measured at `items` and at a tenth of that."""
    folder, sizes = Path(folder).absolute(), {}
    for size in (items // 10, items):
        store = shop(folder, size)
        with History.open(store) as history:
            sizes[size] = {"one_key": time_one_key(history, size)}
        sizes[size]["export_peak_bytes"] = {
            kind: export_memory(store, folder / f"export.{kind}") for kind in ("csv", "parquet")
        }
    archive = time_active(folder, round(0.012 * items), round(0.45 * items))
    return {"items": items, "small": sizes[items // 10], "large": sizes[items], "archive": archive}


def figures(got: dict) -> Iterator[Figure]:
    large, small, archive = got["large"], got["small"], got["archive"]
    for name, label in (("median_ms", "a random key"), ("longest_history_ms", "a key with 32 versions")):
        sides = [f"{side['one_key'][name]:.2f} ms" for side in (large, small)]
        yield Figure(f"history of {label}", large["one_key"][name], 10, "ms", sides)
    sides = [f"{archive[name]:.0f} ms of CPU" for name in ("beside_ms", "alone_ms")]
    label = f"{archive['active']:,} active items beside {archive['archived']:,} archived"
    yield Figure(label, archive["beside_ms"] / archive["alone_ms"], 1.5, sides=sides)
    for kind in large["export_peak_bytes"]:
        peaks = [side["export_peak_bytes"][kind] for side in (large, small)]
        sides = [f"{peak / MB:.0f} MB" for peak in peaks]
        yield Figure(f"peak memory of a {kind} export, ten times the items", peaks[0] / peaks[1], sides=sides)


def compare(bench: Bench) -> Iterator[Figure]:
    return figures(run(bench.folder, max(bench.size(MILLION), 10_000)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=MILLION, help="10,000 or more")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    result = run(options.folder, options.items)
    print(json.dumps(result, indent=1) if options.json else "\n".join(map(str, figures(result))))
