"""Tells a feed's format from its bytes, since servers' content types and file names are unreliable."""

import codecs
import gzip
import io
import re
import zlib
from contextlib import suppress

from scrapy_history.errors import InputError
from scrapy_history.scheduling.feeds.feed import MAX_SIZE, Collector, Feed
from scrapy_history.scheduling.feeds.json_feeds import json_kind, read_json
from scrapy_history.scheduling.feeds.text_feeds import read_text
from scrapy_history.scheduling.feeds.xml_feeds import read_xml, xml_kind

_HEAD = 4096
_GZIP = b"\x1f\x8b"
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PADDING = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")
_URL_LINE = re.compile(rb"https?://\S+[ \t]*(?:[\r\n]|\Z)", re.IGNORECASE)
_TOO_BIG = f"It is over {MAX_SIZE // 2**20} MiB when unpacked, and was not read."


def looks_like_feed(head: bytes, url: str, content_type: str = "") -> bool:
    """Looks at 4 KiB at most, so `head` may as well be the whole body."""
    head = head[:_HEAD]
    for _ in range(2):
        if head.startswith(_GZIP):
            with suppress(zlib.error):
                head = zlib.decompressobj(wbits=31).decompress(head, _HEAD)
    if head.startswith(_UTF_16):
        head = head.decode("utf-16", "ignore").encode()
    head = _unpadded(head)
    if head.startswith(b"<"):
        return xml_kind(head) is not None
    if head.startswith((b"{", b"[")):
        return json_kind(head, url) is not None
    if url.endswith("/robots.txt"):
        return True
    return "html" not in content_type.lower() and _URL_LINE.match(head) is not None


def read_feed(body: bytes, url: str, *, total_pages: int | None = None) -> Feed:
    """Bad input never raises: it gives warnings, and the entries that were whole.

    `total_pages` is WordPress's X-WP-TotalPages header, which saves asking for a page past the last.
    """
    found = Collector(url)
    try:
        body = _unpadded(_unpacked(body, found))
        if body.startswith(b"<"):
            read_xml(body, found)
        elif body.startswith((b"{", b"[")):
            read_json(body, found, total_pages)
        else:
            read_text(body, found)
    except InputError as error:
        found.cut_short(str(error))
    return found.feed()


def _unpadded(body: bytes) -> bytes:
    padding = _PADDING.match(body)
    return body[padding.end() :] if padding else body


def _unpacked(body: bytes, found: Collector) -> bytes:
    # Twice, for servers that compress a .gz file again.
    for _ in range(2):
        if body.startswith(_GZIP) and len(body) <= MAX_SIZE:
            body = _gunzip(body, found)
    if len(body) > MAX_SIZE:
        raise InputError(_TOO_BIG)
    if body.startswith(_UTF_16):
        text = body.decode("utf-16", "replace").lstrip()
        # The declaration would name an encoding that the bytes no longer have.
        return (text.partition("?>")[2] if text.startswith("<?xml") else text).encode()
    return body


def _gunzip(body: bytes, found: Collector) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            while chunk := file.read1(2**16):
                unpacked.write(chunk)
                if unpacked.tell() > MAX_SIZE:
                    raise InputError(_TOO_BIG)
    except (OSError, EOFError, zlib.error):
        found.cut_short("Its gzip data is damaged or cut off; what came before was read.")
    return unpacked.getvalue()
