"""Pages as they were fetched: those of a run, the one behind a version, and the one before it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection

from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import LATEST, to_datetime
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.scanning import Scan, Slice
from scrapy_history.store.store import Store

PageFilter = Literal["all", "failed", "sent", "replayed"]

_REPLAYED = Flag.NOT_MODIFIED | Flag.NOT_DUE | Flag.CACHED
_DETAILS = (
    "p.url, p.method, q.url, b.sha256, b.size, f.outcome, f.flags, f.items, f.leads, "
    "(SELECT text FROM texts WHERE id = f.detail), (SELECT text FROM texts WHERE id = f.headers), "
    "(SELECT MAX(x.reason) FROM snapshots s JOIN failures x ON x.snapshot = s.id "
    "WHERE s.run = f.run AND x.page = f.page)"
)
_SELECT = f"f.page, f.visit, f.run, f.at, f.status, {_DETAILS}"
_JOINS = (
    "LEFT JOIN pages p ON p.id = {0}.page LEFT JOIN pages q ON q.id = f.final "
    "LEFT JOIN bodies b ON b.id = {0}.body"
)
_FETCHES = f"SELECT {_SELECT} FROM fetches f {_JOINS.format('f')}"
_FILTERS = {
    "all": "1 = 1",
    "sent": f"f.status IS NOT NULL AND (f.flags & {_REPLAYED}) = 0",
    "replayed": f"(f.flags & {_REPLAYED}) > 0",
}
# How many runs back an item's last sighting is looked for.
_LOOK_BACK = 30


@dataclass(frozen=True)
class Capture:
    """`run`, `page` and `visit` name its line of a manifest; `visit` is None where that is gone."""

    page: int
    visit: int | None
    run: int | None
    at: datetime
    status: int | None
    url: str | None
    method: str | None
    final_url: str | None
    sha256: str | None
    size: int | None
    outcome: Outcome
    flags: int
    items: int | None
    links: int | None
    detail: str | None
    headers: dict[str, list[str]]
    failure: str | None


def captures_of_run(
    store: Store, run: int, only: PageFilter, text: str, after: tuple[int, int], limit: int, seconds: float
) -> Slice[Capture]:
    where, params = "p.method IS NOT NULL", []
    if text:
        where += f" AND p.url {'ILIKE' if store.db.postgres else 'LIKE'} ? ESCAPE '!'"
        params.append("%" + text[:1000].replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%")
    joins = _JOINS.format("f")
    if only == "failed":
        with store.db.read() as tx:
            snapshot = tx.value("SELECT MIN(id) FROM snapshots WHERE run = ? AND manifest = run", run) or 0
        # From the failures' own index: among a million pages, three that failed would never be reached.
        joins = (
            f"LEFT JOIN fetches f ON f.run = {run} AND f.page = y.page AND f.visit = "
            f"(SELECT MAX(visit) FROM fetches WHERE run = {run} AND page = y.page) {joins}"
        )
        if snapshot:
            scan = Scan("failures y", f"y.snapshot = {snapshot}", "y.page", _SELECT, joins, where, params)
            return scan.run(store, after[:1], _capture, limit, seconds)
        joins = _JOINS.format("f")
    where += " AND " + _FILTERS.get(only, "(f.outcome > 0 OR f.status >= 400)")
    scan = Scan("fetches f", f"f.run = {run}", "f.page, f.visit", _SELECT, joins, where, params)
    return scan.run(store, after, _capture, limit, seconds)


def one_capture(store: Store, run: int, page: int, visit: int) -> Capture | None:
    with store.db.read() as tx:
        row = tx.row(f"{_FETCHES} WHERE f.run = ? AND f.page = ? AND f.visit = ?", run, page, visit)
    return None if row is None else _capture(row)


def capture_of_version(store: Store, item: int, number: int) -> Capture | None:
    with store.db.read() as tx:
        row = tx.row(
            f"SELECT v.page, f.visit, l.run, v.fetched_at, v.status, {_DETAILS} FROM versions v "
            "LEFT JOIN legs l ON l.id = v.leg "
            "LEFT JOIN fetches f ON f.run = l.run AND f.page = v.page AND f.at = v.fetched_at "
            f"{_JOINS.format('v')} WHERE v.item = ? AND v.number = ? LIMIT 1",
            *(item, number),
        )
    return None if row is None else _capture(row)


def last_sighting(store: Store, dataset: int, item: int, number: int) -> Capture | None:
    """The last page that showed this version; its first, where later snapshots are gone or far between."""
    with store.db.read() as tx:
        row = tx.row(
            "SELECT v.valid_from, v.valid_to, i.last_seen FROM versions v JOIN items i ON i.id = v.item "
            "WHERE v.item = ? AND v.number = ?",
            *(item, number),
        )
        found = row and _sighting(tx, dataset, item, row[0], min(row[1] or LATEST, row[2] + 1))
    return found or capture_of_version(store, item, number)


def previous_body(store: Store, capture: Capture, at: int) -> Capture | None:
    """The other body that the page had last before this one, dated when it was first met."""
    with store.db.read() as tx:
        row = tx.row(
            "SELECT h.since, b.sha256, b.size FROM page_bodies h JOIN bodies b ON b.id = h.body "
            "WHERE h.page = ? AND h.since < ? AND b.sha256 <> ? ORDER BY h.since DESC LIMIT 1",
            *(capture.page, at, bytes.fromhex(capture.sha256 or "")),
        )
        if row is None:
            return None
        since, sha256, size = row
        runs = tx.column(
            "SELECT id FROM runs WHERE kind = 'crawl' AND started_at <= ? AND COALESCE(ended_at, ?) >= ?",
            *(since, LATEST, since),
        )
        fetched = tx.among(
            f"{_FETCHES} WHERE f.page = ? AND f.at = ? AND f.run IN ?", capture.page, since, runs
        )
    bare = (capture.page, None, None, since, None, capture.url, capture.method, None, sha256, size)
    return _capture(fetched[0] if fetched else (*bare, *[None] * 7))


def _sighting(tx: Connection, dataset: int, item: int, first: int, before: int) -> Capture | None:
    snapshots = tx.rows(
        "SELECT s.id, s.manifest FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.dataset = ? "
        "AND s.applied = 1 AND s.superseded = 0 AND r.started_at < ? "
        f"ORDER BY r.started_at DESC LIMIT {_LOOK_BACK}",
        *(dataset, before),
    )
    # Matching the fingerprint leaves out the pages that lost a conflict. An import may spell it otherwise.
    sql = (
        f"SELECT {_SELECT} FROM observations o JOIN records r ON r.id = o.record "
        f"LEFT JOIN fetches f ON f.run = ? AND f.page = o.page AND f.visit = o.visit {_JOINS.format('f')} "
        f"WHERE o.snapshot = ? AND o.item = ? AND o.state = {State.SEEN.value} AND f.at >= ? AND f.at < ? "
        "AND EXISTS (SELECT 1 FROM versions v JOIN records w ON w.id = v.record WHERE v.item = o.item "
        "AND v.valid_from = ? AND (w.fingerprint = r.fingerprint OR w.origin IS NOT NULL)) "
        "ORDER BY f.at DESC LIMIT 1"
    )
    rows = (tx.row(sql, manifest, snapshot, item, first, before, first) for snapshot, manifest in snapshots)
    return next((_capture(row) for row in rows if row), None)


def _capture(row: Row) -> Capture:
    page, visit, run, at, status, url, method, final_url, sha256, size = row[:10]
    outcome, flags, items, links, detail, headers, failure = row[10:]
    return Capture(
        *(page, visit, run, to_datetime(at), status, url, method, None if final_url == url else final_url),
        *(sha256 and sha256.hex(), size, Outcome(outcome or 0), flags or 0, items, links, detail),
        *(json.loads(headers or "{}"), failure),
    )
