"""`summary` and `changes --sort drop` on a million items with 1% changed, beside a tenth of each.

Usage: python -m benchmarks.questions FOLDER [--items N]. The stores stay in FOLDER, and serve for that day.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.large_store import EPOCH, MILLION, TARGET, cached, product, record
from benchmarks.measure import Bench, Figure, Sample, in_turns, python, ratio
from scrapy_history.history import History
from scrapy_history.rules.times import DAY, SECOND
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.recording.recorder import Target
from scrapy_history.store.store import Store

TODAY = (int(time.time()) * SECOND - EPOCH) // DAY
FIRST_CRAWL, SECOND_CRAWL = TODAY - 10, TODAY - 1
TARGETS = {"declared": TARGET, "undeclared": Target("shop", Schema({}))}
COMMANDS = (
    "summary --since 7d",
    "summary --since 30d",  # takes in the first crawl too, which has an event for every item
    "changes --sort drop",
)
_MAIN = "import sys; from scrapy_history.cli.main import main; sys.exit(main())"


def fill(store: Store, items: int, changes: int, target: Target) -> None:
    """Two whole crawls. The changes are spread evenly, and every other one is a fall."""
    gap = items // changes

    def repriced(number: int, day: int) -> dict[str, str]:
        place, off = divmod(number, gap)
        moves = day == SECOND_CRAWL and not off and place < changes
        step = (1 + place % 7) * (-1) ** place if moves else 0
        return product(number, 0) | {"price": f"€{10 + number % 90 + step}.50"}

    for day in (FIRST_CRAWL, SECOND_CRAWL):
        record(store, day, "all", range(items), repriced, target)


def shop(folder: Path, items: int, changes: int, prices: str) -> Path:
    build = partial(fill, items=items, changes=changes, target=TARGETS[prices])
    path = cached(folder, f"{prices}-{items}-{changes}-day-{TODAY}", build)
    with History.open(path) as history:
        totals = history.summary(since="7d").totals
    assert totals["drops"] + totals["rises"] == changes, totals
    return path


def ask(store: Path, command: str) -> Sample:
    return python("-c", _MAIN, "--store", store, *command.split())


def figures(folder: Path, items: int, rounds: int) -> Iterator[Figure]:
    changes = items // 100
    sizes = {"full": (items, changes), "items": (items // 10, changes), "changes": (items, changes // 10)}
    for prices in TARGETS:
        stores = {side: shop(folder, *size, prices) for side, size in sizes.items()}
        for command in COMMANDS:
            got = in_turns(rounds, {side: partial(ask, store, command) for side, store in stores.items()})
            for side, at_most in (("items", 1.5), ("changes", 10)):
                for measure in ("cpu", "memory"):
                    label = f"{command}, {prices}: {measure}, 10x the {side}"
                    yield ratio(label, got["full"], got[side], measure, at_most)


def compare(bench: Bench) -> Iterator[Figure]:
    return figures(bench.folder, max(bench.size(MILLION), 10_000), bench.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=MILLION, help="10,000 or more")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for figure in figures(options.folder.absolute(), options.items, options.rounds):
        print(figure, flush=True)
