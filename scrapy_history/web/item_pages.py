"""The list of items, and one item's history."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import get_args

from flask import render_template, request

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import parse_time, to_datetime
from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.item_search import ItemState, ListedItem
from scrapy_history.store.queries.version_list import Version
from scrapy_history.web.charts import Chart, Step, step_chart
from scrapy_history.web.field_diff import Field, compare, fields_of_version
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_key,
    asked_number,
    item_url,
    search_time,
    viewer,
)
from scrapy_history.web.words import clip, moment, number_in, text_of

_COLUMNS = 5
_TIMELINE = 25
_CHARTED = 400
_CHARTS = 6
_NAMES = ("title", "name")


@dataclass(frozen=True)
class Entry:
    """A version in the timeline. Each correction has its time, and the fields that it changed."""

    version: Version
    fields: list[Field]
    corrections: list[tuple[datetime, list[Field]]]


def items() -> str:
    if not viewer().datasets():
        return render_template("nothing.html", title="Items")
    queries, dataset = viewer().queries, asked_dataset()
    state: ItemState = asked_choice("state", get_args(ItemState))
    text, after, as_of = request.args.get("q", "").strip(), request.args.get("after", ""), _asked_moment()
    found = queries.items(dataset, state, as_of, text, after, search_time())
    exact = None
    if text and not after:
        with suppress(NotFoundError):
            exact = queries.item(dataset, text)
    return render_template(
        "items.html",
        dataset=dataset,
        state=state,
        text=text,
        as_of=as_of,
        found=found,
        exact=None if exact is None or any(row.key == exact.key for row in found.rows) else exact,
        columns=_columns(found.rows, as_of is not None),
    )


def item() -> str:
    queries, dataset = viewer().queries, asked_dataset()
    shown = queries.item(dataset, asked_key())
    last = min(asked_number("upto") or shown.version, shown.version)
    first = max(last - _TIMELINE + 1, 1)
    # Long texts are rarely charted, and hundreds of them take long to read.
    charted = _CHARTED if len(text_of(shown.values)) < 20_000 else _TIMELINE
    versions = queries.versions(dataset, shown.key, last - charted, last)
    differ, pairs = Differ(), list(pairwise([None, *versions]))[-_TIMELINE:]
    return render_template(
        "item.html",
        dataset=dataset,
        item=shown,
        name=name_of(shown),
        first=first,
        last=last,
        charts=_charts(dataset, shown, versions),
        entries=[_entry(differ, before, version) for before, version in reversed(pairs) if version],
        charted=versions[0].version if versions else 1,
        latest=compare(differ, None, shown.values),
        newer=min(last + _TIMELINE, shown.version),
    )


def name_of(shown: ListedItem) -> str | None:
    names = (shown.values.get(name) for name in _NAMES)
    return next((clip(name, 120) for name in names if isinstance(name, str) and name.strip()), None)


def _asked_moment() -> datetime | None:
    day, time = request.args.get("as_of", "").strip(), request.args.get("time", "").strip()
    if not day:
        return None
    try:
        return to_datetime(parse_time(f"{day} {time}", "The date"))
    except OverflowError:
        raise UsageError(f"The date {day!r} is outside the calendar.") from None


def _columns(rows: Sequence[ListedItem], only_tracked: bool) -> list[str]:
    """A name first, then the tracked fields. The past of other fields isn't kept, so it isn't shown."""
    ranks: dict[str, int] = {}
    for row in rows:
        for name, value in row.values.items():
            tracked = row.schema.is_tracked(name)
            if name not in ranks and (tracked or not only_tracked) and text_of(value) != row.key:
                ranks[name] = 0 if name in _NAMES else 1 if tracked else 2
    names = sorted(ranks, key=ranks.__getitem__)[:_COLUMNS]
    return [name for index, name in enumerate(names) if ranks[name] < 2 or index < 3]


def _entry(differ: Differ, before: Version | None, version: Version) -> Entry:
    stages = [*(correction.values for correction in version.corrections), version.values]
    corrections = [
        (correction.at, [field for field in compare(differ, old, new) if field.changed])
        for correction, (old, new) in zip(version.corrections, pairwise(stages), strict=True)
    ]
    return Entry(version, fields_of_version(differ, before, version), corrections[::-1])


def _charts(dataset: str, shown: ListedItem, versions: Sequence[Version]) -> list[Chart]:
    """One for each numeric field and currency, since amounts in two currencies share no axis."""
    numbers = [{name: number_in(value) for name, value in v.normalised.items()} for v in versions]
    series = dict.fromkeys(
        (name, found[1]) for each in numbers[::-1] for name, found in each.items() if found
    )
    links = [item_url("evidence", dataset, shown.key, version=v.version) for v in versions] if series else []
    removals = [(a.valid_to, b.valid_from) for a, b in pairwise(versions) if a.removed and a.valid_to]
    charts = []
    for name, currency in list(series)[:_CHARTS]:
        steps = []
        for version, each, link in zip(versions, numbers, links, strict=True):
            found = each.get(name)
            value = found[0] if found and found[1] == currency else None
            title = f"{clip(text_of(version.values.get(name)), 40)} from {moment(version.valid_from)}"
            end = version.valid_to or max(shown.last_seen, version.valid_from)
            unsure_from = None if version.kind == "reappeared" else version.window_from
            steps.append(Step(version.valid_from, end, value, unsure_from, title, link))
        charts.append(step_chart(f"{name}, {currency}" if currency else name, steps, removals))
    return charts
