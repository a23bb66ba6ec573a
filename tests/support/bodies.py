"""Body stores on either database, and bodies whose bytes can be found in files."""

import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url, text

from scrapy_history.rules.times import LATEST
from scrapy_history.store.bodies import (
    BodyStore,
    NewBody,
    PagePast,
    body_retention,
    open_cold_store,
    page_survey,
)
from scrapy_history.store.bodies.body_tables import create_tables
from scrapy_history.store.database import Database
from tests.support.waiting import TIMEOUT

# Room for four captures.
SMALL_GROUP = 25_000


def connect(address, timeout=30):
    if "://" in address:
        return Database.postgresql(make_url(address), "bodies", timeout)
    return Database.sqlite(Path(address) / "bodies.sqlite", timeout)


def create(address):
    """Empties it, if it exists."""
    if "://" not in address:
        shutil.rmtree(address, ignore_errors=True)
        Path(address).mkdir()
    db = connect(address)
    with db.session() as tx:
        if db.postgres:
            tx.exec_driver_sql("DROP SCHEMA IF EXISTS scrapy_history CASCADE; CREATE SCHEMA scrapy_history")
        else:
            tx.exec_driver_sql("PRAGMA auto_vacuum = incremental")
            tx.exec_driver_sql("PRAGMA journal_mode = wal").all()
    with db.write() as tx:
        create_tables(tx)
    return db


def noise(seed, size):
    """zstd can't shrink it, so it shows in a frame as it is."""
    return random.Random(str(seed)).randbytes(size)


def body(data, page="/", met_at=1, host="shop.example"):
    return NewBody(hashlib.sha256(data).digest(), len(data), data, page, host, met_at)


def marker(page, day):
    return noise(f"marker {page} {day}", 48)


def capture(page, day):
    """A host's template, a page's text and a day's marker: a host base, keyframes and deltas."""
    data = noise("template", 3000) + b" " * 2000 + noise(page, 1000) + marker(page, day)
    return body(data, f"/{page}", day)


def fill(store, pages=3, days=3):
    captures = {(page, day): capture(page, day) for day in range(1, days + 1) for page in range(pages)}
    for day in range(1, days + 1):
        store.put_many([captures[page, day] for page in range(pages)])
    return captures


def compact(store, captures):
    """`captures` are by page and day, as `fill` returns them."""
    pasts = defaultdict(list)
    for (page, day), one in sorted(captures.items()):
        pasts[page].append((one.sha256, day))
    with store.compacting(LATEST) as compactor:
        list(compactor.compact([PagePast(bodies) for bodies in pasts.values()]))
    return compactor


def outcomes(store, bodies):
    """For each: "ok" where it reads back byte for byte, or the reason why not."""
    bodies = list(bodies)
    answers = store.get_many([one.sha256 for one in bodies], cold=True)
    return ["ok" if answers[one.sha256] == one.data else answers[one.sha256].reason for one in bodies]


def spoil(db, one, *tables):
    with db.write() as tx:
        id = tx.scalar(text("SELECT id FROM body_hashes WHERE sha256 = :sha256"), {"sha256": one.sha256})
        for table in tables or ["body_frames"]:
            data = bytearray(tx.scalar(text(f"SELECT data FROM {table} WHERE id = :id"), {"id": id}))
            data[len(data) // 2] ^= 0xFF
            tx.execute(
                text(f"UPDATE {table} SET data = :data WHERE id = :id"), {"data": bytes(data), "id": id}
            )


def stored_bytes(db, *directories):
    """All that the database's files hold of frames, and all files in the directories."""
    with db.session() as tx:
        if db.postgres:
            tx.exec_driver_sql("CHECKPOINT")
            found = (
                tx.exec_driver_sql(
                    "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
                    "WHERE relkind IN ('r', 't') AND oid >= 16384"
                )
                .scalars()
                .all()
            )
        else:
            # In another process, since closing a file drops this one's locks on it.
            found = [in_process(read_files, Path(db.shown).parent)]
    return b"".join(found + [read_files(directory) for directory in directories])


def read_files(directory):
    return b"".join(file.read_bytes() for file in sorted(Path(directory).glob("*")) if file.is_file())


def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "scrapy_history.history", "psycopg", "sqlalchemy.dialects.postgresql"]
    )
    return context


def in_process(function, *args):
    with processes().Pool(1) as pool:
        return pool.apply(function, args)


def killed_at(step, address, cold, operation, argument):
    """Runs the operation in a process that gets SIGKILL at that step. False if it finished first."""
    process = processes().Process(target=_run_until, args=(step, address, cold, operation, argument))
    process.start()
    process.join(TIMEOUT)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _run_until(step, address, cold, operation, argument):
    steps = itertools.count()
    db, cold = connect(address), open_cold_store(cold, {})
    write, write_pack = db.write, cold.write

    def pass_step():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def mortal_write():
        with write() as tx:
            yield tx
            pass_step()
        pass_step()

    def mortal_write_pack(name, data):
        write_pack(name, data)
        pass_step()

    db.write, cold.write = mortal_write, mortal_write_pack
    body_retention.STEP_BODIES, body_retention.PACK_BODIES = 3, 4
    page_survey.GROUP_BYTES = SMALL_GROUP
    run(BodyStore(db, cold), operation, argument)


def run(store, operation, argument):
    return compact(store, argument) if operation == "compact" else getattr(store, operation)(argument)
