"""Gathering items' net changes into a summary's lists, of which only the tops are kept."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from itertools import islice
from typing import Any, Generic, TypeVar, get_args

from scrapy_history.alerts.alert_rules import concerns
from scrapy_history.alerts.chat_text import spelled
from scrapy_history.answers.net_change import Presence, net_differences, net_presence
from scrapy_history.answers.summary_types import AMOUNTS, AmountChange, FieldSummary, SummaryItem, ValueChange
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.values.amounts import is_price, last_amount
from scrapy_history.rules.values.codec import plain
from scrapy_history.rules.values.differences import Leaf, leaves
from scrapy_history.rules.values.normal_form import is_empty, normal_json
from scrapy_history.rules.values.text_diff import excerpts
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.events import Event, EventReader

T = TypeVar("T")

_LONGEST_VALUE = 120
_EXAMPLES = 3
_PRICES = 3
_PRESENCE = (Kind.NEW, Kind.REMOVED, Kind.REAPPEARED)


class Top(Generic[T]):
    """Counts all, and keeps the first `limit` by `order`."""

    def __init__(self, limit: int, order: Callable[[T], Any]) -> None:
        self.total = 0
        self._limit, self._order = limit, order
        self._rows: list[T] = []

    def add(self, row: T) -> None:
        self.total += 1
        self._rows.append(row)
        if len(self._rows) > 2 * self._limit:
            self._rows = self.rows()

    def rows(self) -> list[T]:
        return nsmallest(self._limit, self._rows, self._order)


def largest_first(row: AmountChange) -> tuple[Any, ...]:
    return -abs(row.percent), -abs(row.difference), row.dataset, str(row.key), row.field


def _latest_first(ends: tuple[Event, Event]) -> tuple[Any, ...]:
    change = ends[0].change
    return -change.decided_at.timestamp(), change.dataset, str(change.key)


@dataclass(slots=True)
class _Group:
    old: Any
    new: Any
    count: int = 0
    examples: list[SummaryItem] = field(default_factory=list)


class FieldLists:
    def __init__(self, name: str, limit: int) -> None:
        self.name, self._limit = name, limit
        self.is_price = False
        self.drops, self.rises = Top(limit, largest_first), Top(limit, largest_first)
        self._groups: dict[tuple[str | None, str | None], _Group] = {}

    def add_other(self, event: Event, name: str, old: Leaf, new: Leaf, amounts: Amounts) -> None:
        before, after = old.scraped, new.scraped
        sides = [normal_json(old.normal), normal_json(new.normal)]
        if name != old.field and name.endswith("]"):
            before, after = (None if is_empty(value) else name for value in (before, after))
            sides = [before, after]
        # Else each price that gave way to "Sold out" would be a group of its own.
        was, now = (bool((price := amounts.of(leaf)) and price.amount) for leaf in (old, new))
        sides = [AMOUNTS if was and not now else sides[0], AMOUNTS if now and not was else sides[1]]
        group = self._groups.setdefault((sides[0], sides[1]), _Group(before, after))
        if sides[0] == AMOUNTS and group.old != before:
            group.old = AMOUNTS
        if sides[1] == AMOUNTS and group.new != after:
            group.new = AMOUNTS
        group.count += 1
        if len(group.examples) < _EXAMPLES and (item := _item(event, {})) not in group.examples:
            group.examples.append(item)

    def others(self) -> list[ValueChange]:
        commonest = nsmallest(self._limit, self._groups.values(), lambda group: -group.count)
        return [ValueChange(self.name, *_shown(g.old, g.new), g.count, g.examples) for g in commonest]

    def summary(self) -> FieldSummary:
        others = sum(group.count for group in self._groups.values())
        return FieldSummary(
            self.name, self.is_price, self.drops.total, self.rises.total, others, len(self._groups)
        )


class Lists:
    """`only` are the fields whose changes count, or none for all."""

    def __init__(self, reader: EventReader, only: Collection[str], limit: int) -> None:
        self._reader, self._only, self._limit = reader, only, limit
        self._fields: dict[str, FieldLists] = {}
        self._items = {kind: Top(limit, _latest_first) for kind in get_args(Presence)}
        self.counts: dict[int, Counter[str]] = defaultdict(Counter)

    def add(self, events: Sequence[Event]) -> None:
        """Of one item, oldest first."""
        last = events[-1]
        counts = self.counts[last.dataset]
        if presence := net_presence([event.change.kind for event in events]):
            counts[presence] += 1
            came_or_went = next(event for event in reversed(events) if event.change.kind in _PRESENCE)
            self._items[presence].add((came_or_went, last))
        counts["corrected"] += any(event.change.kind == Kind.CORRECTED for event in events)
        told = [
            self._add_value(events, name, old, new)
            for name, (old, new) in net_differences(self._reader, events).items()
            if not self._only or any(concerns(field, name, new.field) for field in self._only)
        ]
        counts["changed"] += any(told)

    def _add_value(self, events: Sequence[Event], name: str, old: Leaf, new: Leaf) -> bool:
        last = events[-1]
        amounts = self._reader.amounts(last.dataset)
        moved = amounts.movement(old, new)
        if moved and not moved.difference:
            return False
        if new.field not in self._fields:
            self._fields[new.field] = FieldLists(new.field, self._limit)
        lists = self._fields[new.field]
        lists.is_price = lists.is_price or _is_price(new, amounts) or _is_price(old, amounts)
        if not moved or moved.percent is None:
            lists.add_other(last, name, old, new, amounts)
        if not moved and amounts.of(new):
            old = last_amount(old, events[0].past.values(name))
            moved = amounts.movement(old, new)
        if moved and moved.percent:
            c, values = last.change, _shown(old.scraped, new.scraped)
            row = AmountChange(
                c.dataset, c.key, c.label, c.url, name, new.field, *values, moved.difference, moved.percent
            )
            (lists.drops if moved.percent < 0 else lists.rises).add(row)
        return True

    def fields(self) -> list[FieldLists]:
        """Prices first, so that no count or rating comes before them."""
        return sorted(self._fields.values(), key=lambda lists: (not lists.is_price, lists.name))

    def items(self, kind: str) -> list[SummaryItem]:
        rows = self._items[kind].rows()
        return [replace(_item(last, self._prices(last)), at=event.change.at) for event, last in rows]

    def _prices(self, event: Event) -> dict[str, Any]:
        record, amounts = event.new or event.old, self._reader.amounts(event.dataset)
        found = leaves(self._reader.schemas[record.schema], record.side) if record else {}
        prices = ((name, leaf) for name, leaf in found.items() if _is_price(leaf, amounts))
        return {name: _shown(None, leaf.scraped)[1] for name, leaf in islice(prices, _PRICES)}


def _is_price(leaf: Leaf, amounts: Amounts) -> bool:
    return bool((amount := amounts.of(leaf)) and is_price(leaf, amount))


def _item(event: Event, prices: dict[str, Any]) -> SummaryItem:
    c = event.change
    return SummaryItem(c.dataset, c.key, c.label, c.url, c.at, prices)


def _shown(old: Any, new: Any) -> tuple[Any, Any]:
    """As plain data. Long values become the words that differ."""
    old, new = plain(old), plain(new)
    before, after = ("" if value is None else spelled(value) for value in (old, new))
    short_old, short_new = excerpts(before, after, _LONGEST_VALUE)
    return old if short_old == before else short_old, new if short_new == after else short_new
