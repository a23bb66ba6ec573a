"""`summary`: a period across datasets, by net change."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from scrapy_history.answers.change_list import untracked
from scrapy_history.answers.net_change import Presence
from scrapy_history.answers.period_runs import DatasetRuns, Period, needing_attention
from scrapy_history.answers.summary_lists import Lists, largest_first
from scrapy_history.answers.summary_types import DatasetSummary, Summary
from scrapy_history.errors import UsageError
from scrapy_history.rules.history.cures import command
from scrapy_history.rules.times import DAY, SECOND, describe_time, iso, to_datetime
from scrapy_history.store.queries.events import EventReader
from scrapy_history.store.queries.lookups import Dataset, chosen_datasets
from scrapy_history.store.queries.period_events import by_item, period_rows
from scrapy_history.store.store import Store

_WEEK = 7 * DAY


def period_of(since: int | None, until: int | None, now: int) -> Period:
    end = now if until is None else min(until, now)
    start = max(end - _WEEK, min(end, 0)) if since is None else since
    if start > end:
        raise UsageError(
            f"The period would start at {describe_time(start)}, after its end at {describe_time(end)}. "
            "Give an earlier --since."
        )
    return Period(start, end, until is None or until > now)


def summarise(
    store: Store, period: Period, dataset: str | None, field: str | Iterable[str] | None, limit: int
) -> Summary:
    if not isinstance(limit, int) or limit < 0:
        raise UsageError(f"--limit is {limit!r}. Give the number of rows that a list may have, like 20.")
    reader = EventReader(store)
    chosen = [DatasetRuns(store, each, period) for each in chosen_datasets(store, dataset)]
    only = check_tracked(store, [each.dataset for each in chosen], field)
    lists = Lists(reader, only, limit)
    for each in chosen:
        rows = period_rows(store, each.dataset.id, period.since, period.last, each.arrivals_in)
        for events in by_item(reader, (cursor for _, _, cursor, _, _ in rows)):
            lists.add(events)
    attention = needing_attention(store, chosen, dataset, period)
    problems = sum(matter.problem for matter in attention)
    by_field = lists.fields()
    fields = [each.summary() for each in by_field]
    counts = {kind: sum(own[kind] for own in lists.counts.values()) for kind in get_args(Presence)}
    longest = max(
        len(attention) - problems, *counts.values(), *(max(f.drops, f.rises, f.groups) for f in fields)
    )
    return Summary(
        since=to_datetime(period.since),
        until=to_datetime(period.until),
        ok=not problems,
        attention=attention[: problems + limit],
        datasets=[_about(each, lists.counts[each.dataset.id]) for each in chosen],
        fields=fields,
        drops=sorted((row for each in by_field for row in each.drops.rows()), key=largest_first),
        rises=sorted((row for each in by_field for row in each.rises.rows()), key=largest_first),
        others=[row for each in by_field for row in each.others()],
        **{kind: lists.items(kind) for kind in counts},
        totals={
            "attention": len(attention),
            "drops": sum(each.drops for each in fields),
            "rises": sum(each.rises for each in fields),
            "others": sum(each.groups for each in fields),
            **counts,
        },
        only_fields=only,
        is_cut=longest > limit,
        command=_command(period, dataset, only, max(longest, limit)),
    )


def check_tracked(store: Store, datasets: Sequence[Dataset], field: str | Iterable[str] | None) -> list[str]:
    """The fields as a list. A misspelt one would give an answer in which nothing happened."""
    only = [field] if isinstance(field, str) else list(field or ())
    for name in only:
        if problem := untracked(store, datasets, name):
            raise UsageError(f"--field is {problem}")
    return only


def _about(runs: DatasetRuns, counts: Counter[str]) -> DatasetSummary:
    return DatasetSummary(
        runs.dataset.name,
        runs.spiders,
        len(runs.within),
        sum(snapshot.complete for snapshot in runs.within),
        runs.last_good,
        runs.baseline,
        **{name: counts[name] for name in (*get_args(Presence), "changed", "corrected")},
    )


def _command(period: Period, dataset: str | None, only: Sequence[str], limit: int) -> str:
    """With times in place of ages, since a mail is read days later."""
    seconds = period.since - period.since % SECOND, period.until + -period.until % SECOND
    since, until = (iso(to_datetime(at)) for at in seconds)
    fields = [word for name in only for word in ("--field", name)]
    return command("summary", "--since", since, "--until", until, *fields, "--limit", limit, dataset=dataset)
