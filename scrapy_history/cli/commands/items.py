"""`current`, `log`, `snapshots`, `changes` and `raw`."""

import shutil
import sys
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.cli.text import brief, brief_pair
from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from scrapy_history.answers.change_list import Changes
    from scrapy_history.models import Change, FieldChange, Version

_KEY = "the item's key; a key of several parts is several words, or a JSON array"
SHORT_HASH = 12
_ITEMS_REMEMBERED = 1000
_WIDE_TERMINAL = 160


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
    parser.add_argument("--until", metavar="T", help="only events found at or before that time")
    parser.add_argument("--field", metavar="F", help="only events that involve this field")
    parser.add_argument("--kind", action="append", help="only events of this kind, like new; may be repeated")
    parser.add_argument(
        "--where", metavar="RULE", action="append", help="only events that match, like 'price fell by 10%%'"
    )
    parser.add_argument("--sort", metavar="drop|rise", help="the largest first, by percent")

    parser = registry.add("raw", raw, "write a stored body to standard output")
    parser.add_argument("target", metavar="SHA256|URL", help="a body's hash, its first digits, or an address")
    parser.add_argument("--at", metavar="T", help="the body that the address had at that time")


def key_of(words: list[str]) -> str | list[str]:
    return words[0] if len(words) == 1 else words


def describe_fields(fields: Mapping[str, "FieldChange"]) -> str:
    return ", ".join(f"{name}: {_step(change)}" for name, change in fields.items())


def _step(change: "FieldChange") -> str:
    from scrapy_history.rules.values.amounts import signed_percent

    step = " -> ".join(brief_pair(change.old, change.new))
    start = "" if change.measured_from is None else f" from {brief(change.measured_from)}"
    return step if change.percent is None else f"{step} ({signed_percent(change.percent)}{start})"


class _Values:
    """A row's values for a table. A long one shows the words that differ from the item's row before."""

    def __init__(self) -> None:
        self._before: OrderedDict[str, Mapping[str, Any]] = OrderedDict()

    def shown(self, values: Mapping[str, Any], key: object = None) -> dict[str, Any]:
        before = self._before.pop(str(key), {})
        self._before[str(key)] = values
        if len(self._before) > _ITEMS_REMEMBERED:
            self._before.popitem(last=False)
        return {name: brief_pair(before.get(name), value)[1] for name, value in values.items()}


def current(context: Context, args: Namespace) -> None:
    columns = {
        name.replace("_", " "): name for name in ("key", "values", "first_seen", "last_seen", "missing_since")
    }
    context.output.rows(
        context.history.current(as_of=args.as_of, dataset=context.dataset), columns, "No items."
    )


def log(context: Context, args: Namespace) -> None:
    values = _Values()
    context.output.rows(
        context.history.log(key_of(args.key) if args.key else None, dataset=context.dataset),
        {
            "key": "key",
            "version": "version",
            "kind": _kind_of_version,
            "values": lambda version: values.shown(version.values, version.key),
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
    values = _Values()
    context.output.rows(
        context.history.snapshots(key_of(args.key), dataset=context.dataset),
        {
            "run": "run",
            "verdict": "verdict",
            "fetched at": "fetched_at",
            "state": "state",
            "record": lambda observation: values.shown(observation.record),
            "url": "url",
            "body": lambda observation: (observation.body_sha256 or "")[:SHORT_HASH],
        },
        "No snapshot holds it any more.",
    )


def changes(context: Context, args: Namespace) -> None:
    names = "after", "since", "until", "field", "kind", "where", "sort"
    found = context.history.changes(dataset=context.dataset, **{name: getattr(args, name) for name in names})
    if context.output.json:
        context.output.array(found)
        return
    baselines, others = cast("Changes", found).folded()
    for first in baselines:
        items = f"{first.items:,} items"
        context.output.say(f"{first.dataset}: run {first.run} is a baseline of {items}. --json lists them.")
    columns: dict[str, Any] = {name: name for name in ("cursor", "at", "dataset", "key", "label")}
    columns |= {"kind": _kind_of_change, "fields": lambda change: describe_fields(change.fields)}
    if context.dataset or len(context.history.datasets()) < 2:
        del columns["dataset"]
    # A link that is folded over several lines is of no use.
    if not sys.stdout.isatty() or shutil.get_terminal_size().columns >= _WIDE_TERMINAL:
        columns["url"] = "url"
    context.output.rows(others, columns, "No other changes." if baselines else "No changes.")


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
