"""Noticing and repairing a store with a file that was deleted, is older, or belongs to another store."""

import logging
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from sqlalchemy import Row, Select, func, select

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.bodies.body_tables import body_hashes
from scrapy_history.store.bodies.by_hash import LOCATIONS
from scrapy_history.store.bodies.model import BodyState
from scrapy_history.store.connections import unpooled_engine
from scrapy_history.store.database import Database, has_table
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
        return has_table(tx, body_hashes)


def warn_of_leftovers(db: Database, bodies_db: Database, folder: Path | None) -> None:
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
    newest = _cited(db, t.bodies.select().order_by(t.bodies.c.id.desc()).limit(_SAMPLE))
    if not _unknown(bodies_db, newest):
        return False
    crawls = select(t.runs.c.started_at).where(t.runs.c.kind == "crawl")
    with db.read() as tx:
        began = tx.scalar(crawls.order_by(t.runs.c.id).limit(1)) or 0
    # What was last met before this store began may be left over from an earlier one.
    oldest = _oldest_hashes(bodies_db, met_since=began) or _oldest_hashes(bodies_db, met_since=0)
    with db.read() as tx:
        ours = tx.execute(
            select(func.count(t.bodies.c.id)).where(bulk.is_in(t.bodies.c.sha256, oldest))
        ).scalar_one()
    # Two stores of one site have some bodies in common, and a kill leaves some that nothing cites.
    if oldest and 2 * ours <= len(oldest):
        raise ForeignBodiesError(f"{bodies_db.shown} belongs to another store than {db.shown}. {REPLACE}")
    return bool(oldest) or unused_too


def mark_lacking_bodies_damaged(db: Database, bodies_db: Database) -> int:
    """As damaged ones, they are stored again when they are met, named by `verify`, and can be pruned.

    Oldest first, so that `lacks_bodies` holds until this has ended.
    """
    with db.read() as tx:
        met_at = tx.scalar(select(func.max(t.runs.c.started_at))) or 0
    after = count = 0
    in_order = t.bodies.select().order_by(t.bodies.c.id).limit(_AT_ONCE)
    while cited := _cited(db, in_order.where(t.bodies.c.id > after)):
        after = cited[-1].id
        with bodies_db.write() as tx:
            lost = enumerate(_unknown(bodies_db, cited), bulk.next_id(tx, body_hashes))
            rows = [(id, body.sha256, body.size, met_at, BodyState.DAMAGED.value) for id, body in lost]
            bulk.insert(tx, body_hashes, ("id", "sha256", "size", "met_at", "state"), rows)
        count += len(rows)
    return count


def _cited(db: Database, which: Select[Any]) -> Sequence[Row[Any]]:
    with db.read() as tx:
        return tx.execute(which).all()


def _unknown(bodies_db: Database, cited: Sequence[Row[Any]]) -> list[Row[Any]]:
    with bodies_db.read() as tx:
        known = {row.sha256 for row in LOCATIONS.rows(tx, (body.sha256 for body in cited))}
    return [body for body in cited if body.sha256 not in known]


def _oldest_hashes(bodies_db: Database, met_since: int) -> Sequence[bytes]:
    h = body_hashes.c
    met = select(h.sha256).where(h.state != BodyState.FORGOTTEN.value, h.met_at >= met_since)
    with bodies_db.read() as tx:
        return tx.scalars(met.order_by(h.id).limit(_SAMPLE)).all()
