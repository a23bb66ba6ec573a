"""What is kept of each page between runs: the copy that can be replayed, and its bodies over time."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from scrapy_history.rules.http.validators import Validators
from scrapy_history.store.interning import Page
from scrapy_history.store.legacy import Row

TRAFFIC = ("requests", "conditional", "not_modified", "bytes_received", "bytes_saved")


@dataclass(frozen=True, slots=True)
class StoredResponse:
    """A page's last whole 200. `personal` pages lead on to forms or sessions, and are never replayed."""

    page: Page
    sha256: bytes
    size: int
    headers: str
    validators: Validators
    fetched_at: int
    checked_at: int
    wire_size: int
    personal: bool = False
    landing: str | None = None  # see crawl/replay.py


def has_pages(tx: Connection, spider: str) -> bool:
    sql = "SELECT 1 FROM runs r JOIN fetches f ON f.run = r.id WHERE r.spider = ? LIMIT 1"
    return tx.value(sql, spider) is not None


def load_stored_responses(tx: Connection, pages: Collection[Page]) -> dict[bytes, StoredResponse]:
    by_identity = {page.identity: page for page in pages}
    rows = tx.among(
        "SELECT p.identity, b.sha256, b.size, t.text, p.etag, p.last_modified, p.vary, p.fetched_at, "
        "p.checked_at, p.wire_size, p.personal, p.landing FROM pages p JOIN bodies b ON b.id = p.body "
        "JOIN texts t ON t.id = p.headers WHERE p.identity IN ?",
        by_identity,
    )
    return {row[0]: _copy(by_identity[row[0]], row[1:]) for row in rows}


def _copy(page: Page, row: Row) -> StoredResponse:
    sha256, size, headers, *validators, fetched_at, checked_at, wire_size, personal, landing = row
    return StoredResponse(
        page,
        sha256,
        size,
        headers,
        Validators(*validators),
        fetched_at,
        checked_at,
        wire_size,
        bool(personal),
        landing,
    )


def keep_stored_responses(
    tx: Connection,
    copies: Sequence[StoredResponse],
    pages: Mapping[bytes, int],
    bodies: Mapping[bytes, int],
    texts: Mapping[str, int],
) -> None:
    rows = [
        (
            *(bodies[copy.sha256], texts[copy.headers], *copy.validators),
            *(copy.fetched_at, copy.checked_at, copy.wire_size, int(copy.personal), copy.landing),
            pages[identity],
        )
        for identity, copy in {copy.page.identity: copy for copy in copies}.items()
    ]
    columns = "body, headers, etag, last_modified, vary, fetched_at, checked_at, wire_size, personal, landing"
    tx.update("pages", columns, "id", rows)


def note_bodies(tx: Connection, met: Sequence[tuple[int, int, int]]) -> None:
    """Extend the index from address and time to body with those of (page, time, body) that are news."""
    latest = dict(
        tx.among(
            "SELECT id, (SELECT body FROM page_bodies WHERE page = pages.id ORDER BY since DESC LIMIT 1) "
            "FROM pages WHERE id IN ?",
            {page for page, _, _ in met},
        )
    )
    news = {}
    for page, at, body in sorted(met):
        if latest.get(page) != body:
            latest[page] = body
            news[page, at] = (page, at, body)
    conflict = "(page, since) DO UPDATE SET body = excluded.body"
    tx.insert("page_bodies", "page, since, body", list(news.values()), conflict)


def add_traffic(tx: Connection, traffic: Mapping[str, Counter[str]]) -> None:
    rows = [(host, *(counts[name] for name in TRAFFIC)) for host, counts in traffic.items()]
    sums = ", ".join(f"{name} = hosts.{name} + excluded.{name}" for name in TRAFFIC)
    tx.insert("hosts", f"name, {', '.join(TRAFFIC)}", rows, f"(name) DO UPDATE SET {sums}")
