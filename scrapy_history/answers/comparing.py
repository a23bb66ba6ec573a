"""One field of the same products, across datasets. What belongs to no row is logged as a warning."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from scrapy_history.answers.offers import Offer, Offers
from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.exporting.export_rows import sorted_on_disk
from scrapy_history.rules.times import describe_time, to_datetime
from scrapy_history.rules.values.lowest import lowest_of
from scrapy_history.rules.values.matching import read_gtin
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.store.jobs import load_jobs
from scrapy_history.store.queries.lookups import all_datasets, one_dataset
from scrapy_history.store.store import Store

logger = logging.getLogger(__name__)

_ONLY_IF_SET = {"only_if_set": True}
_NAMED_TWINS = 3
_STALE = {
    "missing": "its latest run didn't find the item",
    "unknown": "its latest run didn't confirm the item",
    "old": "no run has looked at the item lately",
}


@dataclass(frozen=True)
class Comparison:
    """A product, by the `value` that it was matched on. `values` are as scraped, by dataset.

    For each of those, `sources` has the item's `key`, `url` and `last_seen`, the `amount` and `currency` that
    were read, and `stale`: None, "missing", "unknown" or "old". Over time, the row holds from `at` on.
    """

    value: str
    label: str | None
    values: dict[str, Any]
    lowest: list[str]
    notes: list[str]
    sources: dict[str, dict[str, Any]]
    variant: str | None = field(default=None, metadata=_ONLY_IF_SET)
    at: datetime | None = field(default=None, metadata=_ONLY_IF_SET)


def compare(
    store: Store,
    datasets: Sequence[str],
    on: str,
    field: str,
    match: str | None,
    at: int | None,
    now: int,
) -> Iterator[Comparison]:
    shops = _choose(store, datasets, on, field, match, past=at is not None)
    jobs, present = load_jobs(store), present_time(shops, now)

    def rows() -> Iterator[Comparison]:
        entries = ((place_of(offer), offer) for shop in shops for offer in shop.at(at, present, jobs))
        yield from rows_of(offer for _, offer in sorted_on_disk(entries))
        for shop in shops:
            _tell_left_out(shop, on, field)

    return rows()


def rows_of(offers: Iterable[Offer]) -> Iterator[Comparison]:
    """They come in the order of `place_of`."""
    for _, alike in groupby(offers, lambda offer: _family(offer.product)):
        groups = groupby(alike, attrgetter("product", "variant"))
        yield from _with_other_spellings([_row(product, group) for (product, _), group in groups])


def compare_over_time(
    store: Store,
    value: str | int,
    datasets: Sequence[str],
    on: str,
    field: str,
    match: str | None,
    until: int | None,
    now: int,
) -> list[Comparison]:
    shops = _choose(store, datasets, on, field, match, past=True)
    found = {shop: items for shop in shops if (items := _items_with(shop, value, on))}
    if not found:
        raise NotFoundError(
            f"No item of {_names(shops)} has the {on} {value!r}. Without --product, `compare` lists them all."
        )
    wanted = {shop: shop.product(value) for shop in found}
    product, jobs = next(iter(wanted.values())) or "", load_jobs(store)
    times = {at for shop, items in found.items() for at in shop.times(items) if until is None or at <= until}
    rows: list[Comparison] = []
    latest: dict[tuple[str, ...], Comparison] = {}
    # The last row says how things stand now, so that a value that has gone stale since shows as such.
    end = max([present_time(shops, now), *times]) if until is None else until
    for at in sorted({*times, end}):
        variants: dict[tuple[str, ...], list[Offer]] = defaultdict(list, {variant: [] for variant in latest})
        for shop, items in found.items():
            for offer in shop.at(at, at, jobs, items):
                if offer.product == wanted[shop]:
                    variants[offer.variant].append(offer)
        for variant, offers in sorted(variants.items()):
            row, before = replace(_row(product, offers), at=to_datetime(at)), latest.get(variant)
            if before and not offers:
                row = replace(row, label=before.label, variant=before.variant)
            if before is None or _gist(row) != _gist(before):
                rows.append(row)
            latest[variant] = row
    return rows


def _choose(
    store: Store, names: Sequence[str], on: str, field: str, match: str | None, past: bool
) -> list[Offers]:
    if isinstance(names, str):
        raise UsageError(f"Give the datasets as a list, like [{names!r}, ...].")
    datasets = [one_dataset(store, name) for name in dict.fromkeys(names)] or all_datasets(store)
    if not datasets:
        raise NotFoundError("The store has no items yet. Run a crawl or an import first.")
    shops = [Offers(store, dataset, on, field, match) for dataset in datasets]
    chosen = [shop for shop in shops if not shop.lacking]
    if not chosen or (names and len(chosen) < len(shops)):
        problems = [f"{_lack(shop)}. It has: {', '.join(shop.fields)}." for shop in shops if shop.lacking]
        if any("." in name for shop in shops for name in shop.lacking):
            problems.append("A field inside a nested value is known once it is declared, by its dotted name.")
        raise UsageError("\n".join(problems))
    for shop in shops:
        # One that has neither field is about something else.
        if shop.lacking and (len(shop.lacking) == 1 or len(chosen) == 1):
            logger.warning("%s, so it is left out.", _lack(shop))
        elif past and not shop.lacking and not shop.is_tracked:
            logger.warning(
                "%s doesn't track %r, which therefore has no versions. Its past values come from the runs' "
                "snapshots, and may be out of date where those were pruned.",
                shop.name,
                field,
            )
    return chosen


def _lack(shop: Offers) -> str:
    return f"The dataset {shop.name} has no field {' or '.join(map(repr, shop.lacking))}"


def _names(shops: Iterable[Offers]) -> str:
    return ", ".join(shop.name for shop in shops)


def present_time(shops: Iterable[Offers], now: int) -> int:
    return max([now, *(shop.latest_run_at for shop in shops)])


def _items_with(shop: Offers, value: str | int, on: str) -> set[int]:
    if (wanted := shop.product(value)) is None:
        raise UsageError(f"--product is {value!r}, which can't be read as a {on}. Check it, and --match.")
    family, items, others = _family(wanted), set(), set()
    for item, product in shop.products():
        if product == wanted:
            items.add(item)
        elif _family(product) == family:
            others.add(product)
    if others:
        logger.warning("%s: %s", shop.name, _other_spelling(others))
    return items


def _tell_left_out(shop: Offers, on: str, field: str) -> None:
    causes = {
        "nothing to match on": f"with no readable {on}",
        "no such variant": f"with no {field if shop.field.only else on}",
    }
    for cause, left_out in shop.left_out.items():
        keys = ", ".join(map(repr, left_out.keys)) + " and others" * (left_out.count > len(left_out.keys))
        logger.warning("Left out of %s, %s: %s (%s).", shop.name, causes[cause], f"{left_out.count:,}", keys)


def _family(product: str) -> str:
    """The same for the spellings of one GTIN."""
    return read_gtin(product) or product


def place_of(offer: Offer) -> str:
    return f"{_family(offer.product)}\0{json.dumps([offer.product, offer.variant])}"


def _with_other_spellings(rows: list[Comparison]) -> list[Comparison]:
    spellings = {row.value for row in rows}
    for row in rows:
        if others := spellings - {row.value}:
            row.notes.append(_other_spelling(others))
    return rows


def _other_spelling(others: set[str]) -> str:
    return f"the same GTIN is also written {', '.join(sorted(others))}, which --match gtin would join"


def _gist(row: Comparison) -> object:
    """A price that is only spelled another way has not changed."""
    return {
        name: (
            row.values[name] if source["amount"] is None else source["amount"],
            source["currency"],
            source["stale"],
        )
        for name, source in row.sources.items()
    }


def _row(product: str, offers: Iterable[Offer]) -> Comparison:
    chosen, notes = _one_for_each_dataset(offers)
    amounts = {name: o.amount for name, o in chosen.items() if o.amount and o.stale != "missing"}
    currencies = sorted({price.unit for price in amounts.values() if price.unit})
    if len(currencies) > 1:
        notes.append(f"different currencies are not compared: {', '.join(currencies)}")
    for name, offer in chosen.items():
        if offer.stale:
            notes.append(stale_note(name, offer.stale, offer.last_seen))
        if currencies and name in amounts and amounts[name].amount <= 0:
            notes.append(f"{name} has {amounts[name].amount}, which may stand for no price")
        if currencies and name in amounts and amounts[name].unit is None:
            notes.append(
                f"{name} names no currency"
                + f", and is taken to be in {currencies[0]}" * (not currencies[1:])
            )
        elif amounts and offer.amount is None and not is_empty(offer.scraped):
            notes.append(f"{name} has no amount that can be read")
    return Comparison(
        value=product,
        label=next((offer.label for offer in chosen.values() if offer.label), None),
        values={name: offer.scraped for name, offer in chosen.items()},
        lowest=lowest_of(amounts),
        notes=notes,
        sources={name: _source(offer) for name, offer in chosen.items()},
        variant=next((", ".join(offer.members) for offer in chosen.values() if offer.members), None),
    )


def stale_note(dataset: str, stale: str, last_seen: int) -> str:
    return f"{dataset}: {_STALE[stale]}, last seen {describe_time(last_seen)}"


def _one_for_each_dataset(offers: Iterable[Offer]) -> tuple[dict[str, Offer], list[str]]:
    """A dataset that has the product several times stands with the lowest that it offers."""
    chosen: dict[str, Offer] = {}
    counts: Counter[str] = Counter()
    keys: dict[str, list[str]] = defaultdict(list)
    mixed = set()
    for offer in offers:
        name, best = offer.dataset, chosen.setdefault(offer.dataset, offer)
        counts[name] += 1
        if counts[name] <= _NAMED_TWINS:
            keys[name].append(item_name(offer))
        if _rank(offer) < _rank(best):
            chosen[name] = offer
        elif offer is not best and _rank(offer) == _rank(best) and offer.amount and best.amount:
            if not (lowest := lowest_of({"best": best.amount, "other": offer.amount})):
                mixed.add(name)
            elif lowest == ["other"]:
                chosen[name] = offer
    notes = [
        f"{name} has it {count:,} times ({'; '.join(keys[name])}{'; …' * (count > _NAMED_TWINS)})"
        f"{' in different currencies' * (name in mixed)}, and {item_name(chosen[name])} is shown"
        for name, count in counts.items()
        if count > 1
    ]
    return chosen, notes


def _rank(offer: Offer) -> tuple[bool, bool, bool, bool]:
    return offer.stale == "missing", offer.amount is None, is_empty(offer.scraped), offer.stale is not None


def item_name(offer: Offer) -> str:
    key = offer.key if isinstance(offer.key, str) else ", ".join(offer.key)
    return key + "".join(f"[{member}]" for member in offer.members)


def _source(offer: Offer) -> dict[str, Any]:
    return {
        "key": offer.key,
        "url": offer.url,
        "amount": offer.amount and offer.amount.amount,
        "currency": offer.amount and offer.amount.unit,
        "last_seen": to_datetime(offer.last_seen),
        "stale": offer.stale,
    }
