"""What the spider gave a request: the data for its callback, and the route by which it is to be fetched.

What middlewares and download handlers add later is theirs. So a request is stamped with the names that it
had when the spider yielded it. The stamp is text, which survives JOBDIR and scrapy-redis.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.request import getproxies

from scrapy import Request
from scrapy.settings import default_settings

from scrapy_history import _compat
from scrapy_history.rules.http.secrets import is_secret
from scrapy_history.rules.values.codec import input_hash

STAMP = "_history_given"
# Meta keys that Scrapy and this add-on document. They steer the download, and tell nothing of the item.
_DOWNLOAD_META = _compat.PRIVATE_META.union(
    """allow_offsite autothrottle_dont_adjust_delay bindaddress cache_timestamp cached_response cookiejar
    depth depth_reset dont_cache dont_history dont_merge_cookies dont_obey_robotstxt dont_proxy dont_redirect
    dont_retry download_fail_on_dataloss download_latency download_maxsize download_slot download_timeout
    download_warnsize ftp_local_filename ftp_passive ftp_password ftp_user give_up_log_level
    handle_httpstatus_all handle_httpstatus_list history_force history_interval history_lastmod history_weight
    http_auth_domain http_pass http_user impersonate impersonate_args is_secure is_start_request link_text
    max_retry_times priority_adjust redirect_reasons redirect_times redirect_ttl redirect_urls referrer_policy
    retry_times rule verbatim_url""".split()  # noqa: SIM905
)
# These choose where a request comes from and what renders it, and so which page it gets.
_ROUTE = ("proxy", "splash", "playwright", "zyte_api")
_ROUTE_OPTIONS = ("playwright_", "zyte_api_")
_USUAL_HEADERS = frozenset(b"accept-encoding accept-language content-type referer user-agent".split())
_PRIVATE = ("_history", "_splash", "_rotating", "_zyte")


class SpiderInputs(NamedTuple):
    """The names that the spider put in `meta` and `cb_kwargs`. `route` is a hash, or 0 if direct."""

    route: int = 0
    meta: tuple[str, ...] = ()
    cb_kwargs: tuple[str, ...] = ()


_NOTHING = SpiderInputs()


def _is_route(name: str) -> bool:
    return name in _ROUTE or name.startswith(_ROUTE_OPTIONS)


def own_headers(request: Request) -> dict[str, list[bytes]]:
    """Those that may choose a page, as `X-Currency` does. Tokens rotate, so they don't count."""
    found = {}
    for name in request.headers:
        if name.lower() not in _USUAL_HEADERS:
            text = name.decode("latin-1")
            values = request.headers.getlist(text)
            if not any(_is_secret_header(text, value) for value in values):
                found[text] = values
    return found


@lru_cache(maxsize=256)
def _is_secret_header(name: str, value: bytes) -> bool:
    """Most requests have the same."""
    return is_secret(name, value)


def stamp(
    request: Request, parent: SpiderInputs = _NOTHING, added_meta: Mapping[Any, Any] | None = None
) -> None:
    """`added_meta` is what others had put into the parent's meta, which the spider may have copied along.

    A name that the spider gave the parent stays its own, since a middleware may hand such data on.
    """
    added_meta = added_meta or {}
    own = {
        str(name): value
        for name, value in request.meta.items()
        if not (name in added_meta and added_meta[name] is value) and not str(name).startswith(_PRIVATE)
    }
    headers = own_headers(request)
    if not (own or headers or parent.meta or request.cb_kwargs):
        request.meta[STAMP] = ""
        return
    route = {name: _as_asked(value) for name, value in own.items() if _is_route(name)} | headers
    names = sorted({*own, *parent.meta})
    request.meta[STAMP] = json.dumps([input_hash(route) or 0, names, list(map(str, request.cb_kwargs))])


def _as_asked(option: Any) -> Any:
    """Scripts, handlers and the like count by their names and arguments, not by what they hold afterwards."""
    if isinstance(option, Mapping):
        return {str(name): _as_asked(value) for name, value in option.items()}
    if isinstance(option, list | tuple):
        return [_as_asked(member) for member in option]
    if hasattr(option, "method") and hasattr(option, "args"):
        return _as_asked([option.method, option.args, getattr(option, "kwargs", None)])
    if input_hash({"": option}) is None:
        return getattr(option, "__qualname__", type(option).__qualname__)
    return option


def inputs_of(request: Request) -> SpiderInputs:
    """One that passed no spider middleware, as an errback's, is taken as it is now."""
    if STAMP not in request.meta:
        stamp(request)
    if not (text := request.meta[STAMP]):
        return _NOTHING
    route, meta, cb_kwargs = json.loads(text)
    return SpiderInputs(route, tuple(meta), tuple(cb_kwargs))


def middleware_meta(request: Request, inputs: SpiderInputs) -> dict[Any, Any]:
    return {name: value for name, value in request.meta.items() if str(name) not in inputs.meta}


def callback_input(request: Request, inputs: SpiderInputs) -> int | None:
    """None where it can't be compared."""
    if not (inputs.meta or inputs.cb_kwargs):
        return 0
    names = {name for name in inputs.meta if name not in _DOWNLOAD_META and not _is_route(name)}
    meta = {name: value for name, value in request.meta.items() if str(name) in names}
    cb_kwargs = {name: value for name, value in request.cb_kwargs.items() if name in inputs.cb_kwargs}
    return input_hash({"meta": meta, "cb_kwargs": cb_kwargs}) if meta or cb_kwargs else 0


def answer_hash(sha256: bytes | None) -> int | None:
    return None if sha256 is None else int.from_bytes(sha256[:7])


def with_answers(known: int | None, answers: int | None) -> int | None:
    """The answers to inline requests are input too. Their hashes add up, as they may come in any order."""
    return None if known is None or answers is None else (known + answers + 2**62) % 2**63 - 2**62


def job_hash(arguments: Mapping[str, Any], scope: str | None, typed: Mapping[str, Any]) -> int:
    """Of all by which a job may choose its proxy, cookies and headers. `typed` are its -s settings."""
    parts = {
        "arguments": arguments,
        "scope": scope,
        "proxies": {scheme: url for scheme, url in getproxies().items() if scheme in ("http", "https")},
        "settings": {name: _as_asked(value) for name, value in typed.items() if _may_choose(name, value)},
    }
    return input_hash({name: part for name, part in parts.items() if part}) or 0


def _may_choose(setting: str, value: object) -> bool:
    """Scrapy's own name logs and feeds, which scrapyd makes new for each job."""
    is_known = hasattr(default_settings, setting) or setting.startswith(("HISTORY_", "FEED_"))
    return setting == "DEFAULT_REQUEST_HEADERS" or not (is_known or is_secret(setting, value))


def may_depend_on_job(request: Request) -> bool:
    """Whether it goes out with what the job may have chosen: a proxy, cookies or headers of its own."""
    return bool(
        request.meta.get("proxy") or b"Cookie" in request.headers or own_headers(request).keys() - {"Accept"}
    )
