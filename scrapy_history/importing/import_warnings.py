"""What an import tells the user about the runs that it made."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import text

from scrapy_history.importing.import_runs import remarks
from scrapy_history.rules.history.advice import count_of
from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.store.queries.reports import warnings_of_runs
from scrapy_history.store.store import Store


def import_warnings(store: Store, dataset: int, runs: Collection[int]) -> list[str]:
    """Their reports' warnings, and what was guessed from them."""
    by_run = warnings_of_runs(store, dataset, runs)
    for remark in remarks(store, dataset):
        if remark.run in by_run and remark.text not in by_run[remark.run]:
            by_run[remark.run].append(remark.text)
    for run, warnings in by_run.items():
        if count := _emptied(store, run):
            warnings.append(
                f"The last record of {count_of(count, 'key')} has every tracked field empty. That counts "
                "as an extraction error, so an earlier record of the file stands. If empty is a real value, "
                "declare the field `tracked(optional=True)`."
            )
    return _told_once(by_run)


def _emptied(store: Store, run: int) -> int:
    """The keys for which a later record doesn't win."""
    emptied = text(
        "WITH s AS (SELECT MAX(id) AS id FROM snapshots WHERE run = :run) "
        "SELECT COUNT(*) FROM (SELECT item FROM observations WHERE snapshot = (SELECT id FROM s) AND item IN "
        "(SELECT item FROM observations WHERE snapshot = (SELECT id FROM s) AND state = :empty) "
        "AND item > :keyless GROUP BY item "
        "HAVING MAX(CASE WHEN state = :empty THEN n END) > MAX(CASE WHEN state = :seen THEN n END)) o"
    )
    params = {"run": run, "keyless": KEYLESS, "empty": State.EMPTY.value, "seen": State.SEEN.value}
    with store.db.read() as tx:
        return int(tx.scalar(emptied, params))


def _told_once(by_run: dict[int, list[str]]) -> list[str]:
    """Each warning, with the runs that it is about if there are several."""
    runs_of = defaultdict(list)
    for run, warnings in by_run.items():
        for warning in warnings:
            runs_of[warning].append(str(run))
    return [
        f"Run{'s' * (len(runs) > 1)} {', '.join(runs)}: {warning}"
        if len(by_run) > 1 and not warning.startswith("Run ")
        else warning
        for warning, runs in runs_of.items()
    ]
