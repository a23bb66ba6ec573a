"""Which of several amounts is the lowest. Those of different currencies are never compared."""

from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

from scrapy_history.rules.values.money import Amount


def lowest_of(amounts: Mapping[str, Amount]) -> list[str]:
    """All that tie. Among several currencies, each has its own lowest, if it has two amounts to compare."""
    by_currency: dict[str | None, dict[str, Decimal]] = defaultdict(dict)
    mixed = len({price.unit for price in amounts.values()} - {None}) > 1
    for name, price in amounts.items():
        by_currency[price.unit if mixed else None][name] = price.amount
    lowest = {
        name
        for currency, rivals in by_currency.items()
        if not mixed or (currency and len(rivals) > 1)
        for name, amount in rivals.items()
        if amount == min(rivals.values())
    }
    return [name for name in amounts if name in lowest]
