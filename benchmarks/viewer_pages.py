"""How long each page of the viewer takes, by the clock, from a real `serve` on a million items.

Usage: python -m benchmarks.viewer_pages FOLDER [--items N] [--postgres URL]. The store stays for the next
time: in FOLDER, or in that database, which must be empty or hold it already.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from html import unescape
from pathlib import Path
from statistics import median
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from benchmarks.large_store import EPOCH, MILLION, ROUNDS, fill_shop, shop, sku, timed
from benchmarks.measure import Bench, Figure
from scrapy_history.rules.times import DAY, to_datetime
from scrapy_history.store.queries.lookups import all_datasets
from scrapy_history.store.store import Store

_OPENER = build_opener(ProxyHandler({}))


def get(address: str) -> str:
    with _OPENER.open(quote(address, safe=":/?&=%+")) as response:
        return response.read().decode()


@contextmanager
def serving(store: str) -> Iterator[str]:
    code = "import sys; from scrapy_history.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "serve", "--port", "0", "--json", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads(server.stdout.readline())[0]["url"].rstrip("/")
        finally:
            server.terminate()


def addresses(items: int) -> dict[str, str]:
    late = sku(items - 100)
    first, second, third = (f"{to_datetime(EPOCH + day * DAY):%Y-%m-%d}" for day in range(3))
    changes = f"/changes?since={second}&until={third}"
    listed, item = "/items?dataset=shop", f"?dataset=shop&key={late}"
    return {
        "overview": "/",
        "changes, a quiet day": "/changes",
        "changes, one item in a hundred": changes,
        "changes, with the baseline": f"/changes?since={first}",
        "changes, largest drop": f"{changes}&sort=drop",
        "changes, a rule": f"{changes}&where=price rose by 5%25",
        "changes, a rule with no match": f"{changes}&where=price fell",
        "changes, a field with no match": f"{changes}&field=stock",
        "compare": "/compare",
        "compare, a product": f"/compare?product={sku(0)}",
        "search, a key": f"/search?q={late}",
        "search, a word that all have": "/search?q=kettle",
        "search, a common and a rare word": f"/search?q=kettle {items - 7}",
        "search, one letter": "/search?q=k",
        "search, no match": "/search?q=чайник",
        "items": listed,
        "items, last screen": f"{listed}&after={late}",
        "items, by price": f"{listed}&sort=price&order=desc",
        "items, a word, by price": f"{listed}&q=kettle&sort=price",
        "items, as of a date": f"{listed}&as_of={second}",
        "items, as of a date, by price": f"{listed}&as_of={second}&sort=price",
        "items, as of a date, a word": f"{listed}&as_of={second}&q=kettle",
        "items, removed": f"{listed}&state=removed",
        "items, archived (none)": f"{listed}&state=archived",
        "item": f"/item?dataset=shop&key={sku(0)}",
        "evidence": f"/evidence{item}&at={third}",
        "evidence, latest values": f"/evidence{item}",
        "values": f"/values{item}",
        "runs": "/runs",
        "run, baseline": "/run?id=1",
        "run": "/run?id=2",
        "run, no such events": "/run?id=1&kind=removed",
        "run, missing items": "/run/figure?id=2&dataset=shop&name=missing",
        "run, unchanged items": "/run/figure?id=2&dataset=shop&name=unchanged",
        "run's pages": "/run/pages?id=2",
        "run's pages, failed": "/run/pages?id=2&only=failed",
        "run's pages, no match": "/run/pages?id=2&q=teapot",
        "hosts": "/hosts",
    }


def time_pages(store: str, items: int) -> Iterator[Figure]:
    """Each page's median, after a first visit that also pays for imports and for reading the disk."""
    with serving(store) as viewer:

        def figure(name: str, path: str) -> Figure:
            first, *later = (timed(lambda: get(viewer + path)) for _ in range(1 + ROUNDS))
            return Figure(f"viewer: {name}", median(later), 200, "ms", [f"first visit {first:.0f} ms"])

        yield from (figure(name, path) for name, path in addresses(items).items())
        stored = re.findall(r'"(/page\?[^"]*)"', get(f"{viewer}/run/pages?id=2"))
        yield figure("a stored page", unescape(stored[0]))


def compare(bench: Bench) -> Iterator[Figure]:
    items = max(bench.size(MILLION), 10_000)
    return time_pages(str(shop(bench.folder, items)), items)


def _in_postgres(url: str, items: int) -> str:
    with closing(Store(url, create=True)) as store:
        if not all_datasets(store):
            fill_shop(store, items)
    return url


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=MILLION, help="10,000 or more")
    parser.add_argument("--postgres", metavar="URL")
    options = parser.parse_args()
    if options.postgres:
        address = _in_postgres(options.postgres, options.items)
    else:
        address = str(shop(options.folder.absolute(), options.items))
    for each in time_pages(address, options.items):
        print(each, flush=True)
