"""Which crawls are known to have handed all their items to the user's feeds and pipelines."""

from enum import IntEnum

from sqlalchemy import Connection

from scrapy_history.store.interning import digest
from scrapy_history.store.memos import leave_memo, read_memos, remove_memo
from scrapy_history.store.store import Store

# The stat that counts the items that a crawl didn't emit.
HELD_BACK = "items_unchanged"
_PREFIX = "unrecorded-"


class Receipt(IntEnum):
    """`legs.undelivered`. A crawl goes from EMITTING through CLOSING to DELIVERED, if all is well."""

    DELIVERED = 0
    UNPROVEN = 1
    EMITTING = 2  # the feeds may hold values that the store hasn't got
    CLOSING = 3  # the store has them all, but the feeds may not
    OVERTAKEN = 4  # emitting, but by deliveries that have since been withdrawn


_UNRECORDED = f"undelivered IN ({Receipt.EMITTING}, {Receipt.OVERTAKEN})"


def note_emitting(store: Store, process: int) -> None:
    with store.db.write() as tx:
        tx.run(f"UPDATE legs SET undelivered = {Receipt.EMITTING} WHERE id = ?", process)


def note_recorded(store: Store, process: int) -> None:
    with store.db.write() as tx:
        after = f"CASE undelivered WHEN {Receipt.EMITTING} THEN {Receipt.CLOSING} ELSE {Receipt.UNPROVEN} END"
        tx.run(f"UPDATE legs SET undelivered = {after} WHERE id = ?", process)


def note_delivered(store: Store, process: int) -> None:
    with store.db.write() as tx:
        sql = "UPDATE legs SET undelivered = ? WHERE id = ? AND undelivered = ?"
        tx.run(sql, Receipt.DELIVERED.value, process, Receipt.CLOSING.value)


def note_unrecorded_crawl(store: Store, spider: str) -> None:
    """For a crawl that couldn't even begin its leg."""
    leave_memo(store, _memo(spider))


def withdraw_receipts(store: Store) -> set[str]:
    """After a crawl that emitted what the store lacks, no earlier delivery says what the feeds hold.

    Returns the spiders whose receipts were withdrawn.
    """
    memos = read_memos(store, _PREFIX)
    with store.db.read() as tx:
        spiders = _unrecorded(tx)
        if memos:
            known = tx.column("SELECT DISTINCT spider FROM runs WHERE kind = 'crawl'")
            spiders |= {spider for spider in known if _memo(spider) in memos}
    if spiders:
        with store.db.write() as tx:
            spiders |= _unrecorded(tx)
            spiders |= {other for spider in spiders for other in _sharing_a_dataset(tx, spider)}
            for spider in spiders:
                own = "run IN (SELECT id FROM runs WHERE kind = 'crawl' AND spider = ?)"
                _withdraw(tx, own, spider)
                ended = f"ended_at IS NOT NULL AND {own}"
                tx.run(
                    f"UPDATE legs SET undelivered = {Receipt.UNPROVEN} WHERE {_UNRECORDED} AND {ended}",
                    spider,
                )
    for name in memos:
        remove_memo(store, name)
    return spiders


def withdraw_for_other_fields(tx: Connection, dataset: int) -> None:
    """A crawl that held items back did so by the fields that were tracked then.

    One that emitted all stays good, as long as its snapshot shows what it emitted.
    """
    runs = "run IN (SELECT run FROM snapshots WHERE dataset = ? AND (pruned = 1 OR legs.stats LIKE ?))"
    _withdraw(tx, runs, dataset, f'%"{HELD_BACK}"%')


def _memo(spider: str) -> str:
    return _PREFIX + digest(spider).hex()


def _unrecorded(tx: Connection) -> set[str]:
    processes = f"SELECT run FROM legs WHERE {_UNRECORDED} AND ended_at IS NOT NULL"
    return set(tx.column(f"SELECT spider FROM runs WHERE id IN ({processes})"))


def _sharing_a_dataset(tx: Connection, spider: str) -> list[str]:
    return tx.column(
        "SELECT DISTINCT r.spider FROM snapshots s JOIN runs r ON r.id = s.run WHERE r.kind = 'crawl' AND "
        "s.dataset IN (SELECT o.dataset FROM snapshots o JOIN runs q ON q.id = o.run WHERE q.spider = ?)",
        spider,
    )


def _withdraw(tx: Connection, processes: str, *params: object) -> None:
    tx.run(
        f"UPDATE legs SET undelivered = CASE undelivered WHEN {Receipt.EMITTING} THEN {Receipt.OVERTAKEN} "
        f"ELSE {Receipt.UNPROVEN} END "
        f"WHERE undelivered NOT IN ({Receipt.UNPROVEN}, {Receipt.OVERTAKEN}) AND {processes}",
        *params,
    )
