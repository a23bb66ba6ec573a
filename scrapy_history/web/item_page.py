"""One item's history."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from flask import render_template

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.amounts import is_surely_amount
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.field_paths import parse_path
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.item_search import ListedItem
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.version_list import ComparedVersion, Version
from scrapy_history.web.charts import LARGEST, LINE_STYLES, Chart, Step, lines_chart
from scrapy_history.web.field_diff import Field, fields_of, pairs_of_version, unchanged
from scrapy_history.web.request_context import asked_dataset, asked_key, item_url, screen_of, viewer
from scrapy_history.web.version_choice import Correction, asked_version, corrections
from scrapy_history.web.words import clip, moment, text_of

_TIMELINE = 25
_CHARTED = 400
_CHARTED_TEXT = 1_000_000
_CHARTED_VALUES = 2000
_CHARTS = 6

# A field or one variant's value, and its currency, since two currencies share no axis.
_Subject = tuple[str, str | None]
# By the name of each value, its amount in each version.
_Lines = dict[str, dict[int, float]]


@dataclass(frozen=True)
class Entry:
    """A version in the timeline."""

    version: Version
    fields: list[Field]
    corrections: list[Correction]


def item() -> str:
    queries, dataset = viewer().queries, asked_dataset()
    try:
        shown = queries.item(dataset, asked_key())
    except NotFoundError:
        return unversioned_item(dataset, asked_key())
    choice = asked_version(dataset, shown, "until", "upto")
    last = min(choice.number or shown.version, shown.version)
    versions = queries.versions(dataset, shown.key, last - _charted(shown), last)
    later = queries.versions(dataset, shown.key, last + 1, last + _TIMELINE) if last < shown.version else []
    differ, amounts = Differ(), queries.amounts(dataset)
    pairs = [(before, version) for before, version in pairwise([None, *versions]) if version][-_TIMELINE:]
    if not pairs:
        raise NotFoundError("This item's history changed while it was being read. Reload the page.")
    older = pairs[0][0]
    period = pairs[0][1].valid_from if older else None, later[0].valid_from if later else None
    left, more_corrections = corrections(differ, dataset, shown, *period)
    entries = []
    for before, version in reversed(pairs):
        # The version that a correction was made to may have merged into the one before it since.
        own = [each for each in left if before is None or each.at >= version.valid_from]
        left = [each for each in left if each not in own]
        past = partial(_earlier_values, dataset, shown, versions, version)
        entries.append(
            Entry(version, fields_of(differ, amounts, pairs_of_version(before, version), past), own)
        )
    subjects = _subjects(amounts, versions)
    drawn, later_charts = screen_of(list(subjects.items()), _CHARTS)
    return render_template(
        "item.html",
        dataset=dataset,
        item=shown,
        name=label_of(shown.values),
        choice=choice,
        last=last,
        charts=_charts(dataset, shown, drawn, versions),
        later_charts=later_charts,
        all_charts=len(subjects),
        entries=entries,
        more_corrections=more_corrections,
        charted=versions[0].version,
        latest=unchanged(differ, shown.values),
        older=older,
        newer=later[-1] if later else None,
    )


def _earlier_values(
    dataset: str, shown: ListedItem, read: Sequence[ComparedVersion], version: ComparedVersion, name: str
) -> Iterator[Leaf]:
    """The latest first. The store is asked only for those before the versions that were `read`."""
    for each in reversed(read):
        if each.version < version.version and name in each.leaves:
            yield each.leaves[name]
    if read[0].version > 1:
        yield from viewer().queries.past(dataset, shown.key, read[0].valid_from).values(name)


def unversioned_item(dataset: str, key: Key) -> str:
    """What the last runs saw of an item that has a key and no version."""
    last_of_each_run = {each.run: each for each in viewer().history.snapshots(key, dataset=dataset)}
    seen, differ = list(last_of_each_run.values())[::-1][:_TIMELINE], Differ()
    return render_template(
        "unversioned.html",
        dataset=dataset,
        key=key,
        name=label_of(seen[0].record) if seen else None,
        runs=len(last_of_each_run),
        seen=[(each, unchanged(differ, each.record)) for each in seen],
    )


def _charted(shown: ListedItem) -> int:
    """Fewer versions of a big item, since hundreds of those take long to read."""
    text = text_of(shown.values)
    affordable = min(_CHARTED_TEXT // (len(text) + 1), _CHARTED_VALUES // (text.count("\n") + 1))
    return max(min(affordable, _CHARTED), _TIMELINE)


def _subjects(amounts: Amounts, versions: Sequence[ComparedVersion]) -> dict[_Subject, _Lines]:
    """What there is to chart, those that moved first. Variants share a chart if they are few."""
    fields: dict[_Subject, _Lines] = defaultdict(lambda: defaultdict(dict))
    sure: set[_Subject] = set()
    for version in reversed(versions):
        for name, leaf in version.leaves.items():
            if (found := amounts.of(leaf)) and abs(float(found.amount)) < LARGEST:
                fields[leaf.field, found.currency][name][version.version] = float(found.amount)
                if found.currency or is_surely_amount(leaf):
                    sure.update((each, found.currency) for each in (name, leaf.field))
    subjects: dict[_Subject, _Lines] = {}
    for (field, currency), lines in fields.items():
        if 1 < len(lines) <= LINE_STYLES:
            subjects[field, currency] = lines
        else:
            subjects |= {(name, currency): {name: line} for name, line in lines.items()}
    moved = {
        subject: lines
        for subject, lines in subjects.items()
        if any(len(set(line.values())) > 1 for line in lines.values())
    }
    # Bare digits that never change may well be a code.
    return moved | {subject: lines for subject, lines in subjects.items() if subject in sure}


def _charts(
    dataset: str,
    shown: ListedItem,
    drawn: Sequence[tuple[_Subject, _Lines]],
    versions: Sequence[ComparedVersion],
) -> list[Chart]:
    evidence = item_url("evidence", dataset, shown.key)
    removals = [(a.valid_to, b.valid_from) for a, b in pairwise(versions) if a.removed and a.valid_to]

    def step(name: str, value: float | None, version: ComparedVersion) -> Step:
        scraped = leaf.scraped if (leaf := version.leaves.get(name)) else None
        title = f"{clip(text_of(scraped), 40)} from {moment(version.valid_from)}"
        end = version.valid_to or max(shown.last_seen, version.valid_from)
        unsure_from = None if version.kind == "reappeared" else version.window_from
        return Step(
            version.valid_from, end, value, unsure_from, title, f"{evidence}&at={iso(version.valid_from)}"
        )

    return [
        lines_chart(
            f"{subject}, {currency}" if currency else subject,
            {
                _variant(name): [step(name, line.get(v.version), v) for v in versions]
                for name, line in lines.items()
            },
            removals,
        )
        for (subject, currency), lines in drawn
    ]


def _variant(name: str) -> str:
    return " · ".join(member for _, member in parse_path(name).only) or name
