"""The data's life cycle: archive, prune, forget, back up."""

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from scrapy_history.errors import UsageError
from scrapy_history.history.base import Area
from scrapy_history.retention import forgetting, pruning
from scrapy_history.rules.history.archiving import ArchiveRules
from scrapy_history.rules.times import parse_duration
from scrapy_history.store.archive import ArchivedItem, Archiving, archive, archived_items, restore
from scrapy_history.store.queries.lookups import GivenKey, find_item

if TYPE_CHECKING:
    from scrapy_history.retention.backups import Copied

Duration = timedelta | str


class Retention(Area):
    def archive(
        self,
        *,
        older_than: Duration | None = None,
        unseen_for: Duration | None = None,
        date_field: str | None = None,
        day_first: bool | None = None,
        dataset: str | None = None,
        dry_run: bool = False,
    ) -> Archiving:
        """Archives the current items that any of the rules fits. `older_than` counts from `first_seen`."""
        ages = _duration(older_than, "--older-than"), _duration(unseen_for, "--unseen-for")
        if not (rules := ArchiveRules(*ages, date_field, day_first)):
            raise UsageError(
                "There is no rule to archive by. Give --older-than, --unseen-for or --date-field."
            )
        return archive(self._store.db, self._dataset(dataset), rules, self._now(), dry_run)

    def archived(self, *, dataset: str | None = None) -> Iterator[ArchivedItem]:
        """By key."""
        if self._is_empty(dataset):
            return iter(())
        return archived_items(self._store, self._dataset(dataset).id)

    def restore(self, key: GivenKey, *, dataset: str | None = None) -> bool:
        """Brings an item back to stay. False if it wasn't archived."""
        item = find_item(self._store, self._dataset(dataset), key)
        return restore(self._store.db, item, self._now())

    def prune(
        self,
        *,
        cold: Duration | None = None,
        bodies: Duration | None = None,
        snapshots: Duration | None = None,
        dataset: str | None = None,
        dry_run: bool = False,
    ) -> list[pruning.Pruned]:
        """Moves to the cold store, or deletes, what is older than each duration. It doesn't ask first."""
        ages = pruning.Ages(
            _duration(cold, "--cold"), _duration(bodies, "--bodies"), _duration(snapshots, "--snapshots")
        )
        if not ages:
            raise UsageError("There is nothing to prune by. Give --cold, --bodies or --snapshots, like 90d.")
        if dataset is not None and (cold, bodies) != (None, None):
            raise UsageError("All datasets share the bodies, so --dataset goes only with --snapshots.")
        return pruning.prune(self._store, ages, self._datasets(dataset), self._now(), dry_run)

    def forget(
        self, key: GivenKey, *, dataset: str | None = None, dry_run: bool = False
    ) -> forgetting.Forgotten:
        """Erases an item and the bodies that it came from. It doesn't ask first."""
        return forgetting.forget(self._store, self._dataset(dataset), key, dry_run)

    def backup(self, directory: str | os.PathLike[str]) -> "Copied":
        """Writes a SQLite store, and verifies it. Crawls may go on meanwhile."""
        from scrapy_history.retention import backups

        return backups.backup(self._store, os.fspath(directory))

    def copy(self, url: str) -> "Copied":
        """Copies the store into an empty PostgreSQL database, and verifies it."""
        from scrapy_history.retention import backups

        return backups.copy(self._store, url)


def _duration(value: Duration | None, name: str) -> int | None:
    return None if value is None else parse_duration(value, name)
