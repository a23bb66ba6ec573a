"""Keeping the index in step with the items.

Whoever changes an item's record or state notes it in the backlog, in the same transaction. `catch_up` then
works out the entries while it only reads, and writes what differs. It needs no lease, and may be cut off.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select, text

from scrapy_history.rules.terms import State
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.index_entry import Entry, entry_of
from scrapy_history.store import bulk
from scrapy_history.store.database import Database
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.search import tables as s
from scrapy_history.store.search import word_index
from scrapy_history.store.search.fields import Fields, erase_unused_names
from scrapy_history.store.settling.by_ids import ByIds

# In one transaction: so many items, or records of about so many characters.
CHUNK = 4000
_CHUNK_SIZE = 2_000_000

_ITEMS = "items i LEFT JOIN search_entries e ON e.item = i.id"
# Of the item `i`, which has a version.
_DIFFERS = f"(e.item IS NULL OR e.record <> i.record OR e.state <> {s.STATE})"
_NOTE_SOME = (
    f"INSERT INTO search_backlog SELECT i.dataset, i.id FROM {_ITEMS} "
    f"WHERE i.id {{ids}} AND (i.record IS NULL OR {_DIFFERS}) ON CONFLICT DO NOTHING"
)
_NOTE = ByIds(_NOTE_SOME)
_BEHIND = text(
    f"SELECT b.item, i.key, i.record, {s.STATE}, e.record, e.state, e.checksum FROM search_backlog b "
    "LEFT JOIN items i ON i.id = b.item AND i.dataset = b.dataset "
    "LEFT JOIN search_entries e ON e.item = i.id WHERE b.dataset = :dataset "
    "AND b.item BETWEEN :first AND :last ORDER BY b.item LIMIT :size"
)
_INDEXED = ByIds(
    f"SELECT i.id, i.key, i.record, {s.STATE}, e.record, e.state, e.checksum FROM {_ITEMS} "
    "WHERE i.id {ids} AND e.item IS NOT NULL ORDER BY i.id"
)
_DONE = ByIds("DELETE FROM search_backlog WHERE dataset = :dataset AND item {ids}")
_RECORDS = ByIds("SELECT id, schema, empty, data, normal FROM records WHERE id {ids}")
_APPLIED = text(
    "SELECT s.id FROM snapshots s JOIN runs r ON r.id = s.run "
    "WHERE s.dataset = :dataset AND s.applied = 1 AND s.superseded = 0 ORDER BY r.started_at DESC, s.id DESC"
)
_SEEN_EMPTY = ByIds(
    "SELECT item, MAX(record) FROM observations "
    f"WHERE snapshot = :snapshot AND item {{ids}} AND state = {State.EMPTY.value} GROUP BY item"
)

# For `verify`.
IS_INDEXED = {
    "is out of date in the search index, which `rebuild` fills again": (
        f"i.record IS NOT NULL AND NOT EXISTS (SELECT 1 FROM search_entries e WHERE e.item = i.id "
        f"AND NOT {_DIFFERS}) AND NOT EXISTS "
        "(SELECT 1 FROM search_backlog b WHERE b.dataset = i.dataset AND b.item = i.id)"
    )
}


class _Behind(NamedTuple):
    """An item as it is, and as it was indexed. It has no key if it is gone."""

    item: int
    key: str | None
    record: int | None
    state: int
    old_record: int | None
    old_state: int
    checksum: int


class _Step(NamedTuple):
    """`old` is None where there is nothing to take out, and `new` where there is nothing to put in."""

    behind: _Behind
    record: int | None
    checksum: int | None
    old: Entry | None
    new: Entry | None


class _Unrepeatable(Exception):
    """An entry doesn't come out as it once did: another release or Python reads its values differently."""


def note_items(tx: Connection, items: Collection[int]) -> None:
    """Call it in the transaction that may have changed them."""
    _NOTE.execute(tx, items)


def note_all_items(tx: Connection) -> None:
    tx.execute(text(_NOTE_SOME.format(ids="> 0")))


def start_afresh(tx: Connection) -> None:
    """Empties the index, and notes every item."""
    for table in s.metadata.tables.values():
        tx.execute(delete(table))
    word_index.clear(tx)
    tx.execute(text("INSERT INTO search_backlog SELECT dataset, id FROM items"))


@contextmanager
def refilling(db: Database) -> Iterator[None]:
    """Empties the index, which may be damaged, and fills it after the work."""
    with db.write() as tx:
        start_afresh(tx)
    try:
        yield
    finally:
        catch_up(db)


def catch_up(db: Database, dataset: int | None = None) -> None:
    """Works off the backlog of a dataset, or of all."""
    try:
        while True:
            with db.read() as tx:
                if word_index.needs_refilling(tx):
                    raise _Unrepeatable
                waiting = select(s.backlog.c.dataset).order_by(s.backlog.c.dataset).limit(1)
                chosen = tx.scalar(waiting if dataset is None else waiting.filter_by(dataset=dataset))
                if chosen is None:
                    return
                rows = _behind(tx, chosen)
                steps = list(_steps(tx, chosen, rows, _records_to_index(tx, chosen, rows)))
            with db.write() as tx:
                # One that has changed meanwhile stays in the backlog.
                still = set(_behind(tx, chosen, rows[0].item, steps[-1].behind.item))
                _write(tx, chosen, [step for step in steps if step.behind in still])
    except _Unrepeatable:
        with db.write() as tx:
            start_afresh(tx)
        catch_up(db)


