"""Finding the cursors of some events, at a cost that the others don't add to."""

from array import array
from collections.abc import Collection, Sequence
from heapq import merge
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from scrapy_history.rules.terms import WITH_BOTH_SIDES, Kind, Standing
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

NOT_RETRACTED = f"e.standing <> {Standing.RETRACTED.value}"
# For where another index fits better than the one on kinds and times.
UNINDEXED_KIND = "(e.kind || '')"


class Selection(NamedTuple):
    """The events after a cursor that were decided from `since` to `until`, both included."""

    dataset: int | None = None
    after: int = 0
    since: int = EARLIEST
    until: int = LATEST
    kinds: Collection[str] = tuple(Kind)
    item: int | None = None
    with_retracted: bool = True

    @property
    def is_whole_feed(self) -> bool:
        return len(self.kinds) == len(Kind) and self == Selection(self.dataset, self.after, kinds=self.kinds)


class Baseline(NamedTuple):
    """A job's first run, whose items are new only to the store."""

    dataset: str
    run: int
    items: int


def cursors(store: Store, wanted: Selection, folded: Collection[Snapshot] = ()) -> Sequence[int]:
    """The `new` events of the snapshots in `folded` are left out, unread."""
    with store.db.read() as tx:
        parts = _parts(tx, wanted, folded)
        found = (tx.scalars(*_statement("e.id", part, "ORDER BY e.id + 0", some)) for part, some in parts)
        return array("q", merge(*found))


def cursors_by_time(store: Store, wanted: Selection, folded: Collection[Snapshot]) -> list[int]:
    if _folds_nothing(wanted, folded):
        with store.db.read() as tx:
            return list(tx.scalars(*_statement("e.id", wanted, "ORDER BY e.decided_at + 0, e.id")).all())
    return [cursor for _, cursor in sorted(_pairs(store, "e.decided_at, e.id", wanted, folded))]


def cursors_with_moves(
    store: Store, wanted: Selection, folded: Collection[Snapshot]
) -> dict[int, int | None]:
    """Each with its dataset if its values moved on the site, and that still holds."""
    kinds = ", ".join(f"'{kind}'" for kind in WITH_BOTH_SIDES)
    moved = f"CASE WHEN {NOT_RETRACTED} AND e.kind IN ({kinds}) THEN e.dataset END"
    return dict(sorted(_pairs(store, f"e.id, {moved}", wanted, folded)))


def _pairs(
    store: Store, columns: str, wanted: Selection, folded: Collection[Snapshot]
) -> list[tuple[int, Any]]:
    with store.db.read() as tx:
        found = (
            tx.execute(*_statement(columns, part, "", some)) for part, some in _parts(tx, wanted, folded)
        )
        return [(first, second) for rows in found for first, second in rows.all()]


def _folds_nothing(wanted: Selection, folded: Collection[Snapshot]) -> bool:
    return Kind.NEW not in wanted.kinds or all(snapshot.end < wanted.since for snapshot in folded)


def _parts(
    tx: Connection, wanted: Selection, folded: Collection[Snapshot]
) -> list[tuple[Selection, list[int]]]:
    """Selections that add up to it, some of them of certain snapshots only."""
    if _folds_nothing(wanted, folded):
        return [(wanted, [])]
    rest = {s.id for s in _snapshots(tx, wanted) if s.end >= wanted.since} - {s.id for s in folded}
    new, others = wanted._replace(kinds=[Kind.NEW]), wanted._replace(kinds={*wanted.kinds} - {Kind.NEW})
    return [(others, []), *((new, batch) for batch in bulk.batches(rest))]


def baselines(store: Store, wanted: Selection) -> list[Snapshot]:
    with store.db.read() as tx:
        return [snapshot for snapshot in _snapshots(tx, wanted) if snapshot.counts.first]


def count_new(store: Store, wanted: Selection, folded: Collection[Snapshot]) -> list[Baseline]:
    """By time and not by snapshot, so that a baseline outside the period isn't read."""
    if not folded or Kind.NEW not in wanted.kinds:
        return []
    new, grouped = wanted._replace(kinds=[Kind.NEW]), f"AND {NOT_RETRACTED} GROUP BY e.snapshot + 0"
    with store.db.read() as tx:
        names = {row.id: row.name for row in tx.execute(select(t.datasets.c.id, t.datasets.c.name))}
        rows = tx.execute(*_statement("e.snapshot + 0 AS snapshot, COUNT(*) AS items", new, grouped))
        items = {row.snapshot: row.items for row in rows}
    return [Baseline(names[s.dataset], s.run, items[s.id]) for s in folded if s.id in items]


def _snapshots(tx: Connection, wanted: Selection) -> list[Snapshot]:
    datasets = list(tx.scalars(select(t.datasets.c.id))) if wanted.dataset is None else [wanted.dataset]
    return [snapshot for dataset in datasets for snapshot in load_snapshots(tx, dataset)]


def _statement(
    columns: str, wanted: Selection, rest: str = "", snapshots: Sequence[int] = ()
) -> tuple[Any, dict[str, Any]]:
    """Only the condition that narrows most is left open to an index."""
    by = "e.item = :item" if wanted.item is not None else "e.snapshot IN :snapshots" if snapshots else None
    conditions = [
        by,
        "e.snapshot + 0 IN :snapshots" if snapshots and wanted.item is not None else None,
        None if wanted.dataset is None else "e.dataset = :dataset",
        f"{'e.kind' if wanted.item is None else UNINDEXED_KIND} IN :kinds",
        None if wanted.with_retracted else NOT_RETRACTED,
        f"e.decided_at{' + 0' if by else ''} BETWEEN :since AND :until",
        "e.id + 0 > :after",
    ]
    sql = f"SELECT {columns} FROM events e WHERE {' AND '.join(filter(None, conditions))} {rest}"
    lists = {"kinds": [str(kind) for kind in wanted.kinds], "snapshots": list(snapshots)}
    return bulk.text(sql), wanted._asdict() | lists
