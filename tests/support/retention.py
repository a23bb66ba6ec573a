"""Running the life cycle's operations on made-up runs, and killing them halfway."""

import itertools
import os
import signal
from contextlib import contextmanager
from pathlib import Path

from scrapy_history import History
from scrapy_history.rules.times import to_datetime
from scrapy_history.store import archive
from scrapy_history.store.database import Database
from tests.support.bodies import in_process, processes
from tests.support.recording import day
from tests.support.waiting import TIMEOUT


def history_on(past, number):
    return History(past.store, lambda: to_datetime(day(number)))


def faults(history):
    return [check for check in history.verify() if check.result != "passed"]


def killed_at(step, address, number, method, *args, **options):
    """Calls a method of History on that day, with SIGKILL at that commit. False if it ended first."""
    process = processes().Process(target=_call, args=(step, address, number, method, args, options))
    process.start()
    process.join(TIMEOUT)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _call(step, address, number, method, args, options):
    steps, write = itertools.count(), Database.write

    def pass_step():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def mortal_write(db):
        with write(db) as tx:
            yield tx
            if method in ("backup", "copy"):
                pass_step()
        pass_step()

    Database.write, archive.BATCH = mortal_write, 2
    with History.open(address, clock=lambda: to_datetime(day(number))) as history:
        getattr(history, method)(*args, **options)


def stored_bytes(history):
    """Every file of the store, and every body that can be decoded."""
    store = history._store
    with store.db.read() as tx:
        shas = tx.exec_driver_sql("SELECT sha256 FROM bodies").scalars().all()
    bodies = [body for body in store.bodies.get_many(shas, cold=True).values() if isinstance(body, bytes)]
    if store.folder:
        # In another process, since closing a file drops this one's locks on it.
        return b"".join([in_process(_read_files, store.folder), *bodies])
    with store.db.session() as tx:
        tx.exec_driver_sql("CHECKPOINT")
        files = (
            tx.exec_driver_sql(
                "SELECT pg_read_binary_file(path, 0, 1e8::bigint, true) FROM "
                "(SELECT 'base/' || d.oid || '/' || pg_ls_dir('base/' || d.oid) AS path "
                "FROM pg_database d WHERE datname = current_database()) files"
            )
            .scalars()
            .all()
        )
    return b"".join([*filter(None, files), *bodies])


def _read_files(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())
