"""Which crawls are known to have handed all their items to the user's feeds and pipelines."""

from enum import IntEnum

from sqlalchemy import Connection, text

from scrapy_history.store.interning import digest
from scrapy_history.store.memos import leave_memo, read_memos, remove_memo
from scrapy_history.store.store import Store

# The stat that counts the items that a crawl didn't emit.
HELD_BACK = "items_unchanged"
_PREFIX = "unrecorded-"


class Emission(IntEnum):
    """A process's `undelivered`. A crawl goes from EMITTING through CLOSING to DELIVERED, if all is well."""

    DELIVERED = 0
    UNPROVEN = 1
    EMITTING = 2  # the feeds may hold values that the store hasn't got
    CLOSING = 3  # the store has them all, but the feeds may not
    OVERTAKEN = 4  # emitting, but by deliveries that have since been withdrawn


_UNRECORDED = f"undelivered IN ({Emission.EMITTING}, {Emission.OVERTAKEN})"


def note_emitting(store: Store, process: int) -> None:
    _set_state(store, process, f"{Emission.EMITTING}")


def note_recorded(store: Store, process: int) -> None:
    _set_state(store, process, _if_in(Emission.EMITTING, then=Emission.CLOSING, otherwise=Emission.UNPROVEN))


def note_delivered(store: Store, process: int) -> None:
    _set_state(store, process, _if_in(Emission.CLOSING, then=Emission.DELIVERED, otherwise="undelivered"))


def _set_state(store: Store, process: int, state: str) -> None:
    with store.db.write() as tx:
        tx.execute(text(f"UPDATE legs SET undelivered = {state} WHERE id = :process"), {"process": process})


def _if_in(state: Emission, then: Emission, otherwise: Emission | str) -> str:
    return f"CASE undelivered WHEN {state} THEN {then} ELSE {otherwise} END"


def note_unrecorded_crawl(store: Store, spider: str) -> None:
    """For a crawl that couldn't even begin its run."""
    leave_memo(store, _memo(spider))


def withdraw_receipts(store: Store) -> set[str]:
    """After a crawl that emitted what the store lacks, no earlier delivery says what the feeds hold.

    Returns the spiders whose receipts were withdrawn.
    """
    memos = read_memos(store, _PREFIX)
    with store.db.read() as tx:
        spiders = _unrecorded(tx)
        if memos:
            known = tx.scalars(text("SELECT DISTINCT spider FROM runs WHERE kind = 'crawl'"))
            spiders |= {spider for spider in known if _memo(spider) in memos}
    if spiders:
        with store.db.write() as tx:
            spiders |= _unrecorded(tx)
            spiders |= {other for spider in spiders for other in _sharing_a_dataset(tx, spider)}
            own = "run IN (SELECT id FROM runs WHERE kind = 'crawl' AND spider = :spider)"
            mark_handled = text(
                f"UPDATE legs SET undelivered = {Emission.UNPROVEN} "
                f"WHERE {_UNRECORDED} AND ended_at IS NOT NULL AND {own}"
            )
            for spider in spiders:
                _withdraw(tx, own, spider=spider)
                tx.execute(mark_handled, {"spider": spider})
    for name in memos:
        remove_memo(store, name)
    return spiders


def withdraw_for_other_fields(tx: Connection, dataset: int) -> None:
    """A crawl that held items back did so by the fields that were tracked then.

    One that emitted all stays good, as long as its snapshot shows what it emitted.
    """
    runs = "SELECT run FROM snapshots WHERE dataset = :dataset AND (pruned = 1 OR legs.stats LIKE :held_back)"
    _withdraw(tx, f"run IN ({runs})", dataset=dataset, held_back=f'%"{HELD_BACK}"%')


def _memo(spider: str) -> str:
    return _PREFIX + digest(spider).hex()


def _unrecorded(tx: Connection) -> set[str]:
    processes = f"SELECT run FROM legs WHERE {_UNRECORDED} AND ended_at IS NOT NULL"
    return set(tx.scalars(text(f"SELECT spider FROM runs WHERE id IN ({processes})")))


def _sharing_a_dataset(tx: Connection, spider: str) -> list[str]:
    sql = text("""
        SELECT DISTINCT r.spider FROM snapshots s JOIN runs r ON r.id = s.run WHERE r.kind = 'crawl'
        AND s.dataset IN (
            SELECT o.dataset FROM snapshots o JOIN runs q ON q.id = o.run WHERE q.spider = :spider)
    """)
    return list(tx.scalars(sql, {"spider": spider}))


def _withdraw(tx: Connection, processes: str, **params: object) -> None:
    state = _if_in(Emission.EMITTING, then=Emission.OVERTAKEN, otherwise=Emission.UNPROVEN)
    sql = text(
        f"UPDATE legs SET undelivered = {state} "
        f"WHERE undelivered NOT IN ({Emission.UNPROVEN}, {Emission.OVERTAKEN}) AND {processes}"
    )
    tx.execute(sql, params)
