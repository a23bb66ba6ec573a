"""Making a response of a stored copy, as like the original as can be."""

import json
from collections.abc import Mapping
from typing import Any

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response, TextResponse
from scrapy.responsetypes import responsetypes

from scrapy_history.rules.known_page import KnownPage, hops
from scrapy_history.rules.urls import REDACTED, redact_url
from scrapy_history.rules.validators import replay_headers
from scrapy_history.store.pages import Copy

NOT_DUE = "history-not-due"
OWN_CONDITIONS = (
    *(b"If-None-Match", b"If-Modified-Since"),
    *(b"If-Match", b"If-Unmodified-Since", b"If-Range", b"Range"),
)
_RENDERERS = ("playwright", "splash", "zyte_api")
# What a browser can be told to do without handing the callback a result.
_ACTIONS = (
    "wait_",
    "click",
    "fill",
    "press",
    "check",
    "hover",
    "select_option",
    "type",
    "set_",
    "goto",
    "add_",
)
_ZYTE_BODY_ONLY = (
    "browserHtml",
    "httpRe",
    "customHttp",
    "requestHeaders",
    "geolocation",
    "javascript",
    "device",
)


def is_rendered(request: Request) -> bool:
    meta = request.meta
    return any(str(name).startswith(_RENDERERS) and meta[name] not in (False, None) for name in meta)


def needs_more_than_a_body(request: Request) -> bool:
    """A live browser page, a screenshot, a script's result, a range."""
    meta = request.meta
    if meta.get("playwright_include_page") or any(name in request.headers for name in OWN_CONDITIONS):
        return True
    if (splash := meta.get("splash")) and splash.get("endpoint") != "render.html":
        return True
    steps = meta.get("playwright_page_methods") or ()
    steps = steps.values() if isinstance(steps, Mapping) else steps
    if not all(str(getattr(step, "method", "")).startswith(_ACTIONS) for step in steps):
        return True
    asked = [
        name
        for key in ("zyte_api", "zyte_api_automap")
        if isinstance(meta.get(key), dict)
        for name in meta[key]
    ]
    return not all(str(name).startswith(_ZYTE_BODY_ONLY) for name in asked)


def landing_of(request: Request, response: Response) -> str | None:
    """What a renderer knows and the headers don't: where it ended up, and how it encoded the page."""
    rendered = is_rendered(request)
    if not rendered and response.url == request.url and "zyte-api" not in response.flags:
        return None
    url = None if response.url == request.url else redact_url(response.url)
    encoding = response.encoding if isinstance(response, TextResponse) else None
    return json.dumps([rendered, url, encoding, isinstance(response, HtmlResponse)])


def can_replay(page: KnownPage, request: Request) -> bool:
    if REDACTED in f"{page.redirects}{page.landing}":
        return False
    was_rendered = page.landing is not None and json.loads(page.landing)[0]
    return was_rendered == is_rendered(request) and all(
        reason.isdigit() for reason, _ in hops(page.redirects)
    )


def stored_redirect(request: Request, status: str, target: str) -> Response:
    """Scrapy follows it as it did the real one, so the dupefilter and the callback see no difference."""
    return Response(request.url, status=int(status), headers={"Location": target}, flags=[NOT_DUE])


def stored_page(request: Request, copy: Copy, body: bytes, landing: str | None) -> Response:
    _, url, encoding, is_html = json.loads(landing) if landing else (None,) * 4
    headers = Headers(replay_headers(copy.headers))
    kind = HtmlResponse if is_html else responsetypes.from_args(headers=headers, url=request.url, body=body)
    if encoding and not issubclass(kind, TextResponse):
        kind = TextResponse
    options: dict[str, Any] = {"encoding": encoding} if encoding else {}
    return kind(url or request.url, headers=headers, body=body, flags=[NOT_DUE], **options)
