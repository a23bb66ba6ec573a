"""`summary`."""

from argparse import Namespace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.cli.output import Output
from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from scrapy_history.answers.summary_outline import Table
    from scrapy_history.models import Summary

_IS_HTML = {".md": False, ".markdown": False, ".html": True, ".htm": True}


def register(registry: Registry) -> None:
    parser = registry.add("summary", summary, "tell a period: drops, rises, what came and went, and bad runs")
    parser.add_argument(
        "--since", metavar="T", help="a time, or an age like 7d; by default a week before the end"
    )
    parser.add_argument("--until", metavar="T", help="a time or an age; by default now")
    parser.add_argument(
        "--field", metavar="F", action="append", help="only this field's changes; may be repeated"
    )
    parser.add_argument(
        "--limit", metavar="N", type=int, default=20, help="the rows of each list; 20 by default"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="write a .md or .html file",
    )
    parser.add_argument("--send", action="store_true", help="deliver it to the alert receivers")


def summary(context: Context, args: Namespace) -> int:
    output = context.output
    for path in args.output:
        if path.suffix.lower() not in _IS_HTML:
            raise UsageError(f"The name {path.name!r} gives no format. End it with .md or .html.")
    found = context.history.summary(
        since=args.since, until=args.until, field=args.field, limit=args.limit, dataset=context.dataset
    )
    found = output.completed(found)
    for path in args.output:
        _write(path, found.to_html() if _IS_HTML[path.suffix.lower()] else found.to_markdown())
        output.say(f"Wrote {path}.")
    sent = context.history.send_summary(found, context.settings) if args.send else []
    for each in sent:
        if each.problem:
            output.warn(
                f"{context.prog}: The summary didn't reach the receiver {each.receiver!r}: {each.problem}."
            )
        else:
            output.say(f"Sent to {each.receiver}.")
    output.result([found])
    if not (output.json or args.output or args.send):
        _show(output, found)
    return int(any(each.problem for each in sent))


def _write(path: Path, text: str) -> None:
    from scrapy_history.exporting.writers.writing import replacing

    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror or error}. Check its folder.") from error


def _show(output: Output, found: "Summary") -> None:
    from scrapy_history.answers import summary_outline as outline

    output.say(f"{outline.title(found)}, {outline.period(found)}", f"{outline.headline(found).capitalize()}.")
    if found.attention:
        output.say("", "Needs attention:")
    for matter in found.attention:
        output.say(f"- {matter.message}", f"  {matter.fix}")
    if left_out := outline.attention_left_out(found):
        output.say(outline.more(left_out))
    output.say("")
    _show_table(output, outline.runs_table(found))
    output.say(*outline.notes(found))
    for table in outline.tables(found):
        output.say("", f"{table.heading}:")
        _show_table(output, table)
        if left_out := table.total - len(table.rows):
            output.say(outline.more(left_out))
    if found.is_cut:
        output.say("", f"For the whole lists, run `{found.command}`.")


def _show_table(output: Output, table: "Table") -> None:
    rows = [[cell.text for cell in row.cells] for row in table.rows]
    output.table(rows, {name: itemgetter(place) for place, name in enumerate(table.columns)})
