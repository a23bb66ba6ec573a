"""What the overview and the runs' pages ask."""

from scrapy_history.errors import NotFoundError
from scrapy_history.health.attention import Attention
from scrapy_history.health.status import Health
from scrapy_history.history import History
from scrapy_history.store.counts.item_counts import ItemCounts
from scrapy_history.store.queries.current_items import count_items
from scrapy_history.store.queries.lookups import dataset_filter, one_dataset
from scrapy_history.store.queries.run_list import latest_runs, list_runs
from scrapy_history.store.queries.run_rows import RunRow, run_rows
from scrapy_history.store.queries.traffic import Savings, savings


class RunQueries:
    def __init__(self, history: History) -> None:
        self._store, self._now = history._store, history._now

    def attention(self, dataset: str | None) -> list[Attention]:
        return Health(self._store, dataset, self._now()).attention()

    def savings(self) -> Savings:
        return savings(self._store)

    def item_counts(self, dataset: str) -> ItemCounts:
        return count_items(self._store, one_dataset(self._store, dataset).id)

    def run(self, run: int) -> list[RunRow]:
        """One for each of its datasets."""
        if found := run_rows(self._store, list(list_runs(self._store, ids=[run]))):
            return found
        raise NotFoundError(f"There is no run {run}.")

    def latest_runs(self, dataset: str | None, skip: int, limit: int) -> list[RunRow]:
        """Newest first."""
        chosen = dataset_filter(self._store, dataset)
        return run_rows(self._store, latest_runs(self._store, chosen, skip, limit))
