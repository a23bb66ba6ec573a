"""Deriving items' histories from a given time on, a chunk of items at a time.

An item whose stored state ends before that time is carried forward. Any other is first taken back to its
last sighting before it. Only differences are written, so deriving twice changes nothing, and a reader sees
each item's history whole: the old one or the new.

No item is taken back past its checkpoint, its last sighting in a pruned snapshot: what led to it is gone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Event, Fact, Sighting, Timeline, Version, in_order
from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import version_rows
from scrapy_history.store.joins import WITH_FETCH
from scrapy_history.store.legacy import Row
from scrapy_history.store.settling.deriving.facts import StoreReader, confirmations, facts_before, facts_in
from scrapy_history.store.settling.deriving.history_diff import STATE_COLUMNS, Changes, StoredEvent, state_row
from scrapy_history.store.settling.settle_context import CHUNK, LEAST_CHUNK, SettleContext, pieces
from scrapy_history.store.snapshots import Snapshot

_VERSION, _FIRST_SEEN, _REMOVED_AT, _MISSING_SINCE, _AS_OF, _LAST_SEEN, _RECORD = range(7)


@dataclass
class Deriver:
    context: SettleContext
    since: int
    amend: bool = False
    note_corrections: bool = False
    is_quiet: Callable[[Event], bool] = lambda event: True

    def __post_init__(self) -> None:
        self._applied = [s for s in self.context.snapshots if s.applied and not s.superseded]
        self.window = [s for s in self._applied if s.end >= self.since]
        self.chunk = max(LEAST_CHUNK, CHUNK // max(1, len(self.window)))
        self._confirmed = confirmations(self._applied)

    def next_items(self, tx: Connection, low: int) -> list[int]:
        """The dataset's items above `low`, as many as can be derived at once."""
        sql = "SELECT id FROM items WHERE id > ? AND dataset + 0 = ? ORDER BY id LIMIT ?"
        items = tx.column(sql, low, self.context.dataset, self.chunk)
        for snapshot in self.window:
            items = next(pieces(tx, snapshot, items), [])
        return items

    def derive(self, tx: Connection, items: Collection[int]) -> Changes:
        """Reads only; the caller writes the result, or just looks at it."""
        sql = f"SELECT id, {STATE_COLUMNS} FROM items WHERE id IN ?"
        states = {row[0]: row[1:] for row in tx.among(sql, items)}
        facts: dict[int, list[Fact]] = {item: [] for item in states}
        cuts: dict[int, int] = {}
        for snapshot in self.window:
            for item, found in facts_in(tx, snapshot, states).items():
                facts[item] += [fact for fact in found if fact.at >= self.since]
                for fact in found if snapshot.pruned else ():
                    if isinstance(fact, Sighting) and fact.at >= cuts.get(item, self.since):
                        cuts[item] = fact.at + 1
        ahead = {item for item, state in states.items() if self._is_ahead(state)}
        older = [
            i for i in ahead - cuts.keys() if self.since > EARLIEST and states[i][_FIRST_SEEN] < self.since
        ]
        for item, found in facts_before(tx, self._applied, older, self.since).items():
            facts[item] += found
        facts = {item: found for item, found in facts.items() if found or item in ahead}
        stored = self._load_versions(tx, [i for i in facts if states[i][_VERSION] or i in ahead], ahead)
        events = self._load_events(tx, ahead)
        reader = StoreReader(self.context, tx, self._confirmed, _records(facts, states, events))
        changes = Changes(self.context.dataset, self.amend, self.is_quiet)
        for item, found in facts.items():
            cut = cuts.get(item, self.since)
            self._derive_item(item, states[item], stored[item], events.get(item), found, cut, reader, changes)
        return changes

    def _is_ahead(self, state: Row) -> bool:
        """From the beginning nothing stored is trusted, which lets a rebuild mend damage."""
        return self.since == EARLIEST or (state[_AS_OF] is not None and state[_AS_OF] >= self.since)

    def _derive_item(
        self,
        item: int,
        state: Row,
        stored: list[Version],
        events: list[StoredEvent] | None,
        facts: list[Fact],
        cut: int,
        reader: StoreReader,
        changes: Changes,
    ) -> None:
        if events is None:
            timeline = _resume(state, stored)
        else:
            timeline = _rewind(state, stored, facts, cut, reader)
            if (anchor := timeline.last) is not None:
                stored = [version for version in stored if version.number >= timeline.versions[0].number]
                events = [each for each in events if each.event.decided_at > anchor.at]
                facts = [fact for fact in facts if fact.at > anchor.at]
        timeline.extend(facts, reader)
        if (row := state_row(timeline)) != state:
            changes.states.append((*row, item))
        changes.compare_versions(item, stored, timeline.versions)
        changes.compare_events(item, events or (), timeline.events, reader)
        if self.note_corrections and events is not None:
            changes.note_corrections(item, stored, timeline.versions, reader)

    def _load_versions(self, tx: Connection, items: list[int], ahead: set[int]) -> dict[int, list[Version]]:
        """All versions of the items to take back, and the latest of the others."""
        select = f"SELECT {version_rows.COLUMNS} FROM versions WHERE"
        latest = "number = (SELECT version FROM items WHERE id = item)"
        rows = tx.among(f"{select} item IN ? ORDER BY item, number", [i for i in items if i in ahead])
        rows += tx.among(f"{select} {latest} AND item IN ?", [i for i in items if i not in ahead])
        found = defaultdict(list)
        for row in rows:
            found[row[0]].append(version_rows.from_row(row))
        return found

    def _load_events(self, tx: Connection, items: set[int]) -> dict[int, list[StoredEvent]]:
        found: dict[int, list[StoredEvent]] = {item: [] for item in items}
        columns = ", ".join(Event._fields)
        sql = f"SELECT item, id, {columns} FROM events WHERE standing = ? AND item IN ? ORDER BY id"
        for item, number, kind, *rest in tx.among(sql, Standing.DERIVED.value, items):
            found[item].append(StoredEvent(number, Event(Kind(kind), *rest)))
        return found


