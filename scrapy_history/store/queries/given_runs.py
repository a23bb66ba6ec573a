"""Reports, pages and differences of runs as users give them: by id, or by HISTORY_RUN_ID."""

from collections.abc import Iterator
from itertools import chain

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.store.queries.figures import (
    PageBehind,
    check_figure,
    pages_behind,
    pages_without_snapshot,
)
from scrapy_history.store.queries.lookups import dataset_filter, find_runs, one_dataset
from scrapy_history.store.queries.reports import RunReport, run_reports
from scrapy_history.store.queries.run_list import Run, list_runs, snapshot_of
from scrapy_history.store.queries.snapshot_diff import Difference, differences
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store


def reports_of(store: Store, run: int | str, dataset: str | None) -> list[RunReport]:
    numbers = dict.fromkeys(row.id for row in _rows_of(store, run, dataset))
    reports = [report for number in numbers for report in run_reports(store, number)]
    return [report for report in reports if dataset in (None, report.dataset)]


def pages_behind_figure(
    store: Store, run: int | str, figure: str, dataset: str | None
) -> Iterator[PageBehind]:
    figure = check_figure(figure)
    return chain.from_iterable(
        [
            pages_without_snapshot(store, row.id, figure)
            if row.dataset is None
            else pages_behind(store, _snapshot_of(store, row), row.dataset, figure)
            for row in _rows_of(store, run, dataset)
        ]
    )


def diff_runs(store: Store, old: int | str, new: int | str, dataset: str | None) -> Iterator[Difference]:
    before, after = ({row.dataset: row for row in _rows_of(store, run, dataset)} for run in (old, new))
    shared = sorted(name for name in before if name is not None and name in after)
    if not shared:
        raise UsageError(f"Runs {old} and {new} have no dataset in common. `runs` lists each run's.")
    if len(shared) > 1:
        raise UsageError(f"They have several datasets. Choose one with --dataset: {', '.join(shared)}.")
    snapshots = [_snapshot_of(store, rows[shared[0]]) for rows in (before, after)]
    for snapshot in snapshots:
        if snapshot.pruned:
            raise NotFoundError(f"Run {snapshot.run} has been pruned. `current --as-of` still has its day.")
    return differences(store, *snapshots)


def _rows_of(store: Store, run: int | str, dataset: str | None) -> list[Run]:
    chosen = dataset_filter(store, dataset)
    if rows := list(list_runs(store, chosen, find_runs(store, run))):
        return rows
    raise NotFoundError(f"Run {run} has nothing of {dataset}. `runs` lists each run's datasets.")


def _snapshot_of(store: Store, row: Run) -> Snapshot:
    return snapshot_of(store, row.id, one_dataset(store, row.dataset).id)
