"""The traffic with each host, and the trust in its signals."""

from collections.abc import Iterator
from dataclasses import dataclass

from scrapy_history.store.host_rows import TRAFFIC, decode_trust
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store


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
    signal: str  # what is relied on to tell of changes: "feed", "validators" or "fingerprints"
    reason: str  # for `validators`


def list_hosts(store: Store) -> Iterator[Host]:
    sql = f"SELECT name, {', '.join(TRAFFIC)}, trust FROM hosts WHERE name > ? ORDER BY name"
    for name, requests, conditional, not_modified, received, saved, stored in paged(store, sql, (), ("",)):
        trust = decode_trust(stored)
        yield Host(
            *(name, requests, conditional, not_modified, received, saved),
            *(trust.validators.label, trust.feed.label, trust.signal, trust.validators.reason),
        )
