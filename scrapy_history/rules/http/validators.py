"""HTTP revalidation as plain decisions (RFC 9110 and 9111). Header names are in lower case."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from scrapy_history.rules.http.secrets import SHAPE, is_secret_in_answer, kind_in_address
from scrapy_history.rules.http.urls import redact_text

Headers = Mapping[bytes, Sequence[bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
# These describe a 304 itself, not the body that it confirms.
_OF_THE_MESSAGE = {b"content-length", b"content-encoding", b"content-type", b"content-range", *_HOP_BY_HOP}
# What differs in every answer, and would be stale when replayed.
_FLEETING = re.compile(
    rb"^(?:date|age|expires|via|nel|report-to|reporting-endpoints|expect-ct|server-timing|x-varnish|x-served-by)$"
    rb"|-ray$|^proxy-|^x-amz-(?:cf|id)|nonce|security-policy|cache|trace|rate-?limit|timer$|runtime"
    rb"|(?:req|request|correlation|transaction|trans|tx|span|ray|trip|debug|activity|execution|vercel)-?id$"
    rb"|(?:response|request|process|processing|service|render|execution|elapsed|generation|server)-time$"
)
# Besides secrets, what a spider takes along to its next request, and what may expire.
_PASSED_ON = re.compile(rb"token|session|(?:next|scroll|cursor|page|min|max|last|search)-id$")
_NEVER = "*"
_CODING_SUFFIX = re.compile(rb'-(?:gzip|br|zstd|deflate)("?)$')
# Builds that must be repeatable date all files 1970, 1980 or 1985. No page is older than the web.
_FIRST_PAGE = datetime(1991, 1, 1, tzinfo=UTC).timestamp()
_ETAG_PARTS = re.compile(rb"[0-9a-zA-Z]+")


class Validators(NamedTuple):
    """`vary` is the header names that select the representation, and a hash of what was sent in them."""

    etag: bytes | None = None
    last_modified: bytes | None = None
    vary: str | None = None

    def conditions(self, sent: Callable[[bytes], Sequence[bytes]]) -> dict[bytes, bytes]:
        if not self.matches(sent):
            return {}
        found = {}
        etag, last_modified, _ = self.usable()
        if etag:
            # Apache tags a compressed body "x-gzip" but compares with "x".
            plain = _CODING_SUFFIX.sub(rb"\1", etag)
            found[b"If-None-Match"] = etag if plain == etag else etag + b", " + plain
        if last_modified:
            found[b"If-Modified-Since"] = last_modified
        return found

    def usable(self) -> "Validators":
        """Without a date that can't be the page's, and without an ETag that is made of that date.

        nginx, Apache and Express make theirs of a file's date and size, which leaves only the size.
        """
        if not self.last_modified or (spellings := _false_date(self.last_modified)) is None:
            return self
        dated = self.etag and not spellings.isdisjoint(_ETAG_PARTS.findall(self.etag))
        return Validators(None if dated else self.etag, None, self.vary)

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


@lru_cache(maxsize=1024)
def _false_date(text: bytes) -> frozenset[bytes] | None:
    """None for a date that may be true. Otherwise the ways in which an ETag would spell it."""
    try:
        moment = _http_date(text)
        seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, TypeError, OverflowError):
        return frozenset()
    if seconds >= _FIRST_PAGE:
        return None
    counts = [abs(seconds) * 1000**power for power in range(4)]
    return frozenset(spelling % count for spelling in (b"%d", b"%x", b"%X") for count in counts)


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
    """Whether later requests may need a header that isn't kept or expires, and a 304 needn't repeat."""
    return any(_is_state(name, value) for name, values in headers.items() for value in values)


@lru_cache(maxsize=1024)
def _is_state(name: bytes, value: bytes) -> bool:
    """Not what is only left out in doubt, as X-OAuth-Scopes is: that would cost a site all its 304s."""
    text = value.decode("latin-1")
    return bool(_PASSED_ON.search(name) or kind_in_address(name.decode("latin-1"), text) or SHAPE.match(text))


def has_secret_address(headers: Headers) -> bool:
    """Whether a header is kept, but not as it came."""
    return any(
        _redacted(value) != value.decode("latin-1") for _, values in _kept(headers) for value in values
    )


@lru_cache(maxsize=1024)
def _redacted(value: bytes) -> str:
    return redact_text(value.decode("latin-1"))


def _kept(headers: Headers) -> Iterator[tuple[bytes, Sequence[bytes]]]:
    for name, values in sorted(headers.items()):
        if all(_is_kept(name, value) for value in values):
            yield name, values


@lru_cache(maxsize=1024)
def _is_kept(name: bytes, value: bytes) -> bool:
    return not (_is_fleeting(name) or is_secret_in_answer(name.decode("latin-1"), value.decode("latin-1")))


@lru_cache(maxsize=1024)
def _is_fleeting(name: bytes) -> bool:
    return name in _HOP_BY_HOP or _FLEETING.search(name) is not None


def secret_names(headers: Headers) -> frozenset[bytes]:
    """Of the headers that are left out though the next answer may have the same."""
    return frozenset(
        name
        for name, values in headers.items()
        if not _is_fleeting(name) and not all(_is_kept(name, value) for value in values)
    )


def may_be_left_out(name: bytes) -> bool:
    """As it would be with a random value."""
    return not _is_kept(name, b"0f3a9c7e51b2d846")


def keep_headers(headers: Headers) -> str:
    kept = {name.decode("latin-1"): list(map(_redacted, values)) for name, values in _kept(headers)}
    return json.dumps(kept, separators=(",", ":"))


def replay_headers(kept: str, fresh: Headers | None = None) -> dict[bytes, Sequence[bytes]]:
    headers: dict[bytes, Sequence[bytes]] = {
        name.encode("latin-1"): [value.encode("latin-1") for value in values]
        for name, values in json.loads(kept).items()
    }
    headers.update((name, values) for name, values in (fresh or {}).items() if name not in _OF_THE_MESSAGE)
    return headers
