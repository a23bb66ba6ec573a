"""Runs: their list, one's report, and its pages."""

from itertools import islice
from typing import get_args

from flask import render_template, request

from scrapy_history.store.queries.captures import PageFilter
from scrapy_history.store.queries.figures import check_figure
from scrapy_history.web.event_rows import event_rows
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_number,
    viewer,
)
from scrapy_history.web.run_queries import RunQueries
from scrapy_history.web.viewer_queries import SCREEN

_KINDS = ("all", "changed", "new", "removed", "reappeared", "uncertain", "corrected")
_BEHIND = 200


def runs() -> str:
    start, dataset = asked_number("after"), request.args.get("dataset")
    found = RunQueries(viewer().history).latest_runs(dataset or viewer().only_dataset, start, SCREEN + 1)
    after = start + SCREEN if len(found) > SCREEN else None
    return render_template("runs.html", runs=found[:SCREEN], dataset=dataset, after=after)


def run() -> str:
    history, number = viewer().history, asked_number("id")
    parts = RunQueries(history).run(number)
    shown = next((part for part in parts if part.dataset == request.args.get("dataset")), parts[0])
    report = history.report(number, dataset=shown.dataset)[0] if shown.state == "settled" else None
    kind, found = asked_choice("kind", _KINDS), None
    if shown.dataset is not None:
        only, after = None if kind == "all" else kind, asked_number("after")
        found = viewer().queries.events(shown.dataset, number, only, after)
    return render_template(
        "run.html",
        run=shown,
        parts=parts,
        report=report,
        kinds=_KINDS,
        kind=kind,
        found=found,
        events=event_rows(found.rows if found else ()),
    )


def figure() -> str:
    """The pages behind one figure of the report."""
    history, number = viewer().history, asked_number("id")
    dataset, name = asked_dataset(), check_figure(request.args.get("name", ""))
    parts = RunQueries(history).run(number)
    shown = next((part for part in parts if part.dataset == dataset), parts[0])
    rows = (
        [] if shown.pruned else list(islice(history.pages_behind(number, name, dataset=dataset), _BEHIND + 1))
    )
    return render_template("figure.html", run=shown, dataset=dataset, name=name, rows=rows, most=_BEHIND)


def pages() -> str:
    number, text = asked_number("id"), request.args.get("q", "").strip()
    parts = RunQueries(viewer().history).run(number)
    only: PageFilter = asked_choice("only", get_args(PageFilter))
    found = viewer().queries.captures(number, only, text, (asked_number("after"), asked_number("visit")))
    pruned = all(part.pruned for part in parts)
    return render_template("pages.html", run=parts[0], pruned=pruned, only=only, text=text, found=found)
