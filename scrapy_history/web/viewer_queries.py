"""What the viewer asks: short answers, in bounded time. They follow its pages, and are no stable API."""

from datetime import datetime

from scrapy_history.errors import NotFoundError
from scrapy_history.history import History
from scrapy_history.rules.times import EARLIEST, LATEST, When, parse_time, to_micros
from scrapy_history.rules.values.codec import storable
from scrapy_history.store.queries import captures, item_list, item_revisions, item_search
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.captures import Capture, PageFilter
from scrapy_history.store.queries.events import Change, EventReader, cursors_of_run
from scrapy_history.store.queries.item_past import ItemPast
from scrapy_history.store.queries.item_search import ListedItem
from scrapy_history.store.queries.lookups import (
    GivenKey,
    Schemas,
    find_item,
    one_dataset,
)
from scrapy_history.store.queries.paging import Screen
from scrapy_history.store.queries.traffic import Host, Totals, find_hosts
from scrapy_history.store.queries.version_list import ComparedVersion, version_at, versions_between

SCREEN = 50


class ViewerQueries:
    """Kept off `History`, so that these can change with the viewer.

    `seconds` is how long a list may look for matches; it then says where to go on from.
    """

    def __init__(self, history: History) -> None:
        self._store = history._store
        self.is_copy = self._store.is_copy

    def items(self, dataset: str, asked: item_list.ListRequest) -> item_list.ItemList:
        return item_list.list_items(self._store, one_dataset(self._store, dataset), asked, SCREEN)

    def tracked_columns(self, dataset: str) -> list[str]:
        return item_list.tracked_columns(self._store, self._dataset(dataset))

    def search(self, dataset: str | None, text: str, after: int) -> item_search.Hits:
        """None is for all datasets."""
        return item_search.search_items(self._store, dataset, text, after, SCREEN)

    def item(self, dataset: str, key: GivenKey) -> ListedItem:
        if found := item_search.one_item(self._store, self._item(dataset, key)):
            return found
        raise NotFoundError(
            f"The item {key!r} has no version: no run that saw it had its values applied. "
            "`snapshots` shows what each run saw of it."
        )

    def versions(self, dataset: str, key: GivenKey, first: int, last: int) -> list[ComparedVersion]:
        return versions_between(self._store, self._item(dataset, key), first, last)

    def past(self, dataset: str, key: GivenKey, before: datetime) -> ItemPast:
        return ItemPast(self._store, Schemas(self._store), self._item(dataset, key), to_micros(before))

    def amounts(self, dataset: str) -> Amounts:
        return Amounts(self._store, self._dataset(dataset))

    def version_at(self, dataset: str, key: GivenKey, at: When) -> int | None:
        return version_at(self._store, self._item(dataset, key), parse_time(at, "The time"))

    def starts_of_number(self, dataset: str, key: GivenKey, number: int) -> list[datetime]:
        return item_revisions.starts_of_number(self._store, self._item(dataset, key), number)

    def corrections(
        self, dataset: str, key: GivenKey, first: datetime | None, before: datetime | None, most: int
    ) -> list[item_revisions.Corrected]:
        period = to_micros(first) if first else EARLIEST, to_micros(before) if before else LATEST
        return item_revisions.corrections_between(self._store, self._item(dataset, key), *period, most)

    def change(self, dataset: str, key: GivenKey, cursor: int) -> Change:
        if found := item_revisions.change_of_item(self._store, self._item(dataset, key), cursor):
            return found
        raise NotFoundError(f"This item has no event {cursor}. The item's page shows its history.")

    def first_sighting(self, dataset: str, key: GivenKey, version: int) -> Capture | None:
        return captures.capture_of_version(self._store, self._item(dataset, key), version)

    def last_sighting(self, dataset: str, key: GivenKey, version: int) -> Capture | None:
        return captures.last_sighting(self._store, self._dataset(dataset), self._item(dataset, key), version)

    def capture(self, run: int, page: int, visit: int) -> Capture:
        if found := captures.one_capture(self._store, run, page, visit):
            return found
        raise NotFoundError(f"Run {run} has no such page. Its list of pages may have been pruned.")

    def previous_body(self, capture: Capture, before: datetime | None = None) -> Capture | None:
        return captures.previous_body(self._store, capture, to_micros(before or capture.at))

    def captures(self, run: int, only: PageFilter, text: str, after: tuple[int, int]) -> Screen[Capture]:
        return captures.captures_of_run(self._store, run, only, storable(text), after, SCREEN)

    def hosts(self, part: str, skip: int, limit: int) -> tuple[list[Host], Totals]:
        return find_hosts(self._store, part, skip, limit)

    def body_state(self, sha256: str) -> str:
        """As far as is known without reading it."""
        return self._store.bodies.states([bytes.fromhex(sha256)])[bytes.fromhex(sha256)]

    def events(self, dataset: str, run: int, kind: str | None, after: int) -> Screen[Change]:
        found = cursors_of_run(self._store, self._dataset(dataset), run, kind, after, SCREEN + 1)
        rows = [event.change for event in EventReader(self._store).by_cursor(found[:SCREEN])]
        return Screen(rows, (found[SCREEN - 1],) if len(found) > SCREEN else None)

    def _dataset(self, name: str) -> int:
        return one_dataset(self._store, name).id

    def _item(self, dataset: str, key: GivenKey) -> int:
        return find_item(self._store, one_dataset(self._store, dataset), key)
