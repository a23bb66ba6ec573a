"""Runs and their reports."""

from collections.abc import Iterator
from itertools import chain

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.history.base import Area
from scrapy_history.store.queries.figures import PageBehind, check_figure, pages_behind, pages_of_bare_run
from scrapy_history.store.queries.lookups import find_runs
from scrapy_history.store.queries.reports import Report, run_reports
from scrapy_history.store.queries.run_list import Run, list_runs, snapshot_of
from scrapy_history.store.queries.snapshot_diff import Difference, differences
from scrapy_history.store.snapshots import Snapshot


class Runs(Area):
    """A `run` is an id, or a HISTORY_RUN_ID."""

    def runs(self, *, dataset: str | None = None) -> Iterator[Run]:
        """Oldest first, one for each run and dataset."""
        return list_runs(self._store, None if dataset is None else self._dataset(dataset).id)

    def report(self, run: int | str, *, dataset: str | None = None) -> list[Report]:
        """One for each of its datasets."""
        numbers = dict.fromkeys(row.id for row in self._rows_of(run, dataset))
        reports = [report for number in numbers for report in run_reports(self._store, number)]
        return [report for report in reports if dataset in (None, report.dataset)]

    def pages_behind(
        self, run: int | str, figure: str, *, dataset: str | None = None
    ) -> Iterator[PageBehind]:
        """`figure` is one of the report's, like "failed" or "changed", or "unfilled:price"."""
        figure = check_figure(figure)
        return chain.from_iterable(
            [
                pages_of_bare_run(self._store, row.id, figure)
                if row.dataset is None
                else pages_behind(self._store, self._snapshot_of(row), row.dataset, figure)
                for row in self._rows_of(run, dataset)
            ]
        )

    def diff(self, old: int | str, new: int | str, *, dataset: str | None = None) -> Iterator[Difference]:
        """Compares two snapshots, by key. A held run can be looked at this way before it is accepted."""
        before, after = ({row.dataset: row for row in self._rows_of(run, dataset)} for run in (old, new))
        shared = sorted(name for name in before if name is not None and name in after)
        if not shared:
            raise UsageError(f"Runs {old} and {new} have no dataset in common. `runs` lists each run's.")
        if len(shared) > 1:
            raise UsageError(f"They have several datasets. Choose one with --dataset: {', '.join(shared)}.")
        snapshots = [self._snapshot_of(rows[shared[0]]) for rows in (before, after)]
        for snapshot in snapshots:
            if snapshot.pruned:
                raise NotFoundError(
                    f"Run {snapshot.run} has been pruned. `current --as-of` still has its day."
                )
        return differences(self._store, *snapshots)

    def _rows_of(self, run: int | str, dataset: str | None) -> list[Run]:
        chosen = None if dataset is None else self._dataset(dataset).id
        if rows := list(list_runs(self._store, chosen, find_runs(self._store, run))):
            return rows
        raise NotFoundError(f"Run {run} has nothing of {dataset}. `runs` lists each run's datasets.")

    def _snapshot_of(self, row: Run) -> Snapshot:
        return snapshot_of(self._store, row.id, self._dataset(row.dataset).id)
