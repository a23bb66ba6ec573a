"""A summary's counts without its lists, from events' gists: many times as quick."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from scrapy_history.alerts.alert_rules import concerns
from scrapy_history.answers.net_change import net_presence
from scrapy_history.answers.period_runs import DatasetRuns, Period, needing_attention
from scrapy_history.answers.period_summary import check_tracked
from scrapy_history.answers.summary_lists import Lists
from scrapy_history.health.attention import Attention
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.values.gists import Gist, Outline, first_line, gists_in, net_way, outlines_in
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.event_gists import completed
from scrapy_history.store.queries.events import EventReader
from scrapy_history.store.queries.lookups import chosen_datasets
from scrapy_history.store.queries.period_events import by_item, period_rows

_CHANGES = (Kind.CHANGED.value, Kind.UNCERTAIN.value)
_ONE_SIDED = (Kind.NEW.value, Kind.REMOVED.value)


def period_figures(
    reader: EventReader, datasets: Sequence[DatasetRuns], period: Period, only: Collection[str]
) -> Counter[str]:
    """Items by net presence, those that `changed` or were `corrected`, and values' `drops` and `rises`."""
    figures: dict[str, int] = defaultdict(int)
    intricate: list[int] = []
    for each in datasets:
        amounts = reader.amounts(each.dataset.id)
        rows = period_rows(reader.store, each.dataset.id, period.since, period.last, each.arrivals_in)
        steps, stored, once = Counter(map(itemgetter(0), rows)), {}, set()
        for item, _, cursor, kind, kept in rows:
            if kind not in _ONE_SIDED:
                stored[cursor] = kept
                if kind in _CHANGES and steps[item] == 1:
                    once.add(cursor)
        gists = completed(reader, stored)
        reader.known_gists |= gists
        # Most items changed once, and alike.
        for line, items in Counter(first_line(gists[cursor]) for cursor in once & gists.keys()).items():
            _count(figures, amounts, outlines_in(line), only, items)
        for _, own in groupby((row for row in rows if row[2] not in once), itemgetter(0)):
            _, _, cursors, kinds, _ = zip(*own, strict=True)
            values = [value for cursor in cursors if cursor in gists for value in gists_in(gists[cursor])]
            if kinds[1:] and (Kind.CORRECTED in kinds or any(each.name[-1:] == "]" for each, _ in values)):
                intricate += cursors
            elif kinds[0] == Kind.CORRECTED:
                figures["corrected"] += 1
            else:
                if presence := net_presence(kinds):
                    figures[presence] += 1
                if kinds[0] != Kind.NEW and kinds[-1] != Kind.REMOVED:
                    _count(figures, amounts, _net_outlines(values), only, 1)
    # What corrections, and variants that come and go, add up to shows only in the records.
    lists = Lists(reader, only, 0)
    for events in by_item(reader, intricate):
        lists.add(events)
    moves = (Counter(drops=field.drops.total, rises=field.rises.total) for field in lists.fields())
    return sum((*lists.counts.values(), *moves), Counter(figures))


def _net_outlines(values: Iterable[tuple[Outline, Gist]]) -> Iterator[Outline]:
    last, steps = {}, defaultdict(list)
    for outline, gist in values:
        last[outline.name] = outline
        steps[outline.name].append(gist)
    for name, own in steps.items():
        if len(own) == 1 or own[0].old != own[-1].new:
            yield last[name]._replace(way=net_way(own))


def _count(
    figures: dict[str, int], amounts: Amounts, outlines: Iterable[Outline], only: Collection[str], items: int
) -> None:
    ways = Counter(
        each.way if amounts.has(each) else "other"
        for each in outlines
        if not only or any(concerns(field, each.name, each.field) for field in only)
    )
    figures["drops"] += items * ways["drop"]
    figures["rises"] += items * ways["rise"]
    figures["changed"] += items * (ways["same"] < ways.total())


class PeriodFigures(NamedTuple):
    """`baselines` are the items that jobs' first runs saw, by dataset."""

    figures: Counter[str]
    baselines: dict[str, int]
    attention: list[Attention]


def about_period(
    reader: EventReader, period: Period, dataset: str | None, field: str | None
) -> PeriodFigures:
    """The reader keeps the gists, for a list of the same period."""
    store = reader.store
    chosen = [DatasetRuns(store, each, period) for each in chosen_datasets(store, dataset)]
    only = check_tracked(store, [each.dataset for each in chosen], field)
    return PeriodFigures(
        period_figures(reader, chosen, period, only),
        {each.dataset.name: each.baseline for each in chosen if each.baseline},
        needing_attention(store, chosen, dataset, period),
    )
