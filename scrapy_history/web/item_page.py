"""One item's history."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from flask import render_template

from scrapy_history.rules.values.amounts import is_surely_amount
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.item_search import ListedItem
from scrapy_history.store.queries.version_list import ComparedVersion, Version
from scrapy_history.web.charts import Chart, Step, step_chart
from scrapy_history.web.field_diff import Field, compare, fields_of_version
from scrapy_history.web.request_context import (
    asked_dataset,
    asked_key,
    asked_number,
    item_url,
    screen_of,
    viewer,
)
from scrapy_history.web.words import clip, moment, text_of

_TIMELINE = 25
_CHARTED = 400
_CHARTS = 6
_LARGEST = 1e100

# A value's name and currency, since two currencies share no axis; and its amount in each version.
_Subject = tuple[str, str | None]
_Series = dict[int, float]


@dataclass(frozen=True)
class Entry:
    """A version in the timeline. Each correction has its time, and the fields that it changed."""

    version: Version
    fields: list[Field]
    corrections: list[tuple[datetime, list[Field]]]


def item() -> str:
    queries, dataset = viewer().queries, asked_dataset()
    shown = queries.item(dataset, asked_key())
    last = min(asked_number("upto") or shown.version, shown.version)
    first = max(last - _TIMELINE + 1, 1)
    # Long texts are rarely charted, and hundreds of them take long to read.
    charted = _CHARTED if len(text_of(shown.values)) < 20_000 else _TIMELINE
    versions = queries.versions(dataset, shown.key, last - charted, last)
    differ, amounts = Differ(), queries.amounts(dataset)
    pairs, series = list(pairwise([None, *versions]))[-_TIMELINE:], _series(amounts, versions)
    drawn, later_charts = screen_of(list(series.items()), _CHARTS)
    return render_template(
        "item.html",
        dataset=dataset,
        item=shown,
        name=label_of(shown.values),
        first=first,
        last=last,
        charts=_charts(dataset, shown, drawn, versions),
        later_charts=later_charts,
        all_charts=len(series),
        entries=[_entry(differ, amounts, before, version) for before, version in reversed(pairs) if version],
        charted=versions[0].version if versions else 1,
        latest=compare(differ, None, shown.values),
        newer=min(last + _TIMELINE, shown.version),
    )


def _entry(
    differ: Differ, amounts: Amounts, before: ComparedVersion | None, version: ComparedVersion
) -> Entry:
    stages = [*(correction.values for correction in version.corrections), version.values]
    corrections = [
        (correction.at, [field for field in compare(differ, old, new) if field.changed])
        for correction, (old, new) in zip(version.corrections, pairwise(stages), strict=True)
    ]
    return Entry(version, fields_of_version(differ, amounts, before, version), corrections[::-1])


def _series(amounts: Amounts, versions: Sequence[ComparedVersion]) -> dict[_Subject, _Series]:
    """What there is to chart. Those that moved come first."""
    series: dict[_Subject, _Series] = defaultdict(dict)
    sure = set()
    for version in reversed(versions):
        for name, leaf in version.leaves.items():
            if (found := amounts.of(leaf)) and abs(float(found.amount)) < _LARGEST:
                series[name, found.currency][version.version] = float(found.amount)
                if found.currency or is_surely_amount(leaf):
                    sure.add((name, found.currency))
    moved = {subject: each for subject, each in series.items() if len(set(each.values())) > 1}
    # Bare digits that never change may well be a code.
    return moved | {subject: each for subject, each in series.items() if subject in sure}


def _charts(
    dataset: str,
    shown: ListedItem,
    drawn: Sequence[tuple[_Subject, _Series]],
    versions: Sequence[ComparedVersion],
) -> list[Chart]:
    links = [item_url("evidence", dataset, shown.key, version=v.version) for v in versions] if drawn else []
    removals = [(a.valid_to, b.valid_from) for a, b in pairwise(versions) if a.removed and a.valid_to]
    charts = []
    for (name, currency), series in drawn:
        steps = []
        for version, link in zip(versions, links, strict=True):
            scraped = version.leaves.get(name, Leaf(name)).scraped
            title = f"{clip(text_of(scraped), 40)} from {moment(version.valid_from)}"
            end = version.valid_to or max(shown.last_seen, version.valid_from)
            unsure_from = None if version.kind == "reappeared" else version.window_from
            steps.append(Step(version.valid_from, end, series.get(version.version), unsure_from, title, link))
        charts.append(step_chart(f"{name}, {currency}" if currency else name, steps, removals))
    return charts
