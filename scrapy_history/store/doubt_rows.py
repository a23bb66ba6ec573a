"""What examining concluded about a snapshot's answers, which outlasts the bodies that showed it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.schedule.known_page import Ending
from scrapy_history.rules.terms import Doubt, State
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.snapshots import Snapshot

Key = tuple[int, int]  # a page and a visit
# Of the doubt `d`.
IN_FORCE = f"d.kind <> {Doubt.END.value} AND d.lifted = 0"
_OBSERVATION = "snapshot, item, page, visit, record, n"


class Conclusion(NamedTuple):
    """`good` and `good_page` are the snapshot and page of the answer that it was compared with."""

    kind: int
    since: int
    runs: int
    good: int | None = None
    good_page: int | None = None
    lifted: int = 0

    @property
    def in_force(self) -> bool:
        return self.kind != Doubt.END and not self.lifted


COLUMNS = ", ".join(Conclusion._fields)


def is_doubted(fetch: str) -> str:
    """The condition that some dataset doubts the row of `fetches` with this alias."""
    same = f"d.run = {fetch}.run AND d.page = {fetch}.page AND d.visit = {fetch}.visit"
    return f"EXISTS (SELECT 1 FROM doubts d WHERE {same} AND {IN_FORCE})"


def load_conclusions(tx: Connection, snapshot: Snapshot) -> dict[Key, Conclusion]:
    sql = f"SELECT page, visit, {COLUMNS} FROM doubts WHERE run = ? AND snapshot = ?"
    return {row[:2]: Conclusion(*row[2:]) for row in tx.rows(sql, snapshot.manifest, snapshot.id)}


def keep_conclusions(
    db: Database, snapshot: Snapshot, old: Mapping[Key, Conclusion], new: Mapping[Key, Conclusion]
) -> None:
    """A doubted answer's observations change their state in the same transaction."""
    by_page: dict[int, list[Key]] = {}
    for key in new:
        by_page.setdefault(key[0], []).append(key)
    for pages in batches(sorted({page for page, _ in (*old, *new)})):
        rows = [
            (snapshot.manifest, snapshot.id, *key, *new[key])
            for page in pages
            for key in by_page.get(page, ())
        ]
        with db.write() as tx:
            sql = "DELETE FROM doubts WHERE run = ? AND snapshot = ? AND page IN ?"
            tx.run(sql, snapshot.manifest, snapshot.id, pages)
            tx.insert("doubts", f"run, snapshot, page, visit, {COLUMNS}", rows)
            _restate(tx, snapshot, pages)
            _set_copies_aside(tx, snapshot, pages)


def _restate(tx: Connection, snapshot: Snapshot, pages: Collection[int]) -> None:
    doubted = (
        f"EXISTS (SELECT 1 FROM doubts d WHERE d.run = {snapshot.manifest} AND d.page = observations.page "
        f"AND d.visit = observations.visit AND d.snapshot = {snapshot.id} AND {IN_FORCE})"
    )
    challenged = State.CHALLENGED.value
    for condition, state in (
        (f"state <= {State.EMPTY.value} AND {doubted}", str(challenged)),
        (f"state = {challenged} AND NOT {doubted}", "(SELECT empty FROM records WHERE id = record)"),
    ):
        # The state is part of the key, and an open run may have added the same observation since.
        rows = f"FROM observations WHERE snapshot = {snapshot.id} AND page IN ? AND {condition}"
        columns = f"{_OBSERVATION}, state"
        select = f"SELECT {_OBSERVATION}, {state} {rows}"
        tx.run(f"INSERT INTO observations ({columns}) {select} ON CONFLICT DO NOTHING", pages)
        tx.run(f"DELETE {rows}", pages)


def _set_copies_aside(tx: Connection, snapshot: Snapshot, pages: Collection[int]) -> None:
    """A block page must not be replayed as not due, and its date would earn 304s for the wrong body."""
    rows = tx.rows(
        "SELECT f.page, COALESCE(f.final, f.page), f.body FROM fetches f WHERE f.run = ? AND f.page IN ? "
        f"AND f.body IS NOT NULL AND {is_doubted('f')}",
        *(snapshot.manifest, pages),
    )
    tx.update("pages", "etag, last_modified", "id, body", [(None, None, *row[1:]) for row in set(rows)])
    sql = "UPDATE pages SET last_ending = ? WHERE last_run = ? AND id IN ?"
    tx.run(sql, Ending.FAILED.value, snapshot.run, {0, *(row[0] for row in rows)})


def lift_doubts(tx: Connection, snapshot: Snapshot) -> None:
    """The user's word that these are the pages. Nothing makes a cut body whole."""
    sql = "UPDATE doubts SET lifted = 1 WHERE run = ? AND snapshot = ? AND kind NOT IN ?"
    tx.run(sql, snapshot.manifest, snapshot.id, [Doubt.END.value, Doubt.CUT.value])
