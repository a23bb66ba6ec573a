"""The commands. Each module of GROUPS has a `register(registry)`, and imports heavy things only when run."""

import argparse
from collections.abc import Callable
from importlib import import_module

from scrapy_history.cli.context import Context

# In the order of the help.
GROUPS = (
    "run_reports",
    "items",
    "summary",
    "compare",
    "hosts",
    "decisions",
    "backfill",
    "exports",
    "imports",
    "retention",
    "viewer",
)
# Returns the exit status; None is 0.
Handler = Callable[[Context, argparse.Namespace], int | None]


class Registry:
    def __init__(self, prog: str) -> None:
        self.parser = argparse.ArgumentParser(
            prog, description="Query and look after the history of scraped items.", allow_abbrev=False
        )
        _add_common_options(self.parser, "early_settings")
        self.parser.set_defaults(store=None, dataset=None, json=False, early_settings=[], late_settings=[])
        self._subparsers = self.parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
        self.commands: dict[str, argparse.ArgumentParser] = {}

    def add(self, name: str, handler: Handler, summary: str) -> argparse.ArgumentParser:
        """The command's parser, which has --store, --dataset, --json and -s already."""
        parser = self._subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(handler=handler)
        _add_common_options(parser, "late_settings")
        self.commands[name] = parser
        return parser


def _add_common_options(parser: argparse.ArgumentParser, settings: str) -> None:
    """They may come before the command's name too, so a command's parser gives them no defaults."""
    group = parser.add_argument_group("common options", argument_default=argparse.SUPPRESS)
    group.add_argument("--store", help="a directory or a PostgreSQL URL; by default the project's store")
    group.add_argument("--dataset", metavar="NAME", help="needed only where there are several")
    group.add_argument("--json", action="store_true", help="print one JSON array and nothing else")
    group.add_argument(
        "-s", "--set", dest=settings, action="append", metavar="NAME=VALUE", help="override a Scrapy setting"
    )


def build_registry(prog: str) -> Registry:
    registry = Registry(prog)
    for group in GROUPS:
        import_module(f"{__name__}.{group}").register(registry)
    return registry
