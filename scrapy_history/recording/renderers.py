"""What a request asks of Playwright, Splash, Zyte API or scrapy-poet."""

from collections.abc import Mapping
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings

from scrapy_history import _compat

_RENDERERS = ("playwright", "splash", "zyte_api")
# What a browser can be told to do without handing the callback a result.
_ACTIONS = (
    *("wait_", "click", "fill", "press", "check", "hover"),
    *("select_option", "type", "set_", "goto", "add_"),
)
_ZYTE_BODY_ONLY = (
    *("browserHtml", "httpRe", "customHttp", "request", "geolocation", "javascript"),
    *("device", "actions", "viewport", "ipType", "session", "followRedirect", "tags"),
)


def is_rendered(request: Request) -> bool:
    meta = request.meta
    return any(str(name).startswith(_RENDERERS) and meta[name] not in (False, None) for name in meta)


def zyte_defaults(settings: BaseSettings) -> dict[str, Any]:
    return {**settings.getdict("ZYTE_API_DEFAULT_PARAMS"), **settings.getdict("ZYTE_API_AUTOMAP_PARAMS")}


def zyte_parameters(request: Request, defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    meta = request.meta
    for name in ("zyte_api", "zyte_api_automap", "zyte_api_provider"):
        if name in meta and isinstance(own := meta[name], Mapping):
            defaults = {**defaults, **own}
    return defaults


def needs_more_than_a_body(request: Request, zyte_defaults: Mapping[str, Any]) -> bool:
    """A live browser page, a screenshot, a script's result, or what Zyte API extracts."""
    meta = request.meta
    if meta.get("playwright_include_page"):
        return True
    if (splash := meta.get("splash")) and splash.get("endpoint") != "render.html":
        return True
    if steps := meta.get("playwright_page_methods"):
        steps = steps.values() if isinstance(steps, Mapping) else steps
        if not all(str(getattr(step, "method", "")).startswith(_ACTIONS) for step in steps):
            return True
    if not (asked := zyte_parameters(request, zyte_defaults)):
        return False
    return not all(str(name).startswith(_ZYTE_BODY_ONLY) for name, value in asked.items() if value)


def is_bodiless(response: Response) -> bool:
    """No body was asked for, so its empty one is not the page's."""
    raw = getattr(response, "raw_api_response", None)
    if raw is not None:
        return not ("browserHtml" in raw or "httpResponseBody" in raw)
    return type(response).__name__ == "DummyResponse"


def needs_no_body(request: Request, crawler: Crawler) -> bool:
    """Whether scrapy-poet would skip its download."""
    for middleware in _compat.downloader_middlewares(crawler):
        if is_required := getattr(getattr(middleware, "injector", None), "is_scrapy_response_required", None):
            return not is_required(request)
    return False
