"""Sifting and ranking events by their gists, so that only those that may be wanted are read."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf

from scrapy_history.alerts.alert_rules import Rule, concerns
from scrapy_history.rules.values.gists import first_line, gists_in, outlines_in, percents_in
from scrapy_history.store.queries.amount_fields import Amounts


class Sieve:
    """What follows from outlines alone is worked out once, for all the events that share them."""

    def __init__(self, field: str | None, rules: Sequence[Rule]) -> None:
        self._field, self._rules = field, rules
        self._takes_all = not rules or any(rule.field is None for rule in rules)
        self._may_pass = lru_cache(4096)(self._may_outlines_pass)
        self._ranked = lru_cache(4096)(self._ranked_places)

    def may_pass(self, stored: str) -> bool:
        return self._may_pass(first_line(stored)) and (self._takes_all or bool(self._fitting(stored)))

    def rank(self, stored: str, amounts: Amounts, sign: int) -> float:
        """By the fields asked about, and among those by the ones that a rule fits."""
        count, places = self._ranked(first_line(stored), amounts)
        if self._rules and count > 1 and (fitting := self._fitting(stored) & self._asked(first_line(stored))):
            places = [place for place in places if place in fitting]
        percents = percents_in(stored, places)
        return (min(percents) if sign > 0 else -max(percents)) if percents else inf

    def _asked(self, line: str) -> set[int]:
        field, outlines = self._field, enumerate(outlines_in(line))
        return {at for at, each in outlines if field is None or concerns(field, each.name, each.field)}

    def _may_outlines_pass(self, line: str) -> bool:
        if self._field is not None and not self._asked(line):
            return False
        return self._takes_all or any(r.may_concern(each) for r in self._rules for each in outlines_in(line))

    def _ranked_places(self, line: str, amounts: Amounts) -> tuple[int, list[int]]:
        """How many values are asked about, and the places of those that are amounts."""
        asked = self._asked(line)
        return len(asked), [at for at in asked if amounts.has(outlines_in(line)[at])]

    def _fitting(self, stored: str) -> set[int]:
        return {
            at
            for at, (outline, gist) in enumerate(gists_in(stored))
            for rule in self._rules
            if rule.may_concern(outline) and rule.may_fit(gist)
        }
