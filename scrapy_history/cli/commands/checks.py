"""`verify`."""

from argparse import Namespace

from scrapy_history.cli.context import Context
from scrapy_history.cli.interaction import progress
from scrapy_history.cli.registry import Registry


def register(registry: Registry) -> None:
    registry.add("verify", verify, "check every invariant and hash of the store")


def verify(context: Context, args: Namespace) -> int:
    with progress("Verifying"):
        checks = context.history.verify()
    lines = []
    for check in checks:
        lines += [f"{check.result:<10} {check.name}", *(f"{'':<12} {detail}" for detail in check.details)]
    context.output.result(checks, *lines)
    return int(any(check.result == "failed" for check in checks))