def _rewind(state: Row, stored: list[Version], facts: list[Fact], cut: int, reader: StoreReader) -> Timeline:
    """The history as of the last sighting before `cut`."""
    earlier = in_order((fact for fact in facts if fact.at < cut and isinstance(fact, Sighting)), reader)
    anchor = earlier[-1] if earlier else None
    if not isinstance(anchor, Sighting):
        return Timeline()
    begun = [version for version in stored if version.valid_from <= anchor.at]
    if not begun:
        return Timeline()
    return Timeline([begun[-1].as_it_stood(anchor.at)], anchor, state[_FIRST_SEEN], None, anchor.at)


def _resume(state: Row, stored: list[Version]) -> Timeline:
    if not stored:
        return Timeline()
    last = Sighting(*state[_LAST_SEEN:])
    return Timeline(list(stored), last, state[_FIRST_SEEN], state[_MISSING_SINCE], state[_AS_OF])


def _records(
    facts: dict[int, list[Fact]], states: dict[int, Row], events: dict[int, list[StoredEvent]]
) -> set[int]:
    """The records that will be compared, so that they can be read in one go."""
    wanted = {record for found in events.values() for _, event in found for record in event[-2:] if record}
    for item, found in facts.items():
        records = {fact.record for fact in found if isinstance(fact, Sighting)}
        if states[item][_RECORD]:
            records.add(states[item][_RECORD])
        if len(records) > 1:
            wanted |= records
    return wanted


def confirm_steady_items(tx: Connection, snapshot: Snapshot, low: int, high: int) -> set[int]:
    """For a snapshot that is alone in its time. Returns the items in (low, high] that it has dealt with."""
    return set(
        tx.column(
            "UPDATE items SET as_of = s.at, last_seen = s.at, snapshot = ?, leg = s.leg, body = s.body, "
            "input = s.input, missing_since = NULL FROM (SELECT o.item, MIN(o.record) AS seen, "
            "MIN(f.at) AS at, MIN(f.leg) AS leg, MIN(f.body) AS body, MIN(f.input) AS input "
            f"FROM {WITH_FETCH} "
            "WHERE o.snapshot = ? AND o.item > ? AND o.item <= ? GROUP BY o.item "
            "HAVING COUNT(*) = 1 AND MIN(o.state) = 0) s "
            "WHERE items.id = s.item AND items.record = s.seen AND items.removed_at IS NULL "
            "AND items.as_of < ? AND s.at >= ? "
            "AND NOT EXISTS (SELECT 1 FROM findings n WHERE n.snapshot = ? AND n.item = s.item) RETURNING id",
            *(snapshot.id, snapshot.manifest, snapshot.id, low, high),
            *(snapshot.started_at, snapshot.started_at, snapshot.id),
        )
    )
