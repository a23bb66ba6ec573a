"""Daily captures of real pages in the body store, beside gzip for each body and a packed git repository.

Usage: python benchmarks/bodies.py ARCHIVE, a tar file of <site>/<page>/<UTC time>.html
"""

import argparse
import gzip
import hashlib
import json
import os
import random
import subprocess
import tarfile
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from scrapy_history.rules.times import LATEST
from scrapy_history.store.bodies import BodyStore, NewBody, PagePast
from scrapy_history.store.bodies.body_tables import PAGE_SIZE, create_tables
from scrapy_history.store.database import Database

Days = list[list[NewBody]]


def load(archive: Path) -> Days:
    days = defaultdict(list)
    distinct: dict[bytes, bytes] = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and member.name.endswith(".html"):
                site, page, name = Path(member.name).parts[-3:]
                data = tar.extractfile(member).read()
                sha256 = hashlib.sha256(data).digest()
                data, day = distinct.setdefault(sha256, data), int(name[:8])
                days[day].append(NewBody(sha256, len(data), data, f"{site}/{page}", site, day))
    return [days[day] for day in sorted(days)]


def write_store(path: Path, days: Days) -> None:
    with closing(Database.sqlite(path)) as db:
        with db.session() as tx:
            tx.exec_driver_sql(f"PRAGMA page_size = {PAGE_SIZE}")
            tx.exec_driver_sql("PRAGMA auto_vacuum = incremental")
            tx.exec_driver_sql("PRAGMA journal_mode = wal").all()
        with db.write() as tx:
            create_tables(tx)
        for bodies in days:
            BodyStore(db).put_many(bodies)


def pasts(days: Days) -> list[PagePast]:
    """As a crawl notes them: each page's changes of body."""
    changes = defaultdict(list)
    for body in (body for bodies in days for body in bodies):
        if not changes[body.page] or changes[body.page][-1][0] != body.sha256:
            changes[body.page].append((body.sha256, body.met_at))
    return [PagePast(bodies) for bodies in changes.values()]


def compact(path: Path, days: Days) -> None:
    with closing(Database.sqlite(path)) as db, BodyStore(db).compacting(LATEST) as compactor:
        list(compactor.compact(pasts(days)))


def mean_read_ms(db: Database, distinct: dict[bytes, bytes]) -> float:
    store, spent = BodyStore(db), 0.0
    for sha256 in random.Random(0).sample(list(distinct), len(distinct)):
        began = time.process_time()
        data = store.get(sha256)
        spent += time.process_time() - began
        if data != distinct[sha256]:
            raise SystemExit(f"The body {sha256.hex()} came back changed.")
    return 1000 * spent / len(distinct)


def least_read_ms(path: Path, distinct: dict[bytes, bytes]) -> float:
    """For a few bodies, whose mean the first query's compilation would swamp. Each round's cache is empty."""
    with closing(Database.sqlite(path)) as db:
        return min(mean_read_ms(db, distinct) for _ in range(5))


def git_bytes(directory: Path, days: Days) -> int:
    """A commit for each day and a file for each page; the size of the pack and its index."""
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}

    def git(*arguments: str) -> None:
        identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"
        subprocess.run(["git", *identity, *arguments], cwd=directory, env=environment, check=True)

    directory.mkdir()
    git("init", "--quiet", "--initial-branch=main")
    for bodies in days:
        for body in bodies:
            file = directory / f"{body.page}.html"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(body.data)
        git("add", ".")
        git("commit", "--quiet", "--allow-empty", "-m", str(bodies[0].met_at))
    git("gc", "--quiet", "--aggressive", "--prune=now")
    files = (directory / ".git/objects/pack").iterdir()
    return sum(file.stat().st_size for file in files if file.suffix in (".pack", ".idx"))


def run(path: Path | str, *, peers: bool = True) -> dict[str, float]:
    return measure(load(Path(path)), peers)


def measure(days: Days, peers: bool) -> dict[str, float]:
    distinct = {body.sha256: body.data for bodies in days for body in bodies}
    raw = sum(map(len, distinct.values()))
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "bodies.sqlite"
        began = time.process_time()
        write_store(file, days)
        figures = {"bodies": len(distinct), "raw_bytes": raw, "write_cpu_s": time.process_time() - began}
        sizes = {"as_crawled": file.stat().st_size}
        latest = {sha256: distinct[sha256] for page in pasts(days) for sha256, _ in page.bodies[-1:]}
        figures["latest_read_as_crawled_ms"] = least_read_ms(file, latest)
        began = time.process_time()
        compact(file, days)
        figures["compact_cpu_s"] = time.process_time() - began
        sizes["compacted"] = file.stat().st_size
        figures["latest_read_ms"] = least_read_ms(file, latest)
        with closing(Database.sqlite(file)) as db:
            figures["spare_bytes"] = BodyStore(db).usage().spare_bytes
            if older := {sha256: data for sha256, data in distinct.items() if sha256 not in latest}:
                figures["packed_read_ms"] = mean_read_ms(db, older)
        if peers:
            sizes["gzip"] = sum(len(gzip.compress(data, 6)) for data in distinct.values())
            sizes["git"] = git_bytes(Path(scratch) / "git", days)
    for name, size in sizes.items():
        figures |= {f"{name}_bytes": size, f"{name}_ratio": raw / size}
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument(
        "--no-peers", action="store_true", help="skip gzip and git, which take most of the time"
    )
    options = parser.parse_args()
    print(json.dumps(run(options.archive, peers=not options.no_peers), indent=2))
