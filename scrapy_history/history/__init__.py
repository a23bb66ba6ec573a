"""The Python API. `History` is put together from areas: one small class, in a file of its own, for each."""

import os
from collections.abc import Mapping
from typing import Any, Self

from scrapy_history.history.alerts import Alerts
from scrapy_history.history.base import Clock
from scrapy_history.history.checks import Checks
from scrapy_history.history.evidence import Evidence
from scrapy_history.history.exports import Exports
from scrapy_history.history.hosts import Hosts
from scrapy_history.history.imports import Imports
from scrapy_history.history.items import Items
from scrapy_history.history.overrules import Overrules
from scrapy_history.history.rebuilding import Rebuilding
from scrapy_history.history.retention import Retention
from scrapy_history.history.runs import Runs
from scrapy_history.history.schedule import Schedule
from scrapy_history.history.status import Overview
from scrapy_history.store.addresses import is_url
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.store import Store

__all__ = ["History"]


class History(
    Alerts,
    Checks,
    Evidence,
    Exports,
    Hosts,
    Imports,
    Items,
    Overrules,
    Retention,
    Overview,
    Rebuilding,
    Runs,
    Schedule,
):
    """A store's history. Threads may share one, and crawls may write to the store meanwhile."""

    @classmethod
    def open(
        cls,
        store: str | os.PathLike[str],
        *,
        create: bool = False,
        cold_store: str | os.PathLike[str] | None = None,
        aws: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """`store` is a directory or a PostgreSQL URL. `aws` has Scrapy's AWS_* settings, for `cold_store`."""
        cold = None
        if cold_store is not None:
            is_url(address := os.fspath(cold_store))  # refuses a mistyped one
            cold = open_cold_store(address, aws or {})
        return cls(Store(store, create=create, cold=cold), clock)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
