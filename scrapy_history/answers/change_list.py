"""`changes`: the feed of events, sifted and sorted."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from scrapy_history.alerts.alert_rules import Rule, concerns, parse_rule
from scrapy_history.answers.sieve import Sieve
from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.field_types import tracked_names
from scrapy_history.store.queries.event_gists import with_gists
from scrapy_history.store.queries.event_selection import (
    Baseline,
    Selection,
    baselines,
    count_new,
    cursors,
    cursors_by_time,
    cursors_with_moves,
)
from scrapy_history.store.queries.events import Change, Event, EventReader
from scrapy_history.store.queries.lookups import Dataset, GivenKey, chosen_datasets, find_item, one_dataset
from scrapy_history.store.queries.paging import PAGE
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
    with_retracted: bool = True


class Changes(Iterator[Change]):
    """A mistake in the question is raised at once, and the answer is read as it is asked for."""

    def __init__(self, store: Store, asked: Question, reader: EventReader | None = None) -> None:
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
        self._reader = reader or EventReader(store)
        self._rules = [_item_rule(store, datasets, text) for text in _listed(asked.where)]
        if asked.field is not None and (problem := untracked(store, datasets, asked.field)):
            logger.warning("--field is %s", problem)
        self._sieve = Sieve(asked.field, self._rules)
        kinds = _kinds(asked.kind)
        if self._rules:
            kinds &= {kind for rule in self._rules for kind in rule.kinds}
        item = None
        if asked.key is not None and datasets:
            item = find_item(store, one_dataset(store, asked.dataset), asked.key)
        dataset = None if asked.dataset is None else datasets[0].id
        self._selection = Selection(
            dataset, asked.after or 0, since, until, kinds, item, asked.with_retracted
        )
        self._rows = self.every_screen(False) if asked.sort else self._found([])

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

    def screen(self, after: int, size: int, latest_first: bool) -> tuple[list[Change], int | None]:
        """Those that follow the cursor `after`, baselines left out, and the next screen's `after`."""
        order = self._order(baselines(self._reader.store, self._selection), latest_first)
        rest = order[order.index(after) + 1 :] if after in order else order
        found = list(islice(self._wanted(rest, size + 1), size + 1))
        return found[:size], found[size - 1].cursor if len(found) > size else None

    def every_screen(self, latest_first: bool) -> Iterator[Change]:
        order = self._order(baselines(self._reader.store, self._selection), latest_first)
        yield from self._wanted(order, PAGE)

    def _found(self, folded: list[Snapshot]) -> Iterator[Change]:
        if self._is_sifting:
            yield from self._wanted(self._order(folded, False), PAGE)
        else:
            yield from (event.change for event in self._reader.select(self._selection, folded))

    @property
    def _is_sifting(self) -> bool:
        return self._asked.field is not None or bool(self._rules)

    def _order(self, folded: list[Snapshot], latest_first: bool) -> Sequence[int]:
        """Only the order is held in memory."""
        store, selection, sort = self._reader.store, self._selection, self._asked.sort
        if not sort:
            return (
                cursors_by_time(store, selection, folded)[::-1]
                if latest_first
                else cursors(store, selection, folded)
            )
        # What no longer holds, or was no change on the site, has no rank and comes last.
        moves, sign = cursors_with_moves(store, selection, folded), SORTS[sort]
        amounts = {dataset: self._reader.amounts(dataset) for dataset in {*moves.values()} if dataset}
        ranks = dict.fromkeys(moves, inf)
        for cursor, gists in with_gists(self._reader, filter(moves.get, moves)):
            if gists:
                ranks[cursor] = self._sieve.rank(gists, amounts[moves[cursor] or 0], sign)
        return sorted(ranks, key=ranks.__getitem__)

    def _wanted(self, order: Iterable[int], at_once: int) -> Iterator[Change]:
        if self._is_sifting:
            found = with_gists(self._reader, order)
            order = (cursor for cursor, gists in found if gists is None or self._sieve.may_pass(gists))
        return (event.change for event in self._reader.by_cursor(order, at_once) if self._is_wanted(event))

    def _is_wanted(self, event: Event) -> bool:
        kind, found, past, field = event.change.kind, event.differences, event.past.values, self._asked.field
        if field is not None and not any(
            concerns(field, name, new.field) for name, (_, new) in found.items()
        ):
            return False
        return not self._rules or any(rule.matches(kind, found, past) for rule in self._rules)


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


def tracked_in(store: Store, datasets: Iterable[Dataset]) -> set[str]:
    with store.db.read() as tx:
        return {name for dataset in datasets for name in tracked_names(tx, dataset.id)}


def untracked(store: Store, datasets: Iterable[Dataset], field: str) -> str | None:
    """The end of a sentence, if no dataset tracks that field."""
    tracked = tracked_in(store, datasets)
    if not tracked or Rule(field, "changed", field).can_match(tracked):
        return None
    return f"{field!r}, which isn't tracked. Use one of: {', '.join(sorted(tracked))}."
