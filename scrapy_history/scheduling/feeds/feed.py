"""What every reader gives, and the checks on addresses and dates that they share."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple
from urllib.parse import urljoin, urlsplit

from scrapy_history.errors import InputError
from scrapy_history.rules.times import to_micros
from scrapy_history.rules.values.dates import read_datetime

Kind = Literal[
    "urlset", "sitemapindex", "text", "rss", "atom", "jsonfeed", "wordpress", "shopify", "robots", "unknown"
]

_PLAIN_URL = re.compile(r"https?://[A-Za-z0-9.-]+(?::\d{1,4})?(?:/[!-~]*)?")
_NOT_IN_URL = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffd]")
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")


class Entry(NamedTuple):
    url: str
    lastmod: int | None


@dataclass(frozen=True, slots=True)
class Feed:
    kind: Kind
    entries: tuple[Entry, ...] = ()
    sitemaps: tuple[Entry, ...] = ()  # of an index or robots.txt
    next_page: str | None = None
    warnings: tuple[str, ...] = ()
    complete: bool = True  # False where reading stopped early


def read_lastmod(value: object) -> int | None:
    """A date object, or text with one reading. Without a zone it is taken as UTC."""
    if isinstance(value, datetime):
        return to_micros(value)
    if not isinstance(value, str | date):
        return None
    text = str(value).strip()
    if short := _YEAR_OR_MONTH.fullmatch(text):
        text = f"{short[1]}-{short[2] or '01'}-01"
    try:
        return to_micros(datetime.fromisoformat(text))
    except ValueError:
        moment = read_datetime(text)
    return None if moment is None else to_micros(moment)


def page_url(text: object, base: str) -> str | None:
    """An absolute http or https address, spelled as the feed spells it."""
    if not isinstance(text, str) or not 0 < len(text := text.strip()) <= MAX_URL_LENGTH:
        return None
    if _PLAIN_URL.fullmatch(text):
        return text
    if _NOT_IN_URL.search(text):
        return None
    try:
        url = urljoin(base, text)
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return None
    except ValueError:
        return None
    if " " in parts.netloc or len(url) > MAX_URL_LENGTH:
        return None
    return parts.scheme + url[len(parts.scheme) :]


def is_absolute(text: object) -> bool:
    return isinstance(text, str) and text.lstrip()[:8].lower().startswith(("http://", "https://"))


class Collector:
    """Gathers one file's entries. Faults of one kind make one warning, however many there are."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.kind: Kind = "unknown"
        self.next_page: str | None = None
        self.complete = True
        self._warnings: list[str] = []
        self.restart()

    def restart(self) -> None:
        self._entries: dict[str, int | None] = {}
        self._offered = 0
        self._faults: dict[str, tuple[int, str]] = {}

    def add(self, link: object, when: object = None, base: str | None = None) -> None:
        self._offered += 1
        if self._offered > MAX_ENTRIES:
            raise InputError(f"It has over {MAX_ENTRIES:,} entries, and the rest were not read.")
        if (url := page_url(link, self.url if base is None else base)) is None:
            self._fault("Entries left out for want of a web address", link)
            return
        lastmod = None
        if isinstance(when, str):
            when = when.strip()
        if when and (lastmod := read_lastmod(when)) is None:
            self._fault("Entries kept without their unreadable date", when)
        known = self._entries.get(url)
        if known is None or (lastmod is not None and lastmod > known):
            self._entries[url] = lastmod

    def _fault(self, what: str, value: object) -> None:
        count, first = self._faults.get(what) or (
            0,
            repr(value[:80]) if isinstance(value, str) else "no text",
        )
        self._faults[what] = count + 1, first

    def warn(self, warning: str) -> None:
        self._warnings.append(warning)

    def cut_short(self, warning: str) -> None:
        self.complete = False
        self.warn(warning)

    def feed(self) -> Feed:
        found = tuple(map(Entry._make, self._entries.items()))
        entries, sitemaps = ((), found) if self.kind in ("sitemapindex", "robots") else (found, ())
        faults = [f"{what}: {count:,} (the first: {first})." for what, (count, first) in self._faults.items()]
        return Feed(self.kind, entries, sitemaps, self.next_page, (*self._warnings, *faults), self.complete)


MAX_SIZE = 64 * 2**20  # after decompression
MAX_ENTRIES = 100_000
MAX_NODES = 3_000_000  # XML elements or JSON values
MAX_NESTING = 100
MAX_URL_LENGTH = 8192
MAX_ROBOTS_SIZE = 2**20  # RFC 9309 asks for at least 500 KiB
MAX_INDEX_DEPTH = 5
MAX_PAGES = 2000  # of one paged feed
MAX_FILES = 100_000  # in one run
