"""Small integer ids for values that rows repeat: texts, bodies and pages."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from hashlib import sha256
from typing import TypeVar

from sqlalchemy import Connection

from scrapy_history.rules.http.urls import host_of, normalise_url, redact_url, without_user
from scrapy_history.store.legacy import Row

K = TypeVar("K", bound=Hashable)


def digest(text: str) -> bytes:
    return sha256(text.encode("utf-8", "surrogatepass")).digest()[:16]


def url_hash_of(url: str) -> int:
    """What pages are looked up by: URLs are too long for PostgreSQL's indexes."""
    return int.from_bytes(digest(normalise_url(redact_url(without_user(url))))[:8], signed=True)


@dataclass(frozen=True, slots=True)
class Page:
    """`url` is redacted. A page without a method stands for a scope, an imported file or `start()`."""

    identity: bytes
    url: str
    method: str | None = None


def intern(
    tx: Connection, table: str, columns: str, keys: Collection[K], rest: Callable[[K], Row]
) -> dict[K, int]:
    """Ids by the first of `columns`. A missing row is added, with `rest` giving its other columns."""
    name = columns.partition(",")[0]
    ids = dict(tx.among(f"SELECT {name}, id FROM {table} WHERE {name} IN ?", keys))
    if len(ids) < len(keys):
        added = dict(enumerate((key for key in keys if key not in ids), tx.next_id(table)))
        tx.insert(table, f"id, {columns}", [(number, key, *rest(key)) for number, key in added.items()])
        ids.update((key, number) for number, key in added.items())
    return ids


def text_ids(tx: Connection, texts: Collection[str]) -> dict[str, int]:
    by_digest = {digest(text): text for text in texts}
    ids = intern(tx, "texts", "digest, text", by_digest, lambda key: (by_digest[key],))
    return {text: ids[key] for key, text in by_digest.items()}


def body_ids(tx: Connection, sizes: dict[bytes, int]) -> dict[bytes, int]:
    return intern(tx, "bodies", "sha256, size", sizes, lambda key: (sizes[key],))


def page_ids(tx: Connection, spider: str | None, pages: dict[bytes, Page | None]) -> dict[bytes, int]:
    """A page known only by identity, as a child's parent, gets its address when its own fetch is written."""

    def describe(identity: bytes) -> Row:
        page = pages[identity]
        if page is None:
            return spider, None, None, None, None
        if page.method is None:
            return spider, None, page.url, None, None
        return spider, page.method, page.url, url_hash_of(page.url), host_of(page.url)

    columns = "spider, method, url, address, host"
    known = tx.among("SELECT identity, id, url IS NULL FROM pages WHERE identity IN ?", pages)
    named = [(*describe(identity), page) for identity, page, bare in known if bare and pages[identity]]
    tx.update("pages", columns, "id", named)
    ids = {identity: page for identity, page, _ in known}
    new = [identity for identity in pages if identity not in ids]
    return ids | intern(tx, "pages", f"identity, {columns}", new, describe)
