"""`summary`."""

from scrapy_history.cli.commands import Registry


def register(registry: Registry) -> None:
    pass
