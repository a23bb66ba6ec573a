"""What changed in a period, across datasets."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

from flask import Response, render_template, send_file

from scrapy_history.answers.change_list import Question
from scrapy_history.answers.period_runs import Period
from scrapy_history.errors import UsageError
from scrapy_history.exporting.shape import own_columns
from scrapy_history.exporting.writers.text_tables import write_csv
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.times import to_datetime
from scrapy_history.store.queries.events import Change, FieldChange
from scrapy_history.web.answer_queries import AnswerQueries
from scrapy_history.web.event_rows import event_rows
from scrapy_history.web.request_context import asked_choice, asked_number, asked_text, viewer
from scrapy_history.web.viewer_queries import SCREEN
from scrapy_history.web.words import key_words, text_of

PERIODS = {"1d": "24 hours", "7d": "7 days", "30d": "30 days", "1y": "year"}
ORDERS = {"latest": "Latest first", "oldest": "Oldest first", "drop": "Largest drop", "rise": "Largest rise"}
_HOLDING = [kind.value for kind in Kind if kind is not Kind.RETRACTED]
# Messages name the command's options, and the form has labels for them.
_LABELS = {"since": "“From”", "until": "“To”", "where": "“Rule”", "field": "“Field”", "kind": "“Kind”"}
_COLUMNS = own_columns(
    "found:datetime dataset key label kind field old new measured_from difference:number percent:number "
    "dated:datetime url run:integer"
)
_IN_MEMORY = 8_000_000


def changes() -> str | tuple[str, int]:
    if not (datasets := viewer().datasets()):
        return render_template("nothing.html", title="Changes")
    queries, dataset = AnswerQueries(viewer().history), _asked_dataset()
    form = {"datasets": datasets, "periods": PERIODS, "orders": ORDERS, "kinds": [*Kind]}
    try:
        period = _asked_period()
        listed, about = queries.changes_with_figures(_question(period), period)
        found, after = listed.screen(asked_number("after"), SCREEN, _is_latest())
    except UsageError as error:
        mistake = re.sub(r"--(\w+)", lambda flag: _LABELS.get(flag[1], flag[0]), str(error))
        return render_template("changes.html", **form, fields=queries.tracked(None), mistake=mistake), 400
    return render_template(
        "changes.html",
        **form,
        fields=queries.tracked(dataset),
        mistake=None,
        since=to_datetime(period.since),
        until=to_datetime(period.until),
        about=about,
        rows=event_rows(found, asked_text("field"), _asked_order()),
        after=after,
    )


def changes_file() -> Response:
    """Every screen of what the page lists, with a row for each value."""
    period = _asked_period()
    found = AnswerQueries(viewer().history).changes(_question(period)).every_screen(_is_latest())
    file: Any = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - the response closes it
    write_csv(file, _COLUMNS, (row for change in found for row in _cells(change)))
    file.seek(0)
    name = f"changes-{to_datetime(period.until):%Y-%m-%d}.csv"
    return send_file(cast(IO[bytes], file), "text/csv", as_attachment=True, download_name=name)


def _cells(change: Change) -> Iterator[Sequence[str | float | datetime | None]]:
    item = change.decided_at, change.dataset, key_words(change.key), change.label, change.kind
    for name, value in (change.fields or {"": FieldChange(None, None)}).items():
        values = map(text_of, (value.old, value.new, value.measured_from))
        moved = value.difference, value.percent and round(value.percent, 2)
        yield *item, name, *values, *moved, change.at, change.url, change.run


def _asked_dataset() -> str | None:
    return asked_text("dataset") or viewer().only_dataset


def _asked_period() -> Period:
    return AnswerQueries(viewer().history).period_of(
        asked_text("since"), asked_text("until"), asked_choice("period", [*PERIODS])
    )


def _asked_order() -> str:
    return asked_choice("sort", [*ORDERS])


def _is_latest() -> bool:
    return _asked_order() != "oldest"


def _question(period: Period) -> Question:
    """What no longer holds is left out, unless retractions are asked for."""
    sort = _asked_order() if _asked_order() in ("drop", "rise") else None
    filters = asked_text("field"), asked_text("kind") or _HOLDING, asked_text("where")
    return Question(_asked_dataset(), None, None, period.since, period.last, *filters, sort, False)