def is_behind(tx: Connection, datasets: Collection[int]) -> bool:
    return tx.scalar(select(s.backlog).where(bulk.is_in(s.backlog.c.dataset, datasets)).limit(1)) is not None


def take_out(tx: Connection, dataset: int, items: Collection[int]) -> None:
    """For `forget`, while the items and their records are still there. They are left in the backlog."""
    rows = list(map(_Behind._make, _INDEXED.rows(tx, items)))
    try:
        while rows:
            steps = list(_steps(tx, dataset, rows, {}))
            _write(tx, dataset, steps)
            rows = rows[len(steps) :]
    except _Unrepeatable:
        start_afresh(tx)
    bulk.insert(tx, s.backlog, s.backlog.c, [(dataset, item) for item in items], "ignore")


def purge(tx: Connection) -> None:
    """Erases what the index still holds of items that were taken out."""
    erase_unused_names(tx)
    word_index.purge(tx)


def _behind(tx: Connection, dataset: int, first: int = 0, last: int = 2**62) -> list[_Behind]:
    params = {"dataset": dataset, "first": first, "last": last, "size": CHUNK}
    return list(map(_Behind._make, tx.execute(_BEHIND, params).all()))


def _records_to_index(tx: Connection, dataset: int, rows: Sequence[_Behind]) -> dict[int, int]:
    """By item. One with no version has a record only if a run whose values count saw it without values."""
    records = {row.item: row.record for row in rows if row.record}
    if left := {row.item for row in rows if row.key is not None and not row.record}:
        for snapshot in tx.scalars(_APPLIED, {"dataset": dataset}).all():
            records |= _SEEN_EMPTY.values(tx, left, snapshot=snapshot)
            if not (left := left - records.keys()):
                break
    return records


def _steps(
    tx: Connection, dataset: int, rows: Sequence[_Behind], wanted: Mapping[int, int]
) -> Iterator[_Step]:
    """For as many of the first rows as one transaction should take."""
    schemas, size = load_schemas(tx, dataset), 0

    def entry(key: str | None, record: Sequence[Any] | None) -> Entry | None:
        if key is None or record is None or record[1] not in schemas:
            return None
        _, schema, empty, data, normal = record
        try:
            found = entry_of(schemas[schema], key, codec.decode(data), codec.decode(normal))
        except ValueError:  # a damaged record is for `verify` to tell, and stops no crawl or upgrade
            return None
        return Entry(found.words, [], (), ()) if empty else found

    for some in bulk.batches(rows, 250):
        ids = chain.from_iterable((wanted.get(row.item), row.old_record) for row in some)
        records = {record[0]: record for record in _RECORDS.rows(tx, filter(None, ids))}
        size += sum(len(record[3]) for record in records.values())
        for row in some:
            number, old = wanted.get(row.item), None
            new = entry(row.key, records.get(number))
            checksum = new.checksum() if new else None
            if row.old_record and (checksum, row.state) == (row.checksum, row.old_state):
                new = None
            elif row.old_record:
                old = new if new and number == row.old_record else entry(row.key, records.get(row.old_record))
                if old is None or old.checksum() != row.checksum:
                    raise _Unrepeatable
            yield _Step(row, number, checksum, old, new)
        if size > _CHUNK_SIZE:
            return


def _write(tx: Connection, dataset: int, steps: Sequence[_Step]) -> None:
    fields = Fields(tx, dataset)
    news = [step.new for step in steps if step.new]
    fields.add(tx, {name for new in news for name, _ in new.ranks}, {n for new in news for n in new.left_out})
    old_words, new_words = {}, {}
    gone: list[tuple[Any, ...]] = []
    come: list[tuple[Any, ...]] = []
    for row, _, _, old, new in steps:
        after = _rank_rows(fields, row.item, row.state, new) if new else set()
        if old:
            before = _rank_rows(fields, row.item, row.old_state, old)
            gone += before - after
            after -= before
        come += after
        if old and new and (old.words, row.old_state) == (new.words, row.state):
            continue
        if old:
            old_words[row.item] = word_index.document(row.item, dataset, row.old_state, old.words)
        if new:
            new_words[row.item] = word_index.document(row.item, dataset, row.state, new.words)
    word_index.replace(tx, old_words, new_words)
    bulk.delete(tx, s.ranks, gone)
    bulk.insert(tx, s.ranks, s.ranks.c, come)
    kept = [
        (row.item, record, row.state, checksum) for row, record, checksum, *_ in steps if checksum is not None
    ]
    bulk.insert(tx, s.entries, s.entries.c, kept, "update")
    bulk.delete(tx, s.entries, [(step.behind.item,) for step in steps if step.checksum is None and step.old])
    _DONE.execute(tx, [step.behind.item for step in steps], dataset=dataset)


def _rank_rows(fields: Fields, item: int, state: int, entry: Entry) -> set[tuple[int, int, bytes, int]]:
    known, id_of = fields.ids.get, fields.id_of
    rows = {(n, state, rank, item) for name, rank in entry.ranks if (n := known(name) or id_of(name))}
    rows.add((fields.layout, state, fields.layout_of(entry.tracked), item))
    return rows
