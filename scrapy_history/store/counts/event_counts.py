"""How many items have an event of each kind in each snapshot. Retracted events don't count."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, delete, select, text

from scrapy_history.rules.terms import Standing
from scrapy_history.store import bulk
from scrapy_history.store import tables as t

# By snapshot and kind.
EventCounts = Counter[tuple[int, str]]

_COUNT = (
    "SELECT snapshot + 0, kind, COUNT(DISTINCT item) FROM events "
    f"WHERE standing <> {Standing.RETRACTED.value} AND {{}} GROUP BY snapshot + 0, kind"
)
_COUNT_SOME = bulk.text(_COUNT.format("item IN :keys"))
_COUNT_ALL = text(_COUNT.format("dataset = :dataset"))


def kept_events(tx: Connection, dataset: int) -> defaultdict[int, Counter[str]]:
    """By snapshot, then by kind."""
    found: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for snapshot, kind, items in _kept(tx, dataset):
        found[snapshot][kind] = items
    return found


def miscounted_events(tx: Connection, dataset: int) -> EventCounts:
    """What the kept counts lack. It reads every event."""
    counts = _total(tx.execute(_COUNT_ALL, {"dataset": dataset}))
    counts.subtract(_total(_kept(tx, dataset)))
    return counts


def add_events(tx: Connection, dataset: int, more: EventCounts) -> None:
    rows = [(dataset, snapshot, kind, items) for (snapshot, kind), items in more.items() if items]
    bulk.insert(tx, t.event_counts, t.event_counts.c, rows, _sums)
    if any(items < 0 for items in more.values()):
        tx.execute(delete(t.event_counts).filter_by(dataset=dataset, item_count=0))


@contextmanager
def counting_events(tx: Connection, dataset: int, items: Collection[int]) -> Iterator[None]:
    """Around whatever changes these items' events. It reads all that they ever had."""
    before = _total(bulk.among(tx, _COUNT_SOME, items))
    yield
    counts = _total(bulk.among(tx, _COUNT_SOME, items))
    counts.subtract(before)
    add_events(tx, dataset, counts)


def _kept(tx: Connection, dataset: int) -> Iterable[Any]:
    c = t.event_counts.c
    return tx.execute(select(c.snapshot, c.kind, c.item_count).where(c.dataset == dataset)).all()


def _sums(added: Any) -> dict[str, Any]:
    return {"item_count": t.event_counts.c.item_count + added.item_count}


def _total(rows: Iterable[Any]) -> EventCounts:
    counts: EventCounts = Counter()
    for snapshot, kind, items in rows:
        counts[snapshot, kind] += items
    return counts
