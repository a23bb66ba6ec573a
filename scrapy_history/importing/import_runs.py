"""What an import asks of the store, beyond recording its runs."""

import codecs
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.guessing.guesswork import Remark
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.datasets import load_guesswork, load_schemas
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.settling.settle_context import CHUNK, chunk_end
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class Destination:
    """A dataset as it stands. One that doesn't exist yet has the defaults."""

    id: int | None = None
    schema: Schema | None = None
    fields: tuple[str, ...] = ()
    pruned_before: int | None = None


def load_destination(store: Store, name: str) -> Destination:
    with store.db.read() as tx:
        row = tx.row("SELECT id, pruned_before FROM datasets WHERE name = ?", name)
        snapshots = _snapshots(tx, row[0]) if row else []
        if row is None or not snapshots:
            return Destination()
        schema = load_schemas(tx, row[0])[snapshots[-1].schema]
    fields = dict.fromkeys(name for s in reversed(snapshots) if s.applied for name in s.counts.filled)
    return Destination(row[0], schema, tuple(fields), row[1])


def _snapshots(tx: Connection, dataset: int) -> list[Snapshot]:
    return [snapshot for snapshot in load_snapshots(tx, dataset) if not snapshot.superseded]


class Imported(NamedTuple):
    """`reading` has the options that its file was read with. Format 1 didn't keep them."""

    run: int
    reading: Mapping[str, str | None] | None
    rejected: bool

    def was_read_otherwise(self, given: Mapping[str, str | None]) -> bool:
        if self.reading is None:
            return self.rejected and any(given.values())
        # A file that proved to be Unicode, or ASCII, needs no second reading.
        encodings = {given["encoding"], self.reading["encoding"]}
        other_encoding = None not in encodings and len(encodings) > 1
        return other_encoding or any(
            given[name] not in (None, self.reading.get(name)) for name in ("records", "lines")
        )


def reading(
    encoding: str | None, records: str | None, headers: Sequence[int], items: Sequence[int]
) -> dict[str, str | None]:
    """The options that mend a file which was read without an error, but wrongly."""
    lines = f"headers {list(headers)}, items {list(items)}" if headers or items else None
    return {"encoding": encoding and codecs.lookup(encoding).name, "records": records, "lines": lines}


def imported_run(store: Store, dataset: str, name: str) -> Imported | None:
    """The latest of that name."""
    with store.db.read() as tx:
        row = tx.row(
            "SELECT r.id, r.arguments, s.overrule FROM runs r JOIN snapshots s ON s.run = r.id "
            "JOIN datasets d ON d.id = s.dataset WHERE r.name = ? AND r.kind = 'import' "
            "AND s.superseded = 0 AND d.name = ? ORDER BY r.id DESC LIMIT 1",
            *(name, dataset),
        )
    return Imported(row[0], row[1] and json.loads(row[1]), row[2] == "reject") if row else None


def note_columns(store: Store, run: int, columns: Collection[str]) -> None:
    with store.db.write() as tx:
        tx.run("UPDATE runs SET column_names = ? WHERE id = ?", json.dumps(sorted(columns)), run)


def remarks(store: Store, dataset: int) -> tuple[Remark, ...]:
    with store.db.read() as tx:
        return load_guesswork(tx, dataset).remarks


def verdicts(store: Store, dataset: int) -> dict[int, tuple[str | None, str | None]]:
    """By run: the verdict, and its reasons as JSON."""
    with store.db.read() as tx:
        sql = (
            "SELECT run, verdict, reasons FROM snapshots WHERE dataset = ? AND settled = 1 AND superseded = 0"
        )
        return {row[0]: row[1:] for row in tx.rows(sql, dataset)}


def discard_broken_imports(store: Store) -> None:
    """Delete the runs of imports that were cut off. Nothing was derived from them."""
    close_crashed_runs(store)
    with store.db.read() as tx:
        broken = tx.column("SELECT id FROM runs WHERE kind = 'import' AND problems <> '[]'")
    for run in broken:
        while _discard_some(store, run):
            pass


def _discard_some(store: Store, run: int) -> bool:
    with store.db.write() as tx:
        # Another job may have discarded it, and a new run may have its id by now.
        if not tx.value("SELECT 1 FROM runs WHERE id = ? AND kind = 'import' AND problems <> '[]'", run):
            return False
        snapshots = tx.rows("SELECT id, dataset FROM snapshots WHERE run = ?", run)
        for snapshot, _ in snapshots:
            if end := chunk_end(tx, "observations", snapshot, KEYLESS - 1, 10 * CHUNK):
                tx.run("DELETE FROM observations WHERE snapshot = ? AND item <= ?", snapshot, end.item)
                return True
        for table in ("snapshots", "fetches", "legs"):
            tx.run(f"DELETE FROM {table} WHERE run = ?", run)
        tx.run("DELETE FROM runs WHERE id = ?", run)
        for _, dataset in snapshots:
            if not tx.value("SELECT 1 FROM snapshots WHERE dataset = ? LIMIT 1", dataset):
                tx.run(
                    "DELETE FROM records WHERE schema IN (SELECT id FROM schemas WHERE dataset = ?)", dataset
                )
                for table in ("items", "schemas"):
                    tx.run(f"DELETE FROM {table} WHERE dataset = ?", dataset)
                tx.run("DELETE FROM datasets WHERE id = ?", dataset)
    return False
