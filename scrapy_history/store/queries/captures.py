"""Pages as they were fetched: those of a run, the one behind a version, and the one before it."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, func, select, text

from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import LATEST, to_datetime
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.page_counts import GAVE_AN_ERROR
from scrapy_history.store.queries.paging import Screen, screen
from scrapy_history.store.store import Store

PageFilter = Literal["all", "failed", "sent", "replayed"]

_REPLAYED = Flag.NOT_MODIFIED | Flag.NOT_DUE | Flag.CACHED
_DETAILS = (
    "p.url, p.method, q.url AS final_url, b.sha256, b.size, f.outcome, f.flags, f.items AS item_count, "
    "f.leads AS links, (SELECT text FROM texts WHERE id = f.detail) AS detail, "
    "(SELECT text FROM texts WHERE id = f.headers) AS headers, "
    "(SELECT MAX(x.reason) FROM snapshots s JOIN failures x ON x.snapshot = s.id "
    "WHERE s.run = f.run AND x.page = f.page) AS failure"
)
_COLUMNS = f"f.page, f.visit, f.run, f.at, f.status, {_DETAILS}"
_JOINS = (
    "LEFT JOIN pages p ON p.id = {0}.page LEFT JOIN pages q ON q.id = f.final "
    "LEFT JOIN bodies b ON b.id = {0}.body"
)
_FETCHES = f"SELECT {_COLUMNS} FROM fetches f {_JOINS.format('f')}"
_FILTERS = {
    "all": "1 = 1",
    "failed": GAVE_AN_ERROR,
    "sent": f"f.status IS NOT NULL AND (f.flags & {_REPLAYED}) = 0",
    "replayed": f"(f.flags & {_REPLAYED}) > 0",
}
# A backfill's run fetched nothing: its pages are those of the crawl that it read again.
_FETCHER = text(
    "SELECT CASE WHEN r.kind = 'backfill' THEN "
    "(SELECT MIN(s.run) FROM snapshots s WHERE s.manifest = r.id AND s.run <> r.id) ELSE r.id END "
    "FROM runs r WHERE r.id = :run"
)
# How many runs back an item's last sighting is looked for.
_LOOK_BACK = 30


@dataclass(frozen=True)
class Capture:
    """`run`, `page` and `visit` name its line of a manifest; `visit` is None where that is gone."""

    page: int
    at: datetime
    url: str | None
    method: str | None
    sha256: str | None
    size: int | None
    run: int | None = None
    visit: int | None = None
    status: int | None = None
    final_url: str | None = None
    outcome: Outcome = Outcome.ANSWERED
    flags: int = 0
    items: int | None = None
    links: int | None = None
    detail: str | None = None
    headers: dict[str, list[str]] = field(default_factory=dict)
    failure: str | None = None

    @classmethod
    def from_row(cls, row: Row[Any]) -> "Capture":
        return cls(
            page=row.page,
            at=to_datetime(row.at),
            url=row.url,
            method=row.method,
            sha256=row.sha256 and row.sha256.hex(),
            size=row.size,
            run=row.run,
            visit=row.visit,
            status=row.status,
            final_url=None if row.final_url == row.url else row.final_url,
            outcome=Outcome(row.outcome or 0),
            flags=row.flags or 0,
            items=row.item_count,
            links=row.links,
            detail=row.detail,
            headers=json.loads(row.headers or "{}"),
            failure=row.failure,
        )


def captures_of_run(
    store: Store, run: int, only: PageFilter, query: str, after: tuple[int, int], limit: int
) -> Screen[Capture]:
    """Those whose URL has `query` in it. The run's snapshot, if it has one, says which failed."""
    page, visit = after
    where, joins = "p.method IS NOT NULL", _JOINS.format("f")
    params: dict[str, Any] = {"run": run}
    if query:
        where += f" AND p.url {'ILIKE' if store.db.postgres else 'LIKE'} :pattern ESCAPE '!'"
        params["pattern"] = "%" + query[:1000].replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    if only == "failed" and (snapshot := _own_snapshot(store, run)):
        # From the failures' own index, so that a million pages aren't read for three that failed.
        sql = (
            f"SELECT {_COLUMNS} FROM failures y LEFT JOIN fetches f ON f.run = :run AND f.page = y.page "
            f"AND f.visit = (SELECT MAX(visit) FROM fetches WHERE run = :run AND page = y.page) {joins} "
            f"WHERE y.snapshot = :snapshot AND {where}"
        )
        return screen(store, sql, {"y.page": page}, Capture.from_row, limit, snapshot=snapshot, **params)
    # As a subquery, the address leaves the fetches as the outer loop: the pages of all runs may be many more.
    sql = (
        f"{_FETCHES} WHERE f.run = :run AND {_FILTERS[only]} "
        f"AND EXISTS (SELECT 1 FROM pages p WHERE p.id = f.page AND {where})"
    )
    return screen(store, sql, {"f.page": page, "f.visit": visit}, Capture.from_row, limit, **params)


