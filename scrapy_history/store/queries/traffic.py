"""The traffic with each host, the trust in its signals, and what was saved in all."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, text

from scrapy_history.rules.times import maybe_datetime
from scrapy_history.rules.values.codec import storable
from scrapy_history.store.host_rows import decode_trust
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.store import Store

# A 304 for a page that may have changed saved nothing.
_SAVED = "bytes_saved * (1 - lying)"
_HOSTS = (
    f"SELECT name, requests, conditional, not_modified, bytes_received, {_SAVED} AS saved, trust FROM hosts"
)
_NAMED = "name LIKE :pattern ESCAPE '!'"
_ORDER = "CASE WHEN name = :name THEN 0 ELSE 1 END, lying DESC, requests DESC, name"
# Only names are sorted, and not the trust beside them.
_SCREEN = text(
    f"{_HOSTS} WHERE name IN (SELECT name FROM hosts WHERE {_NAMED} ORDER BY {_ORDER} "
    f"LIMIT :limit OFFSET :skip) ORDER BY {_ORDER}"
)
_TOTALS = text(
    "SELECT COUNT(*), SUM(requests), SUM(not_modified), SUM(not_modified * lying), SUM(bytes_received), "
    f"SUM({_SAVED}) FROM hosts WHERE {_NAMED}"
)
_NOT_DUE = text("SELECT SUM(not_due), SUM(not_due_bytes) FROM legs")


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
    audits: int = 0  # full fetches that its validators were checked against
    audited_at: datetime | None = None
    suspicion: str | None = None  # why they are doubted, although no lie is proven


@dataclass(frozen=True)
class Totals:
    """Of some hosts. `not_believed` of the `not_modified` came from lying ones."""

    hosts: int
    requests: int
    not_modified: int
    not_believed: int
    bytes_received: int
    bytes_saved: int


@dataclass(frozen=True)
class Savings:
    """`not_modified` of the `requests` were answered with no body, and `requests_saved` were never made.

    The 304s of lying hosts are `not_believed`, and are in neither `not_modified` nor `bytes_saved`.
    """

    requests: int
    not_modified: int
    requests_saved: int
    bytes_received: int
    bytes_saved: int
    not_believed: int = 0


def list_hosts(store: Store) -> Iterator[Host]:
    return map(_host, paged(store, f"{_HOSTS} WHERE 1 = 1", {"name": ""}))


def find_hosts(store: Store, part: str, skip: int, limit: int) -> tuple[list[Host], Totals]:
    """Those with `part` in their name: the one that it names, then lying ones, then by requests."""
    params = _matching(part)
    with store.db.read() as tx:
        rows = tx.execute(_SCREEN, {**params, "skip": skip, "limit": limit}).all()
        return list(map(_host, rows)), Totals(*_sums(tx.execute(_TOTALS, params).one()))


def savings(store: Store) -> Savings:
    with store.db.read() as tx:
        total = Totals(*_sums(tx.execute(_TOTALS, _matching("")).one()))
        not_due, not_due_bytes = _sums(tx.execute(_NOT_DUE).one())
    return Savings(
        requests=total.requests,
        not_modified=total.not_modified - total.not_believed,
        requests_saved=not_due,
        bytes_received=total.bytes_received,
        bytes_saved=total.bytes_saved + not_due_bytes,
        not_believed=total.not_believed,
    )


def _matching(part: str) -> dict[str, str]:
    name = storable(part.lower())
    return {"name": name, "pattern": "%" + re.sub("[!%_]", r"!\g<0>", name) + "%"}


def _sums(row: Row[Any]) -> list[int]:
    return [int(number or 0) for number in row]


def _host(row: Row[Any]) -> Host:
    trust = decode_trust(row.trust)
    return Host(
        host=row.name,
        requests=row.requests,
        conditional=row.conditional,
        not_modified=row.not_modified,
        bytes_received=row.bytes_received,
        bytes_saved=row.saved,
        validators=trust.validators.label,
        feed=trust.feed.label,
        signal=trust.signal,
        reason=trust.validators.reason(row.conditional, row.not_modified),
        audits=trust.validators.audits,
        audited_at=maybe_datetime(trust.validators.last_audit_at or None),
        suspicion=trust.validators.grounds_for_suspicion,
    )
