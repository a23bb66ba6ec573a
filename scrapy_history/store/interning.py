"""Small integer ids for values that rows repeat: texts, bodies and pages."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import TypeVar

from sqlalchemy import Connection, Executable, Table, select

from scrapy_history.rules.http.urls import host_of, normalise_url, redact_url, without_user
from scrapy_history.store import bulk
from scrapy_history.store import tables as t

K = TypeVar("K", bound=Hashable)

_PAGE_DETAILS = ("spider", "method", "url", "url_hash", "host")
_PAGES = bulk.text("SELECT identity, id, url IS NULL FROM pages WHERE identity IN :keys")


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
    tx: Connection,
    table: Table,
    columns: Sequence[str],
    keys: Collection[K],
    rest: Callable[[K], Sequence[object]],
) -> dict[K, int]:
    """Ids by the first of `columns`. A missing row is added, with `rest` giving its other columns."""
    ids = dict(bulk.among(tx, _ids_by(table, columns[0]), keys))
    return ids | _add(tx, table, columns, [key for key in keys if key not in ids], rest)


@lru_cache
def _ids_by(table: Table, column: str) -> Executable:
    return select(table.c[column], table.c.id).where(bulk.is_in(table.c[column]))


def _add(
    tx: Connection, table: Table, columns: Sequence[str], keys: list[K], rest: Callable[[K], Sequence[object]]
) -> dict[K, int]:
    if not keys:
        return {}
    ids = {key: number for number, key in enumerate(keys, bulk.next_id(tx, table))}
    bulk.insert(tx, table, ("id", *columns), [(number, key, *rest(key)) for key, number in ids.items()])
    return ids


def text_ids(tx: Connection, texts: Collection[str]) -> dict[str, int]:
    by_digest = {digest(text): text for text in texts}
    ids = intern(tx, t.texts, ("digest", "text"), by_digest, lambda key: (by_digest[key],))
    return {text: ids[key] for key, text in by_digest.items()}


def body_ids(tx: Connection, sizes: dict[bytes, int]) -> dict[bytes, int]:
    return intern(tx, t.bodies, ("sha256", "size"), sizes, lambda key: (sizes[key],))


def page_ids(tx: Connection, spider: str | None, pages: dict[bytes, Page | None]) -> dict[bytes, int]:
    """A page known only by identity, as a child's parent, gets its URL when its own fetch is written."""

    def details(identity: bytes) -> tuple[str | int | None, ...]:
        page = pages[identity]
        if page is None:
            return spider, None, None, None, None
        if page.method is None:
            return spider, None, page.url, None, None
        return spider, page.method, page.url, url_hash_of(page.url), host_of(page.url)

    known = bulk.among(tx, _PAGES, pages)
    named = [(*details(identity), page) for identity, page, no_url in known if no_url and pages[identity]]
    bulk.update(tx, t.pages, _PAGE_DETAILS, ["id"], named)
    ids = {identity: page for identity, page, _ in known}
    new = [identity for identity in pages if identity not in ids]
    return ids | _add(tx, t.pages, ("identity", *_PAGE_DETAILS), new, details)
