"""Items: what they are, what they were, and how they changed."""

from collections.abc import Iterator

from scrapy_history.errors import UsageError
from scrapy_history.history.base import Area, When
from scrapy_history.rules.times import EARLIEST, LATEST, parse_time
from scrapy_history.store.queries.current_items import Item, current_items, items_as_of
from scrapy_history.store.queries.events import Change, list_changes
from scrapy_history.store.queries.lookups import GivenKey, find_item
from scrapy_history.store.queries.observations import Observation, observations_of
from scrapy_history.store.queries.version_list import Version, versions_of_dataset, versions_of_item


class Items(Area):
    def current(self, *, as_of: When | None = None, dataset: str | None = None) -> Iterator[Item]:
        """The items that are neither removed nor archived, by key."""
        at = None if as_of is None else parse_time(as_of, "--as-of")
        if self._is_empty(dataset):
            return iter(())
        chosen = self._dataset(dataset).id
        return current_items(self._store, chosen) if at is None else items_as_of(self._store, chosen, at)

    def log(self, key: GivenKey | None = None, *, dataset: str | None = None) -> Iterator[Version]:
        """The versions of one item or of all, oldest first."""
        if key is None and self._is_empty(dataset):
            return iter(())
        chosen = self._dataset(dataset)
        if key is None:
            return versions_of_dataset(self._store, chosen.id)
        return versions_of_item(self._store, find_item(self._store, chosen, key))

    def snapshots(self, key: GivenKey, *, dataset: str | None = None) -> Iterator[Observation]:
        """What each run saw of an item, whatever its verdict."""
        chosen = self._dataset(dataset)
        return observations_of(self._store, chosen.id, find_item(self._store, chosen, key))

    def changes(
        self,
        *,
        after: int | None = None,
        since: When | None = None,
        field: str | None = None,
        key: GivenKey | None = None,
        dataset: str | None = None,
    ) -> Iterator[Change]:
        """Events by cursor. Pass the last cursor as `after` to get each one once."""
        if after is not None and not (isinstance(after, int) and 0 <= after < LATEST):
            raise UsageError(f"--after is {after!r}, which is not a cursor. Give one that `changes` showed.")
        start = EARLIEST if since is None else parse_time(since, "--since")
        if self._is_empty(dataset):
            return iter(())
        chosen = self._dataset(dataset)
        item = None if key is None else find_item(self._store, chosen, key)
        changes = list_changes(self._store, chosen.id, after or 0, start, item)
        return (change for change in changes if field is None or field in change.fields)
