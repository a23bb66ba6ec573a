"""The commands. Each module of GROUPS has a `register(registry)`, and imports heavy things only when run."""

import argparse
from importlib import import_module

from scrapy_history.cli.registry import Registry

# In the order of the help.
GROUPS = (
    "runs",
    "items",
    "hosts",
    "suggestions",
    "overrules",
    "backfill",
    "exports",
    "alerts",
    "imports",
    "checks",
    "retention",
    "viewer",
)


def build_registry(prog: str) -> Registry:
    registry = Registry(prog)
    for group in GROUPS:
        import_module(f"{__name__}.{group}").register(registry)
    return registry


def build_parser(prog: str) -> argparse.ArgumentParser:
    return build_registry(prog).parser
