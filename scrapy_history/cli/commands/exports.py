"""`export`, `curate`, `views` and `alerts`: what hands history on to other tools."""

from argparse import ArgumentParser, Namespace
from typing import Any

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.output import Columns


def register(registry: Registry) -> None:
    parser = registry.add("export", export, "write a table as CSV, JSON Lines, Parquet or an Excel workbook")
    _add_output(parser, "a file; for snapshots also a folder, which a repeated export brings up to date")
    parser.add_argument(
        "--what",
        default="current",
        help="current (the default), versions, changes, variants, variant_log, snapshots or pages",
    )
    parser.add_argument("--as-scraped", action="store_true", help="don't apply the fields' normalisers")

    parser = registry.add(
        "curate", curate, "merge datasets on a shared field, into one record for each value"
    )
    _add_output(parser, "a file")
    parser.add_argument("datasets", metavar="DATASET", nargs="+", help="in the order of precedence")
    parser.add_argument("--on", metavar="FIELD", required=True, help="the field that they share")
    parser.add_argument("--match", metavar="HOW", help="gtin, or a normaliser such as casefold or url")
    parser.add_argument(
        "--prefer",
        metavar="FIELD=DATASET",
        action="append",
        default=[],
        help="put a dataset first for a field",
    )

    registry.add("views", views, "make the SQL views again, and list them with their columns")

    parser = registry.add("alerts", alerts, "send the digests that are pending")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--dry-run", action="store_true", help="only list them")
    choice.add_argument("--skip", action="store_true", help="give them up unsent")


def _add_output(parser: ArgumentParser, out: str) -> None:
    parser.add_argument("out", metavar="OUT", help=out)
    parser.add_argument(
        "--format", help="csv, csv.gz, jsonl, jsonl.gz, parquet or xlsx; by default as OUT ends"
    )
    parser.add_argument("--as-of", metavar="T", help="the items as they were at that time")


def export(context: Context, args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("what", "format", "as_of", "as_scraped")}
    done = context.history.export(args.out, dataset=context.dataset, **options)
    context.output.rows(done, {"file": "path", "rows": "rows", "was": "action"}, "Nothing new to export.")


def curate(context: Context, args: Namespace) -> None:
    prefer = pairs(args.prefer, "--prefer", "FIELD=DATASET")
    options = {name: getattr(args, name) for name in ("on", "match", "format", "as_of")}
    done = context.history.curate(args.out, args.datasets, prefer=prefer, **options)
    context.output.result(
        [done],
        f"Records written to {done.path}: {done.rows:,}.",
        *(f"Left out of {name}, with no readable {args.on}: {n:,}." for name, n in done.unmatched.items()),
        *(f"Left out of {name}, for repeating a {args.on}: {n:,}." for name, n in done.duplicates.items()),
    )


def views(context: Context, args: Namespace) -> None:
    made = [each for each in context.history.refresh_views() if context.dataset in (None, each.dataset)]
    context.output.result(made, "For the whole store: history_runs, history_pages, history_hosts")
    columns: Columns[Any] = {"column": "name", "field": "field", "type": "type"}
    for each in made:
        names = ", ".join((each.current, each.archived, each.versions, each.changes))
        context.output.say("", f"For {each.dataset}: {names}")
        context.output.table(each.columns, columns)
        if each.variants:
            context.output.say("", f"For its variants: {each.variants}, {each.variant_log}")
            context.output.table(each.variant_columns, columns)


def alerts(context: Context, args: Namespace) -> int:
    done = context.history.deliver_alerts(context.settings, dry_run=args.dry_run, skip=args.skip)
    columns = {name: name for name in ("receiver", "state", "title", "problem")}
    context.output.rows(done, columns, "Nothing is pending for any receiver that the settings name.")
    return int(any(each.problem for each in done))
