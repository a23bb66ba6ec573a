"""`current`, `log`, `snapshots`, `changes` and `raw`."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.cli.text import brief
from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from scrapy_history.models import Change, FieldChange, Version

_KEY = "the item's key; a key of several parts is several words, or a JSON array"
SHORT_HASH = 12


def register(registry: Registry) -> None:
    parser = registry.add("current", current, "list the items that are neither removed nor archived")
    parser.add_argument("--as-of", metavar="T", help="as they were at that time")

    parser = registry.add("log", log, "list the versions of one item or of all, oldest first")
    parser.add_argument("key", metavar="KEY", nargs="*", help=_KEY)

    parser = registry.add("snapshots", snapshots, "show what each run saw of an item")
    parser.add_argument("key", metavar="KEY", nargs="+", help=_KEY)

    parser = registry.add("changes", changes, "list events: new, changed, removed and so on")
    parser.add_argument("--after", metavar="CURSOR", type=int, help="only events after this cursor")
    parser.add_argument("--since", metavar="T", help="only events found at or after that time")
    parser.add_argument("--field", metavar="F", help="only events that involve this field")

    parser = registry.add("raw", raw, "write a stored body to standard output")
    parser.add_argument("target", metavar="SHA256|URL", help="a body's hash, its first digits, or an address")
    parser.add_argument("--at", metavar="T", help="the body that the address had at that time")


def key_of(words: list[str]) -> str | list[str]:
    return words[0] if len(words) == 1 else words


def describe_fields(fields: Mapping[str, "FieldChange"]) -> str:
    return ", ".join(f"{name}: {brief(pair.old)} -> {brief(pair.new)}" for name, pair in fields.items())


def current(context: Context, args: Namespace) -> None:
    columns = {
        name.replace("_", " "): name for name in ("key", "values", "first_seen", "last_seen", "missing_since")
    }
    context.output.rows(
        context.history.current(as_of=args.as_of, dataset=context.dataset), columns, "No items."
    )


def log(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.log(key_of(args.key) if args.key else None, dataset=context.dataset),
        {
            "key": "key",
            "version": "version",
            "kind": _kind_of_version,
            "values": "values",
            "valid from": "valid_from",
            "valid to": "valid_to",
            "run": "run",
            "body": lambda version: (version.body_sha256 or "")[:SHORT_HASH],
        },
        "No versions.",
    )


def _kind_of_version(version: "Version") -> str:
    return version.kind + ", corrected" * bool(version.corrections) + ", then removed" * version.removed


def snapshots(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.snapshots(key_of(args.key), dataset=context.dataset),
        {
            "run": "run",
            "verdict": "verdict",
            "fetched at": "fetched_at",
            "state": "state",
            "record": "record",
            "url": "url",
            "body": lambda observation: (observation.body_sha256 or "")[:SHORT_HASH],
        },
        "No snapshot holds it any more.",
    )


def changes(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.changes(
            after=args.after, since=args.since, field=args.field, dataset=context.dataset
        ),
        {
            "cursor": "cursor",
            "at": "at",
            "key": "key",
            "kind": _kind_of_change,
            "fields": lambda change: describe_fields(change.fields),
        },
        "No changes.",
    )


def _kind_of_change(change: "Change") -> str:
    if change.retracts is not None:
        return f"{change.kind} (cursor {change.retracts})"
    return change.kind + " (later retracted)" * change.retracted


def raw(context: Context, args: Namespace) -> None:
    if context.output.json:
        raise UsageError("`raw` writes the body's own bytes. Leave --json out.")
    body = context.history.raw(args.target, at=args.at)
    if sys.stdout.isatty():
        # A page may hold codes that steer a terminal. Files and pipes get it byte for byte.
        context.output.say(*body.decode(errors="backslashreplace").expandtabs().splitlines())
    else:
        sys.stdout.buffer.write(body)
