"""Hosts, and what their validators save."""

from collections.abc import Iterator

from scrapy_history.history.base import Area
from scrapy_history.store.queries.host_list import Host, list_hosts


class Hosts(Area):
    def hosts(self) -> Iterator[Host]:
        return list_hosts(self._store)
