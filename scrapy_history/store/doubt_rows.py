"""The `doubts` table: which responses a snapshot doubts. That outlasts the bodies that showed it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select, update

from scrapy_history.rules.schedule.known_page import Ending
from scrapy_history.rules.terms import Doubt, State
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.database import Database
from scrapy_history.store.snapshots import Snapshot

Key = tuple[int, int]  # a page and a visit
# Of the doubt `d`.
_IN_FORCE = f"d.kind <> {Doubt.END.value} AND d.lifted = 0"


class Conclusion(NamedTuple):
    """`good` and `good_page` are the snapshot and page of the response that it was compared with."""

    kind: int
    since: int
    runs: int
    good: int | None = None
    good_page: int | None = None
    lifted: int = 0

    @property
    def in_force(self) -> bool:
        return self.kind != Doubt.END and not self.lifted


def is_doubted(fetch: str) -> str:
    """The condition that some dataset doubts the row of `fetches` with this alias."""
    same = f"d.run = {fetch}.run AND d.page = {fetch}.page AND d.visit = {fetch}.visit"
    return f"EXISTS (SELECT 1 FROM doubts d WHERE {same} AND {_IN_FORCE})"


def load_conclusions(tx: Connection, snapshot: Snapshot) -> dict[Key, Conclusion]:
    d = t.doubts.c
    query = select(d.page, d.visit, *(d[name] for name in Conclusion._fields)).where(_of(snapshot))
    return {(page, visit): Conclusion(*rest) for page, visit, *rest in tx.execute(query).all()}


def _of(snapshot: Snapshot) -> ColumnElement[bool]:
    return (t.doubts.c.run == snapshot.manifest) & (t.doubts.c.snapshot == snapshot.id)


def keep_conclusions(
    db: Database, snapshot: Snapshot, old: Mapping[Key, Conclusion], new: Mapping[Key, Conclusion]
) -> None:
    """A doubted response's observations change their state in the same transaction."""
    by_page: dict[int, list[Key]] = {}
    for key in new:
        by_page.setdefault(key[0], []).append(key)
    for pages in bulk.batches(sorted({page for page, _ in (*old, *new)})):
        rows = [
            (snapshot.manifest, snapshot.id, *key, *new[key])
            for page in pages
            for key in by_page.get(page, ())
        ]
        with db.write() as tx:
            tx.execute(delete(t.doubts).where(_of(snapshot), bulk.is_in(t.doubts.c.page, pages)))
            bulk.insert(tx, t.doubts, ("run", "snapshot", "page", "visit", *Conclusion._fields), rows)
            _restate_observations(tx, snapshot, pages)
            _set_stored_responses_aside(tx, snapshot, pages)


def _restate_observations(tx: Connection, snapshot: Snapshot, pages: Collection[int]) -> None:
    doubted = (
        "EXISTS (SELECT 1 FROM doubts d WHERE d.run = :manifest AND d.page = observations.page "
        f"AND d.visit = observations.visit AND d.snapshot = :snapshot AND {_IN_FORCE})"
    )
    params = {"manifest": snapshot.manifest, "snapshot": snapshot.id, "pages": pages}
    kept, challenged = "snapshot, item, page, visit, record, n", State.CHALLENGED.value
    for condition, state in (
        (f"state <= {State.EMPTY.value} AND {doubted}", str(challenged)),
        (f"state = {challenged} AND NOT {doubted}", "(SELECT empty FROM records WHERE id = record)"),
    ):
        # The state is part of the key, and an open run may have added the same observation since.
        rows = f"FROM observations WHERE snapshot = :snapshot AND page IN :pages AND {condition}"
        copy = (
            f"INSERT INTO observations ({kept}, state) SELECT {kept}, {state} {rows} ON CONFLICT DO NOTHING"
        )
        tx.execute(bulk.text(copy), params)
        tx.execute(bulk.text(f"DELETE {rows}"), params)


def _set_stored_responses_aside(tx: Connection, snapshot: Snapshot, pages: Collection[int]) -> None:
    """A block page must not be replayed as not due, and its date would earn 304s for the wrong body."""
    query = bulk.text(
        "SELECT f.page, COALESCE(f.final, f.page) AS final, f.body FROM fetches f "
        f"WHERE f.run = :manifest AND f.page IN :keys AND f.body IS NOT NULL AND {is_doubted('f')}"
    )
    rows = bulk.among(tx, query, pages, manifest=snapshot.manifest)
    cleared = list({(None, None, final, body) for _, final, body in rows})
    bulk.update(tx, t.pages, ("etag", "last_modified"), ("id", "body"), cleared)
    if doubted := {row.page for row in rows}:
        failed = update(t.pages).values(last_ending=Ending.FAILED.value)
        tx.execute(failed.where(t.pages.c.last_run == snapshot.run, bulk.is_in(t.pages.c.id, doubted)))


def lift_doubts(tx: Connection, snapshot: Snapshot) -> None:
    """The user's word that these are the pages. Nothing makes a cut body whole."""
    liftable = t.doubts.c.kind.not_in([Doubt.END.value, Doubt.CUT.value])
    tx.execute(update(t.doubts).where(_of(snapshot), liftable).values(lifted=1))
