"""`changes`: the feed of events, sifted and sorted."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from scrapy_history.alerts.alert_rules import Rule, concerns, parse_rule
from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.field_types import tracked_names
from scrapy_history.store.queries.event_selection import Baseline, Selection, baselines, count_new
from scrapy_history.store.queries.events import Change, Event, EventReader
from scrapy_history.store.queries.lookups import Dataset, GivenKey, chosen_datasets, find_item, one_dataset
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

logger = logging.getLogger(__name__)

SORTS = {"drop": 1, "rise": -1}


class Question(NamedTuple):
    dataset: str | None
    key: GivenKey | None
    after: int | None
    since: int | None
    until: int | None
    field: str | None
    kind: str | Iterable[str] | None
    where: str | Iterable[str] | None
    sort: str | None


class Changes(Iterator[Change]):
    """A mistake in the question is raised at once, and the answer is read as it is asked for."""

    def __init__(self, store: Store, asked: Question) -> None:
        if asked.after is not None and not (isinstance(asked.after, int) and 0 <= asked.after < LATEST):
            raise UsageError(
                f"--after is {asked.after!r}, which is not a cursor. Give one that `changes` showed."
            )
        if asked.sort not in (None, *SORTS):
            raise UsageError(f"--sort is {asked.sort!r}. Use drop or rise.")
        since, until = (
            EARLIEST if asked.since is None else asked.since,
            LATEST if asked.until is None else asked.until,
        )
        if since > until:
            raise UsageError("--since is later than --until. Swap them; 7d is earlier than 1d.")
        datasets = chosen_datasets(store, asked.dataset)
        self._asked = asked
        self._reader = EventReader(store)
        self._rules = [_item_rule(store, datasets, text) for text in _listed(asked.where)]
        if asked.field is not None and (problem := untracked(store, datasets, asked.field)):
            logger.warning("--field is %s", problem)
        kinds = _kinds(asked.kind)
        if self._rules:
            kinds &= {kind for rule in self._rules for kind in rule.kinds}
        item = None
        if asked.key is not None and datasets:
            item = find_item(store, one_dataset(store, asked.dataset), asked.key)
        dataset = None if asked.dataset is None else datasets[0].id
        self._selection = Selection(dataset, asked.after or 0, since, until, kinds, item)
        self._rows = self._found(baselines(store, self._selection) if asked.sort else [])

    def __next__(self) -> Change:
        return next(self._rows)

    def folded(self) -> tuple[list[Baseline], Iterator[Change]]:
        """The baselines as counts, and the other changes."""
        if self._asked.sort:
            return [], self._rows
        store = self._reader.store
        # One item takes no more room than its count.
        folded = [first for first in baselines(store, self._selection) if first.counts.items > 1]
        return count_new(store, self._selection, folded), self._found(folded)

    def _found(self, folded: list[Snapshot]) -> Iterator[Change]:
        events: Iterator[Event] = filter(self._is_wanted, self._reader.select(self._selection, folded))
        if sort := self._asked.sort:
            # Only the order is held in memory.
            order = sorted((self._rank(event, SORTS[sort]), event.change.cursor) for event in events)
            events = self._reader.by_cursor(cursor for _, cursor in order)
        yield from (event.change for event in events)

    def _is_wanted(self, event: Event) -> bool:
        if self._asked.field is not None and not self._asked_names(event):
            return False
        kind, found, past = event.change.kind, event.differences, event.past.values
        return not self._rules or any(rule.matches(kind, found, past) for rule in self._rules)

    def _asked_names(self, event: Event) -> list[str]:
        field = self._asked.field
        return [
            name
            for name, (_, new) in event.differences.items()
            if field is None or concerns(field, name, new)
        ]

    def _rank(self, event: Event, sign: int) -> float:
        """By the fields asked about. What no longer holds, or was no change on the site, comes last."""
        change, names = event.change, self._asked_names(event)
        if change.retracted or change.kind in (Kind.RETRACTED, Kind.CORRECTED):
            return inf
        matched = set(chain(*(rule.fields(event.differences, event.past.values) for rule in self._rules)))
        percents = [change.fields[name].percent for name in matched.intersection(names) or names]
        return min((sign * percent for percent in percents if percent is not None), default=inf)


def _listed(given: str | Iterable[str] | None) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def _kinds(given: str | Iterable[str] | None) -> set[str]:
    kinds = {word.strip() for text in _listed(given) for word in text.split(",")}
    if unknown := kinds - set(Kind):
        raise UsageError(f"--kind is {min(unknown)!r}. Use one of {', '.join(Kind)}.")
    return kinds | {Kind.UNCERTAIN} if Kind.CHANGED in kinds else kinds or set(Kind)


def _item_rule(store: Store, datasets: list[Dataset], text: str) -> Rule:
    """A rule that can't match is refused, or its empty answer would pass for no change."""
    rule = parse_rule(text, "--where")
    if rule.is_about_runs:
        raise UsageError(f"--where {rule.text} is about runs, and `changes` lists items. See `runs`.")
    if rule.field is not None and (problem := untracked(store, datasets, rule.field)):
        raise UsageError(f"--where is about {problem}")
    return rule


def untracked(store: Store, datasets: Iterable[Dataset], field: str) -> str | None:
    """The end of a sentence, if no dataset tracks that field."""
    with store.db.read() as tx:
        tracked = {name for dataset in datasets for name in tracked_names(tx, dataset.id)}
    if not tracked or Rule(field, "changed", field).can_match(tracked):
        return None
    return f"{field!r}, which isn't tracked. Use one of: {', '.join(sorted(tracked))}."
