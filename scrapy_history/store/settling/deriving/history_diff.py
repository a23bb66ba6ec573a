"""The difference between an item's stored history and the one just derived, and writing it."""

import json
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, update

from scrapy_history.rules.history.versions import Event, Evidence, Sighting, Timeline, Version
from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.counts.event_counts import add_events, counting_events
from scrapy_history.store.counts.item_counts import counting_items
from scrapy_history.store.settling.deriving.facts import StoreReader

VERSION_COLUMNS = (
    *("item", "number", "kind", "valid_from", "window_from", "snapshot"),
    *("valid_to", "removal_at", "corrections", "changed", *Evidence._fields),
)
_EVENT_DETAILS = ("decided_at", "snapshot", "old_record", "new_record", "standing")
_EVENT_COLUMNS = ("id", "dataset", "item", "kind", "at", *_EVENT_DETAILS, "quiet", "retracts")

_Values = tuple[Any, ...]


class StoredEvent(NamedTuple):
    id: int
    event: Event


class ItemState(NamedTuple):
    """The derived columns of an item. Those from `last_seen` on are its last sighting."""

    version: int | None = None
    first_seen: int | None = None
    removed_at: int | None = None
    missing_since: int | None = None
    as_of: int | None = None
    last_seen: int | None = None
    record: int | None = None
    snapshot: int | None = None
    process: int | None = None
    body: int | None = None
    input: int | None = None

    @classmethod
    def of(cls, timeline: Timeline) -> "ItemState":
        if (last := timeline.last) is None:
            return cls()
        latest = timeline.versions[-1]
        dates = (timeline.first_seen, latest.valid_to, timeline.missing_since, timeline.as_of)
        return cls(
            latest.number, *dates, last.at, last.record, last.snapshot, last.process, last.body, last.input
        )

    @property
    def last_sighting(self) -> Sighting:
        """Of an item that has a version, and so has all of these."""
        values: _Values = self.last_seen, self.record, self.snapshot, self.process, self.body, self.input
        return Sighting(*values)


def _version_to_row(item: int, v: Version) -> _Values:
    corrections = json.dumps(v.corrections) if v.corrections else None
    # An object, which the views can look a name up in.
    changed = None if v.changed is None else json.dumps(dict.fromkeys(v.changed, 1))
    opening = (item, v.number, str(v.kind), v.valid_from, v.window_from, v.snapshot)
    return (*opening, v.valid_to, v.removal_at, corrections, changed, *v.evidence)


def version_from_row(row: Sequence[Any]) -> tuple[int, Version]:
    """With its item. The row has VERSION_COLUMNS."""
    item, number, kind, start, window_from, snapshot, end, removal_at, corrections, changed, *evidence = row
    corrections = tuple((at, Evidence(*old)) for at, old in json.loads(corrections)) if corrections else ()
    changed = None if changed is None else tuple(json.loads(changed))
    return item, Version(
        number,
        Kind(kind),
        start,
        window_from,
        snapshot,
        Evidence(*evidence),
        end,
        removal_at,
        corrections,
        changed,
    )


