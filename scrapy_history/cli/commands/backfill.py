"""`backfill`."""

from argparse import Namespace
from collections import Counter
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from scrapy_history.cli.commands.items import describe_fields
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.interaction import progress
from scrapy_history.cli.registry import Registry
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import EARLIEST, LATEST, parse_time

if TYPE_CHECKING:
    from scrapy_history.backfill.runner import Backfilled
    from scrapy_history.history import History

_SHOWN = 20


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
    from scrapy_history.backfill.replacing import last_cursor
    from scrapy_history.backfill.runner import Backfill
    from scrapy_history.backfill.scratch import scratch_copy
    from scrapy_history.history import History
    from scrapy_history.settings import open_store

    if context.project_settings is None:
        raise UsageError("`backfill` runs your spider, so run it in the spider's project.")
    if context.dataset:
        raise UsageError("`backfill` redoes all of a spider's datasets. Leave --dataset out.")
    since = EARLIEST if args.since is None else parse_time(args.since, "--since")
    until = LATEST if args.until is None else parse_time(args.until, "--until")
    names = None if args.pipelines is None else [n.strip() for n in args.pipelines.split(",") if n.strip()]
    job = Backfill(
        context.settings, args.spider, pairs(args.arguments, "-a", "NAME=VALUE"), names, args.force
    )
    with ExitStack() as stack:
        store = original = stack.enter_context(closing(open_store(job.settings)))
        if args.dry_run:
            store = stack.enter_context(scratch_copy(original))
            original.close()
        cursor = last_cursor(store)
        try:
            with progress("Backfilling") as advance:
                rows = job.run(store, since, until, advance, scratch=args.dry_run)
        except KeyboardInterrupt:
            if not args.dry_run:
                context.output.warn("Run the same command again before the next crawl, and it will carry on.")
            raise
        for choice in job.pipelines.choices.values() if any(row.result != "skipped" for row in rows) else ():
            context.output.warn(f"{choice.name} {'runs' if choice.runs else 'is left out'}: {choice.why}.")
        for path, why in job.silenced.items():
            context.output.warn(f"{path.rpartition('.')[2]} gets no requests: {why}.")
        _show_runs(context, rows)
        if not context.output.json:
            _show_events(context, History(store, context.clock), cursor, args.dry_run)
    return int(any(row.result == "refused" or row.pages_raised for row in rows))


def _show_runs(context: Context, rows: list["Backfilled"]) -> None:
    columns = {
        "run": "run",
        "started": lambda row: row.started_at.date(),
        "result": "result",
        "pages": "pages_replayed",
        "unstored": "pages_not_stored",
        **{name: f"items_{name}" for name in ("added", "altered", "lost")},
        "verdict": _verdicts,
    }
    context.output.rows(rows, columns, "This spider has no runs in that time.")  # type: ignore[arg-type]
    for note in dict.fromkeys(row.note for row in rows if row.note):
        runs = [str(row.run) for row in rows if row.note == note]
        context.output.say(f"{'Runs' if len(runs) > 1 else 'Run'} {', '.join(runs)}: {note}.")
    if missing := sum(row.pages_not_stored for row in rows):
        context.output.warn(
            f"{missing} of the pages asked for weren't stored. Old observations stand for them."
        )
    if raised := sum(row.pages_raised for row in rows):
        context.output.warn(f"Today's spider raised on {raised} of the pages. Their old observations stand.")


def _verdicts(row: "Backfilled") -> str:
    moves = [(row.verdicts_before.get(dataset), verdict) for dataset, verdict in row.verdicts.items()]
    return ", ".join(f"{old} -> {new}" if old and old != new else new or "" for old, new in moves)


def _show_events(context: Context, history: "History", cursor: int, dry_run: bool) -> None:
    kinds: Counter[str] = Counter()
    shown = []
    for dataset in history.datasets():
        for change in history.changes(after=cursor, dataset=dataset):
            kinds[change.kind] += 1
            if kinds.total() <= _SHOWN:
                shown.append(change)
    if shown:
        context.output.say("")
        columns = {"at": "at", "key": "key", "kind": "kind"}
        context.output.table(shown, {**columns, "fields": lambda change: describe_fields(change.fields)})
    counts = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "none"
    if dry_run:
        context.output.say(
            "", f"Events that it would add: {counts}. This was a dry run: nothing has changed."
        )
    else:
        context.output.say("", f"Events added: {counts}." + f" See `changes --after {cursor}`." * bool(kinds))
