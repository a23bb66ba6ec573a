"""Which of several amounts is the lowest. Those of different currencies are never compared."""

from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from scrapy_history.rules.values.currency_signs import currency_of
from scrapy_history.rules.values.labels import plain_name
from scrapy_history.rules.values.normalisers import as_text
from scrapy_history.rules.values.prices import Price


def with_currency(amount: Price, field: str, scraped: Any, *neighbours: Mapping[str, Any]) -> Price:
    """Where the value doesn't settle its currency, a field beside it may. Else its words stand for one."""
    text = as_text(scraped) if isinstance(scraped, str | list) else ""
    if amount.currency is not None and "$" not in text:
        return amount
    names = plain_name(f"{field.rpartition('.')[2]}currency"), "currency", "currencycode"
    for values in neighbours:
        spelled = {plain_name(name.rpartition(".")[2]): value for name, value in values.items()}
        if stated := next(filter(None, (as_text(spelled.get(name)) for name in names)), None):
            # A bare $ says less than "C$5" does.
            if amount.currency is None or (amount.currency == "USD" and stated != "$"):
                return Price(amount.amount, currency_of(stated.upper()) or stated)
            break
    # "100 kr" is in no known currency, but surely not in euros.
    return Price(amount.amount, amount.currency or "".join(filter(str.isalpha, text)).casefold() or None)


def lowest_of(amounts: Mapping[str, Price]) -> list[str]:
    """All that tie. Among several currencies, each has its own lowest, if it has two amounts to compare."""
    by_currency: dict[str | None, dict[str, Decimal]] = defaultdict(dict)
    mixed = len({price.currency for price in amounts.values()} - {None}) > 1
    for name, price in amounts.items():
        by_currency[price.currency if mixed else None][name] = price.amount
    lowest = {
        name
        for currency, rivals in by_currency.items()
        if not mixed or (currency and len(rivals) > 1)
        for name, amount in rivals.items()
        if amount == min(rivals.values())
    }
    return [name for name in amounts if name in lowest]
