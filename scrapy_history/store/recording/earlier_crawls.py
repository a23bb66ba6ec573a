"""What a crawl needs to know about its spider's earlier runs."""

import json
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.schedule.scheduler import usual_gap
from scrapy_history.rules.terms import Verdict
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.runs import update_run

# Values of `runs.selective`: what the spider asked for, in order to crawl less than everything.
NEWER, DUE = 1, 2
# The spider's other crawls that have ended.
_OTHER_CRAWLS = (
    "FROM runs r JOIN runs own ON own.id = :run WHERE r.spider = own.spider AND r.kind = 'crawl' "
    "AND r.id <> own.id AND r.ended_at IS NOT NULL"
)
# The same scope, or with none the same arguments.
_SAME_JOB = "AND (r.scope = own.scope OR own.scope IS NULL AND r.arguments_hash = own.arguments_hash)"


class PreviousRun(NamedTuple):
    run: int | None  # the one whose pages this run can be expected to request
    gap: int


def describe_run(
    tx: Connection, run: int, arguments: int | None, plain: int | None, schedule: dict[str, Any]
) -> None:
    """Takes the hashes of all the spider's arguments, and of those that are no credentials."""
    update_run(tx, run, arguments_hash=arguments, plain_arguments=plain, schedule=json.dumps(schedule))


def previous_run(tx: Connection, run: int) -> PreviousRun:
    for job in (_SAME_JOB, ""):
        sql = text(
            f"SELECT r.id, r.started_at, own.started_at AS own_start {_OTHER_CRAWLS} {job} "
            "ORDER BY r.started_at DESC LIMIT 10"
        )
        if earlier := tx.execute(sql, {"run": run}).all():
            latest = earlier[0]
            return PreviousRun(latest.id, usual_gap([latest.own_start, *(row.started_at for row in earlier)]))
    return PreviousRun(None, 0)


def make_selective(tx: Connection, run: int, kind: int) -> None:
    """Such a run says nothing of what it didn't ask for, so it counts no absences and is never low."""
    sql = text("UPDATE runs SET remove_after = NULL, selective = selective | :kind WHERE id = :run")
    tx.execute(sql, {"kind": kind, "run": run})


def last_complete_start(tx: Connection, run: int) -> int | None:
    """A failed start request or listing is too little for a partial verdict, but may have hidden any news."""
    visible = "FROM snapshots s WHERE s.run = r.id AND s.superseded = 0"
    sql = text(f"""
        SELECT r.started_at {_OTHER_CRAWLS} {_SAME_JOB} AND r.problems = '[]' AND (r.selective & :due) = 0
        AND NOT EXISTS (SELECT 1 {visible} AND (s.settled = 0 OR s.pruned = 1 OR s.verdict <> :complete))
        AND NOT EXISTS (SELECT 1 FROM failures x
            WHERE x.listing = 1 AND x.snapshot IN (SELECT s.id {visible}))
        AND NOT EXISTS (SELECT 1 FROM fetches f WHERE f.run = r.id AND f.parent IS NULL
            AND (f.outcome > 0 OR f.status >= 400 AND f.status NOT IN (404, 410)))
        ORDER BY r.started_at DESC LIMIT 1
    """)
    started_at: int | None = tx.scalar(sql, {"run": run, "due": DUE, "complete": Verdict.COMPLETE.value})
    return started_at


def note_newer_than(tx: Connection, run: int, started_at: int) -> None:
    """What the spider was told, which a backfill must tell it again to get the same requests."""
    sql = text("UPDATE runs SET newer_than = COALESCE(newer_than, :started_at) WHERE id = :run")
    tx.execute(sql, {"started_at": started_at, "run": run})


def identities(tx: Connection, pages: set[int]) -> dict[int, bytes]:
    sql = bulk.text("SELECT id, identity FROM pages WHERE id IN :keys")
    return dict(bulk.among(tx, sql, pages))


def extractor_name(tx: Connection, version: str) -> str:
    """The name that earlier crawls know this version of the project's code by."""
    return meta.read(tx, f"extractor-{version}") or version


def keep_format_1_name(tx: Connection, spider: str, version: str, as_in_format_1: str) -> None:
    """A spider's first crawl after the upgrade is no deploy if the code that format 1 counted is the same."""
    processes, own = "FROM legs l JOIN runs r ON r.id = l.run WHERE r.spider = :spider", {"spider": spider}
    known = set(tx.scalars(text(f"SELECT DISTINCT l.extractor {processes}"), own))
    if as_in_format_1 not in known or version in known:
        return
    # Every crawl of format 2 has `plain_arguments`.
    if not tx.scalar(text(f"SELECT 1 {processes} AND r.plain_arguments IS NOT NULL LIMIT 1"), own):
        bulk.insert_row(tx, t.meta, {"name": f"extractor-{version}", "value": as_in_format_1}, "ignore")
