"""`verify`, `archive`, `archived`, `restore`, `compact`, `prune`, `forget`, `backup` and `copy`."""

from argparse import ArgumentParser, Namespace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.commands.items import key_of
from scrapy_history.cli.context import Context
from scrapy_history.cli.output import confirm, progress
from scrapy_history.cli.text import cell, size
from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from scrapy_history.models import CopyResult, ForgetResult

_KEY = "the item's key, as for `log`"
_DRY_RUN = "only say what would be done"


def register(registry: Registry) -> None:
    registry.add("verify", verify, "check every invariant and hash of the store")
    parser = registry.add("archive", archive, "move old items out of the current state")
    parser.add_argument("--older-than", metavar="D", help="first seen longer ago than this, like 90d")
    parser.add_argument("--unseen-for", metavar="D", help="last seen longer ago than this")
    parser.add_argument("--date-field", metavar="FIELD", help="the date in this field has passed")
    parser.add_argument("--dry-run", action="store_true", help=_DRY_RUN)
    registry.add("archived", archived, "list the archived items")
    parser = registry.add("restore", restore, "bring an archived item back to stay")
    parser.add_argument("key", metavar="KEY", nargs="+", help=_KEY)
    registry.add("compact", compact, "pack each page's older bodies into less space; nothing is lost")
    parser = registry.add("prune", prune, "move old bodies to the cold store, or delete old bodies and runs")
    parser.add_argument("--cold", metavar="D", help="move the bodies that no run has met for this long")
    parser.add_argument("--bodies", metavar="D", help="delete the bodies that no run has met for this long")
    parser.add_argument("--snapshots", metavar="D", help="delete the snapshots of runs older than this")
    _add_consent(parser)
    parser = registry.add("forget", forget, "erase an item, with the bodies that it came from")
    parser.add_argument("key", metavar="KEY", nargs="+", help=_KEY)
    _add_consent(parser)
    parser = registry.add("backup", backup, "write a verified copy of the store, even during a crawl")
    parser.add_argument("directory", metavar="DEST", help="a new or an empty directory")
    parser = registry.add("copy", copy, "copy the store into PostgreSQL, and verify it")
    parser.add_argument("url", metavar="URL", help="a PostgreSQL database with no history in it")


def _add_consent(parser: ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="don't ask first")
    parser.add_argument("--dry-run", action="store_true", help=_DRY_RUN)


def verify(context: Context, args: Namespace) -> int:
    with progress("Verifying"):
        checks = context.history.verify()
    lines = []
    for check in checks:
        lines += [f"{check.result:<10} {check.name}", *(f"{'':<12} {detail}" for detail in check.details)]
    context.output.result(checks, *lines)
    return int(any(check.result == "failed" for check in checks))


def archive(context: Context, args: Namespace) -> None:
    from scrapy_history.retention.upkeep_settings import read_upkeep

    history, upkeep = context.history, read_upkeep(context.settings)
    by_dataset = partial(history.archive, dry_run=args.dry_run)
    names = history.datasets() if context.dataset is None else [context.dataset]
    given = {name: getattr(args, name) for name in ("older_than", "unseen_for", "date_field")}
    if any(value is not None for value in given.values()):
        day_first = upkeep.rules(names[0]).day_first if names else None
        results = [by_dataset(**given, day_first=day_first, dataset=context.dataset)]
    else:
        results = [
            by_dataset(
                older_than=_span(rules.older_than),
                unseen_for=_span(rules.unseen_for),
                date_field=rules.date_field,
                day_first=rules.day_first,
                dataset=name,
            )
            for name in names
            if (rules := upkeep.rules(name))
        ]
    if not results:
        raise UsageError(
            "No HISTORY_ARCHIVE_* setting has a rule. Give --older-than, --unseen-for or --date-field."
        )
    verb = "Would archive" if args.dry_run else "Archived"
    context.output.result(results, *(f"{verb} {done.archived} items of {done.dataset}." for done in results))
    for done in results:
        if done.warning:
            context.output.warn(done.warning)


