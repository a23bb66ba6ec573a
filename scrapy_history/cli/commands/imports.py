"""`import`."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.output import progress
from scrapy_history.errors import HistoryError


def register(registry: Registry) -> None:
    parser = registry.add("import", import_files, "import old exports, a run for each file")
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="JSON Lines, JSON, CSV or XML, gzipped or not; .xlsx")
    add("--at", metavar="T", help="when it was scraped; by default the time in the file's name")
    add("--time-field", metavar="NAME", help="the column with each record's time: a run for each time")
    add("--period", metavar="D", help="round the column's times down to this, like 1d")
    add("--field", metavar="NAME=ROLE", action="append", default=[], help="replace the declarations")
    add("--format", help="jsonl, json, csv, xml or xlsx; by default told from the content")
    add("--records", metavar="PATH", help="a JSON list, like data.items, or . for no wrapper; a sheet")
    for kind, what in (("header", "is a further header"), ("item", "only looks like a header")):
        add(f"--{kind}-line", metavar="N", type=int, action="append", default=[], help=f"a row that {what}")
    add("--encoding", metavar="NAME", help="like cp1250, where it isn't Unicode and is guessed wrongly")
    add("--delimiter", metavar="CHAR", help="between a CSV file's columns; 'tab' for a tab")
    add("--decimal-mark", metavar="MARK", help="'.' or ',', where a file doesn't show which")
    order = parser.add_mutually_exclusive_group().add_argument
    order("--day-first", action="store_const", const=True, help="01/02/2024 is 1 February")
    order("--month-first", dest="day_first", action="store_const", const=False, help="it is 2 January")


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Batches of rows hold no cycles, and at its usual rate the collector keeps walking them."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _warning_before_error(context: Context) -> Iterator[None]:
    """The files before a damaged one stay imported, and may have warnings."""
    try:
        yield
    except HistoryError as error:
        for warning in getattr(error, "__notes__", ()):
            context.output.warn(warning)
        raise


def import_files(context: Context, args: Namespace) -> int:
    fields = pairs(args.field, "--field", "NAME=ROLE")
    reading = ("at", "time_field", "period", "format", "encoding", "delimiter", "decimal_mark", "day_first")
    with _warning_before_error(context), progress("Importing") as advance, _rare_collections():
        report = context.open_history(create=True).import_files(
            args.files,
            dataset=context.dataset,
            fields=fields,
            settings=context.settings if context.has_settings else None,
            records=args.records,
            header_lines=args.header_line,
            item_lines=args.item_line,
            progress=advance,
            **{name: getattr(args, name) for name in reading},
        )
    context.output.rows(
        report.runs,
        {
            "run": "run",
            "dataset": "dataset",
            "file": "file",
            "at": "at",
            "records": lambda run: "imported before" if run.repeated else run.records,
            "verdict": "verdict",
            "reasons": lambda run: "; ".join(run.reasons),
        },
    )
    for warning in report.warnings:
        context.output.warn(warning)
    return int(any(run.verdict == "held" for run in report.runs))
