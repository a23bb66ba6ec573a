"""An amount's currency where its text leaves that open, and whether two amounts are in the same one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from scrapy_history.rules.values.currency_signs import currency_of
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.labels import plain_name
from scrapy_history.rules.values.normalisers import as_text
from scrapy_history.rules.values.plain_prices import CODES, CURRENCIES, SHARED_SIGNS, Price

_MAY_BE = {"kr": {"DKK", "ISK", "NOK", "SEK"}, "rs": {"INR", "LKR", "MUR", "NPR", "PKR", "SCR"}}
_OPEN_SIGN = re.compile(r"(?<![a-z])(kr|rs)")


@dataclass(frozen=True, slots=True)
class Amount(Price):
    """`stated` is what a field beside it calls its currency. `sign` is one that names none, like "kr"."""

    stated: str | None = None
    sign: str | None = None

    @property
    def unit(self) -> str | None:
        return self.stated or self.currency or self.sign


def in_its_record(price: Price, leaf: Leaf) -> Amount:
    text = as_text(leaf.scraped) if isinstance(leaf.scraped, str | list) else ""
    if price.currency is None:
        sign = _OPEN_SIGN.search(text.lower())
        return Amount(price.amount, None, _stated(leaf.field, leaf.beside), sign[1] if sign else None)
    # A bare $ says less than "C$5" does.
    is_open = any(sign in text and CURRENCIES[sign] == price.currency for sign in SHARED_SIGNS)
    return Amount(price.amount, price.currency, _stated(leaf.field, leaf.beside) if is_open else None)


def are_comparable(one: Amount, other: Amount) -> bool:
    """Unless they are known to differ, so that a currency field that a spider gains hides no change."""
    if one.stated and other.stated:
        return one.stated == other.stated
    ours, theirs = _possible(one), _possible(other)
    return not ours or not theirs or not ours.isdisjoint(theirs)


def _possible(amount: Amount) -> set[str]:
    return {*filter(None, (amount.currency, amount.stated)), *_MAY_BE.get(amount.sign or "", ())}


def _stated(field: str, beside: Iterable[Mapping[str, Any]]) -> str | None:
    for values in beside:
        names = _currency_fields(field, tuple(values))
        if names and (stated := next((as_text(values[name]) for name in names if values[name]), None)):
            return stated.upper() if stated.upper() in CODES else currency_of(stated) or stated.casefold()
    return None


@lru_cache(256)
def _currency_fields(field: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the names that may state the field's currency, the likeliest first."""
    wanted = plain_name(f"{field.rpartition('.')[2]}currency"), "currency", "currencycode"
    spelled = {plain_name(name.rpartition(".")[2]): name for name in names}
    return tuple(spelled[each] for each in wanted if each in spelled)
