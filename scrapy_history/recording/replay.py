"""Making a response of a stored body, as like the original as can be: for 304s, skips and backfills."""

import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response, TextResponse
from scrapy.responsetypes import responsetypes

from scrapy_history import _compat
from scrapy_history.recording.renderers import is_bodiless, is_rendered
from scrapy_history.recording.visits import Visit
from scrapy_history.rules.http.urls import REDACTED, redact_url
from scrapy_history.rules.schedule.known_page import KnownPage, hops

NOT_DUE = "history-not-due"
NOT_MODIFIED = "history-304"
OWN_CONDITIONS = (
    *(b"If-None-Match", b"If-Modified-Since"),
    *(b"If-Match", b"If-Unmodified-Since", b"If-Range", b"Range"),
)
_ZYTE = "zyte-api"


class Landing(NamedTuple):
    """What a response knew and its headers don't. The store keeps it as a JSON array, so parts only add."""

    rendered: bool = False
    url: str | None = None
    encoding: str | None = None
    is_html: bool = False
    route: int = 0
    zyte_class: str | None = None
    zyte_rendered: bool = False
    browser_hops: Sequence[Sequence[Any]] = ()
    bodiless: bool = False
    job: int = 0

    @classmethod
    def read(cls, text: str | None) -> "Landing":
        return cls(*json.loads(text)) if text else cls()


def landing_of(request: Request, response: Response, visit: Visit) -> str | None:
    """None for an ordinary download. Redirects after the first `own_hops` were a browser's."""
    route, own_hops = visit.inputs.route, visit.own_hops
    rendered, moved, by_zyte = is_rendered(request), response.url != request.url, _ZYTE in response.flags
    encoding = _compat.given_encoding(response)
    bodiless = is_bodiless(response)
    if not (rendered or moved or by_zyte or encoding or route or visit.job or bodiless):
        return None
    meta, raw = request.meta, getattr(response, "raw_api_response", None) or {}
    left = zip(meta.get("redirect_reasons", ()), map(redact_url, meta.get("redirect_urls", ())), strict=False)
    landing = Landing(
        *(
            rendered,
            redact_url(response.url) if moved else None,
            encoding,
            isinstance(response, HtmlResponse),
        ),
        *(route, type(response).__name__ if by_zyte else None, "browserHtml" in raw, list(left)[own_hops:]),
        bodiless=bodiless,
        job=visit.job,
    )
    return json.dumps(landing)


def can_replay(page: KnownPage, request: Request, visit: Visit) -> bool:
    if REDACTED in f"{page.redirects}{page.landing}":
        return False
    landing = Landing.read(page.landing)
    same_way = (landing.rendered, landing.route, landing.job) == (
        is_rendered(request),
        visit.inputs.route,
        visit.job,
    )
    return same_way and not landing.bodiless and all(reason.isdigit() for reason, _ in hops(page.redirects))


def stored_redirect(request: Request, status: str, target: str) -> Response:
    """Scrapy follows it as it did the real one, so the dupefilter and the callback see no difference."""
    return Response(request.url, status=int(status), headers={"Location": target}, flags=[NOT_DUE])


def stored_response(
    asked: Request, headers: Headers, body: bytes, stored: str | None, flags: list[str], **options: Any
) -> Response:
    """`stored` is its landing, and `options` go to the response's class."""
    landing = Landing.read(stored)
    url = landing.url or asked.url
    kind = HtmlResponse if landing.is_html else responsetypes.from_args(headers=headers, url=url, body=body)
    if landing.encoding:
        kind, options["encoding"] = kind if issubclass(kind, TextResponse) else TextResponse, landing.encoding
    if landing.browser_hops:
        reasons, urls = map(list, zip(*landing.browser_hops, strict=True))
        asked.meta.update(redirect_reasons=reasons, redirect_urls=urls, redirect_times=len(urls))
    response = kind(url, headers=headers, body=body, flags=flags, **options)
    return _as_from_zyte(response, landing) if landing.zyte_class else response


def _as_from_zyte(response: Response, landing: Landing) -> Response:
    """Callbacks read `raw_api_response`, and scrapy-zyte-api's own components go by the class."""
    try:
        from scrapy_zyte_api import responses
    except ImportError:  # the project has left Zyte API since
        return response
    kind = getattr(responses, landing.zyte_class or "", None)
    if kind is None or issubclass(kind, TextResponse) != isinstance(response, TextResponse):
        return response
    raw: dict[str, Any] = {"url": response.url, "statusCode": response.status}
    if landing.zyte_rendered:
        raw["browserHtml"] = response.text
    else:
        raw["httpResponseBody"] = b64encode(response.body).decode()
    if headers := response.headers.to_unicode_dict():
        raw["httpResponseHeaders"] = [{"name": name, "value": value} for name, value in headers.items()]
    made: Response = response.replace(cls=kind, flags=[*response.flags, _ZYTE], raw_api_response=raw)
    return made


def lowered(headers: Headers) -> dict[bytes, list[bytes]]:
    """In the form that the validator rules take."""
    return {name.lower(): values for name, values in headers.items()}
