"""What makes two requests the same page."""

from typing import Any

from scrapy import Request, Spider
from scrapy.settings import BaseSettings
from w3lib.url import canonicalize_url

from scrapy_history.recording.renderers import zyte_defaults, zyte_parameters
from scrapy_history.rules.http.urls import host_of, redact_url
from scrapy_history.rules.values.codec import input_hash
from scrapy_history.store.inherited_addresses import Inherited
from scrapy_history.store.interning import Page, digest


class Identities:
    """Scrapy's fingerprint won't do: it ignores cookies and headers, and other add-ons replace it."""

    def __init__(self, spider: Spider, settings: BaseSettings, scope: str | None) -> None:
        self._scope = scope
        self.inherited = Inherited()
        self.zyte_defaults = zyte_defaults(settings)
        self._spider = spider.name
        self._jar_sends_cookies = settings.getbool("COOKIES_ENABLED")
        defaults = {str(k).lower(): v for k, v in settings.getdict("DEFAULT_REQUEST_HEADERS").items()}
        language = defaults.get("accept-language")
        self._language = language.encode() if isinstance(language, str) else language

    def identity_headers(self, request: Request) -> tuple[Any, ...]:
        """The headers that count and the place that it comes from, which middlewares may still change.

        Proxies rotate, so it is the job's scope that stands for a proxy's place.
        """
        sent = _header(request, b"Accept-Language") or self._language, _header(request, b"Authorization")
        place = zyte_parameters(request, self.zyte_defaults).get("geolocation")
        place = place or (request.meta.get("proxy") and self._scope)
        return (*sent, place) if place else sent

    def page(self, request: Request, via: bytes = b"") -> Page:
        """`via` is the page that redirected here, whose explicit cookies the request has lost."""
        meta, url = request.meta, request.url
        cookies: Any = request.cookies or None
        if isinstance(cookies, dict):
            cookies = sorted(map(repr, cookies.items()))
        # Otherwise that header is the jar's, with a new session each night.
        own_header = not self._jar_sends_cookies or meta.get("dont_merge_cookies")
        parts = (
            *(self._spider, request.method, _canonical(url), request.body, meta.get("cookiejar"), cookies),
            *(request.headers.get(b"Cookie") if own_header else None, *self.identity_headers(request), via),
        )
        if meta.get("dont_history"):
            shown = f"{url.partition(':')[0]}://{host_of(url)}/"
        else:
            shown = self.inherited.spelling(url) or redact_url(url)
        return Page(digest(repr(parts)), shown, request.method)

    def start_page(self, arguments: dict[str, Any]) -> Page:
        """Stands for `start()` as the source of the items that it yields itself."""
        return Page(digest(f"start {self._spider} {input_hash(arguments)}"), "start()")


def _header(request: Request, name: bytes) -> bytes | None:
    """`Headers.get` raises and catches an exception for one that is absent, as these mostly are."""
    return request.headers.get(name) if name in request.headers else None


def _canonical(url: str) -> str:
    """Only a query can be spelled in several ways that matter; the fragment tells rendered pages apart."""
    if "?" not in url:
        return url
    try:
        return canonicalize_url(url, keep_fragments=True)
    except ValueError:
        return url
