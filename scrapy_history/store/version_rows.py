"""Versions as rows."""

import json

from scrapy_history.rules.history.versions import Evidence, Version
from scrapy_history.rules.terms import Kind
from scrapy_history.store.legacy import Row

COLUMNS = (
    "item, number, kind, valid_from, window_from, snapshot, record, leg, page, body, status, fetched_at, "
    "valid_to, removal_at, corrections, changed"
)


def to_row(item: int, v: Version) -> Row:
    corrections = json.dumps(v.corrections) if v.corrections else None
    opening = (item, v.number, v.kind.value, v.valid_from, v.window_from, v.snapshot)
    # An object, which the views can look a name up in.
    changed = None if v.changed is None else json.dumps(dict.fromkeys(v.changed, 1))
    return (*opening, *v.evidence, v.valid_to, v.removal_at, corrections, changed)


def from_row(row: Row) -> Version:
    corrections = tuple((at, Evidence(*old)) for at, old in json.loads(row[14])) if row[14] else ()
    changed = None if row[15] is None else tuple(json.loads(row[15]))
    evidence = Evidence(*row[6:12])
    return Version(
        row[1], Kind(row[2]), row[3], row[4], row[5], evidence, row[12], row[13], corrections, changed
    )
