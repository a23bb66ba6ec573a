"""Which rules an event matches, once what is known to be flapping is left aside."""

from collections.abc import Sequence
from typing import NamedTuple

from scrapy_history.alerts.alert_rules import Rule
from scrapy_history.alerts.flapping import Flip, earlier_flapping
from scrapy_history.alerts.outbox import Due, News
from scrapy_history.rules.terms import Kind


class Match(NamedTuple):
    """`fields` are the values to tell first. Those in `flapping` are told for the last time."""

    rules: list[Rule]
    fields: list[str]
    flapping: list[str]


def match_news(news: News, rules: Sequence[Rule], due: Due) -> Match | None:
    event, kind = news.event, news.about
    found, past = dict(event.differences), event.past.values
    if not (fitting := [rule for rule in rules if rule.matches(kind, found, past)]):
        return None
    asked = [name for rule in fitting for name in rule.fields(found, past)]
    any_field = any(rule.field is None for rule in fitting)
    flapping, told = [], set()
    for name in dict.fromkeys([*asked, *(found if any_field else ())]):
        flips = earlier_flapping(news.reader, event, name) if kind in (Kind.CHANGED, Kind.UNCERTAIN) else None
        if flips is not None and any(_was_told(flip, name, rules, due) for flip in flips):
            told.add(name)
        elif flips is not None:
            flapping.append(name)
    if told:
        found = {name: pair for name, pair in found.items() if name not in told}
        if not (fitting := [rule for rule in fitting if found and rule.matches(kind, found, past)]):
            return None
    first = [name for name in [*flapping, *asked] if name not in told]
    return Match(fitting, first or list(found), flapping)


def _was_told(flip: Flip, name: str, rules: Sequence[Rule], due: Due) -> bool:
    was_watched = flip.spider == due.spider and flip.at > due.rules_since
    # A flapping value has been there before, so it was no record.
    step, past = {name: (flip.old, flip.new)}, [flip.new]
    return was_watched and any(rule.matches(Kind.CHANGED, step, lambda _: past) for rule in rules)
