"""What an upgrade leaves for afterwards. Whoever opens the store goes on with it, until it is done.

It fills the search index. And a job of the earlier release may still be running, which keeps neither the
index nor the counts. Refusing to upgrade would stop other crawls, so both are mended once that job has ended.
"""

from contextlib import ExitStack

from sqlalchemy import Connection, func, select

from scrapy_history.store import meta
from scrapy_history.store import tables as t
from scrapy_history.store.counts.neglect_lists import Revision
from scrapy_history.store.counts.recounting import recount
from scrapy_history.store.database import Database
from scrapy_history.store.datasets import lease_lock
from scrapy_history.store.locks import Locks
from scrapy_history.store.migrations import UNFINISHED, unfinished_upgrade
from scrapy_history.store.runs import process_lock
from scrapy_history.store.search import upkeep
from scrapy_history.store.traffic_columns import fill_traffic_columns

_OPEN = select(t.processes.c.id).where(t.processes.c.ended_at.is_(None))
_PENDING = select(t.pending_settlements.c.id).limit(1)


def note_upgrade(tx: Connection) -> None:
    """The note is the last process that began before it, or 0 if all had ended and were settled."""
    at_work = tx.scalar(_OPEN.limit(1)) or tx.scalar(_PENDING)
    meta.write(tx, UNFINISHED, str(tx.scalar(select(func.max(t.processes.c.id))) or 0 if at_work else 0))


def finish_upgrade(db: Database, locks: Locks) -> None:
    """The caller holds the upgrade's lock."""
    if (last_process := unfinished_upgrade(db)) is None:
        return
    is_done = not last_process or _mend(db, locks, last_process)
    upkeep.catch_up(db)
    if is_done:
        with db.write() as tx:
            meta.delete(tx, UNFINISHED)


def _mend(db: Database, locks: Locks, last_process: int) -> bool:
    """False if it is too early."""
    with db.read() as tx:
        earlier = tx.scalars(_OPEN.where(t.processes.c.id <= last_process)).all()
    if any(locks.is_held(process_lock(process)) for process in earlier):
        return False
    with db.read() as tx:
        datasets = tx.scalars(select(t.datasets.c.id)).all()
        if tx.scalar(_PENDING):
            return False
    with ExitStack() as leases:
        if not all(leases.enter_context(locks.hold(lease_lock(dataset))) for dataset in datasets):
            return False
        for dataset in datasets:
            recount(db.read, db.write, dataset)
            Revision(db.read, db.write, dataset, True).finish()
    with db.write() as tx:
        fill_traffic_columns(tx)
        upkeep.note_all_items(tx)
    return True
