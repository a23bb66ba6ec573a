"""Crawls as an operator schedules them, and notes of those that couldn't begin their run."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import text

from scrapy_history.errors import StoreError
from scrapy_history.rules.history.overdue import Crawl, series_of
from scrapy_history.rules.times import LATEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.interning import digest
from scrapy_history.store.memos import leave_memo, read_memos, remove_memo
from scrapy_history.store.store import Store

_MISSED = "missed-"


def load_jobs(store: Store, until: int = LATEST) -> list[list[Crawl]]:
    """Each job's runs, oldest first."""
    sql = text("""
        SELECT id, spider, COALESCE(job, 'scope ' || scope), scope, plain_arguments, arguments_hash,
            started_at, COALESCE(ended_at, (SELECT MAX(alive_at) FROM legs WHERE run = runs.id)) AS last_at,
            expected_gap, retired
        FROM runs WHERE kind = 'crawl' AND started_at <= :until ORDER BY started_at, id
    """)
    with store.db.read() as tx:
        rows = tx.execute(sql, {"until": until}).all()
    # Runs of format 1 have only the hash of all their arguments.
    plain = {row.arguments_hash: row.plain_arguments for row in rows if row.plain_arguments is not None}
    return series_of(
        Crawl(run, spider, job, scope is not None, plain.get(whole, whole), start, end, gap, bool(retired))
        for run, spider, job, scope, _, whole, start, end, gap, retired in rows
    )


def retire_jobs(store: Store, runs: Collection[int]) -> bool:
    """Returns whether any of the runs has a job."""
    jobs = [job for job in load_jobs(store) if any(crawl.run in runs for crawl in job)]
    with store.db.write() as tx:
        bulk.update(tx, t.runs, ["retired"], ["id"], [(1, crawl.run) for job in jobs for crawl in job])
    return bool(jobs)


class MissedRun(NamedTuple):
    """`arguments` is the hash of those that are no credentials."""

    spider: str
    scope: str | None
    arguments: int | None
    at: int
    cause: str = ""

    @property
    def name(self) -> str:
        return _MISSED + digest(repr(self[:3])).hex()


def is_made_up_for(missed: MissedRun, jobs: Sequence[Sequence[Crawl]]) -> bool:
    """A note is cleared by its job's next run. For arguments that are new, any later run will do."""
    own = [job for job in jobs if job[0].spider == missed.spider]
    alike = [job for job in own if any(crawl.arguments == missed.arguments for crawl in job)]
    if alike:
        return all(job[-1].retired for job in alike)
    return any(job[-1].started_at > missed.at for job in own)


def note_missed_run(store: Store, missed: MissedRun) -> None:
    """If this fails too, the crawl's log has the first error, and in time the job is overdue."""
    with suppress(OSError, StoreError):
        leave_memo(store, missed.name, json.dumps(missed))


def clear_missed_run(store: Store, begun: MissedRun) -> None:
    with suppress(OSError, StoreError):
        remove_memo(store, begun.name)


def missed_runs(store: Store) -> list[MissedRun]:
    memos = read_memos(store, _MISSED).values()
    return sorted((MissedRun(*json.loads(memo)) for memo in memos), key=lambda missed: missed.at)
