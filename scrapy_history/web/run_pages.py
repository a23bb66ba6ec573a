"""Runs: their list, one's report, and its pages."""

from itertools import islice
from typing import get_args

from flask import render_template, request

from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.captures import PageFilter
from scrapy_history.web.field_diff import field
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_number,
    search_time,
    viewer,
)
from scrapy_history.web.viewer_queries import SCREEN

_KINDS = ("all", "changed", "new", "removed", "reappeared", "uncertain", "corrected")
_FIELDS = 4
_BEHIND = 200


def runs() -> str:
    start, dataset = asked_number("after"), request.args.get("dataset")
    found = viewer().queries.latest_runs(dataset or viewer().only_dataset, start, SCREEN + 1)
    after = start + SCREEN if len(found) > SCREEN else None
    return render_template("runs.html", runs=found[:SCREEN], dataset=dataset, after=after)


def run() -> str:
    history, number = viewer().history, asked_number("id")
    parts = viewer().queries.run(number)
    shown = next((part for part in parts if part.dataset == request.args.get("dataset")), parts[0])
    answer = viewer().slow_counts.ask(repr(parts), lambda: history.report(number))
    report = next((each for each in answer.value or () if each.dataset == shown.dataset), None)
    kind, found, differ = asked_choice("kind", _KINDS), None, Differ()
    if shown.dataset is not None:
        only, after = None if kind == "all" else kind, asked_number("after")
        found = viewer().queries.events(shown.dataset, number, only, after)
    events = []
    for event in found.rows if found else ():
        fields = []
        for name, change in list(event.fields.items())[:_FIELDS]:
            old = change.new if event.kind == "new" else change.old
            new = old if event.kind == "removed" else change.new
            fields.append(field(differ, name, old, new, 300, change.percent))
        events.append((event, fields))
    return render_template(
        "run.html",
        run=shown,
        parts=parts,
        answer=answer,
        report=report,
        kinds=_KINDS,
        kind=kind,
        found=found,
        events=events,
    )


def figure() -> str:
    """The pages behind one figure of the report."""
    history, number = viewer().history, asked_number("id")
    dataset, name = asked_dataset(), request.args.get("name", "")
    question = (repr(viewer().queries.run(number)), dataset, name)
    answer = viewer().slow_counts.ask(
        question, lambda: list(islice(history.pages_behind(number, name, dataset=dataset), _BEHIND + 1))
    )
    return render_template("figure.html", run=number, dataset=dataset, name=name, answer=answer, most=_BEHIND)


def pages() -> str:
    queries, number = viewer().queries, asked_number("id")
    shown, text = queries.run(number)[0], request.args.get("q", "").strip()
    only: PageFilter = asked_choice("only", get_args(PageFilter))
    after = asked_number("after"), asked_number("visit")
    found = queries.captures(number, only, text, after, search_time())
    return render_template("pages.html", run=shown, only=only, text=text, found=found)
