"""A site whose items roll over, so that every run is low: the late runs beside the early ones."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.crawls import fresh
from benchmarks.measure import Bench, Figure, Sample, in_turns, python, ratio
from tests.support import storefront
from tests.support.site import Site

_EARLY, _LATE = 5, 45


def rolling_site(bench: Bench) -> Iterator[Figure]:
    size, store, spider = bench.size(100), bench.folder / "store", bench.folder / "spider.py"
    spider.write_text(storefront.SPIDER)
    with closing(Site()) as site:

        def crawl(number: int, onto: Path) -> Sample:
            skus = storefront.teas(range(number * size, (number + 1) * size))
            site.update({"/": storefront.listing(skus)} | {f"/tee/{s}": storefront.product(s) for s in skus})
            settings = {"ADDONS": '{"scrapy_history.Addon": 0}', "HISTORY_STORE": onto, "URL": site.url()}
            settings |= {"LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": 0, "REMOTE_CONTROL_ENABLED": 0}
            options = [f"--set={name}={value}" for name, value in settings.items()]
            return python("-m", "scrapy", "runspider", spider, *options, cwd=bench.folder)

        def again(number: int) -> Sample:
            scratch = shutil.copytree(bench.folder / str(number), fresh(bench.folder / "scratch"))
            sample = crawl(number, scratch)
            with closing(sqlite3.connect(scratch / "history.sqlite")) as db:
                sql = "SELECT COUNT(*) FROM findings WHERE snapshot = (SELECT MAX(id) FROM snapshots)"
                return sample | {"findings": db.execute(sql).fetchone()[0]}

        for number in range(1, _LATE):
            crawl(number, store)
            if number + 1 in (_EARLY, _LATE):
                shutil.copytree(store, bench.folder / str(number + 1))
        got = in_turns(bench.rounds, {"early": lambda: again(_EARLY), "late": lambda: again(_LATE)})
    yield ratio(f"the {_LATE}th low run: CPU, beside the {_EARLY}th", got["late"], got["early"], "cpu", 1.2)
    yield Figure(f"findings that the {_LATE}th stores, for each item", got["late"]["findings"] / size, 2, "")
