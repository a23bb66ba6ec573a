"""A stored body, by its hash or by a URL and a time."""

import re

from sqlalchemy import select, text

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.http.url_keys import blanked
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.rules.times import LATEST, When, parse_time
from scrapy_history.rules.values.codec import storable
from scrapy_history.store import tables as t
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.store import Store

_HASH = re.compile("[0-9a-fA-F]{8,64}")


def raw_body(store: Store, target: str, at: When | None) -> bytes:
    if "://" in target:
        return store.bodies.get(_body_of(store, storable(target), at))
    if not _HASH.fullmatch(target):
        raise UsageError(f"{target!r} is neither a URL nor a SHA-256. Give 8 to 64 of its hex digits.")
    if at is not None:
        raise UsageError("--at goes with a URL: a hash names one body for all time. Leave it out.")
    return store.bodies.get(_whole_hash(store, target))


def _body_of(store: Store, url: str, at: When | None) -> bytes:
    if found := _last_body(store, url, LATEST if at is None else parse_time(at, "--at")):
        return found
    when = "" if at is None else f" by {at}"
    raise NotFoundError(
        f"No run had fetched {redact_url(url)}{when}. `log` shows the address of each version."
    )


def _last_body(store: Store, url: str, at: int) -> bytes | None:
    """The hash of the last body that the URL gave by then.

    Several pages may share its `url_hash`, so its own spelling comes first: format 1's, or today's. The
    first may hold a secret, and is compared here so that no database logs it.
    """
    sql = text(
        "SELECT b.sha256 FROM pages p JOIN page_bodies h ON h.page = p.id JOIN bodies b ON b.id = h.body "
        "WHERE p.address = :url_hash AND h.since <= :at "
        "ORDER BY p.method = 'GET' DESC, p.url = :url DESC, h.since DESC, p.id LIMIT 1"
    )
    url_hash = url_hash_of(url)
    with store.db.read() as tx:
        stored = tx.scalars(select(t.pages.c.url).where(t.pages.c.url_hash == url_hash)).all()
        spelling = blanked(url) if blanked(url) in stored else redact_url(url)
        found: bytes | None = tx.scalar(sql, {"url_hash": url_hash, "at": at, "url": spelling})
    return found


def _whole_hash(store: Store, digits: str) -> bytes:
    found = [bytes.fromhex(digits)] if len(digits) == 64 else _hashes_starting(store, digits)
    if not found:
        raise NotFoundError(f"No body's hash starts with {digits}. `log` shows the hash of each version.")
    if len(found) > 1:
        raise UsageError(f"Several bodies' hashes start with {digits}. Give more digits.")
    return found[0]


def _hashes_starting(store: Store, prefix: str) -> list[bytes]:
    """Two at most: enough to tell that it is ambiguous."""
    low, high = (bytes.fromhex(prefix.ljust(64, digit)) for digit in "0f")
    sha256 = t.bodies.c.sha256
    with store.db.read() as tx:
        return list(tx.scalars(select(sha256).where(sha256.between(low, high)).limit(2)))
