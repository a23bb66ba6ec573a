"""Runs, a row for each of their datasets."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Row, select, text

from scrapy_history.rules.history.verdicts import Counts
from scrapy_history.rules.times import EARLIEST, maybe_datetime, to_datetime
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import lease_lock
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.runs import KILLED, VERDICT, process_lock
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

RunState = Literal["running", "waiting", "dead", "unsettled", "settled"]

# Of the run `r`, once that has been noticed. A shared run outlives a worker, and a JOBDIR may be resumed.
WAS_KILLED = (
    f"(r.shared = 0 AND (SELECT reason FROM legs WHERE run = r.id ORDER BY id DESC LIMIT 1) = '{KILLED}')"
)
_SELECT = (
    "SELECT r.started_at, r.id, COALESCE(s.id, 0) AS snapshot, r.kind, r.spider, r.name, r.shared, "
    "r.ended_at, COALESCE(r.fruitless, r.problems) AS problems, d.name AS dataset, s.settled, "
    f"{VERDICT} AS verdict, s.reasons, s.tally AS counts, s.overrule, l.extractor, l.scraper, "
    f"(SELECT job_id FROM legs WHERE run = r.id ORDER BY id DESC LIMIT 1) AS job_id, {WAS_KILLED} AS killed "
    "FROM runs r "
    "LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 LEFT JOIN datasets d ON d.id = s.dataset "
    "LEFT JOIN legs l ON l.id = (SELECT MAX(id) FROM legs WHERE run = COALESCE(s.manifest, r.id)) "
    "WHERE (r.kind = 'crawl' OR r.kind = 'import' AND s.id IS NOT NULL)"
)
_BY_START = {"r.started_at": EARLIEST, "r.id": 0, "COALESCE(s.id, 0)": 0}


@dataclass(frozen=True)
class Run:
    """One dataset of one run. `verdict` and `items` are None until it is settled.

    A shared run is "waiting" when no worker runs and it hasn't been finished. One that was killed is "dead"
    until it is settled, and then its `reasons` say so.
    """

    id: int
    name: str | None
    kind: str
    spider: str | None
    dataset: str | None
    started_at: datetime
    ended_at: datetime | None
    state: RunState
    verdict: str | None
    reasons: list[str]
    overrule: str | None
    items: int | None
    job_id: str | None
    extractor: str | None
    scraper: str | None


def list_runs(store: Store, dataset: int | None = None, ids: Collection[int] | None = None) -> Iterator[Run]:
    sql = _SELECT if dataset is None else f"{_SELECT} AND s.dataset = :dataset"
    if ids is not None:
        # Spelled out, since an import can make more runs than SQLite takes parameters.
        sql += f" AND r.id IN ({', '.join(map(str, [0, *ids]))})"
    return (_run(store, row) for row in paged(store, sql, _BY_START, 2000, dataset=dataset))


def latest_runs(store: Store, dataset: int | None, skip: int, limit: int) -> list[Run]:
    """Newest first."""
    sql = text(
        "SELECT r.id, d.name FROM runs r LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 "
        "LEFT JOIN datasets d ON d.id = s.dataset WHERE r.kind <> 'backfill' "
        f"{'' if dataset is None else 'AND s.dataset = :dataset'} "
        "ORDER BY r.started_at DESC, r.id DESC, s.id LIMIT :limit OFFSET :skip"
    )
    with store.db.read() as tx:
        wanted = [
            (run, name) for run, name in tx.execute(sql, {"dataset": dataset, "limit": limit, "skip": skip})
        ]
    runs = {(run.id, run.dataset): run for run in list_runs(store, dataset, [run for run, _ in wanted])}
    return [runs[each] for each in wanted if each in runs]


def unsettled_runs(store: Store) -> list[int]:
    sql = text(
        "SELECT id FROM runs WHERE kind <> 'backfill' AND (ended_at IS NULL "
        "OR id IN (SELECT run FROM snapshots WHERE settled = 0 AND superseded = 0))"
    )
    with store.db.read() as tx:
        return list(tx.scalars(sql))


def is_being_settled(store: Store, dataset: int) -> bool:
    return store.locks.is_held(lease_lock(dataset))


def runs_without_items(store: Store, until: int) -> list[int]:
    """Each spider's latest run, if it has no snapshot and went wrong, or if the spider never gave an item."""
    sql = text(
        "SELECT id FROM runs WHERE id IN "
        "(SELECT MAX(id) FROM runs WHERE kind = 'crawl' AND started_at <= :until GROUP BY spider) "
        "AND NOT EXISTS (SELECT 1 FROM snapshots WHERE run = runs.id AND superseded = 0) "
        "AND (COALESCE(fruitless, problems) <> '[]' OR fruitless IS NOT NULL "
        "AND spider NOT IN (SELECT r.spider FROM runs r JOIN snapshots s ON s.run = r.id "
        "WHERE r.spider IS NOT NULL))"
    )
    with store.db.read() as tx:
        return list(tx.scalars(sql, {"until": until}))


def datasets_of(store: Store, runs: Collection[int]) -> list[tuple[int, int]]:
    """Pairs of run and dataset."""
    sql = bulk.text("SELECT run, dataset FROM snapshots WHERE superseded = 0 AND run IN :keys")
    with store.db.read() as tx:
        return [(run, dataset) for run, dataset in bulk.among(tx, sql, runs)]


def snapshot_of(store: Store, run: int, dataset: int) -> Snapshot:
    with store.db.read() as tx:
        return next(s for s in load_snapshots(tx, dataset) if s.run == run and not s.superseded)


def _run(store: Store, row: Row[Any]) -> Run:
    state: RunState
    verdict = reasons = items = None
    if row.ended_at is None:
        state = _open_state(store, row.id, row.shared)
    elif not row.snapshot:
        state, verdict, reasons, items = "settled", row.verdict, row.problems, 0
    elif row.settled:
        state, verdict, reasons, items = (
            "settled",
            row.verdict,
            row.reasons,
            Counts.from_json(row.counts).items,
        )
    else:
        state = "dead" if row.killed else "unsettled"
    return Run(
        id=row.id,
        name=row.name if row.shared else None,
        kind=row.kind,
        spider=row.spider,
        dataset=row.dataset,
        started_at=to_datetime(row.started_at),
        ended_at=maybe_datetime(row.ended_at),
        state=state,
        verdict=verdict,
        reasons=json.loads(reasons or "[]"),
        overrule=row.overrule,
        items=items,
        job_id=row.job_id,
        extractor=row.extractor,
        scraper=row.scraper,
    )


def _open_state(store: Store, run: int, shared: int) -> RunState:
    p = t.processes.c
    with store.db.read() as tx:
        processes = tx.scalars(select(p.id).where(p.run == run, p.ended_at.is_(None))).all()
    if any(store.locks.is_held(process_lock(process)) for process in processes):
        return "running"
    return "waiting" if shared else "dead"
