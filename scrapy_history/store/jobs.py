"""Crawls as an operator schedules them."""

from collections.abc import Collection

from scrapy_history.rules.history.overdue import Crawl, series_of
from scrapy_history.rules.times import LATEST
from scrapy_history.store.store import Store


def load_jobs(store: Store, until: int = LATEST) -> list[list[Crawl]]:
    """Each job's runs, oldest first."""
    with store.db.read() as tx:
        rows = tx.rows(
            "SELECT id, spider, COALESCE(job, 'scope ' || scope), scope, plain_arguments, arguments_hash, "
            "started_at, COALESCE(ended_at, (SELECT MAX(alive_at) FROM legs WHERE run = runs.id)), "
            "expected_gap, retired FROM runs WHERE kind = 'crawl' AND started_at <= ? "
            "ORDER BY started_at, id",
            until,
        )
    # Runs of format 1 have only the hash of all their arguments.
    plain = {whole: part for _, _, _, _, part, whole, *_ in rows if part is not None}
    return series_of(
        Crawl(run, spider, job, scope is not None, plain.get(whole, whole), start, end, gap, bool(retired))
        for run, spider, job, scope, _, whole, start, end, gap, retired in rows
    )


def retire_jobs(store: Store, runs: Collection[int]) -> bool:
    """Returns whether any of the runs has a job."""
    jobs = [job for job in load_jobs(store) if any(crawl.run in runs for crawl in job)]
    with store.db.write() as tx:
        tx.update("runs", "retired", "id", [(1, crawl.run) for job in jobs for crawl in job])
    return bool(jobs)
