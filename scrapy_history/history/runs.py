"""Runs and their reports."""

from collections.abc import Iterator

from scrapy_history.history.base import Area
from scrapy_history.store.queries.runs import Run, list_runs


class Runs(Area):
    def runs(self, *, dataset: str | None = None) -> Iterator[Run]:
        """Oldest first, one for each run and dataset."""
        return list_runs(self._store, None if dataset is None else self._dataset(dataset).id)
