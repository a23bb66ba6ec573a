"""Alert rules, such as "price fell by 10%", and what they match."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import Kind, Verdict
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text
from scrapy_history.rules.values.prices import Price

_KINDS = (Kind.NEW, Kind.CHANGED, Kind.REMOVED, Kind.REAPPEARED)
_WITH_BOTH_SIDES = (Kind.CHANGED, Kind.UNCERTAIN, Kind.REAPPEARED)
_NUMBER = r"(?P<limit>-?[0-9]{1,30}(?:\.[0-9]{1,30})?)"
_FORMS = (
    r"(?P<field>.+?) (?P<verb>became) (?P<value>.+)",
    r"(?P<field>.+) (?P<verb>changed|fell|rose)",
    rf"(?P<field>.+) (?P<verb>fell|rose) by (?!-){_NUMBER} ?(?P<percent>%?)",
    rf"(?P<field>.+) (?P<verb>fell below|rose above) {_NUMBER}",
)
_HELP = (
    "Use new, changed, removed, reappeared, a verdict such as held or partial, or a form like "
    "'title changed', 'stock became in stock', 'price rose', 'price fell by 10%' or 'price fell below 20'."
)

# For each field that differs, its old and its new value: as scraped, then as normalised.
Differences = Mapping[str, tuple[tuple[Any, Any], tuple[Any, Any]]]


@dataclass(frozen=True)
class Rule:
    """With no `field`, `verb` is a kind of event or a verdict."""

    text: str
    verb: str
    field: str | None = None
    value: str = ""
    limit: Decimal = Decimal(0)
    percent: bool = False

    @property
    def is_about_runs(self) -> bool:
        return self.verb in tuple(Verdict)

    def matches(self, kind: str, differences: Differences) -> bool:
        if self.field is None:
            return self.verb == (Kind.CHANGED if kind == Kind.UNCERTAIN else kind)
        if kind not in _WITH_BOTH_SIDES or self.field not in differences:
            return False
        old, new = differences[self.field]
        if self.verb == "became":
            return self._is_value(new) and not self._is_value(old)
        return self.verb == "changed" or self._moved(_amount(old[1]), _amount(new[1]))

    def _is_value(self, spellings: tuple[Any, Any]) -> bool:
        return any(as_text(value).casefold() == self.value for value in spellings)

    def _moved(self, old: Price | None, new: Price | None) -> bool:
        if old is None or new is None or len({old.currency, new.currency} - {None}) > 1:
            return False
        if self.verb == "fell below":
            return new.amount < self.limit <= old.amount
        if self.verb == "rose above":
            return new.amount > self.limit >= old.amount
        try:
            step = old.amount - new.amount if self.verb == "fell" else new.amount - old.amount
            return step > 0 and step >= (abs(old.amount) * self.limit / 100 if self.percent else self.limit)
        except ArithmeticError:  # a scraped 1e999999999
            return False


def _amount(value: Any) -> Price | None:
    price = apply(NAMED["price"], value)[0]
    return price if isinstance(price, Price) else None


def parse_rule(rule: object) -> Rule:
    text = " ".join(rule.split()) if isinstance(rule, str) else ""
    if text in (*_KINDS, *Verdict):
        return Rule(text, text)
    for form in _FORMS:
        if match := re.fullmatch(form, text):
            parts = match.groupdict("")
            value = re.sub(r"""^(["'])(.*)\1$""", r"\2", parts.get("value", ""))
            limit, percent = Decimal(parts.get("limit", 0)), bool(parts.get("percent"))
            return Rule(text, parts["verb"], parts["field"], as_text(value).casefold(), limit, percent)
    raise UsageError(f"HISTORY_ALERTS has the rule {rule!r}, which can't be read. {_HELP}")
