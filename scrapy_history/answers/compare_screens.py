"""`compare` a screenful at a time, from the search index, so that its cost doesn't grow with the shops."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from scrapy_history.answers.comparing import Comparison, place_of, present_time, rows_of
from scrapy_history.answers.offers import Offer, Offers
from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.store.jobs import load_jobs
from scrapy_history.store.queries.families import (
    family_of,
    items_of_family,
    matchable_fields,
    next_in_families,
)
from scrapy_history.store.queries.item_spans import Span
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.store import Store

_MOST_ALIKE = 500
_MOST_CHARTED = 600


class ProductHistory(NamedTuple):
    """`is_cut` says that earlier versions are left out."""

    rows: list[Comparison]
    offers: list[tuple[Span, Offer]]
    is_cut: bool


class Comparer:
    """`shops` are the datasets that have both fields. The others are `left_out`."""

    def __init__(
        self, store: Store, datasets: Collection[Dataset], on: str, field: str, match: str | None, now: int
    ) -> None:
        self._store, self._on = store, on
        offers = {dataset.id: Offers(store, dataset, on, field, match) for dataset in datasets}
        indexed = {n: matchable_fields(store, n).get(shop.on.field) for n, shop in offers.items()}
        self.shops = {n: shop for n, shop in offers.items() if not shop.lacking and indexed[n] is not None}
        self.left_out = [shop.name for n, shop in offers.items() if n not in self.shops]
        # Some of their values are no codes, and so aren't in the index.
        self.partial = [shop.name for n, shop in self.shops.items() if not indexed[n]]
        if not self.shops:
            raise UsageError(f"No dataset has both {on!r} and {field!r}. Choose other fields.")
        self._labels: dict[tuple[str, str], str | None] = {}
        self._now = present_time(self.shops.values(), now)

    def screen(self, after: str, size: int) -> tuple[list[Comparison], str | None]:
        """With the `after` of the next screen, if there may be one."""
        found = {
            number: next_in_families(self._store, number, shop.on.field, after, size + 1)
            for number, shop in self.shops.items()
        }
        # Beyond the end of one shop's full list, it isn't known what that shop has.
        end = min((own[-1][0] for own in found.values() if len(own) > size), default=None)
        every = sorted({family for own in found.values() for family, _ in own})
        families = [family for family in every if end is None or family <= end][:size]
        wanted = set(families)
        items = {n: {item for family, item in own if family in wanted} for n, own in found.items()}
        if end is not None and end in wanted:
            items = {number: {*own, *self._items_of(number, end)} for number, own in items.items()}
        offers = [(family_of(offer.product), place_of(offer), offer) for offer in self._offers(items)]
        rows = rows_of(offer for family, _, offer in sorted(offers, key=lambda o: o[:2]) if family in wanted)
        return list(rows), families[-1] if end or len(every) > size else None

    def product(self, value: str) -> ProductHistory:
        wanted = {shop.name: shop.product(value) for shop in self.shops.values()}
        items = {
            number: self._items_of(number, family_of(product)) if (product := wanted[shop.name]) else []
            for number, shop in self.shops.items()
        }
        most = max(_MOST_CHARTED // max(sum(map(len, items.values())), 1), 2)
        past = [
            (span, offer)
            for number, own in items.items()
            for item in own
            for span, offer in self.shops[number].over_time(item, most)
            if offer.product == wanted[offer.dataset]
        ]
        if not past:
            raise NotFoundError(f"No item has the {self._on} {value!r}. Choose a product from the table.")
        now = (offer for offer in self._offers(items) if offer.product == wanted[offer.dataset])
        is_cut = any(span.state.version > most for span, _ in past)
        return ProductHistory(list(rows_of(sorted(now, key=place_of))), past, is_cut)

    def _items_of(self, dataset: int, family: str) -> list[int]:
        shop = self.shops[dataset]
        found = items_of_family(self._store, dataset, shop.on.field, family)
        if len(found) > _MOST_ALIKE:
            raise UsageError(
                f"{len(found):,} items of {shop.name} have the same {self._on}, so it doesn't "
                "name a product. Match on another field."
            )
        return found

    def _offers(self, items: Mapping[int, Collection[int]]) -> list[Offer]:
        jobs = load_jobs(self._store)
        offers = [o for n, own in items.items() if own for o in self.shops[n].at(None, self._now, jobs, own)]
        self._labels |= {(offer.dataset, str(offer.key)): offer.label for offer in offers}
        return offers

    def own_label(self, row: Comparison, dataset: str) -> str | None:
        """What that shop calls the product, if it has another name for it. A wrong match shows by this."""
        label = self._labels.get((dataset, str(row.sources[dataset]["key"])))
        return label if label and label.casefold() != (row.label or "").casefold() else None
