"""Evidence: the page behind a value, beside the one before it."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from flask import Response, render_template

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.values.differences import Differences, Leaf, Side, leaves
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.text_diff import Differ, Row, shared_length, side_by_side
from scrapy_history.store.queries.captures import Capture
from scrapy_history.store.queries.item_search import ListedItem
from scrapy_history.store.queries.version_list import ComparedVersion
from scrapy_history.web.field_diff import fields_of, pairs_of_version
from scrapy_history.web.item_page import unversioned_item
from scrapy_history.web.proofs import Neighbour, proofs
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_key,
    asked_number,
    item_url,
    viewer,
)
from scrapy_history.web.sources import MAX_LINES, Lines, lines_of, read_source
from scrapy_history.web.version_choice import asked_version, corrections, version_and_neighbours, version_url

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
    """That of the version that held `at` a time, or else of the latest values."""
    queries, dataset, differ = viewer().queries, asked_dataset(), Differ()
    try:
        item = queries.item(dataset, asked_key())
    except NotFoundError:
        return unversioned_item(dataset, asked_key())
    choice = asked_version(dataset, item, "at", "version")
    before = version = after = None
    if number := choice.number:
        before, version, after = version_and_neighbours(dataset, item, number)
        pairs, capture = pairs_of_version(before, version), queries.first_sighting(dataset, item.key, number)
    else:
        pairs, capture = _latest(dataset, item), queries.last_sighting(dataset, item.key, item.version)
    if capture is None:
        raise NotFoundError("This item's history changed while it was being read. Reload the page.")
    if before:
        previous = queries.last_sighting(dataset, item.key, before.version)
    else:
        previous = queries.previous_body(capture, version.valid_from if version else None)
    pages, name = _stored_pages(capture, previous), label_of(item.values)
    # The key is what the other values are found by, so it comes last.
    by_worth = sorted(pairs.items(), key=lambda each: each[0] in item.schema.key_fields)
    filled = {name: new for name, (_, new) in by_worth if not is_empty(new.scraped)}
    found = []
    if text := pages["source"].text:
        # After another extractor, the new value may well have stood on the previous page too.
        comparable = pages["comparable"] and version and version.kind == "changed" and not version.corrections
        replaced = {name: old for name, (old, new) in pairs.items() if comparable and old is not new}
        label = label_of(version.side.values) if version else name
        earlier = Neighbour(lambda: pages["earlier"].text, replaced)
        later = _following(dataset, item, version, after)
        found = proofs(text, item.key, label, dict(islice(filled.items(), _LOCATED)), earlier, later)
    period = version.valid_from if before and version else None, after.valid_from if after else None
    corrected, more_corrections = corrections(differ, dataset, item, *period) if version else ([], False)
    past = queries.past(dataset, item.key, version.valid_from).values if version else None
    return render_template(
        "evidence.html",
        dataset=dataset,
        item=item,
        name=name,
        choice=choice,
        version=version,
        neighbours=[each and version_url("evidence", dataset, item, each) for each in (before, after)],
        fields=fields_of(differ, queries.amounts(dataset), pairs, past, _VALUE_TEXT),
        whole=version_url("values", dataset, item, version)
        if version
        else item_url("values", dataset, item.key),
        corrections=corrected,
        more_corrections=more_corrections,
        proofs=found,
        unsought=len(filled) - len(found),
        **pages,
    )


def _latest(dataset: str, item: ListedItem) -> Differences:
    """The tracked values one by one, as a version has them, and then the other fields."""
    values, schema = item.values, item.schema
    found: dict[str, Leaf] = {}
    for version in viewer().queries.versions(dataset, item.key, item.version, item.version):
        found = leaves(schema, Side(values, version.side.normal, version.side.origin))
    covered = {leaf.field.partition(".")[0] for leaf in found.values()} | {*found}
    for name, value in values.items():
        if name not in covered:
            found[name] = Leaf(name, value, value, schema.fields.get(name), (values,))
    return {name: (leaf, leaf) for name, leaf in found.items()}


def _following(
    dataset: str, item: ListedItem, version: ComparedVersion | None, after: ComparedVersion | None
) -> Neighbour | None:
    """Its page is read only if a value needs it."""
    if not (version and after) or after.kind != "changed" or version.corrections or after.corrections:
        return None

    @cache
    def page() -> str | None:
        capture = viewer().queries.first_sighting(dataset, item.key, after.version)
        return read_source(viewer().history, capture).text if capture else None

    pairs = pairs_of_version(version, after)
    return Neighbour(page, {name: new for name, (old, new) in pairs.items() if old is not new})


def page() -> str:
    queries = viewer().queries
    capture = queries.capture(*map(asked_number, ("run", "page", "visit")))
    return render_template("page.html", **_stored_pages(capture, queries.previous_body(capture)))


def body(sha256: str) -> Response:
    """Always a download, under a name that no program takes for a web page."""
    data = viewer().history.raw(sha256)
    headers = {"Content-Disposition": f'attachment; filename="{sha256[:16]}.bin"'}
    return Response(data, mimetype="application/octet-stream", headers=headers)


def _stored_pages(capture: Capture, previous: Capture | None) -> dict[str, Any]:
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
