"""A summary's counts without its lists, from events' gists: many times as quick."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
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
from scrapy_history.rules.values.amounts import movement
from scrapy_history.rules.values.gists import Gist, unpacked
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
        gists = completed(
            reader, {cursor: kept for _, _, cursor, kind, kept in rows if kind not in _ONE_SIDED}
        )
        reader.known_gists |= gists
        steps, several = Counter(map(itemgetter(0), rows)), []
        for row in rows:
            item, _, cursor, kind, _ = row
            if steps[item] == 1 and kind in _CHANGES:  # by far the commonest
                _count_values(figures, amounts, gists.get(cursor, []), only)
            else:
                several.append(row)
        for _, own in groupby(several, itemgetter(0)):
            _, _, cursors, kinds, _ = zip(*own, strict=True)
            values = [gist for cursor in cursors for gist in gists.get(cursor, ())]
            if kinds[1:] and (Kind.CORRECTED in kinds or any(gist.name[-1:] == "]" for gist in values)):
                intricate += cursors
            elif kinds[0] == Kind.CORRECTED:
                figures["corrected"] += 1
            else:
                if presence := net_presence(kinds):
                    figures[presence] += 1
                if kinds[0] != Kind.NEW and kinds[-1] != Kind.REMOVED:
                    _count_values(figures, amounts, values, only)
    # What corrections, and variants that come and go, add up to shows only in the records.
    lists = Lists(reader, only, 0)
    for events in by_item(reader, intricate):
        lists.add(events)
    moves = (Counter(drops=field.drops.total, rises=field.rises.total) for field in lists.fields())
    return sum((*lists.counts.values(), *moves), Counter(figures))


def _count_values(
    figures: dict[str, int], amounts: Amounts, gists: list[Gist], only: Collection[str]
) -> None:
    ends: dict[str, tuple[Gist, Gist]] = {}
    for gist in gists:
        if not only or any(concerns(field, gist.name, gist.field) for field in only):
            ends[gist.name] = ends[gist.name][0] if gist.name in ends else gist, gist
    changed = False
    for first, last in ends.values():
        if first is not last and first.old == last.new:
            continue
        percent = first.percent
        if not amounts.has(last):
            percent = None
        elif first is not last or not percent:
            start = next((gist.start for gist in gists if gist.name == last.name and gist.end), None)
            moved = movement(unpacked(first.start or start), unpacked(last.end))
            if moved and not moved.difference and first.direct and first.start:
                continue
            percent = moved.percent if moved else None
        changed = True
        if percent:
            figures["drops" if percent < 0 else "rises"] += 1
    figures["changed"] += changed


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
