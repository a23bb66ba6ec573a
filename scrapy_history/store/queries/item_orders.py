"""The orders of a list of items. Each gives the ids that follow a position, with a position for each."""

import heapq
import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Protocol

from scrapy_history.errors import UsageError
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.ranks import AMOUNT, EMPTY, TEXT, ranks_in
from scrapy_history.store.queries.item_search import ItemRow
from scrapy_history.store.queries.item_selection import FEW, Selection
from scrapy_history.store.search.fields import Fields

# Rows of an index at a time: a screenful at first, and more where few of them are of use.
_FIRST_STEP, _LONGEST_STEP = 64, 4096
# Up to this many ids, looking each up is quicker than passing over all the keys for them.
_LOOKED_UP = 5 * FEW
_SAMPLE = 1000
_LAST_ID = 2**62
_POSITION = re.compile(r"(0[123](?:[0-9a-f]{2})*)\.([0-9]{1,18})")

# A rank and an item.
_Place = tuple[bytes, int]


class Order(Protocol):
    def walk(self, among: Collection[int] | None) -> Iterator[tuple[str, int]]:
        """Positions and ids, of all the selection's items or of those `among` some."""

    def belongs(self, position: str, row: ItemRow) -> bool:
        """Whether that is the item's own place, where it has several."""


class ByKey:
    """A position is a key."""

    def __init__(self, selection: Selection, descending: bool, after: str) -> None:
        self._selection, self._descending, self._after = selection, descending, after

    def walk(self, among: Collection[int] | None) -> Iterator[tuple[str, int]]:
        table, which = self._selection.in_key_order(), "i.dataset = :dataset"
        if among is not None and len(among) <= _LOOKED_UP:
            table, which = "items i", "i.dataset + 0 = :dataset AND i.id {ids}"
        elif among is not None:
            which += " AND i.id + 0 {ids}"
        beyond, direction = ("<", "DESC") if self._descending else (">", "ASC")
        after = self._after
        for step in _steps():
            rows = self._selection.run(
                f"SELECT i.key, i.id FROM {table} {self._selection.joins} WHERE {which} "
                f"AND {self._selection.where} {f'AND i.key {beyond} :after' if after else ''} "
                f"ORDER BY i.key {direction} LIMIT {step}",
                among,
                after=after,
            )
            yield from ((key, item) for key, item in rows)
            if len(rows) < step:
                return
            after = rows[-1].key

    def belongs(self, position: str, row: ItemRow) -> bool:
        return True


