"""Reading a snapshot's records again under another schema, which may give them other keys."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.store.datasets import StoredSchema
from scrapy_history.store.legacy import Row
from scrapy_history.store.receipts import withdraw_for_other_fields
from scrapy_history.store.records import place_records
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext
from scrapy_history.store.snapshots import Snapshot

_KEY = "item, page, visit, record, state, n"
_ORDER = ", ".join(f"o.{name}" for name in _KEY.split(", "))


class Content(NamedTuple):
    """A record. Its `normal` values are there only if the schema has a normaliser that can't be called."""

    data: str
    origin: str | None
    normal: dict[str, Any] | None


# Given records and their items, both by the record's id, what each is to become.
Edit = Callable[[Connection, Mapping[int, Content], Mapping[int, int]], Mapping[int, Content]]


def reread(context: SettleContext, snapshot: Snapshot) -> None:
    with context.db.write() as tx:
        withdraw_for_other_fields(tx, snapshot.dataset)
    replace_records(context, snapshot, f"r.schema <> {snapshot.schema}")
    with context.db.write() as tx:
        tx.run("UPDATE snapshots SET reread = 0 WHERE id = ?", snapshot.id)


def replace_records(context: SettleContext, snapshot: Snapshot, which: str, edit: Edit | None = None) -> None:
    """`which` is a condition on the record `r`. What an edit makes may come before it again."""
    stored = StoredSchema(snapshot.schema, snapshot.dataset, context.schemas[snapshot.schema])
    after: Row = (-1, 0, 0, 0, 0, 0)
    while True:
        with context.db.write() as tx:
            rows = tx.rows(
                f"SELECT {_ORDER}, r.data, r.origin, r.normal, "
                "CASE WHEN p.method IS NOT NULL THEN p.url END "
                "FROM observations o LEFT JOIN records r ON r.id = o.record "
                "LEFT JOIN pages p ON p.id = o.page "
                f"WHERE o.snapshot = ? AND ({_ORDER}) > (?, ?, ?, ?, ?, ?) AND {which} "
                f"ORDER BY {_ORDER} LIMIT ?",
                *(snapshot.id, *after, CHUNK // 2),
            )
            if not rows:
                return
            needs_normal = not stored.schema.available
            old = {r[3]: Content(r[6], r[7], load_normal(r[8]) if needs_normal else None) for r in rows}
            new = edit(tx, old, {row[3]: row[0] for row in rows}) if edit else old
            moving = [row for row in rows if not edit or new[row[3]][:2] != old[row[3]][:2]]
            _move(tx, snapshot, stored, moving, new)
        after = rows[-1][:6]


def _move(
    tx: Connection, snapshot: Snapshot, stored: StoredSchema, rows: list[Row], contents: Mapping[int, Content]
) -> None:
    by_origin = defaultdict(list)
    for row in rows:
        by_origin[contents[row[3]].origin].append(row)
    moved = []
    for origin, some in by_origin.items():
        wanted = [contents[row[3]] for row in some]
        known = {each.data: each.normal for each in wanted if each.normal is not None}
        entries = [(each.data, row[9]) for each, row in zip(wanted, some, strict=True)]
        placed = place_records(tx, stored, entries, known, origin)
        for (_, page, visit, _, state, n, *_), (record, item, empty) in zip(some, placed, strict=True):
            place = n if item == KEYLESS or origin else 0
            moved.append((item, page, visit, record, state if state > State.EMPTY else empty, place))
    _delete(tx, snapshot, rows)
    tx.insert("observations", f"snapshot, {_KEY}", [(snapshot.id, *row) for row in moved], "DO NOTHING")


def _delete(tx: Connection, snapshot: Snapshot, rows: list[Row]) -> None:
    if rows:
        tx.run(
            f"DELETE FROM observations WHERE snapshot = ? AND ({_KEY}) >= (?, ?, ?, ?, ?, ?) "
            f"AND ({_KEY}) <= (?, ?, ?, ?, ?, ?) AND record IN ?",
            *(snapshot.id, *rows[0][:6], *rows[-1][:6], {row[3] for row in rows}),
        )
