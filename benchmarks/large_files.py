"""Memory when large files are replayed from the store, beside bare Scrapy's download of them."""

import random
from collections.abc import Iterator
from itertools import product

from benchmarks.crawls import crawl, same_items
from benchmarks.measure import MB, Bench, Figure, Sample, in_turns
from tests.support.servers import Nginx

FILES, SIZE = 16, 20 * MB
NOT_DUE = {"HISTORY_SCHEDULE": "freshness", "HISTORY_MIN_INTERVAL": "10d"}
# As in a new project. Bare Scrapy then holds one file at a time.
PACED = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 1}


def compare(bench: Bench) -> Iterator[Figure]:
    root, store = bench.folder / "files", bench.folder / "store"
    root.mkdir()
    for number in range(FILES):
        (root / f"{number}.bin").write_bytes(random.Random(number).randbytes(bench.size(SIZE)))
    (root / "all.html").write_text("".join(f'<a href="{n}.bin">{n}</a>' for n in range(FILES)))
    with Nginx(root) as server:
        url = server.url("/all.html")
        crawl(bench, "files", url, store)

        def replay(**more: object) -> Sample:
            server.take_requests()
            sample = crawl(bench, "files", url, store, **more)
            if any(each.status == 200 and each.path.endswith(".bin") for each in server.take_requests()):
                raise SystemExit("Some files were downloaded again.")
            return sample

        got = in_turns(
            bench.rounds,
            {
                "bare": lambda: crawl(bench, "files", url),
                "paced": lambda: crawl(bench, "files", url, **PACED),
                "answered with 304s": replay,
                "not due": lambda: replay(**NOT_DUE),
            },
        )
    same_items(got)
    peers = {"bare Scrapy": got.pop("bare"), "bare, with a delay": got.pop("paced")}
    for (name, ours), (peer, theirs) in product(got.items(), peers.items()):
        sides = [f"{side['memory'] / MB:.3g} MB" for side in (ours, theirs)]
        more = (ours["memory"] - theirs["memory"]) / MB
        yield Figure(f"{name}: more memory than {peer}", more, 60, "MB", sides)
