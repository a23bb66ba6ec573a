"""How two snapshots differ, whatever their verdicts and whatever came between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Sighting
from scrapy_history.rules.terms import Finding
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store import bulk
from scrapy_history.store.queries.events import EventReader, FieldChange
from scrapy_history.store.queries.item_past import compared
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import BY_KEY, pages_of
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.deriving.facts import observed_facts
from scrapy_history.store.settling.settle_context import pieces
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

# In place of a record's id.
_ABSENT, _UNKNOWN, _EMPTY = 0, -1, -2
_OBSERVED = "EXISTS (SELECT 1 FROM observations o WHERE o.snapshot = {} AND o.item = i.id)".format
_FOUND_UNKNOWN = bulk.text(
    "SELECT item FROM findings WHERE snapshot = :snapshot "
    f"AND kind IN ({Finding.UNKNOWN.value}, {Finding.DOUBTED.value}) AND item IN :keys"
)


@dataclass(frozen=True)
class Difference:
    """The kind is "unknown" where one of the runs couldn't tell."""

    key: Key
    kind: Literal["added", "removed", "changed", "unknown"]
    fields: dict[str, FieldChange]


def differences(store: Store, old: Snapshot, new: Snapshot) -> Iterator[Difference]:
    reader = EventReader(store)
    sql = (
        "SELECT i.key, i.id FROM items i "
        f"WHERE i.dataset = :dataset AND ({_OBSERVED(':old')} OR {_OBSERVED(':new')})"
    )
    for rows in pages_of(store, sql, BY_KEY, dataset=old.dataset, old=old.id, new=new.id):
        items = [item for _, item in rows]
        with store.db.read() as tx:
            before, after = _records_in(tx, old, items), _records_in(tx, new, items)
            pairs = [(key, before[item], after[item]) for key, item in rows if before[item] != after[item]]
            records = load_records(tx, {number for _, was, now in pairs for number in (was, now)})
        sides = {number: compared(r.schema, r.data, r.normal, r.origin) for number, r in records.items()}
        for key, was, now in pairs:
            if _UNKNOWN in (was, now) or (_EMPTY in (was, now) and _ABSENT not in (was, now)):
                yield Difference(show_key(key), "unknown", {})
                continue
            fields = reader.field_changes(old.dataset, reader.differences(sides.get(was), sides.get(now)))
            if _ABSENT in (was, now):
                yield Difference(show_key(key), "added" if was == _ABSENT else "removed", fields)
            elif fields:
                yield Difference(show_key(key), "changed", fields)


def _records_in(tx: Connection, snapshot: Snapshot, items: list[int]) -> dict[int, int]:
    """A run that was cut short says nothing of what it didn't reach."""
    found = dict.fromkeys(items, _UNKNOWN if snapshot.problems or snapshot.ended_at is None else _ABSENT)
    for piece in pieces(tx, snapshot, items):
        for item, facts in observed_facts(tx, snapshot, piece).items():
            if not facts:
                found[item] = _UNKNOWN
            else:
                found[item] = facts[-1].record if isinstance(facts[-1], Sighting) else _EMPTY
    unknown = bulk.among(tx, _FOUND_UNKNOWN, items, snapshot=snapshot.id)
    return found | {row.item: _UNKNOWN for row in unknown}
