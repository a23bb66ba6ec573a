"""`runs` and `diff`."""

from argparse import Namespace

from scrapy_history.cli.context import Context
from scrapy_history.cli.registry import Registry


def register(registry: Registry) -> None:
    registry.add("runs", runs, "list the runs, or show one run's report")


def runs(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.runs(dataset=context.dataset),
        {
            "run": lambda run: f"{run.id} ({run.name})" if run.name else run.id,
            "dataset": "dataset",
            "started at": "started_at",
            "verdict": lambda run: run.verdict or ("no items" if run.state == "settled" else run.state),
            "items": "items",
            "reasons": lambda run: "; ".join(run.reasons),
        },
        "No runs yet.",
    )
