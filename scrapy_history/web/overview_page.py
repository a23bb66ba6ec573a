"""The whole store at a glance: what needs attention, and each dataset's latest runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from flask import render_template, request, url_for

from scrapy_history.health.attention import Attention
from scrapy_history.store.counts.item_counts import ItemCounts
from scrapy_history.store.queries.run_rows import RunRow
from scrapy_history.web.charts import Bar, Chart, bar_chart
from scrapy_history.web.request_context import asked_dataset, screen_of, viewer
from scrapy_history.web.run_queries import RunQueries
from scrapy_history.web.words import counted, moment, percent

_RUNS = 40
_DATASETS = 8


@dataclass(frozen=True)
class Panel:
    """`kinds` are those of its bars, which the key explains."""

    dataset: str
    counts: ItemCounts
    runs: Sequence[RunRow]
    kinds: list[str]
    items: Chart
    changed: Chart


def overview() -> str:
    if not viewer().datasets():
        return render_template("nothing.html", title="Overview")
    queries, asked = RunQueries(viewer().history), request.args.get("dataset") and asked_dataset()
    only = asked or viewer().only_dataset
    names, after = screen_of([asked] if asked else viewer().datasets(), _DATASETS)
    return render_template(
        "overview.html",
        only=only,
        attention=queries.attention(only),
        savings=queries.savings(),
        panels=[_panel(queries, name) for name in names],
        after=after,
    )


def store_attention() -> list[Attention]:
    """For any page that finds no items, since this is where the cause shows."""
    return RunQueries(viewer().history).attention(None)


def _panel(queries: RunQueries, dataset: str) -> Panel:
    runs = queries.latest_runs(dataset, 0, _RUNS)[::-1]

    def bar(run: RunRow, value: float | None, words: str) -> Bar:
        kind = _kind(run)
        title = f"Run {run.id}, {moment(run.started_at)}: {kind}, {words}"
        return Bar(run.started_at, value, kind, title, url_for("run", id=run.id, dataset=dataset), run.deploy)

    def share_bar(run: RunRow) -> Bar:
        share = run.share_changed
        words = "nothing compared" if share is None else f"{percent(share)} changed"
        return bar(run, share and 100 * share, words)

    counts = [
        bar(run, run.items, "not counted" if run.items is None else counted(run.items, "item"))
        for run in runs
    ]
    return Panel(
        dataset,
        queries.item_counts(dataset),
        runs,
        list(dict.fromkeys(map(_kind, runs))),
        bar_chart(f"Items of {dataset} in each run", counts),
        bar_chart(f"Share of {dataset} changed in each run", list(map(share_bar, runs)), "%", 0.01),
    )


def _kind(run: RunRow) -> str:
    """A bar is marked with its first letter, so no two share one: R is for rejected."""
    return run.verdict or {"running": "open", "dead": "killed"}.get(run.state, run.state)
