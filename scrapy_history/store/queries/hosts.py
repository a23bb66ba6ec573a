"""The traffic with each host."""

from collections.abc import Iterator
from dataclasses import dataclass

from scrapy_history.store.pages import TRAFFIC
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store

# So many conditional requests without one 304 show that a host's validators save nothing.
_ENOUGH = 20


@dataclass(frozen=True)
class Host:
    host: str
    requests: int
    conditional: int
    not_modified: int
    bytes_received: int
    bytes_saved: int
    validators: str
    feed: str


def list_hosts(store: Store) -> Iterator[Host]:
    sql = f"SELECT name, {', '.join(TRAFFIC)} FROM hosts WHERE name > ? ORDER BY name"
    for name, requests, conditional, not_modified, received, saved in paged(store, sql, (), ("",)):
        validators = "working" if not_modified else "useless" if conditional >= _ENOUGH else "unknown"
        yield Host(name, requests, conditional, not_modified, received, saved, validators, "none")
