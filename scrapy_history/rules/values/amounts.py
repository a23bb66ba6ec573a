"""Values as amounts, and how far one moved: for rules, sorting, summaries and charts alike."""

import math
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.matching import read_gtin
from scrapy_history.rules.values.money import Amount, are_comparable, in_its_record
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text
from scrapy_history.rules.values.prices import Price

_AMOUNT_NORMALISERS = ("price", "decimal")
_NEARLY_ALL = 0.9


class Movement(NamedTuple):
    """Both are negative for a fall. From zero there is no `percent`."""

    difference: float
    percent: float | None


def read_amount(value: Any) -> Price | None:
    price = apply(NAMED["price"], value)[0]
    return price if isinstance(price, Price) else None


def amount_of(leaf: Leaf) -> Amount | None:
    return in_its_record(price, leaf) if (price := _price_of(leaf)) else None


def _price_of(leaf: Leaf) -> Price | None:
    """A declared amount is read afresh, with its options: its normal form may be an earlier release's."""
    declared = leaf.declaration
    if declared and declared.named and declared.normaliser in _AMOUNT_NORMALISERS:
        value, was_read = apply(declared.named, leaf.scraped)
        if not was_read:
            return None
        return value if isinstance(value, Price) else read_amount(value)
    return read_amount(leaf.normal)


def last_amount(old: Leaf, earlier: Iterable[Leaf]) -> Leaf:
    """What a step is measured from: after $400 and "Sold out", $200 is a fall."""
    return next(filter(_price_of, chain([old], earlier)), old)


def is_surely_amount(leaf: Leaf) -> bool | None:
    """None for text that no declaration speaks of, where the field's other values must tell."""
    normaliser = leaf.declaration.normaliser if leaf.declaration else None
    if normaliser in _AMOUNT_NORMALISERS or type(leaf.normal) in (int, float, Decimal):
        return True
    return False if isinstance(normaliser, str) else None


def is_price(leaf: Leaf, amount: Amount) -> bool:
    """As opposed to a count or a rating."""
    return bool(
        amount.currency or amount.sign or (leaf.declaration and leaf.declaration.normaliser == "price")
    )


def are_amounts(values: Iterable[Any]) -> bool:
    """Whether nearly all read as prices. Words like "Sold out" don't count, and barcodes are no prices."""
    filled = [value for value in values if not is_empty(value)]
    read = sum(read_amount(value) is not None for value in filled)
    with_digits = sum(any(map(str.isdigit, as_text(value))) for value in filled)
    return read >= _NEARLY_ALL * with_digits and 2 * read >= len(filled) and not all(map(read_gtin, filled))


def movement(old: Amount | None, new: Amount | None) -> Movement | None:
    """None unless both could be read, in one currency."""
    if old is None or new is None or not are_comparable(old, new):
        return None
    try:
        step = new.amount - old.amount
        moved = Movement(float(step), float(100 * step / abs(old.amount)) if old.amount else None)
    except ArithmeticError:  # a scraped 1e999999999
        return None
    return moved if math.isfinite(moved.difference) and math.isfinite(moved.percent or 0) else None


def signed_percent(percent: float) -> str:
    """Like -30% or +2.5%. A small step keeps a digit that isn't 0, and no fall is rounded up to the whole."""
    for places in range(1, 7):
        if (rounded := round(percent, places)) not in (0, -100) or rounded == percent:
            break
    return f"{rounded:+,.{places}f}".rstrip("0").rstrip(".") + "%"
