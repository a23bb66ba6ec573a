"""`accept`, `reject`, `finish` and `rebuild`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from scrapy_history.cli.commands.alerts import send_pending
from scrapy_history.cli.context import Context, pairs
from scrapy_history.cli.interaction import progress
from scrapy_history.cli.registry import Registry
from scrapy_history.cli.text import cell

if TYPE_CHECKING:
    from scrapy_history.store.queries.run_list import Run

RUN = "a run's id, or its HISTORY_RUN_ID"
_EFFECTS = {
    "complete": "Its values are applied and its absences count.",
    "partial": "Its values are applied, but its absences don't count.",
    "held": "Nothing of it is applied.",
    "rejected": "Nothing of it is applied; `accept` brings it back.",
}


def register(registry: Registry) -> None:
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


def finish(context: Context, args: Namespace) -> None:
    _tell(context, context.history.finish(args.run))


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
    send_pending(context)


def _sentence(run: "Run") -> str:
    why = f": {'; '.join(run.reasons)}" if run.reasons else ""
    if run.dataset is None:
        return f"Run {run.id} has ended with no items{why}."
    effect = _EFFECTS.get(run.verdict or "", "Another job is settling it.")
    return f"Run {run.id} of {run.dataset} is now {run.verdict or run.state}{why}. {effect}"
