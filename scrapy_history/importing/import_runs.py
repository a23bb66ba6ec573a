"""What an import asks of the store, beyond recording its runs."""

import codecs
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import delete, select, text

from scrapy_history.rules.guessing.guesswork import Remark
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import load_guesswork, load_schemas
from scrapy_history.store.runs import close_crashed_runs, update_run
from scrapy_history.store.settling.settle_context import CHUNK, chunk_end
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class Destination:
    """A dataset as it stands. One that doesn't exist yet has the defaults."""

    schema: Schema | None = None
    fields: tuple[str, ...] = ()
    pruned_before: int | None = None


def load_destination(store: Store, name: str) -> Destination:
    with store.db.read() as tx:
        row = tx.execute(select(t.datasets).where(t.datasets.c.name == name)).first()
        snapshots = [each for each in load_snapshots(tx, row.id) if not each.superseded] if row else []
        if row is None or not snapshots:
            return Destination()
        schema = load_schemas(tx, row.id)[snapshots[-1].schema]
    fields = dict.fromkeys(name for s in reversed(snapshots) if s.applied for name in s.counts.filled)
    return Destination(schema, tuple(fields), row.pruned_before)


def dataset_with_runs(store: Store, name: str) -> int | None:
    sql = text(
        "SELECT s.dataset FROM datasets d JOIN snapshots s ON s.dataset = d.id "
        "WHERE d.name = :name AND s.superseded = 0 LIMIT 1"
    )
    with store.db.read() as tx:
        dataset: int | None = tx.scalar(sql, {"name": name})
    return dataset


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
    sql = text(
        "SELECT r.id, r.arguments, s.overrule FROM runs r JOIN snapshots s ON s.run = r.id "
        "JOIN datasets d ON d.id = s.dataset WHERE r.name = :name AND r.kind = 'import' "
        "AND s.superseded = 0 AND d.name = :dataset ORDER BY r.id DESC LIMIT 1"
    )
    with store.db.read() as tx:
        row = tx.execute(sql, {"name": name, "dataset": dataset}).first()
    if row is None:
        return None
    return Imported(row.id, row.arguments and json.loads(row.arguments), row.overrule == "reject")


def note_columns(store: Store, run: int, columns: Collection[str]) -> None:
    with store.db.write() as tx:
        update_run(tx, run, column_names=json.dumps(sorted(columns)))


def remarks(store: Store, dataset: int) -> tuple[Remark, ...]:
    with store.db.read() as tx:
        return load_guesswork(tx, dataset).remarks


def verdicts(store: Store, dataset: int) -> dict[int, tuple[str | None, str | None]]:
    """By run: the verdict, and its reasons as JSON."""
    with store.db.read() as tx:
        s = t.snapshots.c
        settled = select(s.run, s.verdict, s.reasons).filter_by(dataset=dataset, settled=1, superseded=0)
        return {row.run: (row.verdict, row.reasons) for row in tx.execute(settled)}


_BROKEN = select(t.runs.c.id).where(t.runs.c.kind == "import", t.runs.c.problems != "[]")


def discard_broken_imports(store: Store) -> None:
    """Delete the runs of imports that were cut off. Nothing was derived from them."""
    close_crashed_runs(store)
    with store.db.read() as tx:
        broken = tx.scalars(_BROKEN).all()
    for run in broken:
        while _discard_some(store, run):
            pass


def _discard_some(store: Store, run: int) -> bool:
    with store.db.write() as tx:
        # Another job may have discarded it, and a new run may have its id by now.
        if not tx.scalar(_BROKEN.filter_by(id=run)):
            return False
        snapshots = tx.execute(select(t.snapshots.c.id, t.snapshots.c.dataset).filter_by(run=run)).all()
        for snapshot, _ in snapshots:
            if end := chunk_end(tx, "observations", snapshot, KEYLESS - 1, 10 * CHUNK):
                tx.execute(
                    delete(t.observations)
                    .filter_by(snapshot=snapshot)
                    .where(t.observations.c.item <= end.item)
                )
                return True
        for table in (t.snapshots, t.fetches, t.processes):
            tx.execute(delete(table).filter_by(run=run))
        tx.execute(delete(t.runs).filter_by(id=run))
        for _, dataset in snapshots:
            if not tx.scalar(select(t.snapshots.c.id).filter_by(dataset=dataset).limit(1)):
                schemas = select(t.schemas.c.id).filter_by(dataset=dataset)
                tx.execute(delete(t.records).where(t.records.c.schema.in_(schemas)))
                for table in (t.items, t.schemas):
                    tx.execute(delete(table).filter_by(dataset=dataset))
                tx.execute(delete(t.datasets).filter_by(id=dataset))
    return False
