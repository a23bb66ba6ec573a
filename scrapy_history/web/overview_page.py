"""The whole store at a glance: what needs attention, and each dataset's latest runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flask import render_template, url_for

from scrapy_history.store.queries.reports import Trend
from scrapy_history.store.queries.run_list import Run
from scrapy_history.web.charts import Bar, Chart, bar_chart
from scrapy_history.web.request_context import screen_of, viewer
from scrapy_history.web.words import counted, moment, percent

_RUNS = 40
_DATASETS = 8


@dataclass(frozen=True)
class Panel:
    dataset: str
    runs: Sequence[Run]
    deploys: list[int]
    items: Chart
    changed: Chart | None


def overview() -> str:
    history, queries = viewer().history, viewer().queries
    names, after = screen_of(viewer().datasets(), _DATASETS)
    if not viewer().datasets() and not history.status().attention:
        return render_template("nothing.html", title="Overview")
    runs = {name: queries.latest_runs(name, 0, _RUNS)[::-1] for name in names}
    # A new run or verdict makes it another question, so that no answer from before it is shown.
    question = tuple((name, run.id, run.state, run.verdict) for name in names for run in runs[name])
    only = viewer().only_dataset
    answer = viewer().slow_counts.ask(
        question,
        lambda: (history.status(dataset=only), {name: queries.trends(name, runs[name]) for name in names}),
    )
    status, trends = answer.value or (None, {})
    return render_template(
        "overview.html",
        answer=answer,
        status=status,
        panels=[_panel(name, runs[name], trends.get(name)) for name in names],
        after=after,
    )


def _panel(dataset: str, runs: Sequence[Run], trends: Mapping[int, Trend] | None) -> Panel:
    """`trends` is None while they are being counted."""
    deploys = [run for run, trend in (trends or {}).items() if trend.deploy]

    def bar(run: Run, value: float | None, words: str) -> Bar:
        kind = run.verdict or run.state
        title = f"Run {run.id}, {moment(run.started_at)}: {kind}, {words}"
        link = url_for("run", id=run.id, dataset=dataset)
        return Bar(run.started_at, value, kind, title, link, run.id in deploys)

    def share_bar(run: Run, share: float | None) -> Bar:
        return bar(
            run, share and 100 * share, "nothing compared" if share is None else f"{percent(share)} changed"
        )

    counts = [
        bar(run, run.items, "not counted" if run.items is None else counted(run.items, "item"))
        for run in runs
    ]
    changed = None
    if trends is not None:
        shares = [share_bar(run, trends.get(run.id, Trend()).share_changed) for run in runs]
        changed = bar_chart(f"Share of {dataset} changed in each run", shares, "%", 0.01)
    return Panel(dataset, runs, deploys, bar_chart(f"Items of {dataset} in each run", counts), changed)
