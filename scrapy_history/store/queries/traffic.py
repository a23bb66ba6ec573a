"""The traffic with each host, the trust in its signals, and what was saved in all."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import text

from scrapy_history.store.host_rows import decode_trust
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


@dataclass(frozen=True)
class Savings:
    """`not_modified` of the `requests` were answered with no body, and `requests_saved` were never made."""

    requests: int
    not_modified: int
    requests_saved: int
    bytes_received: int
    bytes_saved: int


def list_hosts(store: Store) -> Iterator[Host]:
    sql = (
        "SELECT name, requests, conditional, not_modified, bytes_received, bytes_saved, trust FROM hosts "
        "WHERE 1 = 1"
    )
    for row in paged(store, sql, {"name": ""}):
        trust = decode_trust(row.trust)
        yield Host(
            host=row.name,
            requests=row.requests,
            conditional=row.conditional,
            not_modified=row.not_modified,
            bytes_received=row.bytes_received,
            bytes_saved=row.bytes_saved,
            validators=trust.validators.label,
            feed=trust.feed.label,
            signal=trust.signal,
            reason=trust.validators.reason,
        )


def savings(store: Store) -> Savings:
    sums = text("SELECT SUM(requests), SUM(not_modified), SUM(bytes_received), SUM(bytes_saved) FROM hosts")
    with store.db.read() as tx:
        requests, not_modified, received, saved = (int(number or 0) for number in tx.execute(sums).one())
    sql = (
        "SELECT l.id, l.stats FROM legs l JOIN runs r ON r.id = l.run "
        "WHERE r.kind = 'crawl' AND l.stats IS NOT NULL"
    )
    counts: Counter[str] = Counter()
    for _, stats in paged(store, sql, {"l.id": 0}):
        counts.update(json.loads(stats))
    return Savings(requests, not_modified, counts["not_due"], received, saved + counts["not_due_bytes"])
