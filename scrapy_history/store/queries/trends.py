"""A dataset's runs in figures, and a screenful of one run's events."""

from collections import Counter
from dataclasses import dataclass

from scrapy_history.rules.history.verdicts import Counts
from scrapy_history.rules.terms import Kind, Verdict
from scrapy_history.store.queries.events import EVENT_COLUMNS, EVENT_JOINS, Change, to_change
from scrapy_history.store.queries.lookups import Schemas
from scrapy_history.store.queries.reports import STANDING
from scrapy_history.store.queries.run_list import Run, list_runs
from scrapy_history.store.queries.scanning import Scan, Slice
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class Point:
    """`deploy`: its extractor isn't that of the dataset's crawl before it."""

    run: Run
    counts: Counts | None
    extractor: str | None
    deploy: bool


def latest_points(store: Store, dataset: int, limit: int, until: int | None = None) -> list[Point]:
    """Oldest first, ending with the run `until`."""
    end = (
        ""
        if until is None
        else f"AND (r.started_at, r.id) <= (SELECT started_at, id FROM runs WHERE id = {until})"
    )
    with store.db.read() as tx:
        rows = tx.rows(
            "SELECT r.id, r.kind, s.settled, s.tally, "
            "(SELECT extractor FROM legs WHERE run = r.id ORDER BY id DESC LIMIT 1) "
            f"FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.dataset = ? AND s.superseded = 0 {end} "
            f"AND r.kind <> 'backfill' ORDER BY r.started_at DESC, r.id DESC LIMIT {limit + 1}",
            dataset,
        )
    runs = {run.id: run for run in list_runs(store, dataset, [row[0] for row in rows])}
    points, before = [], None
    for run, kind, settled, counts, extractor in reversed(rows):
        figures = Counts.from_json(counts) if settled and counts else None
        if run in runs:
            points.append(
                Point(runs[run], figures, extractor, kind == "crawl" and before not in (None, extractor))
            )
        before = extractor if kind == "crawl" else before
    return points[-limit:]


def latest_runs(store: Store, dataset: int | None, skip: int, limit: int) -> list[Run]:
    only = "" if dataset is None else f"AND s.dataset = {dataset}"
    with store.db.read() as tx:
        rows = tx.rows(
            "SELECT r.id, d.name FROM runs r LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 "
            f"LEFT JOIN datasets d ON d.id = s.dataset WHERE r.kind <> 'backfill' {only} "
            f"ORDER BY r.started_at DESC, r.id DESC, s.id LIMIT {limit} OFFSET {skip}"
        )
    runs = {(run.id, run.dataset): run for run in list_runs(store, dataset, [row[0] for row in rows])}
    return [runs[row] for row in rows if row in runs]


def share_changed(store: Store, dataset: int, point: Point) -> float | None:
    """As in the run's report, but None where nothing was compared. It reads all of the run's events."""
    if point.counts is None or point.counts.first or not Verdict(point.run.verdict or "held").applies:
        return None
    snapshot = _snapshot(store, dataset, point.run.id)
    sql = f"SELECT kind, COUNT(DISTINCT item) FROM events e WHERE snapshot = ? AND {STANDING} GROUP BY kind"
    with store.db.read() as tx:
        kinds = Counter(dict(tx.rows(sql, snapshot)))
    compared = point.counts.seen - kinds[Kind.NEW] - kinds[Kind.REAPPEARED]
    return min(1.0, (kinds[Kind.CHANGED] + kinds[Kind.UNCERTAIN]) / compared) if compared > 0 else None


def events_of_run(
    store: Store, dataset: int, run: int, kind: str | None, after: int, limit: int, seconds: float
) -> Slice[Change]:
    schemas, within = Schemas(store), f"e.snapshot = {_snapshot(store, dataset, run)}"
    where = f"{STANDING} AND e.kind {'=' if kind else '<>'} ?"
    scan = Scan("events e", within, "e.id", EVENT_COLUMNS, EVENT_JOINS, where, [kind or Kind.RETRACTED.value])
    return scan.run(store, (after,), lambda row: to_change(schemas, row), limit, seconds)


def version_at(store: Store, item: int, at: int) -> int | None:
    """The number of the last version that had opened by then."""
    with store.db.read() as tx:
        found: int | None = tx.value(
            "SELECT MAX(number) FROM versions WHERE item = ? AND valid_from <= ?", item, at
        )
    return found


def _snapshot(store: Store, dataset: int, run: int) -> int:
    with store.db.read() as tx:
        sql = "SELECT id FROM snapshots WHERE run = ? AND dataset = ? AND superseded = 0"
        return int(tx.value(sql, run, dataset) or 0)
