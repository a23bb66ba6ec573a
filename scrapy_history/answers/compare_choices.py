"""What there is to compare across datasets, and what to match their products on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from scrapy_history.rules.values.amounts import amount_of, are_amounts, is_price
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.field_paths import FieldPath, find_values
from scrapy_history.rules.values.matching import read_gtin
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import as_text
from scrapy_history.store.field_types import all_fields
from scrapy_history.store.queries.amount_fields import sampled_records
from scrapy_history.store.queries.families import matchable_fields, next_in_families
from scrapy_history.store.queries.lookups import Dataset, Schemas
from scrapy_history.store.search.upkeep import is_behind
from scrapy_history.store.store import Store

_RECORDS = 20
_FAMILIES = 100


class Choices(NamedTuple):
    """The `fields` to compare, and those to match `on`, likeliest first. Most values of `gtins` are GTINs.

    While the search index is `behind`, fields and products may be missing.
    """

    fields: list[str]
    on: list[str]
    gtins: list[str]
    behind: bool


def choices(store: Store, datasets: Collection[Dataset], field: str | None) -> Choices:
    """Of fields that two datasets share. `on` is for the datasets that track `field`, or the likeliest."""
    tracking, matchable, schemas = defaultdict(list), defaultdict(list), Schemas(store)
    with store.db.read() as tx:
        behind = is_behind(tx, [dataset.id for dataset in datasets])
        for dataset in datasets:
            for each in all_fields(tx, dataset.id):
                if each.tracked and not (each.is_key or each.has_members or each.is_spread):
                    tracking[each.name].append(dataset.id)
    shared = {name: own for name, own in sorted(tracking.items()) if len(own) > 1}
    records = cache(partial(sampled_records, store, schemas=schemas, size=_RECORDS))

    def sample(name: str, number: int) -> list[Leaf]:
        found = (each for record in records(number) for each in find_values(*record, FieldPath(name)))
        return [leaf for leaf, _ in found if not is_empty(leaf.scraped)]

    prices = {name: _likeness_to_prices(sample(name, own[0])) for name, own in shared.items()}
    fields = sorted(shared, key=lambda name: -prices[name])
    for number in shared.get(field or next(iter(fields), ""), ()):
        for name in matchable_fields(store, number):
            matchable[name].append(number)
    codes = {name: own for name, own in sorted(matchable.items()) if len(own) > 1}
    texts = {name: [as_text(leaf.scraped) for leaf in sample(name, own[0])] for name, own in codes.items()}
    gtins = [name for name, own in texts.items() if 2 * sum(map(bool, map(read_gtin, own))) > len(own)]

    def unlikeliness(name: str) -> tuple[bool, bool, bool, int]:
        repeats = 2 * len(set(texts[name])) <= len(texts[name])
        return name not in gtins, bool(prices.get(name)), repeats, -_in_common(store, codes[name], name)

    return Choices(fields, sorted(codes, key=unlikeliness), gtins, behind)


def _likeness_to_prices(sample: Sequence[Leaf]) -> int:
    """2 for prices, and 1 for other amounts, such as ratings."""
    if not sample or not are_amounts(leaf.normal for leaf in sample):
        return 0
    return 1 + any((amount := amount_of(leaf)) and is_price(leaf, amount) for leaf in sample)


def _in_common(store: Store, datasets: Collection[int], field: str) -> int:
    firsts = (dict(next_in_families(store, each, field, "", _FAMILIES)) for each in datasets)
    return sum(count > 1 for count in Counter(family for own in firsts for family in own).values())
