"""What every area of `History` builds on."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.times import to_micros
from scrapy_history.store.queries.lookups import Dataset, all_datasets
from scrapy_history.store.store import Store

Clock = Callable[[], datetime]
When = datetime | date | str


class Area:
    """Areas keep no state of their own, which is what lets threads share a `History`."""

    def __init__(self, store: Store, clock: Clock | None = None) -> None:
        self._store = store
        self._clock = clock

    def datasets(self) -> list[str]:
        return [dataset.name for dataset in all_datasets(self._store)]

    def _now(self) -> int:
        now = self._clock() if self._clock else datetime.now(UTC)
        if not isinstance(now, datetime) or now.tzinfo is None:
            raise UsageError(f"HISTORY_CLOCK returned {now!r}. It must return a datetime with a time zone.")
        return to_micros(now)

    def _datasets(self, name: str | None) -> list[Dataset]:
        """The one of that name, or all."""
        known = all_datasets(self._store)
        chosen = [dataset for dataset in known if name in (None, dataset.name)]
        if name is not None and not chosen:
            raise UsageError(f"There is no dataset {name!r}. The store has: {_names(known) or 'none yet'}.")
        return chosen

    def _dataset(self, name: str | None) -> Dataset:
        """The one of that name, or the only one."""
        chosen = self._datasets(name)
        if not chosen:
            raise NotFoundError("The store has no items yet. Run a crawl or an import first.")
        if len(chosen) > 1:
            raise UsageError(f"The store has several datasets. Choose one with --dataset: {_names(chosen)}.")
        return chosen[0]

    def _is_empty(self, name: str | None) -> bool:
        """Then a list of all items is empty, and no mistake."""
        return not self._datasets(name)


def _names(datasets: list[Dataset]) -> str:
    return ", ".join(dataset.name for dataset in datasets)
