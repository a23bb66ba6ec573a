"""Stored bodies as text to read: decoded, broken into short lines, and of bounded size."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom

from scrapy_history.errors import HistoryError
from scrapy_history.history import History
from scrapy_history.store.bodies import BodyUnavailable
from scrapy_history.store.queries.captures import Capture
from scrapy_history.web.viewer_queries import ViewerQueries

MAX_BYTES = 8_000_000
MAX_LINES = 20_000
_LONG_LINE = 240
# Where minified markup, JSON and scripts can be broken. It depends on the text alone, not on the position
# in the line, so that an insertion doesn't move every later break.
_JOINT = re.compile(r'>(?=\s*<[^/])|,(?=\\?")|[;}](?=[A-Za-z.#@])')
_BINARY = re.compile("[\x00-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class Source:
    """`state` is "verified", "binary", "large", "none", or why the store can't give the body."""

    state: str
    note: str = ""
    text: str | None = None
    encoding: str | None = None

    @property
    def downloadable(self) -> bool:
        return self.state in ("verified", "binary", "large")


@dataclass
class Lines:
    """Several may share a number, where a long line was broken. `end` is the offset of the next."""

    texts: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    end: int | None = None


def read_source(history: History, capture: Capture) -> Source:
    if capture.sha256 is None:
        return Source("none", "No body was kept: this came from an import, from start(), or from no answer.")
    if (capture.size or 0) > MAX_BYTES and ViewerQueries(history).body_state(capture.sha256) == "stored":
        return Source("large", "This body is too large to show here. Its hash is checked as you download it.")
    try:
        body = history.raw(capture.sha256)
    except BodyUnavailable as error:
        return Source(error.reason, str(error).replace(f" {capture.sha256}", ""))
    except HistoryError as error:
        return Source("unreadable", str(error))
    text, encoding = decode(body, next(iter(capture.headers.get("content-type", ())), None))
    head = text[:2000]
    if len(_BINARY.findall(head)) > len(head) / 50 or body.startswith(b"%PDF-"):
        return Source("binary", "This body matches its hash. It is not text, so download it to look at it.")
    return Source("verified", text=text, encoding=encoding)


def decode(body: bytes, content_type: str | None) -> tuple[str, str]:
    """In Scrapy's order: a byte order mark, the header, the page's own word, then a guess."""
    marked, mark = read_bom(body)
    declared = marked or http_content_type_encoding(content_type) or html_body_declared_encoding(body)
    try:
        if declared and codecs.lookup(declared).name not in ("punycode", "idna"):
            return body[len(mark or b"") :].decode(declared, "replace"), declared
    except (LookupError, ValueError):
        pass  # a page may name a codec that isn't for text
    try:
        return body.decode(), "utf-8"
    except UnicodeDecodeError:
        return body.decode("cp1252", "replace"), "cp1252"


def lines_of(text: str, start: int, most: int) -> Lines:
    lines, number = Lines(), text.count("\n", 0, start) + 1
    for end in islice(_breaks(text, start), most):
        line = text[start:end]
        lines.texts.append(line.rstrip("\r\n"))
        lines.numbers.append(number)
        number, start = number + line.endswith("\n"), end
    lines.end = start if start < len(text) else None
    return lines


def _breaks(text: str, start: int) -> Iterator[int]:
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if end - start > _LONG_LINE:
            yield from (joint.end() for joint in _JOINT.finditer(text, start, end))
        yield end
        start = end
