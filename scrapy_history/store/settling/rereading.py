"""Reading a snapshot's records again under another schema, which may give them other keys."""

from scrapy_history.rules.fields import load_normal
from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.store.database import Row, Tx
from scrapy_history.store.datasets import StoredSchema
from scrapy_history.store.records import place_records
from scrapy_history.store.settling.ledger import CHUNK, Ledger
from scrapy_history.store.snapshots import Snapshot

_KEY = "item, page, visit, record, state, n"
_ORDER = ", ".join(f"o.{name}" for name in _KEY.split(", "))


def reread(ledger: Ledger, snapshot: Snapshot) -> None:
    stored = StoredSchema(snapshot.schema, snapshot.dataset, ledger.schemas[snapshot.schema])
    after: Row = (-1, 0, 0, 0, 0, 0)
    while True:
        with ledger.db.write() as tx:
            rows = tx.rows(
                f"SELECT {_ORDER}, r.data, r.normal, CASE WHEN p.method IS NOT NULL THEN p.url END "
                "FROM observations o LEFT JOIN records r ON r.id = o.record "
                "LEFT JOIN pages p ON p.id = o.page "
                f"WHERE o.snapshot = ? AND ({_ORDER}) > (?, ?, ?, ?, ?, ?) AND r.schema <> ? "
                f"ORDER BY {_ORDER} LIMIT ?",
                *(snapshot.id, *after, stored.id, CHUNK // 2),
            )
            if not rows:
                tx.run("UPDATE snapshots SET reread = 0 WHERE id = ?", snapshot.id)
                return
            _move(tx, snapshot, stored, rows, after)
        after = rows[-1][:6]


def _move(tx: Tx, snapshot: Snapshot, stored: StoredSchema, rows: list[Row], after: Row) -> None:
    known = None if stored.schema.available else {row[6]: load_normal(row[7]) for row in rows}
    placed = place_records(tx, stored, [(row[6], row[8]) for row in rows], known)
    tx.run(
        f"DELETE FROM observations WHERE snapshot = ? AND ({_KEY}) > (?, ?, ?, ?, ?, ?) "
        f"AND ({_KEY}) <= (?, ?, ?, ?, ?, ?) AND (SELECT schema FROM records WHERE id = record) <> ?",
        *(snapshot.id, *after, *rows[-1][:6], stored.id),
    )
    moved = [
        (
            snapshot.id,
            item,
            page,
            visit,
            record,
            state if state > State.EMPTY else empty,
            n if item == KEYLESS else 0,
        )
        for (_, page, visit, _, state, n, *_), (record, item, empty) in zip(rows, placed, strict=True)
    ]
    tx.insert("observations", f"snapshot, {_KEY}", moved, "DO NOTHING")
