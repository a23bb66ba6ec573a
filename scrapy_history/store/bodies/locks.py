"""Taking turns at long work on a database."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.database import Database
from scrapy_history.store.locks import Locks

MAINTENANCE = "maintenance"
REWRITE = "rewrite"
_POLL = 0.05


@contextmanager
def hold(db: Database, name: str) -> Iterator[None]:
    with Locks(db).hold(name, db.timeout) as had:
        if not had:
            raise StoreError(
                f"Another prune, forget or move to the cold store is at work on {db.shown}. "
                "Run this again when it has ended."
            )
        yield


def wait_for_release(db: Database, name: str) -> bool:
    """Whether it was held."""
    waited = False
    while Locks(db).is_held(name):
        waited = True
        time.sleep(_POLL)
    return waited


@contextmanager
def turn(db: Database) -> Iterator[Connection]:
    """One of many write transactions in a row. SQLite has no queue, so those who wait need a gap."""
    with db.write() as tx:
        began = time.monotonic()
        yield tx
    if not db.postgres:
        time.sleep(min(time.monotonic() - began, 0.15))
