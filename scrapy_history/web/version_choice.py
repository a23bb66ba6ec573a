"""The version of an item that an address asks for, and what became of it since."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from flask import request

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.times import iso, parse_time, to_datetime
from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.item_search import ListedItem
from scrapy_history.store.queries.version_list import ComparedVersion
from scrapy_history.web.field_diff import Field, field
from scrapy_history.web.request_context import asked_number, item_url, viewer

_CORRECTIONS = 40


@dataclass(frozen=True)
class Choice:
    """`number` is 0 if none was asked for. One asked for `at` a time is the last that had begun by then.

    One asked for by its `old_number` may once have been that which began at another of `starts`.
    """

    number: int = 0
    at: datetime | None = None
    old_number: int = 0
    starts: tuple[datetime, ...] = ()


class Correction(NamedTuple):
    """Of the page that `run` fetched `at` that time. `whole` is the address of its values, uncut."""

    at: datetime
    run: int
    backfilled_at: datetime | None
    fields: list[Field]
    whole: str


def asked_version(dataset: str, item: ListedItem, by_time: str, by_number: str) -> Choice:
    """The arguments name the parameters. Only the last release's addresses go by number."""
    queries = viewer().queries
    if text := request.args.get(by_time):
        at = to_datetime(parse_time(text, "The time"))
        return Choice(queries.version_at(dataset, item.key, at) or 1, at)
    if not (number := asked_number(by_number)):
        return Choice()
    starts = queries.starts_of_number(dataset, item.key, number)
    if len(starts) > 1 or (starts and number > item.version):
        return Choice(min(number, item.version), None, number, tuple(starts))
    return Choice(number)


def version_and_neighbours(
    dataset: str, item: ListedItem, number: int
) -> tuple[ComparedVersion | None, ComparedVersion, ComparedVersion | None]:
    found = {v.version: v for v in viewer().queries.versions(dataset, item.key, number - 1, number + 1)}
    if number not in found:
        raise NotFoundError(f"This item has no version {number}. Its latest is version {item.version}.")
    return found.get(number - 1), found[number], found.get(number + 1)


def corrections(
    differ: Differ, dataset: str, item: ListedItem, first: datetime | None, before: datetime | None
) -> tuple[list[Correction], bool]:
    """Those of the pages fetched in that period, the last made first, and whether there are more."""
    found = viewer().queries.corrections(dataset, item.key, first, before, _CORRECTIONS + 1)
    shown = [
        Correction(
            each.change.at,
            each.change.run,
            each.backfilled_at,
            [field(differ, name, pair.old, pair.new) for name, pair in each.change.fields.items()],
            item_url("values", dataset, item.key, event=each.change.cursor),
        )
        for each in found[:_CORRECTIONS]
    ]
    return shown, len(found) > _CORRECTIONS


def version_url(endpoint: str, dataset: str, item: ListedItem, version: ComparedVersion) -> str:
    return item_url(endpoint, dataset, item.key, at=iso(version.valid_from))
