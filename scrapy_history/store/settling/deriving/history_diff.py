"""The difference between an item's stored history and the one just derived, and writing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Event, Timeline, Version
from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.store import version_rows
from scrapy_history.store.bulk import batches
from scrapy_history.store.legacy import Row
from scrapy_history.store.settling.deriving.facts import StoreReader

STATE_COLUMNS = (
    "version, first_seen, removed_at, missing_since, as_of, last_seen, record, snapshot, leg, body, input"
)
_VERSION_UPDATE = ", ".join(f"{name} = excluded.{name}" for name in version_rows.COLUMNS.split(", ")[2:])


class StoredEvent(NamedTuple):
    id: int
    event: Event


def state_row(timeline: Timeline) -> Row:
    """The values of STATE_COLUMNS."""
    if timeline.last is None:
        return (None,) * 11
    latest = timeline.versions[-1]
    dates = (timeline.first_seen, latest.valid_to, timeline.missing_since, timeline.as_of)
    return (latest.number, *dates, *timeline.last[:6])


@dataclass
class Changes:
    """`amend` says that the extraction changed, not the world: events keep their cursors, with new values."""

    dataset: int
    amend: bool
    is_quiet: Callable[[Event], bool]
    states: list[Row] = field(default_factory=list)
    versions: list[Row] = field(default_factory=list)
    dropped_versions: list[tuple[int, int]] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    restated_events: list[Row] = field(default_factory=list)
    _restated_items: set[int] = field(default_factory=set)

    def compare_versions(self, item: int, stored: Sequence[Version], derived: Sequence[Version]) -> None:
        unchanged = set(stored)
        self.versions += [version_rows.to_row(item, v) for v in derived if v not in unchanged]
        last = derived[-1].number if derived else 0
        if stored and stored[-1].number > last:
            self.dropped_versions.append((item, last))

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
        def identity(event: Event) -> Row:
            records = () if self.amend else (event.old_record, event.new_record)
            return event.kind, event.at, *(record and reader.record(record).fingerprint for record in records)

        fresh = {identity(event): event for event in derived} if stored else dict(enumerate(derived))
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
        self.events.append((self.dataset, item, event.kind.value, *event[1:], int(standing), quiet, retracts))

    def _restate(self, item: int, number: int, event: Event, standing: Standing) -> None:
        self._restated_items.add(item)
        self.restated_events.append((*event[2:], int(standing), number))

    def items(self) -> set[int]:
        """Those whose history differs."""
        changed = {row[-1] for row in self.states} | {row[1] for row in self.events} | self._restated_items
        return changed | {row[0] for row in (*self.versions, *self.dropped_versions)}

    def write(self, tx: Connection) -> None:
        tx.update("items", STATE_COLUMNS, "id", self.states)
        tx.insert(
            "versions", version_rows.COLUMNS, self.versions, f"(item, number) DO UPDATE SET {_VERSION_UPDATE}"
        )
        for last in {last for _, last in self.dropped_versions}:
            for items in batches(item for item, kept in self.dropped_versions if kept == last):
                tx.run("DELETE FROM versions WHERE item IN ? AND number > ?", items, last)
        details = "decided_at, snapshot, old_record, new_record, standing"
        tx.update("events", details, "id", self.restated_events)
        if self.events:
            rows = [(number, *row) for number, row in enumerate(self.events, next_cursor(tx))]
            tx.insert("events", f"id, dataset, item, kind, at, {details}, quiet, retracts", rows)


def next_cursor(tx: Connection) -> int:
    """A cursor is never given out twice, even after its event was deleted."""
    floor = tx.value("SELECT value FROM meta WHERE name = 'next_cursor'")
    return max(tx.next_id("events"), int(floor or 0))