def _own_snapshot(store: Store, run: int) -> int | None:
    """Until it is settled, it knows of no failures, and once pruned it may have lost them."""
    s = t.snapshots.c
    judged = (s.run == run) & (s.manifest == s.run) & (s.settled == 1) & (s.pruned == 0)
    with store.db.read() as tx:
        found: int | None = tx.scalar(select(func.min(s.id)).where(judged))
    return found


def one_capture(store: Store, run: int, page: int, visit: int) -> Capture | None:
    sql = f"{_FETCHES} WHERE f.run = :run AND f.page = :page AND f.visit = :visit"
    with store.db.read() as tx:
        return _first(tx, sql, run=run, page=page, visit=visit)


def capture_of_version(store: Store, item: int, number: int) -> Capture | None:
    sql = (
        f"SELECT v.page, f.visit, l.run, v.fetched_at AS at, v.status, {_DETAILS} FROM versions v "
        "LEFT JOIN legs l ON l.id = v.leg "
        "LEFT JOIN fetches f ON f.run = l.run AND f.page = v.page AND f.at = v.fetched_at "
        f"{_JOINS.format('v')} WHERE v.item = :item AND v.number = :number LIMIT 1"
    )
    with store.db.read() as tx:
        return _first(tx, sql, item=item, number=number)


def last_sighting(store: Store, dataset: int, item: int, number: int) -> Capture | None:
    """The last page that showed this version; its first, where later snapshots are gone or far between."""
    sql = text(
        "SELECT v.valid_from, v.valid_to, i.last_seen FROM versions v JOIN items i ON i.id = v.item "
        "WHERE v.item = :item AND v.number = :number"
    )
    with store.db.read() as tx:
        if version := tx.execute(sql, {"item": item, "number": number}).first():
            before = min(version.valid_to or LATEST, version.last_seen + 1)
            if found := _sighting(tx, dataset, item, version.valid_from, before):
                return found
    return capture_of_version(store, item, number)


def previous_body(store: Store, capture: Capture, at: int) -> Capture | None:
    """The other body that the page had last before this one, dated when it was first met."""
    other_body = text(
        "SELECT h.since, b.sha256, b.size FROM page_bodies h JOIN bodies b ON b.id = h.body "
        "WHERE h.page = :page AND h.since < :at AND b.sha256 <> :sha256 ORDER BY h.since DESC LIMIT 1"
    )
    runs_then = text(
        "SELECT id FROM runs WHERE kind = 'crawl' AND started_at <= :at "
        "AND COALESCE(ended_at, :latest) >= :at"
    )
    fetches = bulk.text(f"{_FETCHES} WHERE f.page = :page AND f.at = :at AND f.run IN :keys")
    page, sha256 = capture.page, bytes.fromhex(capture.sha256 or "")
    with store.db.read() as tx:
        if not (body := tx.execute(other_body, {"page": page, "at": at, "sha256": sha256}).first()):
            return None
        runs = tx.scalars(runs_then, {"at": body.since, "latest": LATEST}).all()
        if fetched := bulk.among(tx, fetches, runs, page=page, at=body.since):
            return Capture.from_row(fetched[0])
    return Capture(page, to_datetime(body.since), capture.url, capture.method, body.sha256.hex(), body.size)


def _sighting(tx: Connection, dataset: int, item: int, first: int, before: int) -> Capture | None:
    snapshots = text(
        "SELECT s.id, s.manifest FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.dataset = :dataset "
        "AND s.applied = 1 AND s.superseded = 0 AND r.started_at < :before "
        f"ORDER BY r.started_at DESC LIMIT {_LOOK_BACK}"
    )
    # Matching the fingerprint leaves out the pages that lost a conflict. An import may spell it otherwise.
    sql = (
        f"SELECT {_COLUMNS} FROM observations o JOIN records r ON r.id = o.record "
        "LEFT JOIN fetches f ON f.run = :manifest AND f.page = o.page AND f.visit = o.visit "
        f"{_JOINS.format('f')} WHERE o.snapshot = :snapshot AND o.item = :item "
        f"AND o.state = {State.SEEN.value} AND f.at >= :first AND f.at < :before "
        "AND EXISTS (SELECT 1 FROM versions v JOIN records w ON w.id = v.record WHERE v.item = o.item "
        "AND v.valid_from = :first AND (w.fingerprint = r.fingerprint OR w.origin IS NOT NULL)) "
        "ORDER BY f.at DESC LIMIT 1"
    )
    for snapshot, manifest in tx.execute(snapshots, {"dataset": dataset, "before": before}).all():
        if found := _first(
            tx, sql, manifest=manifest, snapshot=snapshot, item=item, first=first, before=before
        ):
            return found
    return None


def _first(tx: Connection, sql: str, **params: int) -> Capture | None:
    row = tx.execute(text(sql), params).first()
    return None if row is None else replace(Capture.from_row(row), run=tx.scalar(_FETCHER, {"run": row.run}))
