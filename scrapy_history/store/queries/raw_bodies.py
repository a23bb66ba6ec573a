"""A stored body, by its hash or by a URL and a time."""

import re

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.rules.times import LATEST, When, parse_time
from scrapy_history.rules.values.codec import storable
from scrapy_history.store.queries.body_lookup import body_at, hashes_starting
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
    if found := body_at(store, url, LATEST if at is None else parse_time(at, "--at")):
        return found
    when = "" if at is None else f" by {at}"
    raise NotFoundError(
        f"No run had fetched {redact_url(url)}{when}. `log` shows the address of each version."
    )


def _whole_hash(store: Store, digits: str) -> bytes:
    found = [bytes.fromhex(digits)] if len(digits) == 64 else hashes_starting(store, digits)
    if not found:
        raise NotFoundError(f"No body's hash starts with {digits}. `log` shows the hash of each version.")
    if len(found) > 1:
        raise UsageError(f"Several bodies' hashes start with {digits}. Give more digits.")
    return found[0]
