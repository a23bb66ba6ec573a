"""What a crawl needs to know about its spider's earlier runs."""

import json
from typing import Any, NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.schedule.scheduler import usual_gap
from scrapy_history.rules.terms import Verdict

# Values of `runs.selective`: what the spider asked for, in order to crawl less than everything.
NEWER, DUE = 1, 2
# The runs of one job: the same scope, or with none the same arguments.
_ALIKE = (
    "FROM runs r JOIN runs own ON own.id = ? WHERE r.spider = own.spider AND r.kind = 'crawl' "
    "AND r.id <> own.id AND r.ended_at IS NOT NULL"
)
_SAME_JOB = "AND (r.scope = own.scope OR own.scope IS NULL AND r.arguments_hash = own.arguments_hash)"


class Precedent(NamedTuple):
    run: int | None  # the one whose pages this run can be expected to request
    gap: int


def describe_run(
    tx: Connection, run: int, arguments: int | None, plain: int | None, schedule: dict[str, Any]
) -> None:
    """Takes the hashes of all the spider's arguments, and of those that are no credentials."""
    sql = "UPDATE runs SET arguments_hash = ?, plain_arguments = ?, schedule = ? WHERE id = ?"
    tx.run(sql, arguments, plain, json.dumps(schedule), run)


def precedent(tx: Connection, run: int) -> Precedent:
    for job in (_SAME_JOB, ""):
        sql = f"SELECT r.id, r.started_at, own.started_at {_ALIKE} {job} ORDER BY r.started_at DESC LIMIT 10"
        if earlier := tx.rows(sql, run):
            return Precedent(earlier[0][0], usual_gap([earlier[0][2], *(row[1] for row in earlier)]))
    return Precedent(None, 0)


def make_selective(tx: Connection, run: int, kind: int) -> None:
    """Such a run says nothing of what it didn't ask for, so it counts no absences and is never low."""
    tx.run("UPDATE runs SET remove_after = NULL, selective = selective | ? WHERE id = ?", kind, run)


def last_complete_start(tx: Connection, run: int) -> int | None:
    """A failed start request or listing is too little for a partial verdict, but may have hidden any news."""
    visible = "FROM snapshots s WHERE s.run = r.id AND s.superseded = 0"
    started_at: int | None = tx.value(
        f"SELECT r.started_at {_ALIKE} {_SAME_JOB} AND r.problems = '[]' AND (r.selective & ?) = 0 "
        f"AND NOT EXISTS (SELECT 1 {visible} AND (s.settled = 0 OR s.pruned = 1 OR s.verdict <> ?)) "
        "AND NOT EXISTS (SELECT 1 FROM failures x WHERE x.listing = 1 "
        f"AND x.snapshot IN (SELECT s.id {visible})) "
        "AND NOT EXISTS (SELECT 1 FROM fetches f WHERE f.run = r.id AND f.parent IS NULL "
        "AND (f.outcome > 0 OR f.status >= 400 AND f.status NOT IN (404, 410))) "
        "ORDER BY r.started_at DESC LIMIT 1",
        *(run, DUE, Verdict.COMPLETE.value),
    )
    return started_at


def note_newer_than(tx: Connection, run: int, started_at: int) -> None:
    """What the spider was told, which a backfill must tell it again to get the same requests."""
    tx.run("UPDATE runs SET newer_than = COALESCE(newer_than, ?) WHERE id = ?", started_at, run)


def identities(tx: Connection, pages: set[int]) -> dict[int, bytes]:
    return dict(tx.among("SELECT id, identity FROM pages WHERE id IN ?", pages))
