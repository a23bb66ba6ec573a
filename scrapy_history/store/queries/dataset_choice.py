"""The datasets that a name, or the lack of one, stands for."""

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.store.queries.lookups import Dataset, all_datasets
from scrapy_history.store.store import Store


def chosen_datasets(store: Store, name: str | None) -> list[Dataset]:
    """The one of that name, or all."""
    known = all_datasets(store)
    chosen = [dataset for dataset in known if name in (None, dataset.name)]
    if name is not None and not chosen:
        raise UsageError(f"There is no dataset {name!r}. The store has: {_listed(known) or 'none yet'}.")
    return chosen


def one_dataset(store: Store, name: str | None) -> Dataset:
    """The one of that name, or the only one."""
    chosen = chosen_datasets(store, name)
    if not chosen:
        raise NotFoundError("The store has no items yet. Run a crawl or an import first.")
    if len(chosen) > 1:
        raise UsageError(f"The store has several datasets. Choose one with --dataset: {_listed(chosen)}.")
    return chosen[0]


def dataset_filter(store: Store, name: str | None) -> int | None:
    """The id for a query that takes None for all datasets."""
    return None if name is None else one_dataset(store, name).id


def _listed(datasets: list[Dataset]) -> str:
    return ", ".join(dataset.name for dataset in datasets)