def archived(context: Context, args: Namespace) -> None:
    columns = {"key": "key", "values": "values", "last seen": "last_seen", "archived": "archived_at"}
    context.output.rows(context.history.archived(dataset=context.dataset), columns, "No item is archived.")


def restore(context: Context, args: Namespace) -> None:
    key = key_of(args.key)
    restored = context.history.restore(key, dataset=context.dataset)
    line = "is back, and won't be archived again" if restored else "wasn't archived"
    context.output.result([{"key": key, "restored": restored}], f"{cell(key)} {line}.")


def compact(context: Context, args: Namespace) -> None:
    with progress("Compacting") as advance:
        done = context.history.compact(progress=advance)
    line = f"There is nothing to compact. The bodies take {size(done.bytes_after)}."
    if done.packed or done.encoded_again or done.bytes_after < done.bytes_before:
        line = (
            f"Packed {done.packed:,} old bodies, and encoded {done.encoded_again:,} others again. "
            f"The bodies took {size(done.bytes_before)}, and take {size(done.bytes_after)}."
        )
    context.output.result([done], line)


def prune(context: Context, args: Namespace) -> None:
    from scrapy_history.retention.upkeep_settings import read_upkeep

    ages = {name: getattr(args, name) for name in ("cold", "bodies", "snapshots")}
    if all(age is None for age in ages.values()):
        ages = {name: _span(age) for name, age in vars(read_upkeep(context.settings).ages).items()}
    run = partial(context.history.prune, **ages, dataset=context.dataset)
    if args.dry_run or not args.yes:
        plan = run(dry_run=True)
        if args.dry_run:
            context.output.result(plan, *(step.sentence(dry_run=True) for step in plan))
            return
        if any(step.count and step.what != "cold" for step in plan):
            confirm(" ".join([*(step.sentence(dry_run=True) for step in plan), "Go ahead?"]))
    with progress("Pruning"):
        done = run()
    context.output.result(done, *(step.sentence() for step in done))


def forget(context: Context, args: Namespace) -> None:
    run = partial(context.history.forget, key_of(args.key), dataset=context.dataset)
    if args.dry_run or not args.yes:
        plan = run(dry_run=True)
        if args.dry_run:
            context.output.result([plan], f"Would erase {_extent(plan)}.", *plan.remains)
            return
        confirm(f"Erase {_extent(plan)}? This can't be undone.")
    with progress("Forgetting"):
        done = run()
    context.output.result([done], f"Erased {_extent(done)}.", *done.remains)


def _extent(item: "ForgetResult") -> str:
    if not item.keys:
        return "what an interrupted forget left (this key is not in the store)"
    return (
        f"{' and '.join(map(cell, item.keys))} of {item.dataset}: {item.versions} versions, "
        f"{item.records} records, {item.pages} pages and {item.bodies} bodies"
    )


def backup(context: Context, args: Namespace) -> int:
    with progress("Backing up"):
        done = context.history.backup(args.directory)
    return _tell(context, done)


def copy(context: Context, args: Namespace) -> int:
    with progress("Copying"):
        done = context.history.copy(args.url)
    return _tell(context, done)


def _tell(context: Context, done: "CopyResult") -> int:
    failed = any(check.result == "failed" for check in done.checks)
    verdict = "It fails `verify`; run that on the original too." if failed else "It passes `verify`."
    lines = [f"Copied {done.rows} rows to {done.store}. {verdict}"]
    lines += [f"{check.result}: {detail}" for check in done.checks for detail in check.details]
    if done.cut_short:
        lines.append(f"{done.cut_short} runs were under way. The copy has what they had recorded.")
    if done.cold_bytes:
        lines.append(
            f"{size(done.cold_bytes)} of bodies are in the cold store, which was not copied. "
            "A prune or forget in either store can delete packs that the other needs."
        )
    context.output.result([done], *lines)
    return int(failed)


def _span(micros: int | None) -> timedelta | None:
    return None if micros is None else timedelta(microseconds=micros)
