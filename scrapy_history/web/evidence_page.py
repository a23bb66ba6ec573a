"""Evidence: the page behind a value, beside the one before it."""

from dataclasses import dataclass
from typing import Any

from flask import Response, render_template, request

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.text_diff import Differ, Row, shared_length, side_by_side
from scrapy_history.store.queries.captures import Capture
from scrapy_history.web.field_diff import compare, fields_of_version
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_key,
    asked_number,
    viewer,
)
from scrapy_history.web.sources import MAX_LINES, Lines, find_value, lines_of, read_source
from scrapy_history.web.words import text_of

_CHANGES = 80
_WHOLE_LINES = 500
_WHOLE_TEXT = 200_000
_LOCATED = 8
_CONTEXT = 1000
_VALUE_TEXT = 30_000


@dataclass(frozen=True)
class Comparison:
    """Of `changes` changed lines, `rows` has some. Where `cut`, the ends of the pages weren't compared."""

    old: Lines
    new: Lines
    rows: list[Row]
    changes: int
    after: int | None
    cut: bool


def evidence() -> str:
    """That of a version, of the version that held `at` a time, or else of the latest values."""
    queries, dataset = viewer().queries, asked_dataset()
    item, number = queries.item(dataset, asked_key()), asked_number("version")
    if at := request.args.get("at"):
        number = queries.version_at(dataset, item.key, at) or 1
    version = None
    if number:
        versions = {each.version: each for each in queries.versions(dataset, item.key, number - 1, number)}
        if (version := versions.get(number)) is None:
            raise NotFoundError(f"This item has no version {number}. Its latest is version {item.version}.")
        fields = fields_of_version(
            Differ(), queries.amounts(dataset), versions.get(number - 1), version, _VALUE_TEXT
        )
        values = {name: leaf.scraped for name, leaf in version.leaves.items()}
        capture = queries.first_sighting(dataset, item.key, number)
    else:
        fields, values = compare(Differ(), None, item.values), item.values
        capture = queries.last_sighting(dataset, item.key, item.version)
    if capture is None:
        raise NotFoundError("This item's history changed while it was being read. Reload the page.")
    if number > 1:
        previous = queries.last_sighting(dataset, item.key, number - 1)
    else:
        previous = queries.previous_body(capture, version.valid_from if version else None)
    wanted = {field.name: text_of(values.get(field.name)) for field in fields[:_LOCATED]}
    return render_template(
        "evidence.html",
        dataset=dataset,
        item=item,
        name=label_of(item.values),
        version=version,
        fields=fields,
        **_stored_pages(capture, previous, wanted),
    )


def page() -> str:
    queries = viewer().queries
    capture = queries.capture(*map(asked_number, ("run", "page", "visit")))
    return render_template("page.html", **_stored_pages(capture, queries.previous_body(capture), {}))


def body(sha256: str) -> Response:
    """Always a download, under a name that no program takes for a web page."""
    data = viewer().history.raw(sha256)
    headers = {"Content-Disposition": f'attachment; filename="{sha256[:16]}.bin"'}
    return Response(data, mimetype="application/octet-stream", headers=headers)


def _stored_pages(capture: Capture, previous: Capture | None, values: dict[str, str]) -> dict[str, Any]:
    source = read_source(viewer().history, capture)
    same = previous is not None and previous.sha256 == capture.sha256
    earlier = None if previous is None else source if same else read_source(viewer().history, previous)
    view, after = (
        asked_choice("view", ("changes", "this", "previous")),
        asked_number("after"),
    )
    comparable = earlier is not None and earlier.text is not None and source.text is not None and not same
    if (view == "changes" and not comparable) or (view == "previous" and not (earlier and earlier.text)):
        view = "this" if source.text is not None or not (earlier and earlier.text) else "previous"
    old, new = (earlier and earlier.text) or "", source.text or ""
    return {
        "capture": capture,
        "previous": previous,
        "source": source,
        "earlier": earlier,
        "same": same,
        "comparable": comparable,
        "view": view,
        "located": {name: found for name, value in values.items() if (found := find_value(new, value))},
        "comparison": _compare(old, new, after) if view == "changes" else None,
        "lines": None if view == "changes" else _screenful(old if view == "previous" else new, after),
    }


def _screenful(text: str, start: int) -> Lines:
    lines = lines_of(text[: start + _WHOLE_TEXT], start, _WHOLE_LINES)
    if lines.end is None and len(text) > start + _WHOLE_TEXT:
        lines.end = start + _WHOLE_TEXT
    return lines


def _compare(old_text: str, new_text: str, after: int) -> Comparison:
    start = _shared_start(old_text, new_text)
    old, new = lines_of(old_text, start, MAX_LINES), lines_of(new_text, start, MAX_LINES)
    rows, changes = side_by_side(old.texts, new.texts, after, _CHANGES, bool(old.end or new.end))
    more = after + _CHANGES if changes > after + _CHANGES else None
    return Comparison(old, new, rows, changes, more, bool(old.end or new.end))


def _shared_start(old: str, new: str) -> int:
    """A little before the first difference, so that the limit on lines isn't spent on equal ones."""
    at = shared_length(old, new)
    start = max(at - _CONTEXT, 0)
    return start and (old.find("\n", start, at) + 1 or start)
