"""A store of which a part is gone: a file was deleted, or came back from another time or another store."""

import logging
import sqlite3
from pathlib import Path
from typing import NoReturn

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies.model import State
from scrapy_history.store.connections import unpooled_engine
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row
from scrapy_history.store.read_only import stamp

logger = logging.getLogger("scrapy_history")

REPLACE = "Put the right file back. To go on without it, move it away, and the next crawl starts a new one."
_SAMPLE = 100
_AT_ONCE = 5000


class ForeignBodiesError(StoreError):
    pass


def absent_bodies(file: Path, timeout: float) -> Database:
    """Stands in for the bodies' file, so that the history can be read and no empty file takes its place."""

    def refuse() -> NoReturn:
        raise sqlite3.OperationalError(
            "it is missing or empty. Put it back from a backup, or the next crawl starts a new one"
        )

    return Database(unpooled_engine(refuse), file.name, str(file), timeout)


def refuse_if_displaced(file: Path) -> None:
    """Before SQLite opens it: that would make an empty file, and delete the log."""
    if file.is_symlink() and not file.exists():
        raise StoreError(
            f"{file} links to a file that isn't there. Mount or restore that, or delete the link."
        )
    if stamp(f"{file}-wal")[0] and not stamp(file)[0]:
        raise StoreError(
            f"{file} is missing or empty, but its log {file.name}-wal is there, with its latest commits. "
            f"Put the file back. To go on without it, or from a backup, delete {file.name}-wal and -shm."
        )


def has_bodies_tables(bodies_db: Database) -> bool:
    if not bodies_db.postgres and not stamp(bodies_db.shown)[0]:
        return False
    with bodies_db.read() as tx:
        return tx.has_table("body_hashes")


def warn_of_remains(db: Database, bodies_db: Database, folder: Path | None) -> None:
    """For a store that is about to be created."""
    if has_bodies_tables(bodies_db):
        left = "its bodies, which stay until they are pruned, and which `forget` doesn't reach"
    elif folder and any(folder.glob("locks/dataset-*")):
        left = "its locks"
    else:
        return
    logger.warning(
        "History starts anew in %s, which is missing or empty, beside the remains of an earlier store: %s. "
        "Every item will count as first seen now. To keep the earlier history, restore it from a backup.",
        *(db.shown, left),
    )


def lacks_bodies(db: Database, bodies_db: Database, unused_too: bool) -> bool:
    """A body is stored before any row cites it, so only an older file, or another's, lacks the newest.

    Without `unused_too`, a file that has never held a body is left to `verify` and the next crawl.
    """
    if not _unknown(bodies_db, _cited(db, f"ORDER BY id DESC LIMIT {_SAMPLE}")):
        return False
    with db.read() as tx:
        began = tx.value("SELECT started_at FROM runs WHERE kind = 'crawl' ORDER BY id LIMIT 1") or 0
    with bodies_db.read() as tx:
        sql = f"SELECT sha256 FROM body_hashes WHERE state <> ? AND met_at >= ? ORDER BY id LIMIT {_SAMPLE}"
        # What was last met before this store began may be the remains of an earlier one.
        forgotten = State.FORGOTTEN.value
        oldest = tx.column(sql, forgotten, began) or tx.column(sql, forgotten, 0)
    with db.read() as tx:
        ours = tx.value("SELECT COUNT(*) FROM bodies WHERE sha256 IN ?", oldest)
    # Two stores of one site have some bodies in common, and a kill leaves some that nothing cites.
    if oldest and 2 * ours <= len(oldest):
        raise ForeignBodiesError(f"{bodies_db.shown} belongs to another store than {db.shown}. {REPLACE}")
    return bool(oldest) or unused_too


def write_off_lacking_bodies(db: Database, bodies_db: Database) -> int:
    """As damaged ones, they are stored again when they are met, named by `verify`, and can be pruned.

    Oldest first, so that `lacks_bodies` holds until this has ended.
    """
    with db.read() as tx:
        met_at = tx.value("SELECT MAX(started_at) FROM runs") or 0
    after = count = 0
    while cited := _cited(db, f"WHERE id > {after} ORDER BY id LIMIT {_AT_ONCE}"):
        after = cited[-1][0]
        with bodies_db.write() as tx:
            lost = enumerate(_unknown(bodies_db, cited), tx.next_id("body_hashes"))
            rows = [(id, sha256, size, met_at, State.DAMAGED.value) for id, (_, sha256, size) in lost]
            tx.insert("body_hashes", "id, sha256, size, met_at, state", rows)
        count += len(rows)
    return count


def _cited(db: Database, which: str) -> list[Row]:
    with db.read() as tx:
        return tx.rows(f"SELECT id, sha256, size FROM bodies {which}")


def _unknown(bodies_db: Database, cited: list[Row]) -> list[Row]:
    with bodies_db.read() as tx:
        known = set(tx.column("SELECT sha256 FROM body_hashes WHERE sha256 IN ?", [row[1] for row in cited]))
    return [row for row in cited if row[1] not in known]
