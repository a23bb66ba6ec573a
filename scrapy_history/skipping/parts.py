"""The cleaned text of the part of a page that a callback depends on."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from lxml import etree
from parsel import Selector
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse
from w3lib.url import safe_url_string

from scrapy_history.errors import UsageError
from scrapy_history.store.interning import digest

_HIDDEN = ("script", "style", "template", "noscript")
# A line for each piece of text. XPath takes longer to leave out what is hidden than lxml takes to parse.
_VISIBLE = etree.XSLT(
    etree.XML(f"""
    <stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">
      <output method="text" encoding="utf-8"/>
      <template match="{"|".join(_HIDDEN)}"/>
      <template match="text()"><value-of select="normalize-space()"/><text>&#10;</text></template>
    </stylesheet>""")
)
_LINKS = "//@href | //@src | //@action"


@dataclass(frozen=True)
class Part:
    css: str | None = None
    xpath: str | None = None

    def __post_init__(self) -> None:
        if self.css is not None and self.xpath is not None:
            raise UsageError("skip_unchanged takes css= or xpath=, not both.")
        try:
            self._select(Selector(text="<p></p>"))
        except Exception as error:
            # Prefixes are bound only on the page.
            if "namespace prefix" not in str(error):
                chosen = self.xpath if self.css is None else self.css
                raise UsageError(f"skip_unchanged can't use the selector {chosen!r}: {error}") from None

    def _select(self, page: Selector) -> list[Selector]:
        if self.css is not None:
            return page.css(self.css)
        return [page] if self.xpath is None else page.xpath(self.xpath)

    def digest(self, response: Response) -> bytes | None:
        """None where the part is empty, which never counts as unchanged."""
        if not isinstance(response, HtmlResponse | XmlResponse):
            whole = self.css is None and self.xpath is None and response.body.strip()
            return digest(response.body.decode("latin-1")) if whole else None
        with suppress(ValueError, etree.Error):
            texts = [_clean(_pieces(each)) for each in self._select(response.selector)]
            return digest(repr(texts)) if any(texts) else None
        return None


def _pieces(selected: Selector) -> list[str]:
    root = selected.root
    if not etree.iselement(root):
        return [selected.get()]
    # A script that was asked for, such as JSON-LD, counts.
    return list(root.itertext()) if root.tag in _HIDDEN else str(_VISIBLE(root)).split("\n")


def _clean(pieces: list[str]) -> str:
    lines = filter(None, (" ".join(piece.split()) for piece in pieces if piece))
    return unicodedata.normalize("NFC", "\n".join(lines))


def with_links(part: bytes, response: Response, urls: Iterable[str]) -> bytes:
    """Text says nothing of where a page leads. Empty where its links don't account for `urls` either."""
    if not isinstance(response, TextResponse) or response.selector.type not in ("html", "xml"):
        return b""
    links = response.xpath(_LINKS).getall()
    targets = set()
    for link in links:
        with suppress(ValueError):
            targets.add(safe_url_string(response.urljoin(link.strip()), response.encoding))
    return digest(repr((part, links))) if targets.issuperset(urls) else b""
