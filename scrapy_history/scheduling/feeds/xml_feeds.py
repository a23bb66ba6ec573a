"""XML sitemaps and indexes, RSS and Atom, read as a stream: no tree is built."""

import codecs
import re
from collections.abc import Mapping
from html.entities import html5

from lxml import etree

from scrapy_history.errors import InputError
from scrapy_history.scheduling.feeds.feed import (
    MAX_ENTRIES,
    MAX_NESTING,
    MAX_NODES,
    MAX_URL_LENGTH,
    Collector,
    Kind,
    is_absolute,
    page_url,
)

_ROOT = re.compile(
    rb"(?:\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*+(?:\[.*?\]\s*+)?>)*+<(?:[\w.-]++:)?([\w.-]++)",
    re.DOTALL | re.IGNORECASE,
)
_KINDS: dict[bytes, Kind] = {
    b"urlset": "urlset",
    b"sitemapindex": "sitemapindex",
    b"rss": "rss",
    b"rdf": "rss",
    b"feed": "atom",
}
_ENTRY = {"urlset": "url", "sitemapindex": "sitemap", "rss": "item", "atom": "entry"}
_DATES = ("lastmod", "updated", "modified", "pubdate", "published", "date", "issued")  # best first
_FIELDS = frozenset(("loc", "link", "guid", *_DATES))
# Sites get the namespace of the core elements wrong in every way, so only extensions are told by theirs.
_EXTENSION = re.compile(r"sitemap-(?:image|video|news)|/mrss|itunes|/xhtml")
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"
_SLIP = re.compile(
    rb"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)(\w{1,32};)?", re.DOTALL
)
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n"))
_OTHER_ENCODING = re.compile(rb"<\?xml[^>]{1,80}encoding\s*=\s*.(?!utf-?8)\w", re.IGNORECASE)
_CHUNK = 2**16


def xml_kind(head: bytes) -> Kind | None:
    root = _ROOT.match(head)
    return _KINDS.get(root[1].lower()) if root else None


def read_xml(body: bytes, found: Collector) -> None:
    root = _ROOT.match(body, 0, _CHUNK)
    if root is None or (kind := _KINDS.get(root[1].lower())) is None:
        is_html = re.search(rb"(?i)<(?:!doctype html|html|body)", body[:_CHUNK])
        raise InputError(f"It is {'an HTML page, ' if is_html else ''}not a sitemap or a feed.")
    if b"<!ENTITY" in root[0]:
        raise InputError("It declares XML entities, which no sitemap or feed needs, and was not read.")
    found.kind = kind
    if (error := _parse(body, found)) is None:
        return
    # libxml2's own recovery drops parts of addresses.
    mended = _SLIP.sub(_mend, _legible(body), count=2 * MAX_ENTRIES)
    if mended != body:
        found.restart()
        if (later_error := _parse(mended, found)) is None:
            found.warn(f"Its XML has stray characters, and was read in spite of them: {error}.")
            return
        error = later_error
    raise InputError(f"Its XML is broken or cut off; the whole entries before that were kept: {error}.")


def _legible(body: bytes) -> bytes:
    """Without control characters or bad UTF-8. An address with a replaced byte is refused later."""
    body = body.translate(None, _CONTROLS)
    if body.isascii() or _OTHER_ENCODING.match(body):
        return body
    chunks = (body[start : start + _CHUNK] for start in range(0, len(body), _CHUNK))
    return b"".join(text.encode() for text in codecs.iterdecode(chunks, "utf-8", "replace"))


def _mend(slip: re.Match[bytes]) -> bytes:
    if not slip[0].startswith(b"&"):
        return slip[0]
    if named := html5.get((slip[1] or b"").decode()):
        return b"".join(b"&#%d;" % ord(character) for character in named)
    return b"&amp;" + slip[0][1:]


def _parse(body: bytes, found: Collector) -> str | None:
    """The syntax error, if there is one."""
    target = _Entries(found)
    parser = etree.XMLParser(target=target, resolve_entities="internal", no_network=True, load_dtd=False)
    try:
        for start in range(0, len(body), _CHUNK):
            parser.feed(body[start : start + _CHUNK])
        parser.close()
    except etree.XMLSyntaxError as error:
        target.finish_entry()
        return " ".join(str(error.msg).split())[:200]
    return None


class _Entries:
    """An lxml parser target. Only an entry's own children count, not those of its image or source."""

    def __init__(self, found: Collector) -> None:
        self._found = found
        self._entry_name = _ENTRY[found.kind]
        self._is_sitemap = found.kind in ("urlset", "sitemapindex")
        self._bases = [found.url]  # one for each open element, after the file's own
        self._nodes = 0
        self._entry_depth = 0
        self._field: str | None = None
        self._text = ""
        self._values: dict[str, str] = {}
        self._links: list[tuple[str, str]] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        base = self._bases[-1]
        if attributes and _XML_BASE in attributes:
            base = page_url(attributes[_XML_BASE], base) or base
        self._bases.append(base)
        self._nodes += 1
        depth = len(self._bases) - 1
        if depth > MAX_NESTING or self._nodes > MAX_NODES:
            raise InputError(
                f"It has over {MAX_NODES:,} elements or {MAX_NESTING} levels, and the rest was not read."
            )
        namespace, _, name = tag.lower().rpartition("}")
        if not self._entry_depth:
            if name == self._entry_name and depth <= 3:
                self._entry_depth, self._field, self._text = depth, "bare", ""
        elif depth == self._entry_depth + 1:
            self._field, self._text = None, ""
            if name in _FIELDS and not _EXTENSION.search(namespace):
                self._open_field(name, attributes)

    def _open_field(self, name: str, attributes: Mapping[str, str]) -> None:
        if name == "link" and "href" in attributes:
            if not self._is_sitemap and not self._links and attributes.get("rel", "alternate") == "alternate":
                self._links.append((attributes["href"], self._bases[-1]))
        elif name != "guid" or attributes.get("isPermaLink", "").lower() != "false":
            self._field = name

    def data(self, text: str) -> None:
        if self._field and len(self._text) <= 2 * MAX_URL_LENGTH:
            self._text = (self._text + text).lstrip()

    def end(self, tag: str) -> None:
        base = self._bases.pop()
        depth = len(self._bases)
        if self._field and depth <= self._entry_depth + 1:
            if text := self._text.strip():
                self._close_field(self._field, text, base)
            self._field = None
        if depth == self._entry_depth:
            self.finish_entry(whole=True)

    def _close_field(self, name: str, text: str, base: str) -> None:
        if name == "loc" and self._is_sitemap and len(self._links) < 10:
            self._links.append((text, base))
        elif name == "link" and not self._is_sitemap:
            self._links = [(text, base)]
        else:
            self._values.setdefault(name, text)

    def finish_entry(self, *, whole: bool = False) -> None:
        links, values = self._links, self._values
        self._links, self._values, self._entry_depth = [], {}, 0
        when = next((values[name] for name in _DATES if name in values), None)
        fallback = values.get("bare" if self._is_sitemap else "guid")
        for link, base in links:
            # The best date of an entry that is cut off may be the one that was lost.
            self._found.add(link, when if whole else values.get("lastmod"), base)
        if whole and not links:
            if is_absolute(fallback):
                self._found.add(fallback, when)
            elif self._is_sitemap:
                self._found.add(None)

    def close(self) -> None:
        """lxml requires it of a target."""
