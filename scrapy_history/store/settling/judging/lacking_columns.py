"""Giving the records of an imported table the last known values of the columns that it lacks.

Where feeds with other columns were appended, the file itself may know them.
A record's origin names what it borrowed, so this can be done again whenever the runs before it change.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, text

from scrapy_history.rules.history.versions import Sighting
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.nesting import holder_of
from scrapy_history.rules.values.origins import TABLES, Origin, borrowable, load_origin
from scrapy_history.store import bulk
from scrapy_history.store.records import Record, load_records
from scrapy_history.store.settling.deriving.facts import facts_before, precedence
from scrapy_history.store.settling.rereading import Content, replace_records
from scrapy_history.store.settling.settle_context import SettleContext, pieces
from scrapy_history.store.snapshots import Snapshot


def fill_lacking_columns(context: SettleContext, snapshot: Snapshot) -> None:
    """The snapshots before it have been judged."""
    if snapshot.columns is None:
        return
    lacking = context.lacking(snapshot)
    has_repeats = _has_repeats(context, snapshot)
    if not (lacking or has_repeats or snapshot.judged):
        return
    earlier = [s for s in context.snapshots if s.applied and not s.superseded]

    def completed(
        tx: Connection, found: Mapping[int, Content], items: Mapping[int, int]
    ) -> dict[int, Content]:
        keyed = set(items.values()) - {KEYLESS}
        last = _last_records(tx, earlier, keyed if lacking else set(), snapshot.started_at)
        in_file = _last_in_file(tx, snapshot, keyed if has_repeats else set())
        sources = {item: dict.fromkeys(lacking, record) for item, record in last.items()}
        return {
            n: _completed(content, sources.get(items[n], {}) | in_file.get(items[n], {}))
            for n, content in found.items()
        }

    # With nothing to borrow, only those that once borrowed something are in question.
    which = "1 = 1" if lacking or has_repeats else f"r.origin NOT IN {TABLES}"
    replace_records(context, snapshot, which, completed)


def _has_repeats(context: SettleContext, snapshot: Snapshot) -> bool:
    sql = text(
        "SELECT 1 FROM observations WHERE snapshot = :snapshot AND item > :keyless "
        "GROUP BY item HAVING COUNT(*) > 1 LIMIT 1"
    )
    with context.db.read() as tx:
        return bool(tx.scalar(sql, {"snapshot": snapshot.id, "keyless": KEYLESS}))


def _last_in_file(tx: Connection, snapshot: Snapshot, items: set[int]) -> dict[int, dict[str, Record]]:
    """By item and column, the last of the file's records that has that column."""
    sql = bulk.text("SELECT n, item, record FROM observations WHERE snapshot = :snapshot AND item IN :keys")
    found: dict[int, dict[str, Record]] = defaultdict(dict)
    for piece in pieces(tx, snapshot, items):
        rows = sorted(map(tuple, bulk.among(tx, sql, piece, snapshot=snapshot.id)))
        records = load_records(tx, {number for _, _, number in rows})
        columns = {n: list(load_origin(r.origin).own(codec.decode(r.data))) for n, r in records.items()}
        for _, item, number in rows:
            found[item] |= dict.fromkeys(columns[number], records[number])
    return found


def _last_records(
    tx: Connection, snapshots: list[Snapshot], items: set[int], before: int
) -> dict[int, Record]:
    ranks = {snapshot.id: snapshot.rank for snapshot in snapshots}
    sightings = {
        item: [fact for fact in facts if isinstance(fact, Sighting)]
        for item, facts in facts_before(tx, snapshots, items, before).items()
    }
    records = load_records(tx, {each.record for found in sightings.values() for each in found})
    return {
        item: records[max(found, key=lambda s: precedence(records[s.record], ranks[s.snapshot])).record]
        for item, found in sightings.items()
        if found
    }


def _completed(content: Content, sources: Mapping[str, Record]) -> Content:
    origin = load_origin(content.origin)
    values = origin.own(codec.decode(content.data))
    borrowed: dict[str, str | None] = {}
    normal: dict[str, Any] | None = None if content.normal is None else origin.own(content.normal)
    wanted: dict[Record, list[str]] = defaultdict(list)
    for name in sorted(sources.keys() - values.keys()):
        wanted[sources[name]].append(name)
    for source, names in wanted.items():
        known = codec.decode(source.data)
        taken = borrowable(names, known, load_origin(source.origin))
        borrowed |= taken
        values |= {name: known[name] for name in taken if name in known}
        if normal is not None:
            normal |= {
                name: value for name, value in load_normal(source.normal).items() if holder_of(name, taken)
            }
    try:
        return Content(codec.encode(values), Origin(origin.format, borrowed).to_text(), normal)
    except codec.TooLarge:
        return _completed(content, {})
