"""Which crawls are known to have handed all their items to the user's feeds and pipelines."""

from enum import IntEnum

from scrapy_history.store.database import Tx
from scrapy_history.store.interning import digest
from scrapy_history.store.memos import leave_memo, read_memos, remove_memo
from scrapy_history.store.store import Store

_PREFIX = "unrecorded-"


class Receipt(IntEnum):
    """`legs.undelivered`. A crawl begins at the last, and works its way up."""

    DELIVERED = 0
    UNPROVEN = 1  # the store has all that it emitted, but the feeds may lack some
    UNRECORDED = 2  # the feeds may hold values that the store never got


def note_receipt(store: Store, leg: int, receipt: Receipt) -> None:
    with store.db.write() as tx:
        tx.run("UPDATE legs SET undelivered = ? WHERE id = ?", receipt.value, leg)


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
                _withdraw(tx, spider)
    for name in memos:
        remove_memo(store, name)
    return spiders


def _memo(spider: str) -> str:
    return _PREFIX + digest(spider).hex()


def _unrecorded(tx: Tx) -> set[str]:
    sql = (
        "SELECT r.spider FROM legs l JOIN runs r ON r.id = l.run "
        "WHERE l.undelivered = ? AND l.ended_at IS NOT NULL"
    )
    return set(tx.column(sql, Receipt.UNRECORDED.value))


def _sharing_a_dataset(tx: Tx, spider: str) -> list[str]:
    return tx.column(
        "SELECT DISTINCT r.spider FROM snapshots s JOIN runs r ON r.id = s.run WHERE r.kind = 'crawl' AND "
        "s.dataset IN (SELECT o.dataset FROM snapshots o JOIN runs q ON q.id = o.run WHERE q.spider = ?)",
        spider,
    )


def _withdraw(tx: Tx, spider: str) -> None:
    tx.run(
        "UPDATE legs SET undelivered = ? WHERE ended_at IS NOT NULL AND undelivered <> ? "
        "AND run IN (SELECT id FROM runs WHERE kind = 'crawl' AND spider = ?)",
        *(Receipt.UNPROVEN.value, Receipt.UNPROVEN.value, spider),
    )
