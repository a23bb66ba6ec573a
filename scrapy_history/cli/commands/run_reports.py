"""`status`, `runs` and `diff`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.commands.decisions import RUN
from scrapy_history.cli.commands.hosts import describe_savings
from scrapy_history.cli.commands.items import SHORT_HASH, describe_fields
from scrapy_history.cli.context import Context
from scrapy_history.cli.output import Output
from scrapy_history.cli.text import cell, size
from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from scrapy_history.models import Difference, Run, RunReport, ScheduleSavings

_FIGURES = {
    "Items": ("seen", "empty", "unknown", "missing", "keyless", "conflicts"),
    "History": ("new", "changed", "uncertain", "corrected", "unchanged", "removed", "reappeared"),
}


def register(registry: Registry) -> None:
    parser = registry.add("status", status, "show the datasets, what needs attention, and what was saved")
    parser.add_argument("--items", action="store_true", help="list the items that stay unknown or uncovered")

    parser = registry.add("runs", runs, "list the runs, or show one run's report")
    parser.add_argument("run", metavar="RUN", nargs="?", help=RUN)
    parser.add_argument(
        "--pages", metavar="FIGURE", help="list the pages behind a figure, like failed or unfilled:price"
    )

    parser = registry.add("diff", diff, "list what was added, removed and changed between two runs")
    parser.add_argument("runs", metavar="RUN", nargs=2, help=RUN)
    parser.add_argument("--unknown", action="store_true", help="also list items that one run couldn't tell")


def status(context: Context, args: Namespace) -> int:
    output = context.output
    if args.items:
        output.rows(
            context.history.neglected_items(dataset=context.dataset),
            {"dataset": "dataset", "key": "key", "why": "why", "last seen": "last_seen"},
            "Every item is covered, and none stays unknown.",
        )
        return 0
    found = context.history.status(dataset=context.dataset)
    output.result([found], f"Store: {found.store}", "")
    output.table(
        found.datasets,
        {
            **{name: name for name in ("dataset", "items", "missing", "removed", "versions")},
            "last run": lambda row: row.last_run and row.last_run.id,
            "started at": lambda row: row.last_run and row.last_run.started_at,
            "verdict": lambda row: row.last_run and _outcome(row.last_run),
        },
    )
    if not found.datasets:
        output.say("No datasets yet.")
    saved = found.savings
    output.say(
        "",
        f"Saved: {size(saved.bytes_saved)} (received: {size(saved.bytes_received)}). Of {saved.requests} "
        f"requests, {saved.not_modified} were answered with 304; {saved.requests_saved} more were not due.",
        *[f"Not counted: {saved.not_believed} answers of 304 from lying hosts."] * bool(saved.not_believed),
        *(line for spider in found.scheduling for line in describe_savings(spider)),
        *(_freshness(spider) for spider in found.scheduling if spider.freshness_asked),
        "",
        "Needs attention:" if found.attention else "Nothing needs attention.",
    )
    for matter in found.attention:
        output.say(f"- {matter.message}", f"  {matter.fix}")
    return 0 if found.ok else 1


def _freshness(saved: "ScheduleSavings") -> str:
    asked, share = saved.freshness_asked or 0, saved.freshness_estimated
    estimated = "no estimate yet" if share is None else f"{share:.2%} estimated"
    return f"Freshness of the spider {saved.spider}: {asked * 100:g}% asked for, {estimated}."


def _outcome(run: "Run") -> str:
    return run.verdict or ("no items" if run.state == "settled" else run.state)


def runs(context: Context, args: Namespace) -> None:
    if args.pages is not None:
        _pages(context, args)
    elif args.run is not None:
        reports = context.history.report(args.run, dataset=context.dataset)
        context.output.result(reports)
        for number, report in enumerate(reports):
            if number:
                context.output.say("")
            _show_report(context.output, report)
    else:
        context.output.rows(
            context.history.runs(dataset=context.dataset),
            {
                "run": lambda run: f"{run.id} ({run.name})" if run.name else run.id,
                "dataset": "dataset",
                "started at": "started_at",
                "verdict": _outcome,
                "items": "items",
                "reasons": lambda run: "; ".join(run.reasons),
            },
            "No runs yet.",
        )


def _pages(context: Context, args: Namespace) -> None:
    if args.run is None:
        raise UsageError("--pages needs a run. Write it like `runs 12 --pages failed`.")
    context.output.rows(
        context.history.pages_behind(args.run, args.pages, dataset=context.dataset),
        {
            **{name: name for name in ("dataset", "url", "key", "status", "detail")},
            "body": lambda page: (page.body_sha256 or "")[:SHORT_HASH],
        },
        "No pages.",
    )


def _show_report(output: Output, report: "RunReport") -> None:
    scraper = f", scraper {report.scraper}" if report.scraper else ""
    output.say(
        f"Run {report.id} of {report.dataset or report.spider or report.kind}: {_outcome(report)}",
        *(f"  {reason}" for reason in report.reasons),
        f"Time:    {cell(report.started_at)} to {cell(report.ended_at) or 'now'} UTC",
        f"Code:    extractor {report.extractor}{scraper}{'; a deploy came with it' * report.deploy}",
    )
    pages = f"Pages:   {report.pages}, {report.failed_pages} failed, {report.distinct_bodies} distinct bodies"
    if report.dataset is None:
        output.say(pages)
    if report.dataset is None or report.verdict is None:
        return
    output.say(
        pages,
        *(
            f"{title + ':':<9}{', '.join(f'{getattr(report, name)} {name}' for name in names)}"
            for title, names in _FIGURES.items()
        ),
        f"Changed: {report.share_changed:.0%} of the known items",
        "",
    )
    output.table(
        report.fill_rates,
        {
            "field": str,
            "filled": lambda name: f"{report.fill_rates[name]:.0%}",
            "unreadable": lambda name: report.unreadable.get(name, 0),
        },
    )
    notes = [*(f"Warning: {text}" for text in report.warnings), *(f"Advice: {t}" for t in report.advice)]
    if notes:
        output.say("", *notes)


def diff(context: Context, args: Namespace) -> None:
    found = context.history.diff(*args.runs, dataset=context.dataset)
    kinds: Counter[str] = Counter()

    def shown() -> Iterator["Difference"]:
        for difference in found:
            kinds[difference.kind] += 1
            if args.unknown or difference.kind != "unknown":
                yield difference

    columns = {"key": "key", "kind": "kind"}
    context.output.rows(
        shown(), {**columns, "fields": lambda d: describe_fields(d.fields)}, "No differences."
    )
    if kinds["unknown"] and not args.unknown:
        context.output.say(
            f"Left out, since one run couldn't tell: {kinds['unknown']}. --unknown lists them."
        )
