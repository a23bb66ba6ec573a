"""Backing a store up, and moving it to another database."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from scrapy_history.errors import UsageError
from scrapy_history.health.verify import Check, verify
from scrapy_history.retention.pruning import exclusively
from scrapy_history.retention.table_copy import copy_to_directory, copy_to_postgresql
from scrapy_history.store import meta
from scrapy_history.store.addresses import is_url
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.settling.settle import settle, unsettled_datasets
from scrapy_history.store.store import Store
from scrapy_history.store.views import refresh_views


@dataclass(frozen=True)
class Copied:
    """`cut_short` counts runs that were under way. `cold_bytes` are in the cold store, which both share."""

    store: str
    rows: int
    cut_short: int
    cold_bytes: int
    checks: list[Check]


def backup(store: Store, folder: str) -> Copied:
    if is_url(folder) or not folder.strip():
        raise UsageError("A backup goes to a new or an empty directory. For PostgreSQL, use `copy`.")
    path = Path(folder).expanduser().absolute()
    with exclusively(store):
        return _take_up(store, str(path), copy_to_directory(store, path))


def copy(store: Store, url: str) -> Copied:
    if not is_url(url):
        raise UsageError("Give a URL like postgresql://user@host/database. For a directory, use `backup`.")
    with exclusively(store):
        return _take_up(store, url, copy_to_postgresql(store, url))


def _take_up(source: Store, address: str, rows: int) -> Copied:
    """To the copy, a crawl that was under way looks killed; it is settled as one."""
    with closing(Store(address, timeout=source.db.timeout, cold=source.cold)) as store:
        cut_short = meta.count_open_runs(store.db)
        refresh_views(store.db)
        close_crashed_runs(store)
        for dataset in unsettled_datasets(store):
            settle(store, dataset)
        return Copied(store.shown, rows, cut_short, store.bodies.usage().cold_bytes, list(verify(store)))
