"""How many items a dataset has in each state, and how many versions."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, select, text

from scrapy_history.store import tables as t
from scrapy_history.store.settling.by_ids import ByIds

IS_CURRENT = "i.version IS NOT NULL AND i.removed_at IS NULL AND i.archived_at IS NULL"

_COLUMNS = ("current_items", "removed_items", "missing_items", "item_versions")
_COUNT = (
    f"SELECT COUNT(CASE WHEN {IS_CURRENT} THEN 1 END), COUNT(i.removed_at), "
    f"COUNT(CASE WHEN {IS_CURRENT} THEN i.missing_since END), COALESCE(SUM(i.version), 0) FROM items i"
)
_COUNT_SOME = ByIds(f"{_COUNT} WHERE i.id {{ids}}")
_ADD = text(f"UPDATE datasets SET {', '.join(f'{c} = {c} + :{c}' for c in _COLUMNS)} WHERE id = :dataset")


class ItemCounts(NamedTuple):
    items: int = 0
    removed: int = 0
    missing: int = 0
    versions: int = 0

    def less(self, other: "ItemCounts") -> "ItemCounts":
        return ItemCounts(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


def kept_items(tx: Connection, dataset: int) -> ItemCounts:
    return _total(tx.execute(select(*t.datasets.c[_COLUMNS]).where(t.datasets.c.id == dataset)))


def miscounted_items(tx: Connection, dataset: int) -> ItemCounts:
    """What the kept counts lack. It reads every item."""
    fresh = tx.execute(text(f"{_COUNT} WHERE i.dataset = :dataset"), {"dataset": dataset})
    return _total(fresh).less(kept_items(tx, dataset))


def add_items(tx: Connection, dataset: int, more: ItemCounts) -> None:
    if any(more):
        tx.execute(_ADD, dict(zip(_COLUMNS, more, strict=True), dataset=dataset))


@contextmanager
def counting_items(tx: Connection, dataset: int, items: Collection[int]) -> Iterator[None]:
    """Around whatever changes these items' rows."""
    before = _total(_COUNT_SOME.rows(tx, items))
    yield
    add_items(tx, dataset, _total(_COUNT_SOME.rows(tx, items)).less(before))


def _total(rows: Iterable[Iterable[int]]) -> ItemCounts:
    return ItemCounts(*(int(sum(column)) for column in zip(*rows, strict=True)))
