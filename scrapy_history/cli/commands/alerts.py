"""`alerts`."""

from argparse import Namespace

from scrapy_history.cli.context import Context
from scrapy_history.cli.registry import Registry
from scrapy_history.errors import HistoryError


def register(registry: Registry) -> None:
    choice = registry.add(
        "alerts", alerts, "send the digests that are pending"
    ).add_mutually_exclusive_group()
    choice.add_argument("--dry-run", action="store_true", help="only list them")
    choice.add_argument("--skip", action="store_true", help="give them up unsent")


def alerts(context: Context, args: Namespace) -> int:
    done = context.history.deliver_alerts(context.settings, dry_run=args.dry_run, skip=args.skip)
    columns = {name: name for name in ("receiver", "state", "title", "problem")}
    context.output.rows(done, columns, "Nothing is pending for any receiver that the settings name.")
    return int(any(each.problem for each in done))


def send_pending(context: Context) -> None:
    """After a command that settles runs. It has done its work whatever happens here."""
    try:
        problems = [each.problem for each in context.history.deliver_alerts(context.settings) if each.problem]
    except HistoryError as error:
        problems = [str(error)]
    for problem in problems:
        context.output.warn(f"A digest is pending ({problem}). `{context.prog} alerts` sends it.")
