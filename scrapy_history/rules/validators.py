"""HTTP revalidation as plain decisions (RFC 9110 and 9111). Header names are in lower case."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from scrapy_history.rules.urls import redact_url

Headers = Mapping[bytes, Sequence[bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
# These describe a 304 itself, not the body that it confirms.
_OF_THE_MESSAGE = {b"content-length", b"content-encoding", b"content-type", b"content-range", *_HOP_BY_HOP}
# Secrets, and what differs in every answer and would be stale when replayed.
_NOT_KEPT = re.compile(
    rb"cookie|auth|token|secret|session|csrf|xsrf|api-?key|password|signature|nonce|^proxy-|security-policy"
    rb"|^(date|age|expires|via|nel|report-to|server-timing|x-varnish)$"
    rb"|request-?id|trace|ray$|cache|timer$|runtime|-time$|ratelimit|rate-limit|^x-amz-cf|^x-served-by|-id$"
)
# Of those, the ones that a spider takes along to its next request.
_PASSED_ON = re.compile(
    rb"^set-cookie$|token|session|csrf|xsrf|authorization|(?:next|scroll|cursor|page|min|max|last|search)-id$",
    re.MULTILINE,
)
_WITH_ADDRESSES = (b"link", b"location", b"content-location", b"refresh")
_ADDRESS = re.compile(r"[^\s<>]+")
_NEVER = "*"
_CODING_SUFFIX = re.compile(rb'-(?:gzip|br|zstd|deflate)("?)$')


class Validators(NamedTuple):
    """`vary` is the header names that select the representation, and a hash of what was sent in them."""

    etag: bytes | None = None
    last_modified: bytes | None = None
    vary: str | None = None

    def conditions(self, sent: Callable[[bytes], Sequence[bytes]]) -> dict[bytes, bytes]:
        if not self.matches(sent):
            return {}
        found = {}
        if self.etag:
            # Apache tags a compressed body "x-gzip" but compares with "x".
            plain = _CODING_SUFFIX.sub(rb"\1", self.etag)
            found[b"If-None-Match"] = self.etag if plain == self.etag else self.etag + b", " + plain
        if self.last_modified:
            found[b"If-Modified-Since"] = self.last_modified
        return found

    def matches(self, sent: Callable[[bytes], Sequence[bytes]]) -> bool:
        if self.vary is None:
            return True
        return self.vary != _NEVER and self.vary == _vary(
            self.vary.rpartition(" ")[0].encode("latin-1"), sent
        )

    def confirmed_by(self, headers: Headers) -> "Validators | None":
        """Updated from a 304, or None if that speaks of some other body."""
        etag = _first(headers, b"etag")
        if etag and self.etag and _core(etag) != _core(self.etag):
            return None
        # The spelling of the 200 is kept: it is the one that goes with the compressed body.
        return self._replace(
            etag=self.etag or etag, last_modified=_last_modified(headers) or self.last_modified
        )


def validators_of(headers: Headers, sent: Callable[[bytes], Sequence[bytes]]) -> Validators:
    names = b",".join(headers.get(b"vary", ())).lower().replace(b" ", b"")
    vary = _NEVER if b"*" in names else _vary(names, sent) if names else None
    return Validators(_first(headers, b"etag"), _last_modified(headers), vary)


def _vary(names: bytes, sent: Callable[[bytes], Sequence[bytes]]) -> str:
    values = repr([list(sent(name)) for name in names.split(b",")])
    return f"{names.decode('latin-1').replace(chr(0), '')} {sha256(values.encode()).hexdigest()[:16]}"


def _first(headers: Headers, name: bytes) -> bytes | None:
    values = headers.get(name)
    return values[0] or None if values else None


def _core(etag: bytes) -> bytes:
    return _CODING_SUFFIX.sub(rb"\1", etag).removeprefix(b"W/").strip(b'"')


@lru_cache(maxsize=64)
def _http_date(text: bytes) -> datetime:
    return parsedate_to_datetime(text.decode("latin-1"))


def _last_modified(headers: Headers) -> bytes | None:
    """A page modified in the second in which it was sent may change again under the same date."""
    modified, date = _first(headers, b"last-modified"), _first(headers, b"date")
    if modified is None or date is None:
        return modified
    try:
        age = _http_date(date) - _http_date(modified)
    except (ValueError, TypeError, OverflowError):
        return None
    return modified if age.total_seconds() >= 1 else None


def hands_on_state(headers: Headers) -> bool:
    """Whether later requests may need a header that isn't kept, and that a 304 needn't repeat."""
    return _PASSED_ON.search(b"\n".join(headers)) is not None


def has_secret_address(headers: Headers) -> bool:
    values = ((name, value) for name in _WITH_ADDRESSES for value in headers.get(name, ()))
    return any(_kept_value(name, value) != value.decode("latin-1") for name, value in values)


def _kept_value(name: bytes, value: bytes) -> str:
    text = value.decode("latin-1")
    return _ADDRESS.sub(lambda found: redact_url(found[0]), text) if name in _WITH_ADDRESSES else text


def keep_headers(headers: Headers) -> str:
    kept = {
        name.decode("latin-1"): [_kept_value(name, value) for value in values]
        for name, values in sorted(headers.items())
        if name not in _HOP_BY_HOP and not _NOT_KEPT.search(name)
    }
    return json.dumps(kept, separators=(",", ":"))


def replay_headers(kept: str, fresh: Headers | None = None) -> dict[bytes, Sequence[bytes]]:
    headers: dict[bytes, Sequence[bytes]] = {
        name.encode("latin-1"): [value.encode("latin-1") for value in values]
        for name, values in json.loads(kept).items()
    }
    headers.update((name, values) for name, values in (fresh or {}).items() if name not in _OF_THE_MESSAGE)
    return headers
