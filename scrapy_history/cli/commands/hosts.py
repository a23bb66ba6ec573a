"""`hosts`."""

from argparse import Namespace

from scrapy_history.cli.context import Context
from scrapy_history.cli.registry import Registry
from scrapy_history.cli.text import size


def register(registry: Registry) -> None:
    registry.add("hosts", hosts, "list each host's requests, and what its validators saved")


def hosts(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.hosts(),
        {
            "host": "host",
            "requests": "requests",
            "conditional": "conditional",
            "not modified": "not_modified",
            "received": lambda host: size(host.bytes_received),
            "saved": lambda host: size(host.bytes_saved),
            "validators": "validators",
            "feed": "feed",
        },
        "No requests yet.",
    )
