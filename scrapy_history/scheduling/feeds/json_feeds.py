"""JSON Feed, WordPress's REST API and Shopify's products.json."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from w3lib.url import add_or_replace_parameter, url_query_parameter

from scrapy_history.errors import InputError
from scrapy_history.scheduling.feeds.feed import MAX_NODES, Collector, Kind, is_absolute, page_url

_WORDPRESS_URL = re.compile(r"/wp-json/wp/v2/|[?&]rest_route=(?:/|%2F)wp(?:/|%2F)v2", re.IGNORECASE)
_SHOPIFY_URL = re.compile(r"(?:/collections/[^/?]+)?/products\.json(?:\?|$)")
_JSON_FEED = re.compile(rb'"version"\s*:\s*"https?:\\?/\\?/jsonfeed\.org')
_PRODUCTS = re.compile(rb'\{\s*"products"\s*:\s*\[')
_LISTS = {"jsonfeed": "items", "shopify": "products"}
_SEPARATOR = re.compile(r"[\s,]*")


def json_kind(body: bytes, url: str) -> Kind | None:
    if body.startswith(b"["):
        return "wordpress" if _WORDPRESS_URL.search(url) or b'"modified_gmt"' in body else None
    # Many APIs have a list of products; Shopify's have handles, and one address.
    if _PRODUCTS.match(body) and _SHOPIFY_URL.search(url):
        return "shopify" if b'"handle"' in body or b"{" not in body[1:] else None
    return "jsonfeed" if _JSON_FEED.search(body) else None


def read_json(body: bytes, found: Collector, total_pages: int | None) -> None:
    if (kind := json_kind(body, found.url)) is None:
        raise InputError("It is JSON, but not JSON Feed, WordPress's or Shopify's.")
    found.kind = kind
    # Parsed, a value takes many times its length in memory, so values are counted first.
    if sum(body.count(mark) for mark in (b",", b"{", b"[")) > MAX_NODES:
        raise InputError(f"It has over {MAX_NODES:,} JSON values, and was not read.")
    text = body.decode(errors="replace")
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        found.cut_short(f"Its JSON is broken or cut off; the whole entries before that were kept: {error}.")
        for item in _whole_items(text, _LISTS.get(kind)):
            _add(item, found)
        return
    items = document.get(_LISTS[kind]) if kind in _LISTS else document
    if not isinstance(items, list):
        raise InputError("Its JSON has no list of entries.")
    for item in items:
        _add(item, found)
    if kind == "jsonfeed":
        found.next_page = page_url(document.get("next_url"), found.url)
    elif items:
        found.next_page = _next_page(found, len(items), total_pages)


def _whole_items(text: str, list_name: str | None) -> Iterator[object]:
    opening = re.search(rf'"{list_name}"\s*:\s*\[' if list_name else r"\[", text)
    if opening is None:
        return
    decoder, position = json.JSONDecoder(strict=False), opening.end()
    with suppress(ValueError, RecursionError):
        while separator := _SEPARATOR.match(text, position):
            item, position = decoder.raw_decode(text, separator.end())
            yield item


def _add(item: Any, found: Collector) -> None:
    if not isinstance(item, dict):
        found.add(None)
    elif found.kind == "wordpress":
        found.add(item.get("link"), item.get("modified_gmt") or item.get("modified") or item.get("date_gmt"))
    elif found.kind == "shopify":
        found.add(_product_url(item.get("handle"), found.url), item.get("updated_at"))
    elif (link := item.get("url")) or is_absolute(link := item.get("id")):
        found.add(link, item.get("date_modified") or item.get("date_published"))


def _product_url(handle: object, feed_url: str) -> str | None:
    if not handle or not isinstance(handle, str):
        return None
    shop = _SHOPIFY_URL.split(feed_url)[0]  # with its language prefix, if it has one
    return f"{shop}/products/{quote(handle, safe='', errors='replace')}"


def _next_page(found: Collector, count: int, total_pages: int | None) -> str | None:
    page = _number(found.url, "page", 1)
    if found.kind == "shopify":
        more = True  # it gives no total, and an empty page after the last
    elif total_pages is not None:
        more = page < total_pages
    else:
        more = count >= _number(found.url, "per_page", 10)
    return add_or_replace_parameter(found.url, "page", str(page + 1)) if more else None


def _number(url: str, parameter: str, default: int) -> int:
    try:
        return int(url_query_parameter(url, parameter) or default)
    except ValueError:
        return default
