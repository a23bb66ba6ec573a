"""What one dataset brings to a comparison: for each product, its value and how far that can be trusted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from scrapy_history.rules.history.overdue import Crawl
from scrapy_history.rules.terms import State
from scrapy_history.rules.times import to_micros
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.differences import Side, side_of
from scrapy_history.rules.values.field_paths import FieldPath, Found, Members, find_values, parse_path
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.keys import show_key
from scrapy_history.rules.values.labels import label_of, link_of
from scrapy_history.rules.values.matching import field_matcher
from scrapy_history.rules.values.money import Amount
from scrapy_history.rules.values.nesting import holders
from scrapy_history.rules.values.normalisers import normalised
from scrapy_history.store.field_types import all_fields, latest_schema
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.current_items import (
    ItemState,
    latest_records,
    states_as_of,
    states_now,
    turning_points,
)
from scrapy_history.store.queries.freshness import Freshness, Staleness
from scrapy_history.store.queries.item_spans import Span, latest_spans
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.observations import observations_of
from scrapy_history.store.records import load_records
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store

_EXAMPLES = 3


class Offer(NamedTuple):
    """An item's value, or a variant's. `product` and `variant` are what it is matched on."""

    dataset: str
    product: str
    variant: tuple[str, ...]
    members: tuple[str, ...]
    key: Key
    label: str | None
    url: str | None
    scraped: Any
    amount: Amount | None
    last_seen: int
    stale: Staleness | None


class LeftOut:
    """How many, and the keys of the first few."""

    def __init__(self) -> None:
        self.count = 0
        self.keys: list[Key] = []

    def add(self, key: str) -> None:
        self.count += 1
        if len(self.keys) < _EXAMPLES and show_key(key) not in self.keys:
            self.keys.append(show_key(key))


class Offers:
    def __init__(self, store: Store, dataset: Dataset, on: str, field: str, match: str | None) -> None:
        self._store, self._dataset, self.name = store, dataset.id, dataset.name
        with store.db.read() as tx:
            self.fields = {each.name: each for each in all_fields(tx, dataset.id)}
            self._schema = latest_schema(tx, dataset.id) or Schema({})
            self._snapshots = load_snapshots(tx, dataset.id)
        self.on, self.field = self._path(on), self._path(field)
        self.lacking = [n for n, p in ((on, self.on), (field, self.field)) if p.field not in self.fields]
        self._match = field_matcher(self._schema, self.on.field, match)
        self._amounts = Amounts(store, dataset.id)
        # A value and what it is matched on belong together if they are in the same members of these lists.
        self._shared = set(holders(self.on.field)) & set(holders(self.field.field))
        self.left_out: dict[str, LeftOut] = defaultdict(LeftOut)

    def _path(self, name: str) -> FieldPath:
        return FieldPath(name) if name in self.fields else parse_path(name)

    @property
    def is_tracked(self) -> bool:
        return self.fields[self.field.field].tracked

    @property
    def latest_run_at(self) -> int:
        return max(s.started_at if s.ended_at is None else s.ended_at for s in self._snapshots)

    def product(self, value: Any) -> str | None:
        """What an item would be matched on, if it had that value."""
        declared = self._schema.fields.get(self.on.field)
        named = declared.named if declared and declared.role == "tracked" else None
        return self._match(normalised(named, value))

    def at(
        self, at: int | None, now: int, jobs: Sequence[Sequence[Crawl]], items: Collection[int] | None = None
    ) -> Iterator[Offer]:
        """Those of today, or of a past time, and of all items or some."""
        store, dataset = self._store, self._dataset
        freshness = Freshness(store, self._snapshots, jobs, now if at is None else at)
        pages = (
            states_now(store, dataset, items)
            if at is None
            else states_as_of(store, dataset, at, items, self._snapshots)
        )
        for states in pages:
            sides = [side_of(codec.decode(state.data), state.normal) for state in states]
            products = self._products_of(states, sides)
            staleness = freshness.of(states, past=at is not None)
            for state, side, own, stale in zip(states, sides, products, staleness, strict=True):
                yield from self._offers(state, side, own, stale)

    def over_time(self, item: int, most: int) -> Iterator[tuple[Span, Offer]]:
        """From the item's latest versions."""
        spans = latest_spans(self._store, item, most)
        sides = [side_of(codec.decode(span.state.data), span.state.normal) for span in spans]
        products = self._products_of([span.state for span in spans], sides)
        for span, side, own in zip(spans, sides, products, strict=True):
            yield from ((span, offer) for offer in self._offers(span.state, side, own, None))

    def products(self) -> Iterator[tuple[int, str]]:
        """Each item that there has ever been, with what it was last matched on."""
        for item, data, normal in latest_records(self._store, self._dataset):
            found = self._products(side_of(codec.decode(data), normal))
            yield from ((item, product) for product in found.values() if product)

    def times(self, items: Collection[int]) -> set[int]:
        """When the items' values may have changed. An untracked field opens no versions to tell by."""
        times = turning_points(self._store, items)
        for item in () if self.is_tracked else items:
            before = None
            for seen in observations_of(self._store, self._dataset, item):
                found = find_values(self._schema, Side(seen.record, {}), self.field)
                if seen.state == State.SEEN.name.lower() and before != found:
                    times.add(to_micros(seen.fetched_at))
                    before = found
        return times

    def _products(self, side: Side) -> dict[Members, str | None]:
        return {f.members: self._match(f.leaf.normal) for f in find_values(self._schema, side, self.on)}

    def _products_of(self, states: list[ItemState], sides: list[Side]) -> list[dict[Members, str | None]]:
        """A code that the spider only later began to collect also names what the item was before."""
        products = list(map(self._products, sides))
        lacking = [
            (state.later_record, own)
            for state, own in zip(states, products, strict=True)
            if state.later_record and not all(own.values())
        ]
        if lacking:
            with self._store.db.read() as tx:
                records = load_records(tx, {record for record, _ in lacking})
            for number, own in lacking:
                later = self._products(side_of(codec.decode(records[number].data), records[number].normal))
                own |= {members: later.get(members) for members, product in own.items() if not product}
        return products

    def _offers(
        self, state: ItemState, side: Side, products: Mapping[Members, str | None], stale: Staleness | None
    ) -> Iterator[Offer]:
        values: dict[Members, list[Found]] = defaultdict(list)
        for found in find_values(self._schema, side, self.field):
            values[self._in_shared(found.members)].append(found)
        if not (values and products):
            self.left_out["no such variant"].add(state.key)
        key, label, url = show_key(state.key), label_of(side.values), link_of(side.values, state.page)
        for members, product in products.items():
            own = values.get(self._in_shared(members), [])
            if product is None:
                if own:
                    self.left_out["nothing to match on"].add(state.key)
                continue
            for leaf, inner in own:
                further = [member for member in inner if member not in members]
                yield Offer(
                    dataset=self.name,
                    product=product,
                    variant=tuple(name for _, name in further),
                    members=tuple(name for _, name in (*members, *further)),
                    key=key,
                    label=label,
                    url=url,
                    scraped=leaf.scraped,
                    amount=self._amounts.of(leaf),
                    last_seen=state.last_seen,
                    stale=stale,
                )

    def _in_shared(self, members: Members) -> Members:
        return tuple(member for member in members if member[0] in self._shared)
