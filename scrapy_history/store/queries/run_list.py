"""Runs, a row for each of their datasets."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from scrapy_history.rules.history.verdicts import Counts
from scrapy_history.rules.times import EARLIEST, maybe_datetime, to_datetime
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.runs import VERDICT
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

RunState = Literal["running", "waiting", "dead", "unsettled", "settled"]

_SELECT = (
    "SELECT r.started_at, r.id, COALESCE(s.id, 0), r.kind, r.spider, r.name, r.shared, r.ended_at, "
    f"COALESCE(r.fruitless, r.problems), d.name, s.settled, {VERDICT}, s.reasons, s.tally, s.overrule, "
    "(SELECT job_id FROM legs WHERE run = r.id ORDER BY id DESC LIMIT 1), l.extractor, l.scraper FROM runs r "
    "LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 LEFT JOIN datasets d ON d.id = s.dataset "
    "LEFT JOIN legs l ON l.id = (SELECT MAX(id) FROM legs WHERE run = COALESCE(s.manifest, r.id)) "
    "WHERE (r.kind = 'crawl' OR r.kind = 'import' AND s.id IS NOT NULL)"
)
_ORDER = "r.started_at, r.id, COALESCE(s.id, 0)"


@dataclass(frozen=True)
class Run:
    """One dataset of one run. `verdict` and `items` are None until it is settled.

    A shared run is "waiting" when no worker runs and it hasn't been finished.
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
    where = "" if dataset is None else f" AND s.dataset = {dataset}"
    if ids is not None:
        where += f" AND r.id IN ({', '.join(map(str, [0, *ids]))})"
    sql = f"{_SELECT}{where} AND ({_ORDER}) > (?, ?, ?) ORDER BY {_ORDER}"
    return (_run(store, row) for row in paged(store, sql, (), (EARLIEST, 0, 0), 2000))


def datasets_of(store: Store, runs: Collection[int]) -> list[tuple[int, int]]:
    """Pairs of run and dataset."""
    with store.db.read() as tx:
        return tx.rows("SELECT run, dataset FROM snapshots WHERE superseded = 0 AND run IN ?", list(runs))


def snapshot_of(store: Store, run: int, dataset: int) -> Snapshot:
    with store.db.read() as tx:
        return next(s for s in load_snapshots(tx, dataset) if s.run == run and not s.superseded)


def _run(store: Store, row: Row) -> Run:
    started_at, run, snapshot, kind, spider, name, shared, ended_at, problems, dataset, settled = row[:11]
    verdict, reasons, counts, overrule = row[11:15]
    state: RunState
    if ended_at is None:
        state, verdict, reasons, items = _open_state(store, run, shared), None, None, None
    elif not snapshot:
        state, reasons, items = "settled", problems, 0
    elif settled:
        state, items = "settled", Counts.from_json(counts).items
    else:
        state, verdict, reasons, items = "unsettled", None, None, None
    times = to_datetime(started_at), maybe_datetime(ended_at)
    name, why = name if shared else None, json.loads(reasons or "[]")
    return Run(run, name, kind, spider, dataset, *times, state, verdict, why, overrule, items, *row[15:])


def _open_state(store: Store, run: int, shared: int) -> RunState:
    with store.db.read() as tx:
        processes = tx.column("SELECT id FROM legs WHERE run = ? AND ended_at IS NULL", run)
    if any(store.locks.is_held(f"leg-{process}") for process in processes):
        return "running"
    return "waiting" if shared else "dead"