@dataclass
class Changes:
    """`amend` says that the extraction changed, not the world: events keep their cursors, with new values."""

    dataset: int
    amend: bool
    is_quiet: Callable[[Event], bool]
    eventful: Container[int]  # the snapshots that had events before any item was derived
    _states: list[_Values] = field(default_factory=list)
    _versions: list[_Values] = field(default_factory=list)
    _shortened: dict[int, list[int]] = field(
        default_factory=dict
    )  # items, by the last version that they keep
    _events: list[_Values] = field(default_factory=list)
    _restated_events: list[_Values] = field(default_factory=list)
    _restated_items: set[int] = field(default_factory=set)
    _items: set[int] = field(default_factory=set)

    def compare_state(self, item: int, stored: ItemState, derived: ItemState) -> None:
        if derived != stored:
            self._items.add(item)
            self._states.append((*derived, item))

    def compare_versions(self, item: int, stored: Sequence[Version], derived: Sequence[Version]) -> None:
        unchanged = set(stored)
        if rows := [_version_to_row(item, v) for v in derived if not stored or v not in unchanged]:
            self._items.add(item)
            self._versions += rows
        last = derived[-1].number if derived else 0
        if stored and stored[-1].number > last:
            self._items.add(item)
            self._shortened.setdefault(last, []).append(item)

    def note_corrections(
        self, item: int, stored: Sequence[Version], derived: Sequence[Version], reader: StoreReader
    ) -> None:
        before = {version.valid_from: version.evidence.record for version in stored}
        for version in derived:
            old, new = before.get(version.valid_from), version.evidence.record
            # A version that began before the backfilled runs is corrected by an event of its own.
            told = any(evidence.record == old for _, evidence in version.corrections)
            if old is not None and not told and not reader.same_values(old, new):
                at = version.valid_from
                self._add(item, Event(Kind.CORRECTED, at, at, version.snapshot, old, new), Standing.NOTE)

    def compare_events(
        self, item: int, stored: Sequence[StoredEvent], derived: Sequence[Event], reader: StoreReader
    ) -> None:
        if not stored:
            for event in derived:
                self._add(item, event, Standing.DERIVED)
            return

        def identity(event: Event) -> _Values:
            records = () if self.amend else (event.old_record, event.new_record)
            return event.kind, event.at, *(record and reader.record(record).fingerprint for record in records)

        fresh = {identity(event): event for event in derived}
        for number, event in stored:
            if match := fresh.pop(identity(event), None):
                if match != event:
                    self._restate(item, number, match, Standing.DERIVED)
            elif self.amend and event.kind is Kind.CORRECTED:
                self._restate(item, number, event, Standing.NOTE)  # it still tells what the values were
            else:
                self._restate(item, number, event, Standing.RETRACTED)
                self._add(item, event._replace(kind=Kind.RETRACTED), Standing.NOTE, number)
        for event in fresh.values():
            self._add(item, event, Standing.DERIVED)

    def _add(self, item: int, event: Event, standing: Standing, retracts: int | None = None) -> None:
        quiet = int(self.is_quiet(event))
        self._items.add(item)
        kind, at, decided_at, snapshot, old, new = event
        self._events.append(
            (
                self.dataset,
                item,
                str(kind),
                at,
                decided_at,
                snapshot,
                old,
                new,
                int(standing),
                quiet,
                retracts,
            )
        )

    def _restate(self, item: int, number: int, event: Event, standing: Standing) -> None:
        details = event.decided_at, event.snapshot, event.old_record, event.new_record, int(standing)
        self._items.add(item)
        self._restated_items.add(item)
        self._restated_events.append((*details, number))

    def items(self) -> set[int]:
        """Those whose history differs."""
        return self._items

    def write(self, tx: Connection) -> None:
        # Only an item that may be counted in a snapshot already is worth reading all its events for.
        added = {(row[1], row[5], row[2]) for row in self._events}
        again = self._restated_items | {item for item, snapshot, _ in added if snapshot in self.eventful}
        first = Counter((snapshot, kind) for item, snapshot, kind in added if item not in again)
        add_events(tx, self.dataset, first)
        changed = [state[-1] for state in self._states]
        with counting_items(tx, self.dataset, changed), counting_events(tx, self.dataset, again):
            self._write_rows(tx)

    def _write_rows(self, tx: Connection) -> None:
        bulk.update(tx, t.items, ItemState._fields, ["id"], self._states)
        bulk.insert(tx, t.versions, VERSION_COLUMNS, self._versions, "update")
        v = t.versions.c
        for last, shortened in self._shortened.items():
            for items in bulk.batches(shortened):
                tx.execute(delete(t.versions).where(bulk.is_in(v.item, items), v.number > last))
        bulk.update(tx, t.events, _EVENT_DETAILS, ["id"], self._restated_events)
        # A gist may be measured from any earlier value.
        for items in bulk.batches(self._restated_items):
            tx.execute(update(t.events).where(bulk.is_in(t.events.c.item, items)).values(gists=None))
        if self._events:
            rows = [(number, *row) for number, row in enumerate(self._events, next_cursor(tx))]
            bulk.insert(tx, t.events, _EVENT_COLUMNS, rows)


def next_cursor(tx: Connection) -> int:
    """A cursor is never given out twice, even after its event was deleted."""
    return max(bulk.next_id(tx, t.events), int(meta.read(tx, "next_cursor") or 0))
