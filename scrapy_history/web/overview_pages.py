"""The whole store at a glance: what needs attention, each dataset's latest runs, and the hosts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flask import render_template, request, url_for

from scrapy_history.store.queries.trends import Point
from scrapy_history.web.browser import Browser
from scrapy_history.web.charts import Bar, Chart, bar_chart
from scrapy_history.web.request_context import screen_of, viewer
from scrapy_history.web.words import counted, moment, percent

_RUNS = 40
_DATASETS = 8
_HOSTS = 100

# By dataset and run.
Shares = Mapping[tuple[str, int], float | None]


@dataclass(frozen=True)
class Panel:
    dataset: str
    points: list[Point]
    items: Chart
    changed: Chart | None


def overview() -> str:
    history, browser = viewer().history, viewer().browser
    names, after = screen_of(viewer().datasets(), _DATASETS)
    if not viewer().datasets() and not history.status().attention:
        return render_template("nothing.html", title="Overview")
    points = {name: browser.points(name, _RUNS) for name in names}
    # A new run or verdict makes it another question, so that no answer from before it is shown.
    question = tuple((name, p.run.id, p.run.state, p.run.verdict) for name in points for p in points[name])
    only = viewer().only_dataset
    answer = viewer().slow_counts.ask(
        question, lambda: (history.status(dataset=only), _shares(browser, points))
    )
    status, shares = answer.value or (None, None)
    return render_template(
        "overview.html",
        answer=answer,
        status=status,
        panels=[_panel(name, each, shares) for name, each in points.items()],
        after=after,
    )


def _shares(browser: Browser, points: Mapping[str, Sequence[Point]]) -> Shares:
    return {(name, p.run.id): browser.share_changed(name, p) for name in points for p in points[name]}


def _panel(dataset: str, points: Sequence[Point], shares: Shares | None) -> Panel:
    def bar(point: Point, value: float | None, words: str) -> Bar:
        run = point.run
        kind = run.verdict or run.state
        title = f"Run {run.id}, {moment(run.started_at)}: {kind}, {words}"
        return Bar(
            run.started_at, value, kind, title, url_for("run", id=run.id, dataset=dataset), point.deploy
        )

    counts = [
        bar(p, p.run.items, "not counted" if p.run.items is None else counted(p.run.items, "item"))
        for p in points
    ]
    known = [(shares or {}).get((dataset, point.run.id)) for point in points]
    changes = [
        bar(
            point, share and 100 * share, "nothing compared" if share is None else f"{percent(share)} changed"
        )
        for point, share in zip(points, known, strict=True)
    ]
    return Panel(
        dataset,
        list(points),
        bar_chart(f"Items of {dataset} in each run", counts),
        None if shares is None else bar_chart(f"Share of {dataset} changed in each run", changes, "%", 0.01),
    )


def hosts() -> str:
    history, text = viewer().history, request.args.get("q", "").strip()
    answer = viewer().slow_counts.ask(
        "hosts", lambda: sorted(history.hosts(), key=lambda host: -host.requests)
    )
    found = [host for host in answer.value or () if text.lower() in host.host]
    shown, after = screen_of(found, _HOSTS)
    totals = {
        name: sum(getattr(host, name) for host in found)
        for name in ("requests", "conditional", "not_modified", "bytes_received", "bytes_saved")
    }
    return render_template(
        "hosts.html",
        answer=answer,
        text=text,
        count=len(found),
        hosts=shown,
        after=after,
        totals=totals,
    )
