"""The numbers under which the index knows a dataset's fields."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, exists, select, update

from scrapy_history.rules.values.codec import storable
from scrapy_history.store import bulk
from scrapy_history.store.search import tables as s

# Each dataset has a range of ids. A spider that makes up field names fills it, and the rest go unranked.
_RANGE = 1024


class Fields:
    """The first id is no field's. Under it each item has its *layout*: a bit for each tracked field it fills.

    That is how a sorted list finds the items that lack a value, without a row for each that they lack.
    """

    def __init__(self, tx: Connection, dataset: int) -> None:
        self.layout = dataset * _RANGE
        f = s.fields.c
        rows = tx.execute(select(s.fields).where(f.id > self.layout, f.id < self.layout + _RANGE)).all()
        self.ids: dict[str, int] = {row.name: row.id for row in rows if row.name is not None}
        self.partial: set[str] = {row.name for row in rows if row.partial and row.name is not None}
        self._last = max((row.id for row in rows), default=self.layout)
        self._layouts: dict[tuple[str, ...], bytes] = {}

    def id_of(self, name: str) -> int | None:
        return self.ids.get(storable(name))

    def add(self, tx: Connection, names: Collection[str], left_out: Collection[str]) -> None:
        partial = {storable(name) for name in left_out} - self.partial
        new = sorted({*map(storable, names), *partial} - self.ids.keys())
        added = dict(zip(new, range(self._last + 1, self.layout + _RANGE), strict=False))
        bulk.insert(tx, s.fields, s.fields.c, [(number, name, 0) for name, number in added.items()])
        self.ids |= added
        self._last += len(added)
        bulk.update(tx, s.fields, ["partial"], ["id"], [(1, self.ids[n]) for n in partial if n in self.ids])

    def layout_of(self, tracked: tuple[str, ...]) -> bytes:
        if tracked not in self._layouts:
            bits = self.bits(tracked)
            self._layouts[tracked] = bits.to_bytes((bits.bit_length() + 7) // 8)
        return self._layouts[tracked]

    def bits(self, names: Iterable[str]) -> int:
        return sum(1 << (number - self.layout - 1) for number in set(map(self.id_of, names)) if number)


def erase_unused_names(tx: Connection) -> None:
    """A field's name may be an item's own. Its id isn't given out again, since layouts hold it."""
    used = exists().where(s.ranks.c.field == s.fields.c.id)
    tx.execute(update(s.fields).where(~used).values(name=None))
