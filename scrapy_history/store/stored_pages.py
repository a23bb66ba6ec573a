"""What is kept of each page between runs: the response that can be replayed, and its bodies over time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, text

from scrapy_history.rules.http.validators import Validators
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.interning import Page

_RESPONSES = bulk.text("""
    SELECT p.identity, b.sha256, b.size, t.text, p.etag, p.last_modified, p.vary, p.fetched_at,
        p.checked_at, p.wire_size, p.personal, p.landing
    FROM pages p JOIN bodies b ON b.id = p.body JOIN texts t ON t.id = p.headers WHERE p.identity IN :keys
""")
_RESPONSE_COLUMNS = (
    *("body", "headers", "etag", "last_modified", "vary"),
    *("fetched_at", "checked_at", "wire_size", "personal", "landing"),
)
_LATEST_BODIES = bulk.text("""
    SELECT id, (SELECT body FROM page_bodies WHERE page = pages.id ORDER BY since DESC LIMIT 1)
    FROM pages WHERE id IN :keys
""")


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
    landing: str | None = None  # see recording/replay.py


def has_pages(tx: Connection, spider: str) -> bool:
    sql = text("SELECT 1 FROM runs r JOIN fetches f ON f.run = r.id WHERE r.spider = :spider LIMIT 1")
    return tx.scalar(sql, {"spider": spider}) is not None


def load_stored_responses(tx: Connection, pages: Collection[Page]) -> dict[bytes, StoredResponse]:
    by_identity = {page.identity: page for page in pages}
    found = {}
    for row in bulk.among(tx, _RESPONSES, by_identity):
        identity, sha256, size, headers, *validators, fetched_at, checked_at, wire_size, personal, landing = (
            row
        )
        found[identity] = StoredResponse(
            by_identity[identity],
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
    return found


def keep_stored_responses(
    tx: Connection,
    responses: Sequence[StoredResponse],
    pages: Mapping[bytes, int],
    bodies: Mapping[bytes, int],
    texts: Mapping[str, int],
) -> None:
    rows = [
        (
            *(bodies[each.sha256], texts[each.headers], *each.validators),
            *(each.fetched_at, each.checked_at, each.wire_size, int(each.personal), each.landing),
            pages[identity],
        )
        for identity, each in {response.page.identity: response for response in responses}.items()
    ]
    bulk.update(tx, t.pages, _RESPONSE_COLUMNS, ["id"], rows)


def note_bodies(tx: Connection, seen: Sequence[tuple[int, int, int]]) -> None:
    """Of each (page, time, body), note those where the page's body has changed."""
    latest = dict(bulk.among(tx, _LATEST_BODIES, {page for page, _, _ in seen}))
    changes = {}
    for page, at, body in sorted(seen):
        if latest.get(page) != body:
            latest[page] = body
            changes[page, at] = (page, at, body)
    bulk.insert(tx, t.page_bodies, ("page", "since", "body"), list(changes.values()), "update")
