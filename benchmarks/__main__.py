"""`make bench`: every comparison, or those named."""

import argparse
import compileall
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import (
    bodies,
    crawls,
    fleet,
    imports,
    large_files,
    large_store,
    low_runs,
    made_up_captures,
    questions,
    schedule,
    viewer_pages,
)
from benchmarks.measure import MB, ROOT, Bench, Figure


def real_bodies(bench: Bench) -> Iterator[Figure]:
    archive = bench.data / "pages" / "dating-60d.tar.xz"
    if not archive.exists():
        print(f"  skipped: {archive} is absent; say where the data is with --data")
        return
    got = bodies.run(archive)
    for ours, name, at_most in [
        ("compacted", "after compact", 0.95),
        ("as_crawled", "as crawled", None),
    ]:
        for peer in ("git", "gzip"):
            sizes = got[f"{ours}_bytes"], got[f"{peer}_bytes"]
            sides = [f"{size / MB:.3g} MB" for size in sizes]
            yield Figure(f"size, {name}, beside {peer}", sizes[0] / sizes[1], at_most, sides=sides)
    reads = got["latest_read_ms"], got["latest_read_as_crawled_ms"]
    sides = [f"{read:.2g} ms" for read in reads]
    yield Figure("read of a page's latest body, beside before compact", reads[0] / reads[1], 1.1, sides=sides)
    yield Figure("mean read of a packed body", got["packed_read_ms"], 5, "ms")


COMPARISONS = {
    "docs": crawls.python_docs,
    "shop": crawls.shop,
    "large-shop": crawls.large_shop,
    "large-files": large_files.compare,
    "long-crawl": crawls.long_crawl,
    "growth": crawls.page_growth,
    "low-runs": low_runs.rolling_site,
    "import": imports.beside_dlt,
    "ageing": imports.ageing,
    "year": imports.a_year,
    "bodies": real_bodies,
    "other-bodies": made_up_captures.compare,
    "schedule": schedule.compare,
    "large-store": large_store.compare,
    "viewer": viewer_pages.compare,
    "questions": questions.compare,
    "fleet": fleet.two_days,
    "start-up": crawls.start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMPARISONS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="0.1 does a tenth of the work")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="holds pages/")
    options = parser.parse_args()
    if unknown := set(options.names) - set(COMPARISONS):
        parser.error(f"there is no comparison {unknown.pop()}; choose from {', '.join(COMPARISONS)}")
    # As pip does for an installed package, such as the peers.
    compileall.compile_dir(ROOT / "scrapy_history", quiet=1)
    for name in options.names or COMPARISONS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for figure in COMPARISONS[name](Bench(Path(folder), options.rounds, options.scale, options.data)):
                print(figure, flush=True)


if __name__ == "__main__":
    main()
