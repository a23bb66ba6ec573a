"""Giving the records of an imported table the last known values of the columns that it lacks.

A record's origin names what it borrowed, so this can be done again whenever the runs before it change.
"""

from collections.abc import Mapping
from typing import Any

from scrapy_history.rules import codec
from scrapy_history.rules.fields import load_normal
from scrapy_history.rules.origins import TABLES, Origin, borrowable, load_origin
from scrapy_history.rules.terms import KEYLESS
from scrapy_history.rules.versions import Sighting
from scrapy_history.store.database import Tx
from scrapy_history.store.records import Record, load_records
from scrapy_history.store.settling.facts import facts_before, precedence
from scrapy_history.store.settling.ledger import Ledger
from scrapy_history.store.settling.rereading import Content, replace_records
from scrapy_history.store.snapshots import Snapshot


def complete(ledger: Ledger, snapshot: Snapshot) -> None:
    """The snapshots before it have been judged."""
    if snapshot.columns is None:
        return
    lacking = ledger.lacking(snapshot)
    if not lacking and not snapshot.judged:
        return
    earlier = [s for s in ledger.snapshots if s.applied and not s.superseded]

    def completed(tx: Tx, found: Mapping[int, Content], items: Mapping[int, int]) -> dict[int, Content]:
        keyed = set(items.values()) - {KEYLESS} if lacking else set()
        last = _last_records(tx, earlier, keyed, snapshot.started_at)
        return {n: _completed(content, last.get(items[n]), lacking) for n, content in found.items()}

    # With nothing lacking, only those that once borrowed something are in question.
    replace_records(ledger, snapshot, "1 = 1" if lacking else f"r.origin NOT IN {TABLES}", completed)


def _last_records(tx: Tx, snapshots: list[Snapshot], items: set[int], before: int) -> dict[int, Record]:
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


def _completed(content: Content, last: Record | None, lacking: list[str]) -> Content:
    origin = load_origin(content.origin)
    values = origin.own(codec.decode(content.data))
    borrowed: dict[str, str | None] = {}
    normal: dict[str, Any] | None = None if content.normal is None else origin.own(content.normal)
    if last is not None:
        known = codec.decode(last.data)
        borrowed = borrowable((n for n in lacking if n not in values), known, load_origin(last.origin))
        values |= {name: known[name] for name in borrowed if name in known}
        if normal is not None:
            normal |= {name: value for name, value in load_normal(last.normal).items() if name in borrowed}
    try:
        return Content(codec.encode(values), Origin(origin.format, borrowed).to_text(), normal)
    except codec.TooLarge:
        return _completed(content, None, lacking)
