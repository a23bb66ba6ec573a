"""`suggest`, `accept`, `reject`, `retire`, `finish` and `rebuild`."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.output import logged, progress
from scrapy_history.cli.text import cell
from scrapy_history.errors import HistoryError

if TYPE_CHECKING:
    from scrapy_history.models import Run, Suggestion

RUN = "a run's id, or its HISTORY_RUN_ID"
_EFFECTS = {
    "complete": "Its values are applied and its absences count.",
    "partial": "Its values are applied, but its absences don't count.",
    "held": "Nothing of it is applied.",
    "rejected": "Nothing of it is applied; `accept` brings it back.",
}


def register(registry: Registry) -> None:
    registry.add("suggest", suggest, "print the declarations that the stored runs support")
    registry.add(
        "accept", accept, "lift a run's hold, its low count, or the doubt on its pages"
    ).add_argument("run", metavar="RUN", help=RUN)
    registry.add("reject", reject, "undo a run's effects").add_argument("run", metavar="RUN", help=RUN)
    parser = registry.add("retire", retire, "stop expecting the job that a run belongs to")
    parser.add_argument("run", metavar="RUN", help=RUN)
    parser = registry.add("finish", finish, "settle a run that workers share, or one that died")
    parser.add_argument("run", metavar="RUN_ID", help=RUN)
    parser = registry.add("rebuild", rebuild, "derive history again, under today's declarations")
    parser.add_argument(
        "--field", metavar="NAME=ROLE", action="append", default=[], help="change one field's declaration"
    )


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


def _arguments(name: str, role: str, normaliser: str) -> str:
    from scrapy_history.rules.values.declaration import parse_declaration

    declared = parse_declaration(name, f"{role}:{normaliser}")
    option = f", {declared.option[0]}={declared.option[1]!r}" if declared.option else ""
    return f'"{declared.normaliser}"{option}'.replace("'", '"')


def _as_class(dataset: str, item_class: str, rows: list["Suggestion"]) -> Iterator[str]:
    yield f"# {dataset}: for the class {item_class}, with `import scrapy_history as history`."
    yield "# On a dataclass, attrs or pydantic class, each helper goes into Annotated."
    for row in rows:
        if row.paste and row.field.isidentifier():
            normaliser = _arguments(row.field, row.role, row.normaliser) if row.normaliser else ""
            yield f"{row.field} = history.{row.role}({normaliser})  # {row.reason}"
        else:
            yield f"# {row.field}: {row.role}, {row.reason}"


def accept(context: Context, args: Namespace) -> None:
    runs = context.history.accept(args.run, dataset=context.dataset)
    _tell(context, runs)
    if any(run.verdict == "partial" for run in runs):
        context.output.say("`accept` lifts a hold, a low count or a doubt, never a stop or an error.")


def reject(context: Context, args: Namespace) -> None:
    _tell(context, context.history.reject(args.run, dataset=context.dataset))


def retire(context: Context, args: Namespace) -> None:
    runs = context.history.retire(args.run)
    said = (f"The job of run {run.id} of {run.spider} is retired until it runs again." for run in runs)
    context.output.result(runs, *dict.fromkeys(said))


def finish(context: Context, args: Namespace) -> int:
    with progress("Finishing"), logged() as entries:
        runs = context.history.finish(args.run)
    _tell(context, runs)
    for entry in entries:
        (context.output.say if entry.levelno < logging.WARNING else context.output.warn)(entry.getMessage())
    return int(any(entry.levelno >= logging.ERROR for entry in entries))


def rebuild(context: Context, args: Namespace) -> None:
    fields, history = pairs(args.field, "--field", "NAME=ROLE"), context.history
    with progress("Rebuilding"):
        done = history.rebuild(
            fields=fields,
            settings=context.project_settings,
            dataset=context.dataset,
            accept_low_after=context.overrides.get("HISTORY_ACCEPT_LOW_AFTER"),
        )
    context.output.result(done)
    for each in done:
        context.output.say(f"Rebuilt {each.dataset}: {each.items} current items, {each.versions} versions.")
        if each.new_key:
            context.output.say(
                f"Its key is now {each.new_key}, and the events of the old keys are retracted."
            )
        if each.redeclared:
            context.output.say(f"All its snapshots now have schema {each.schema}: {cell(each.fields)}.")
    if not done:
        context.output.say("There is nothing to rebuild yet.")
    if fields:
        context.output.say("Declare the same in the project: the next crawl goes by its declarations.")


def _tell(context: Context, runs: list["Run"]) -> None:
    context.output.result(runs, *map(_sentence, runs))
    _send_pending(context)


def _send_pending(context: Context) -> None:
    """After a command that settles runs. It has done its work whatever happens here."""
    try:
        problems = [each.problem for each in context.history.deliver_alerts(context.settings) if each.problem]
    except HistoryError as error:
        problems = [str(error)]
    for problem in problems:
        context.output.warn(f"A digest is pending ({problem}). `scrapy history alerts` sends it.")


def _sentence(run: "Run") -> str:
    why = f": {'; '.join(run.reasons)}" if run.reasons else ""
    if run.dataset is None:
        return f"Run {run.id} has ended with no items{why}."
    effect = _EFFECTS.get(run.verdict or "", "Another job is settling it.")
    return f"Run {run.id} of {run.dataset} is now {run.verdict or run.state}{why}. {effect}"
