"""The list of items."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import get_args

from flask import render_template, request

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import parse_time, to_datetime
from scrapy_history.rules.values.labels import label_of
from scrapy_history.store.queries.item_search import ItemState, ListedItem
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    search_time,
    viewer,
)
from scrapy_history.web.words import text_of

_COLUMNS = 5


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
                ranks[name] = 0 if label_of({name: value}) else 1 if tracked else 2
    names = sorted(ranks, key=ranks.__getitem__)[:_COLUMNS]
    return [name for index, name in enumerate(names) if ranks[name] < 2 or index < 3]
