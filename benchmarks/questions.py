"""`summary` and `changes --sort drop` on a million items with 1% changed, beside a tenth of each.

Usage: python -m benchmarks.questions FOLDER [--items N]. The stores stay in FOLDER for the next time.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.large_store import EPOCH, MILLION, cached, product, record
from benchmarks.measure import Bench, Figure, Sample, in_turns, python, ratio
from scrapy_history.history import History
from scrapy_history.rules.times import DAY, iso, to_datetime
from scrapy_history.store.store import Store

# It takes in the first crawl too, which has an event for every item.
SINCE, UNTIL = (iso(to_datetime(EPOCH + days * DAY)) for days in (-1, 2))
COMMANDS = {
    "summary": ("summary", "--since", SINCE, "--until", UNTIL, "--json"),
    "changes --sort drop": ("changes", "--sort", "drop", "--json"),
}
_MAIN = "import sys; from scrapy_history.cli.main import main; sys.exit(main())"


def fill(store: Store, items: int, changes: int) -> None:
    """Two whole crawls. The changes are spread evenly, and every other one is a fall."""
    gap = items // changes

    def repriced(number: int, day: int) -> dict[str, str]:
        place, off = divmod(number, gap)
        step = (1 + place % 7) * (-1) ** place if day and not off and place < changes else 0
        return product(number, 0) | {"price": f"€{10 + number % 90 + step}.50"}

    for day in (0, 1):
        record(store, day, "all", range(items), repriced)


def shop(folder: Path, items: int, changes: int) -> Path:
    path = cached(folder, f"repriced-{items}-{changes}", partial(fill, items=items, changes=changes))
    with History.open(path) as history:
        totals = history.summary(since=SINCE, until=UNTIL).totals
    assert totals["drops"] + totals["rises"] == changes, totals
    return path


def ask(store: Path, command: tuple[str, ...]) -> Sample:
    return python("-c", _MAIN, "--store", store, *command)


def figures(folder: Path, items: int, rounds: int) -> Iterator[Figure]:
    changes = items // 100
    stores = {
        "items": shop(folder, items // 10, changes),
        "full": shop(folder, items, changes),
        "changes": shop(folder, items, changes // 10),
    }
    for name, command in COMMANDS.items():
        got = in_turns(rounds, {side: partial(ask, store, command) for side, store in stores.items()})
        for side, at_most in (("items", 1.5), ("changes", 10)):
            for measure, word in (("cpu", "CPU"), ("wall", "time"), ("memory", "peak memory")):
                label = f"{name}: {word}, ten times the {side}"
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
