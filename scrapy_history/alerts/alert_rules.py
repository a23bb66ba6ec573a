"""Alert rules, such as "price fell by 10%", and what they match."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import chain

from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import WITH_BOTH_SIDES, Kind, Verdict
from scrapy_history.rules.values.amounts import amount_of, is_price, last_amount
from scrapy_history.rules.values.differences import Differences, Leaf
from scrapy_history.rules.values.gists import Gist, Outline, Past, checksum, readings, unpacked
from scrapy_history.rules.values.money import Amount, are_comparable
from scrapy_history.rules.values.normalisers import as_text

_KINDS = (Kind.NEW, Kind.CHANGED, Kind.REMOVED, Kind.REAPPEARED)
_NUMBER = r"(?P<limit>-?[0-9]{1,30}(?:\.[0-9]{1,30})?)"
_FORMS = (
    r"(?P<field>.+?) (?P<verb>became) (?P<value>.+)",
    r"(?P<field>.+) (?P<verb>changed|fell|rose|lowest|highest)",
    rf"(?P<field>.+) (?P<verb>fell|rose) by (?!-){_NUMBER} ?(?P<percent>%?)",
    rf"(?P<field>.+) (?P<verb>fell below|rose above) {_NUMBER}",
)
_MEMBER = re.compile(r"\[.*?\](?=\.|$)")
_HELP = (
    "Use new, changed, removed, reappeared, a verdict such as held or partial, or a form like "
    "'title changed', 'stock became in stock', 'price rose', 'price fell by 10%', "
    "'price fell below 20' or 'price lowest'."
)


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

    @property
    def kinds(self) -> Collection[str]:
        """Of the events that it can match."""
        if self.field is not None:
            return WITH_BOTH_SIDES
        return (Kind.CHANGED, Kind.UNCERTAIN) if self.verb == Kind.CHANGED else (self.verb,)

    def can_match(self, tracked: Collection[str]) -> bool:
        return self.field is None or self.field in tracked or _MEMBER.sub("", self.field) in tracked

    def matches(self, kind: str, differences: Differences, past: Past = lambda name: ()) -> bool:
        return kind in self.kinds and (self.field is None or bool(self.fields(differences, past)))

    def fields(self, differences: Differences, past: Past) -> list[str]:
        """The names of the values that it matches, if it is about a field."""
        return [
            name
            for name, (old, new) in differences.items()
            if self.field is not None
            and concerns(self.field, name, new.field)
            and self._fits(old, new, past(name))
        ]

    def may_concern(self, outline: Outline) -> bool:
        """With `may_fit`: whether the records are worth reading. Those that it matches always are."""
        if self.field is None or not concerns(self.field, outline.name, outline.field):
            return False
        wrong_way = "rise" if self.verb in ("fell", "fell below", "lowest") else "drop"
        return self.verb in ("changed", "became") or outline.way != wrong_way

    def may_fit(self, gist: Gist) -> bool:
        if self.verb in ("changed", "became"):
            return self.verb == "changed" or checksum(self.value) in gist.texts
        old, new = unpacked(gist.start), unpacked(gist.end)
        if old is None or new is None:
            return False
        if self.verb in ("lowest", "highest"):
            return not old.amount or not are_comparable(old, new) or self._beats(new, old)
        return self._moved(old, new)

    def _fits(self, old: Leaf, new: Leaf, earlier: Iterable[Leaf]) -> bool:
        if self.verb == "changed":
            return True
        if self.verb == "became":
            return self._is_value(new) and not self._is_value(old)
        if self.verb in ("lowest", "highest"):
            amount = _record_amount(new)
            return amount is not None and self._is_record(amount, chain([old], earlier))
        amount = amount_of(new)
        return amount is not None and self._moved(amount_of(last_amount(old, earlier)), amount)

    def _is_value(self, leaf: Leaf) -> bool:
        return self.value in readings(leaf)

    def _is_record(self, new: Amount, earlier: Iterable[Leaf]) -> bool:
        """A first amount is none, nor is one that only equals the record."""
        beaten = False
        for leaf in earlier:
            if (old := _record_amount(leaf)) and are_comparable(old, new):
                if not self._beats(new, old):
                    return False
                beaten = True
        return beaten

    def _beats(self, new: Amount, old: Amount) -> bool:
        return new.amount < old.amount if self.verb == "lowest" else new.amount > old.amount

    def _moved(self, old: Amount | None, new: Amount) -> bool:
        if old is None or not are_comparable(old, new):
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


def _record_amount(leaf: Leaf) -> Amount | None:
    """A price of 0 stands for no price too often to be a record."""
    amount = amount_of(leaf)
    return amount if amount and (amount.amount or not is_price(leaf, amount)) else None


@lru_cache(4096)
def concerns(field: str, name: str, own_field: str) -> bool:
    """`variants`, `variants.price` and `variants[XL]` all concern `variants[XL].price`."""
    return any(f"{own}.".startswith((f"{field}.", f"{field}[")) for own in (name, own_field))


def parse_rule(rule: object, source: str = "HISTORY_ALERTS") -> Rule:
    text = " ".join(rule.split()) if isinstance(rule, str) else ""
    if text in (*_KINDS, *Verdict):
        return Rule(text, text)
    for form in _FORMS:
        if match := re.fullmatch(form, text):
            parts = match.groupdict("")
            value = re.sub(r"""^(["'])(.*)\1$""", r"\2", parts.get("value", ""))
            limit, percent = Decimal(parts.get("limit", 0)), bool(parts.get("percent"))
            return Rule(text, parts["verb"], parts["field"], as_text(value).casefold(), limit, percent)
    raise UsageError(f"{source} has the rule {rule!r}, which can't be read. {_HELP}")
