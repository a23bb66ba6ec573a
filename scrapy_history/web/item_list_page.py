"""The list of items."""

from collections.abc import Sequence
from datetime import datetime
from typing import get_args

from flask import render_template, request

from scrapy_history.errors import UsageError
from scrapy_history.rules.times import parse_time, to_datetime, to_micros
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.labels import label_of
from scrapy_history.store.queries.item_list import ListRequest
from scrapy_history.store.queries.item_search import ItemState
from scrapy_history.web.item_rows import Line, cell, lines_of
from scrapy_history.web.request_context import asked_choice, asked_dataset, viewer

_COLUMNS = 4
# Where fewer fields are tracked, others fill up.
_FEWEST_COLUMNS = 2


def items() -> str:
    if not viewer().datasets():
        return render_template("nothing.html", title="Items")
    queries, dataset, as_of = viewer().queries, asked_dataset(), _asked_moment()
    tracked = queries.tracked_columns(dataset)
    state: ItemState = asked_choice("state", get_args(ItemState))
    asked = ListRequest(
        state=state,
        at=None if as_of is None else to_micros(as_of),
        query=request.args.get("q", "").strip(),
        sort=asked_choice("sort", tracked) if tracked and request.args.get("sort") else None,
        descending=asked_choice("order", ("asc", "desc")) == "desc",
        after=storable(request.args.get("after", "")),
    )
    found = queries.items(dataset, asked)
    lines = lines_of(found.rows)
    label = _label_field(lines)
    return render_template(
        "items.html",
        dataset=dataset,
        asked=asked,
        as_of=as_of,
        found=found,
        lines=lines,
        exact=[row for row in found.exact if all(row.id != other.id for other in found.rows)],
        tracked=tracked,
        label=label,
        columns=_columns(lines, tracked, label, asked),
        cell=cell,
    )


def _asked_moment() -> datetime | None:
    day, time = request.args.get("as_of", "").strip(), request.args.get("time", "").strip()
    if not day:
        return None
    try:
        return to_datetime(parse_time(f"{day} {time}".strip(), "The date"))
    except OverflowError:
        raise UsageError(f"The date {day!r} is outside the calendar.") from None


def _label_field(lines: Sequence[Line]) -> str | None:
    labelled = (
        (name, value, line.label) for line in lines if line.label for name, value in line.item.values.items()
    )
    return next((name for name, value, label in labelled if label_of({name: value}) == label), None)


def _columns(lines: Sequence[Line], tracked: list[str], label: str | None, asked: ListRequest) -> list[str]:
    """The past of untracked fields isn't kept, so as of a date they get no column."""
    names = [name for name in tracked if name != label][:_COLUMNS]
    if asked.sort and asked.sort not in (label, *names):
        names[-1:] = [asked.sort]
    for line in lines if asked.at is None else ():
        row = line.item
        others = (name for name in row.values if name not in (label, *names, *row.schema.key_fields))
        names += [name for name in others if not row.schema.is_tracked(name)][
            : max(_FEWEST_COLUMNS - len(names), 0)
        ]
    return names
