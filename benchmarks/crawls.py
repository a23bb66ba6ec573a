"""Crawls with the add-on beside bare Scrapy."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import MB, ROOT, Bench, Figure, Sample, in_turns, python, ratio, size_on_disk
from example_project.shop import Shop
from tests.support.servers import Nginx, Postgres

PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")


def crawl(bench: Bench, spider: str, url: str, store: object = None, **settings: object) -> Sample:
    """With no store, bare Scrapy."""
    probe = bench.folder / "probe.json"
    settings |= {
        "SPIDER_MODULES": "pricewatch.spiders" if spider == "products" else "benchmarks.spiders",
        "ADDONS": json.dumps({"scrapy_history.Addon": 0} if store else {}),
        "HISTORY_STORE": store or "",
        "EXTENSIONS": json.dumps({"benchmarks.spiders.Probe": 0}),
        "PROBE_FILE": probe,
        "LOG_LEVEL": "INFO",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }
    (bench.folder / "empty_settings.py").touch()
    paths = ":".join(map(str, [bench.folder, ROOT, ROOT / "example_project"]))
    sample = python(
        *("-m", "scrapy", "crawl", spider, "-a", f"url={url}", "-O", bench.folder / "feed.jsonl"),
        *(f"--set={name}={value}" for name, value in settings.items()),
        cwd=bench.folder,
        env={"PYTHONPATH": paths, "SCRAPY_SETTINGS_MODULE": "empty_settings"},
    )
    return sample | json.loads(probe.read_text())


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def same_items(medians: dict[str, Sample]) -> None:
    if len({sample["items"] for sample in medians.values()}) != 1:
        raise SystemExit(f"The crawls scraped different numbers of items: {medians}")


def python_docs(bench: Bench) -> Iterator[Figure]:
    root, store, other, third, cache = (
        bench.folder / name for name in ("html", "store", "other", "third", "cache")
    )
    shutil.copytree(PYTHON_DOCS, root, ignore=shutil.ignore_patterns("_static", "_sources", "*.js", "*.gz"))
    pages = sorted(str(file.relative_to(root)) for file in root.rglob("*.html"))
    (root / "all.html").write_text("".join(f'<a href="{page}">{page}</a>' for page in pages))
    caching = {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
        # Otherwise the cache guesses that old files are still fresh, and asks the server nothing.
        "DEFAULT_REQUEST_HEADERS": json.dumps({"Cache-Control": "max-age=0"}),
    }
    # With nothing to decompress, a 304 spares the least.
    plain = {"DEFAULT_REQUEST_HEADERS": json.dumps({"Accept-Encoding": "identity"})}
    with Nginx(root) as server, Postgres(fsync="on") as postgres:
        url = server.url("/all.html")
        crawl(bench, "skipping_docs", url, other)
        crawl(bench, "docs", url, third, **plain)
        got = in_turns(
            bench.rounds,
            {
                "bare": lambda: crawl(bench, "docs", url),
                "first": lambda: crawl(bench, "docs", url, fresh(store)),
                "again": lambda: crawl(bench, "docs", url, store),
                "bare, plain": lambda: crawl(bench, "docs", url, **plain),
                "again, plain": lambda: crawl(bench, "docs", url, third, **plain),
                "skipping": lambda: crawl(bench, "skipping_docs", url, other),
                "cache": lambda: crawl(bench, "docs", url, HTTPCACHE_DIR=fresh(cache), **caching),
                "cache again": lambda: crawl(bench, "docs", url, HTTPCACHE_DIR=cache, **caching),
                "postgres": lambda: crawl(bench, "docs", url, postgres.create_database()),
            },
        )
    same_items(got)
    yield ratio("first crawl: CPU, beside bare Scrapy", got["first"], got["bare"], "cpu", 1.15)
    yield ratio("  HttpCache's first crawl", got["cache"], got["bare"], "cpu")
    yield ratio("answered with 304s: CPU", got["again"], got["bare"], "cpu", 1.05)
    yield ratio("  where pages come uncompressed", got["again, plain"], got["bare, plain"], "cpu", 1.05)
    yield ratio("  HttpCache's second crawl", got["cache again"], got["bare"], "cpu")
    yield ratio("answered with 304s: bytes received", got["again"], got["bare"], "bytes", 0.03)
    yield ratio("with skip_unchanged: CPU", got["skipping"], got["bare"], "cpu", 0.6)
    yield ratio(
        "first crawl on PostgreSQL: wall time, beside SQLite", got["postgres"], got["first"], "wall", 2
    )


def small_pages(bench: Bench, size: int, rounds: int, at_most: float) -> Iterator[Figure]:
    store = bench.folder / "store"
    with Shop(size) as shop:

        def on_day(day: int, store: Path | None, **settings: object) -> Sample:
            shop.show(day)
            return crawl(bench, "products", shop.url, store, **settings)

        got = in_turns(
            rounds,
            {
                "bare": lambda: on_day(1, None),
                "first crawl": lambda: on_day(1, fresh(store)),
                "next day": lambda: on_day(2, store),
            },
        )
        held = on_day(3, store, PROBE_REACTOR=True)["held"]
    bare = got.pop("bare")
    same_items({"bare": bare, "first": got["first crawl"]})
    for name, ours in got.items():
        yield ratio(f"{size:,} pages, {name}: CPU, beside bare Scrapy", ours, bare, "cpu", at_most)
        yield Figure(
            f"{size:,} pages, {name}: more memory", (ours["memory"] - bare["memory"]) / MB, 100, "MB"
        )
    yield Figure(f"{size:,} pages: longest hold of the reactor", held * 1000, 50, "ms")


def shop(bench: Bench) -> Iterator[Figure]:
    return small_pages(bench, bench.size(10_000), bench.rounds, 1.5)


def large_shop(bench: Bench) -> Iterator[Figure]:
    return small_pages(bench, bench.size(100_000), 1, 1.2)


def long_crawl(bench: Bench) -> Iterator[Figure]:
    """The same pages over and over, with their values applied as the crawl goes."""
    store, pages, got = bench.folder / "store", bench.size(1000), {}
    settings = {"POLLED_PAGES": pages, "HISTORY_CLOCK": "benchmarks.spiders.fast_clock", "DEPTH_PRIORITY": 1}
    with Shop(pages) as polled:
        for polls in (15, 16 * 15):
            got[polls] = crawl(bench, "polling", polled.url, fresh(store), POLLS=polls, **settings)
            got[polls]["cpu"] /= polls
            if got[polls]["items"] != polls * pages:
                raise SystemExit(f"The crawl missed some pages: {got[polls]}")
    short, long = got.values()
    yield ratio("a crawl 16 times as long: memory", long, short, "memory", 1.15)
    yield ratio("a crawl 16 times as long: CPU for a round of its pages", long, short, "cpu")


def page_growth(bench: Bench) -> Iterator[Figure]:
    """Each page gives one item, and the figure covers the two together."""
    store, size, days, sizes = bench.folder / "store", bench.size(2000), 5, []
    with Shop(size) as unchanging:
        for _ in range(days + 1):
            crawl(bench, "products", unchanging.url, store)
            sizes.append(size_on_disk(store))
    yield Figure(
        "growth for an unchanged page and its item, a run", (sizes[-1] - sizes[0]) / days / size, 128, "bytes"
    )


def start_up(bench: Bench) -> Iterator[Figure]:
    """Without the package, Scrapy finds no entry point of ours; hiding that one is all the difference."""
    listing = (
        "import importlib.metadata as m, sys; find = m.entry_points; hidden = sys.argv.pop();"
        "m.entry_points = lambda **k: [e for e in find(**k) if e.name != hidden];"
        "from scrapy.cmdline import execute; execute(['scrapy', 'list'])"
    )
    python("-m", "scrapy", "startproject", "plain", cwd=bench.folder)
    project = bench.folder / "plain"
    got = in_turns(
        7 * bench.rounds,
        {name: lambda name=name: python("-c", listing, name, cwd=project) for name in ("nothing", "history")},
    )
    yield ratio("scrapy list: CPU, beside no package", got["nothing"], got["history"], "cpu", 1.05)
