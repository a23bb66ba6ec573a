"""The pages that a run may audit, those that it has chosen, and what speaks against their 304s."""

import json
from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import Connection, select, text

from scrapy_history.rules.http.audits import Candidate
from scrapy_history.rules.http.disputes import LastRequest
from scrapy_history.rules.http.validators import Validators
from scrapy_history.rules.schedule.known_page import Ending
from scrapy_history.rules.terms import Finding, Flag
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.known_pages import decode_learned, page_chunks

_PAGE_AND_COPY = "pages p JOIN pages c ON c.id = COALESCE(p.last_final, p.id)"
_WAS_304 = f"(f.flags & {Flag.NOT_MODIFIED}) <> 0"
_CANDIDATES = bulk.text(f"""
    SELECT c.host, p.address, p.id, p.identity, c.etag, c.last_modified, c.body, c.fetched_at,
        p.last_leads, p.last_listed
    FROM {_PAGE_AND_COPY} WHERE c.personal = 0 AND c.method = 'GET' AND p.last_ending = {Ending.WHOLE.value}
    AND (c.etag IS NOT NULL OR c.last_modified IS NOT NULL) AND p.id IN :keys
""")
# Pages that always differ, as a listing's short item and the page's long one do, are no news.
_OUTDATED = text(f"""
    SELECT o.page FROM snapshots s
    CROSS JOIN findings x CROSS JOIN observations o CROSS JOIN fetches f
    WHERE s.run = :run AND s.manifest = s.run AND s.superseded = 0
    AND x.snapshot = s.id AND x.kind = {Finding.CONFLICT.value} AND o.snapshot = s.id AND o.item = x.item
    AND f.run = s.run AND f.page = o.page AND f.visit = o.visit AND {_WAS_304}
    AND EXISTS (
        SELECT 1 FROM observations other JOIN records said ON said.id = other.record
        WHERE other.snapshot = s.id AND other.item = o.item AND other.page <> o.page AND NOT EXISTS (
            SELECT 1 FROM observations earlier JOIN records r ON r.id = earlier.record
            WHERE earlier.item = o.item AND r.fingerprint = said.fingerprint AND earlier.snapshot = (
                SELECT MAX(id) FROM snapshots
                WHERE run = :before AND dataset = s.dataset AND superseded = 0)))
""")
_UNLISTED_304S = text(f"""
    SELECT p.id, p.address, c.fetched_at, c.checked_at FROM {_PAGE_AND_COPY}
    WHERE p.id IN (SELECT f.page FROM fetches f WHERE f.run = :run AND f.page BETWEEN :low AND :high
        AND {_WAS_304})
    AND p.last_run = :run AND p.last_listed IS NULL
""")
_LAST_REQUESTS = bulk.text(
    "SELECT identity, last_why, last_listed, learned FROM pages WHERE identity IN :keys"
)
_DECLARATIONS = text(
    "SELECT id, declarations FROM schemas WHERE id IN (SELECT s.schema FROM snapshots s WHERE s.run = :run)"
)
_CHOICE = "audits-"
_DROP_OLD_CHOICES = text(
    f"DELETE FROM meta WHERE name LIKE '{_CHOICE}%' "
    f"AND name NOT IN (SELECT '{_CHOICE}' || CAST(id AS TEXT) FROM runs WHERE ended_at IS NULL)"
)


def candidates(db: Database, run: int) -> Iterator[list[tuple[str, int, int | None, Candidate]]]:
    """A run's pages that have validators, each after its host, its URL's hash and its date in a feed."""
    for ids in page_chunks(db, run):
        with db.read() as tx:
            rows = bulk.among(tx, _CANDIDATES, ids)
        yield [
            (host, url_hash, listed, Candidate(id, identity, Validators(etag, date), body, at, bool(links)))
            for host, url_hash, id, identity, etag, date, body, at, links, listed in rows
        ]


def outdated_by_other_pages(tx: Connection, run: int, before: int) -> set[int]:
    """The pages that got a 304 while another gave their item with values that the run `before` hadn't."""
    return set(tx.scalars(_OUTDATED, {"run": run, "before": before}))


def note_late_dates(db: Database, run: int, lastmods: Mapping[int, int]) -> None:
    """Keeps the dates that a feed gave only after their pages had got a 304, and that contradict it."""
    for ids in page_chunks(db, run):
        with db.read() as tx:
            pages = tx.execute(_UNLISTED_304S, {"run": run, "low": ids[0], "high": ids[-1]}).all()
        rows = [
            (lastmods[url_hash], page)
            for page, url_hash, fetched_at, checked_at in pages
            if url_hash in lastmods and fetched_at < lastmods[url_hash] <= checked_at
        ]
        if rows:
            with db.write() as tx:
                bulk.update(tx, t.pages, ["last_listed"], ["id"], rows)


def last_requests(tx: Connection, identities: Collection[bytes]) -> dict[bytes, LastRequest]:
    found = {}
    for identity, why, listed, learned in bulk.among(tx, _LAST_REQUESTS, identities):
        _, check = decode_learned(learned)
        found[identity] = LastRequest(why, listed, check.input if check else None, check)
    return found


def declarations(tx: Connection, run: int) -> dict[int, str]:
    """Of the run's schemas, by their numbers."""
    return {row.id: row.declarations for row in tx.execute(_DECLARATIONS, {"run": run})}


def started_at(tx: Connection, run: int) -> int:
    return int(tx.scalars(select(t.runs.c.started_at).filter_by(id=run)).one())


def chosen_pages(tx: Connection, run: int) -> list[int] | None:
    """None until one of the run's processes has chosen."""
    stored = meta.read(tx, f"{_CHOICE}{run}")
    return None if stored is None else list(json.loads(stored))


def keep_chosen_pages(tx: Connection, run: int, pages: list[int]) -> None:
    tx.execute(_DROP_OLD_CHOICES)
    meta.write(tx, f"{_CHOICE}{run}", json.dumps(pages, separators=(",", ":")))
