"""`suggest`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from scrapy_history.cli.context import Context
from scrapy_history.cli.registry import Registry

if TYPE_CHECKING:
    from scrapy_history.rules.guessing.suggestions import Suggestion


def register(registry: Registry) -> None:
    registry.add("suggest", suggest, "print the declarations that the stored runs support")


def suggest(context: Context, args: Namespace) -> None:
    rows = context.history.suggest(dataset=context.dataset)
    context.output.result(rows)
    datasets = context.history.datasets()
    for dataset, own in groupby(rows, lambda row: row.dataset):
        # HISTORY_FIELDS serves all of a spider's item classes, and one's key may be another's title.
        spider, dot, item_class = dataset.rpartition(".")
        if dot and sum(other.partition(".")[0] == spider for other in datasets) > 1:
            context.output.say(*_as_class(dataset, item_class, list(own)), "")
        else:
            place = "its spider's custom_settings" if datasets[1:] else "settings.py"
            context.output.say(f"# {dataset}: for {place}", *_as_setting(list(own)), "")
    if rows:
        context.output.say("# Then run `scrapy history rebuild`, to apply them to the past too.")
    else:
        context.output.say("# There are no items to go by yet. Run a crawl or an import first.")


def _as_setting(rows: list["Suggestion"]) -> Iterator[str]:
    yield "HISTORY_FIELDS = {"
    for row in rows:
        role = ":".join(filter(None, (row.role, row.normaliser)))
        if row.paste:
            yield f'    {json.dumps(row.field, ensure_ascii=False)}: "{role}",  # {row.reason}'
        else:
            yield f"    # {row.field}: {row.role}, {row.reason}"
    yield "}"


def _as_class(dataset: str, item_class: str, rows: list["Suggestion"]) -> Iterator[str]:
    yield f"# {dataset}: for the class {item_class}, with `import scrapy_history as history`."
    yield "# On a dataclass, attrs or pydantic class, each helper goes into Annotated."
    for row in rows:
        if row.paste and row.field.isidentifier():
            normaliser = f'"{row.normaliser}"' if row.normaliser else ""
            yield f"{row.field} = history.{row.role}({normaliser})  # {row.reason}"
        else:
            yield f"# {row.field}: {row.role}, {row.reason}"
