"""`compare`."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.cli.output import ROWS_IN_A_TABLE, Output
from scrapy_history.cli.text import brief
from scrapy_history.rules.times import to_micros

if TYPE_CHECKING:
    from scrapy_history.models import Comparison


def register(registry: Registry) -> None:
    parser = registry.add("compare", compare, "show a field of the same products in several datasets")
    parser.add_argument("datasets", metavar="DATASET", nargs="*", help="by default all that have both fields")
    parser.add_argument("--on", metavar="FIELD", required=True, help="what names a product, such as gtin")
    parser.add_argument("--field", metavar="FIELD", required=True, help="what to compare, such as price")
    parser.add_argument("--match", metavar="HOW", help="gtin, or a normaliser such as casefold or url")
    parser.add_argument("--product", metavar="VALUE", help="show this one over time; a value of --on")
    parser.add_argument("--as-of", metavar="T", help="as things were at that time")


def compare(context: Context, args: Namespace) -> None:
    datasets = [*args.datasets, *filter(None, [context.dataset])]
    options = {name: getattr(args, name) for name in ("on", "field", "match", "as_of")}
    rows: Iterable[Comparison]
    if args.product is None:
        rows = context.history.compare(datasets, **options)
    else:
        rows = context.history.compare_over_time(args.product, datasets, **options)
    if context.output.json:
        context.output.array(rows)
    else:
        _print(context.output, rows, args.on, datasets)


def _print(output: Output, rows: "Iterable[Comparison]", on: str, named: list[str]) -> None:
    from scrapy_history.answers.comparing import stale_note

    rest, seen, marked = iter(rows), set[str](), False
    # A shop whose crawl has stopped would have the same note in every row.
    oldest: dict[tuple[str, str], int] = {}
    while piece := list(islice(rest, ROWS_IN_A_TABLE)):
        for row in piece:
            for name, source in row.sources.items():
                if stale := source["stale"]:
                    last_seen = to_micros(source["last_seen"])
                    row.notes.remove(stale_note(name, stale, last_seen))
                    oldest[name, stale] = min(last_seen, oldest.get((name, stale), last_seen))
        seen.update(name for row in piece for name in row.values)
        marked |= any(row.lowest for row in piece)
        own: dict[str, Callable[[Comparison], Any]] = (
            {"from": lambda row: row.at} if piece[0].at else {on: lambda row: brief(row.value)}
        )
        for name in ("label", "variant"):
            if any(getattr(row, name) for row in piece):
                own[name] = partial(_text, name)
        columns = {_heading(name, {*seen, *named}): column for name, column in own.items()}
        columns |= {name: partial(_value, name) for name in named or sorted(seen)}
        if any(row.notes for row in piece):
            columns[_heading("notes", {*columns})] = lambda row: "; ".join(row.notes)
        output.table(piece, columns)
    if marked:
        output.say("", "* lowest")
    elif not seen:
        output.say("No products.")
    for (name, stale), last_seen in oldest.items():
        output.say(f"({stale}) in {stale_note(name, stale, last_seen)} or later")


def _heading(name: str, taken: set[str]) -> str:
    """A dataset's column has the dataset's name, and any other gives way."""
    return _heading(f"_{name}", taken) if name in taken else name


def _text(name: str, row: "Comparison") -> str:
    return brief(text) if (text := getattr(row, name)) else ""


def _value(dataset: str, row: "Comparison") -> str:
    if dataset not in row.values:
        return "-"
    stale = row.sources[dataset]["stale"]
    return brief(row.values[dataset]) + " *" * (dataset in row.lowest) + (f" ({stale})" if stale else "")