class ByField:
    """Either way, the field's commoner kind of value comes first, then the other, and empties last.

    So "Sold out" follows all prices. An item with variants stands at the first of its values.
    """

    def __init__(self, selection: Selection, field: str, descending: bool, after: str) -> None:
        self._selection, self._name, self._descending = selection, field, descending
        self._fields = Fields(selection.tx, selection.dataset)
        self._field = self._fields.id_of(field) or -1
        self._after = _parse_position(after) if after else None
        self._kinds = [*sorted((AMOUNT, TEXT), key=self._count, reverse=True), EMPTY]
        self._changed: list[_Place] | None = None

    def _count(self, kind: bytes) -> int:
        sql = (
            "SELECT COUNT(*) FROM (SELECT 1 FROM search_ranks WHERE field = :field AND state IN (0, 1, 2) "
            f"AND rank >= :low AND rank < :high LIMIT {_SAMPLE}) some_ranks"
        )
        return int(self._selection.run(sql, field=self._field, low=kind, high=_above(kind))[0][0])

    def walk(self, among: Collection[int] | None) -> Iterator[tuple[str, int]]:
        selection = self._selection
        if among is not None and len(among) <= FEW:
            read, states = [(self._rank(normal), item) for item, normal in selection.normals(among)], []
        else:
            read, states = self._changed_since(among), selection.states
        first = self._kinds.index(self._after[0][:1]) if self._after else 0
        for kind in self._kinds[first:]:
            back = self._descending and kind != EMPTY
            start = (_above(kind) if back else kind, 0)
            if self._after and self._after[0][:1] == kind:
                start = self._after
            own = [p for p in read if p[0][:1] == kind and (p < start if back else p > start)]
            walks = [
                self._empties(state, start, among)
                if kind == EMPTY
                else self._filled(state, kind, start, among)
                for state in states
            ]
            known = ((*place, True) for place in sorted(own, reverse=back))
            for rank, item, fits in heapq.merge(known, *walks, reverse=back):
                if fits:
                    yield f"{rank.hex()}.{item}", item

    def _changed_since(self, among: Collection[int] | None) -> list[_Place]:
        if self._changed is None:
            rows = () if self._selection.at is None else self._selection.changed("r.normal")
            rank = cache(self._rank)  # many items have the same tracked values
            self._changed = [(rank(normal), item) for item, normal in rows]
        return [place for place in self._changed if among is None or place[1] in among]

    def _rank(self, normal: str) -> bytes:
        return self._first(ranks_in(codec.decode(normal), self._name))

    def _first(self, ranks: list[bytes]) -> bytes:
        if len(ranks) < 2:
            return ranks[0] if ranks else EMPTY
        kind = min((rank[:1] for rank in ranks), key=self._kinds.index)
        return (max if self._descending else min)(rank for rank in ranks if rank[:1] == kind)

    def belongs(self, position: str, row: ItemRow) -> bool:
        """A rank that the record lacks is an earlier release's reading, or that of an untracked code."""
        rank, ranks = _parse_position(position)[0], ranks_in(row.normal, self._name)
        return rank == self._first(ranks) if rank in ranks else bool(ranks) != (rank[:1] == EMPTY)

    def _filled(
        self, state: int, kind: bytes, start: _Place, among: Collection[int] | None
    ) -> Iterator[tuple[bytes, int, bool]]:
        for step in _steps():
            rows = self._next(self._field, state, start, among, step, self._descending, kind)
            yield from rows
            if len(rows) < step:
                return
            start = rows[-1][:2]

    def _empties(
        self, state: int, start: _Place, among: Collection[int] | None
    ) -> Iterator[tuple[bytes, int, bool]]:
        """By their layouts, of which those that have the field are leapt over."""
        bit, start = self._fields.bits([self._name]), (start[0][1:], start[1])
        while rows := self._next(self._fields.layout, state, start, among, _FIRST_STEP):
            for layout, item, fits in rows:
                is_empty = not int.from_bytes(layout) & bit
                start = layout, item if is_empty else _LAST_ID
                if is_empty:
                    yield EMPTY + layout, item, fits

    def _next(
        self,
        field: int,
        state: int,
        start: _Place,
        among: Collection[int] | None,
        step: int,
        back: bool = False,
        kind: bytes | None = None,
    ) -> list[tuple[bytes, int, bool]]:
        """Rows that don't fit come too, so that no state's walk runs on beyond the screen."""
        selection = self._selection
        fits, joins = "1 = 1", ""
        if selection.at is not None:
            fits = f"v.number = i.version AND {selection.where}"
            joins = f"LEFT JOIN items i ON i.id = x.item {selection.joins}"
        where = [f"(x.rank, x.item) {'<' if back else '>'} (:rank, :item)"]
        where += ["x.rank >= :end" if back else "x.rank < :end"] * (kind is not None)
        where += ["x.item + 0 {ids}"] * (among is not None)
        direction = "DESC" if back else "ASC"
        rows = selection.run(
            f"SELECT x.rank, x.item, {fits} FROM search_ranks x {joins} "
            f"WHERE x.field = :field AND x.state = :state AND {' AND '.join(where)} "
            f"ORDER BY x.rank {direction}, x.item {direction} LIMIT {step}",
            among,
            field=field,
            state=state,
            rank=start[0],
            item=start[1],
            end=kind and (kind if back else _above(kind)),
        )
        return [(rank, item, bool(fits)) for rank, item, fits in rows]


def _steps() -> Iterator[int]:
    step = _FIRST_STEP
    while True:
        yield step
        step = min(4 * step, _LONGEST_STEP)


def _above(kind: bytes) -> bytes:
    return bytes([kind[0] + 1])


def _parse_position(text: str) -> _Place:
    if not (found := _POSITION.fullmatch(text)):
        raise UsageError("In this address, after is no place in this order. Leave it out to start again.")
    return bytes.fromhex(found[1]), int(found[2])
