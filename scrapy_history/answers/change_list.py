"""`changes`: the feed of events, sifted and sorted."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from scrapy_history.errors import UsageError
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.queries.events import Change, EventReader
from scrapy_history.store.queries.lookups import GivenKey, dataset_filter, find_item, one_dataset
from scrapy_history.store.store import Store


class Question(NamedTuple):
    dataset: str | None
    key: GivenKey | None
    after: int | None
    since: int | None
    until: int | None
    field: str | None
    kind: str | Iterable[str] | None
    where: str | Iterable[str] | None
    sort: str | None


def find_changes(store: Store, asked: Question) -> Iterator[Change]:
    if asked.after is not None and not (isinstance(asked.after, int) and 0 <= asked.after < LATEST):
        raise UsageError(
            f"--after is {asked.after!r}, which is not a cursor. Give one that `changes` showed."
        )
    item = None if asked.key is None else find_item(store, one_dataset(store, asked.dataset), asked.key)
    since = EARLIEST if asked.since is None else asked.since
    feed = EventReader(store).feed(
        dataset_filter(store, asked.dataset), after=asked.after or 0, since=since, item=item
    )
    return (e.change for e in feed if asked.field is None or asked.field in e.change.fields)
