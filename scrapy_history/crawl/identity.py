"""What makes two requests the same page, and what a request hands to its callback."""

from typing import Any

from scrapy import Request, Spider
from scrapy.settings import BaseSettings
from w3lib.url import canonicalize_url

from scrapy_history.rules.codec import input_hash
from scrapy_history.rules.urls import host_of, redact_url
from scrapy_history.store.interning import Page, digest

# Meta keys that steer the download and tell the callback nothing about the item.
_NOT_INPUT = frozenset(
    """allow_offsite bindaddress cache_timestamp cached_response cookiejar depth depth_reset is_secure
    is_start_request link_text max_retry_times priority_adjust proxy referrer_policy retry_times rule
    verbatim_url splash""".split()  # noqa: SIM905
)
_NOT_INPUT_PREFIXES = (
    *("_auth_", "_callback", "_depth", "_dont_", "_history", "_scheme_", "_splash", "_rotating", "_zyte"),
    *("autothrottle_", "dont_", "download_", "ftp_", "handle_httpstatus_", "history_", "http_", "redirect_"),
    *("playwright", "zyte_"),
)


class Identities:
    """Scrapy's fingerprint won't do: it ignores cookies and headers, and other add-ons replace it."""

    def __init__(self, spider: Spider, settings: BaseSettings) -> None:
        self._spider = spider.name
        self._jar_sends_cookies = settings.getbool("COOKIES_ENABLED")
        defaults = {str(k).lower(): v for k, v in settings.getdict("DEFAULT_REQUEST_HEADERS").items()}
        language = defaults.get("accept-language")
        self._language = language.encode() if isinstance(language, str) else language

    def speaker(self, request: Request) -> tuple[Any, Any]:
        """The headers that count, which middlewares may still change."""
        headers = request.headers
        return headers.get(b"Accept-Language") or self._language, headers.get(b"Authorization")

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
            *(request.headers.get(b"Cookie") if own_header else None, *self.speaker(request), via),
        )
        shown = f"{url.partition(':')[0]}://{host_of(url)}/" if meta.get("dont_history") else redact_url(url)
        return Page(digest(repr(parts)), shown, request.method)

    def start_page(self, arguments: dict[str, Any]) -> Page:
        """Stands for `start()` as the source of the items that it yields itself."""
        return Page(digest(f"start {self._spider} {input_hash(arguments)}"), "start()")


def _canonical(url: str) -> str:
    """Only a query can be spelled in several ways that matter; the fragment tells rendered pages apart."""
    if "?" not in url:
        return url
    try:
        return canonicalize_url(url, keep_fragments=True)
    except ValueError:
        return url


def callback_input(request: Request) -> int | None:
    data = {
        name: value
        for name, value in request.meta.items()
        if name not in _NOT_INPUT and not str(name).startswith(_NOT_INPUT_PREFIXES)
    }
    return input_hash({"meta": data, "cb_kwargs": request.cb_kwargs}) if data or request.cb_kwargs else 0
