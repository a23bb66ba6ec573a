"""`backfill`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.commands.items import describe_fields
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.output import Columns, progress
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import to_micros, without_age

if TYPE_CHECKING:
    from scrapy_history.models import BackfilledRun, BackfillResult


def register(registry: Registry) -> None:
    parser = registry.add("backfill", backfill, "run today's spider over the stored pages of past runs")
    add = parser.add_argument
    add("spider", metavar="SPIDER")
    add("--since", metavar="T", help="only runs that started at or after that time")
    add("--until", metavar="T", help="only runs that started at or before that time")
    add("--dry-run", action="store_true", help="show what would change, and change nothing")
    add(
        "-a", dest="arguments", metavar="NAME=VALUE", action="append", default=[], help="an unstored argument"
    )
    add("--pipelines", metavar="NAMES", help="those that run, with commas between them, or 'all' or 'none'")
    add("--force", action="store_true", help="also runs that are up to date, or that would lose every item")


def backfill(context: Context, args: Namespace) -> int:
    from scrapy_history.backfill import backfiller
    from scrapy_history.settings import clock, open_store, typed_settings

    if context.project_settings is None:
        raise UsageError(backfiller.NO_PROJECT)
    if context.dataset:
        raise UsageError("`backfill` redoes all of a spider's datasets. Leave --dataset out.")
    arguments = pairs(args.arguments, "-a", "NAME=VALUE")
    overrides = typed_settings(context.settings)
    job = backfiller.plan_backfill(args.spider, arguments, args.pipelines, args.force, overrides)
    now = to_micros(clock(job.settings)())
    since, until = (each and without_age(each, lambda: now) for each in (args.since, args.until))
    try:
        # Unlike with `History.backfill`, the spider's own settings choose the store.
        with closing(open_store(job.settings)) as store, progress("Backfilling") as advance:
            done = backfiller.backfill(store, job, since, until, args.dry_run, advance)
    except KeyboardInterrupt:
        if not args.dry_run:
            context.output.warn("Run the same command again before the next crawl, and it will carry on.")
        raise
    for warning in done.warnings:
        context.output.warn(warning)
    _show_runs(context, done.runs)
    _show_events(context, done, args.dry_run)
    return int(any(row.result == "refused" or row.pages_raised for row in done.runs))


def _show_runs(context: Context, rows: Sequence["BackfilledRun"]) -> None:
    columns: Columns[BackfilledRun] = {
        "run": "run",
        "started": lambda row: row.started_at.date(),
        "result": "result",
        "pages": "pages_replayed",
        "unstored": "pages_not_stored",
        **{name: f"items_{name}" for name in ("added", "altered", "lost")},
        "verdict": _verdicts,
    }
    context.output.rows(rows, columns, "This spider has no runs in that time.")
    for note in dict.fromkeys(row.note for row in rows if row.note):
        runs = [str(row.run) for row in rows if row.note == note]
        context.output.say(f"{'Runs' if len(runs) > 1 else 'Run'} {', '.join(runs)}: {note}.")
    if missing := sum(row.pages_not_stored for row in rows):
        context.output.warn(
            f"{missing} of the pages asked for weren't stored. Old observations stand for them."
        )
    if raised := sum(row.pages_raised for row in rows):
        context.output.warn(f"Today's spider raised on {raised} of the pages. Their old observations stand.")


def _verdicts(row: "BackfilledRun") -> str:
    moves = [(row.verdicts_before.get(dataset), verdict) for dataset, verdict in row.verdicts.items()]
    return ", ".join(f"{old} -> {new}" if old and old != new else new or "" for old, new in moves)


def _show_events(context: Context, done: "BackfillResult", dry_run: bool) -> None:
    if done.first_changes:
        context.output.say("")
        context.output.table(
            done.first_changes,
            {
                "at": "at",
                "key": "key",
                "kind": "kind",
                "fields": lambda change: describe_fields(change.fields),
            },
        )
    counts = ", ".join(f"{count} {kind}" for kind, count in sorted(done.events.items())) or "none"
    if dry_run:
        context.output.say(
            "", f"Events that it would add: {counts}. This was a dry run: nothing has changed."
        )
    else:
        context.output.say(
            "", f"Events added: {counts}." + f" See `changes --after {done.cursor}`." * bool(done.events)
        )
