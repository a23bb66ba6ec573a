"""Deriving items' histories from a given time on, a chunk of items at a time.

An item whose stored state ends before that time goes on from there. Any other is first taken back to its
last sighting before it. Only differences are written, so deriving twice changes nothing, and a reader sees
each item's history whole: the old one or the new.

No item is taken back past its checkpoint, its last sighting in a pruned snapshot: what led to it is gone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, Table, text

from scrapy_history.rules.history.versions import Event, Fact, Sighting, Timeline, Version, in_order
from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.deriving.facts import (
    Confirmations,
    StoreReader,
    facts_before,
    facts_in_each,
)
from scrapy_history.store.settling.deriving.history_diff import (
    VERSION_COLUMNS,
    Changes,
    ItemState,
    StoredEvent,
    version_from_row,
)
from scrapy_history.store.settling.settle_context import CHUNK, IN_CHUNK, LEAST_CHUNK, SettleContext, pieces
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot


def _stored_names(table: Table, keys: Iterable[str]) -> str:
    return ", ".join(table.c[key].name for key in keys)


_STATES = ByIds(f"SELECT id, {_stored_names(t.items, ItemState._fields)} FROM items WHERE id {{ids}}")
_VERSIONS = f"SELECT {_stored_names(t.versions, VERSION_COLUMNS)} FROM versions WHERE item {{ids}}"
_ALL_VERSIONS = ByIds(f"{_VERSIONS} ORDER BY item, number")
_LATEST_VERSIONS = ByIds(f"{_VERSIONS} AND number = (SELECT version FROM items WHERE id = item)")
# No range here: a planner might rather scan the table in the order of its ids.
_EVENTS = bulk.text(
    f"SELECT item, id, {_stored_names(t.events, Event._fields)} FROM events "
    f"WHERE standing = {Standing.DERIVED.value} AND item IN :keys ORDER BY id"
)
# `+ 0` keeps the planner to the primary key, which gives the order.
_NEXT_ITEMS = text("SELECT id FROM items WHERE id > :low AND dataset + 0 = :dataset ORDER BY id LIMIT :size")
_CROWDED = bulk.text(
    "SELECT s.id FROM snapshots s WHERE s.id IN :keys AND "
    "(SELECT COUNT(*) FROM observations WHERE snapshot = s.id AND item BETWEEN :first AND :last) >= :many"
)
_CONFIRM_STEADY = text(f"""
    UPDATE items SET as_of = s.at, last_seen = s.at, snapshot = :snapshot, leg = s.leg, body = s.body,
        input = s.input
    FROM (
        SELECT o.item, MIN(o.record) AS seen, MIN(f.at) AS at, MIN(f.leg) AS leg, MIN(f.body) AS body,
            MIN(f.input) AS input
        FROM {OBSERVATIONS_WITH_FETCH} WHERE {IN_CHUNK}
        GROUP BY o.item HAVING COUNT(*) = 1 AND MIN(o.state) = 0
    ) s
    WHERE items.id = s.item AND items.record = s.seen AND items.removed_at IS NULL
        AND items.missing_since IS NULL AND items.as_of < :started_at AND s.at >= :started_at
        AND NOT EXISTS (SELECT 1 FROM findings n WHERE n.snapshot = :snapshot AND n.item = s.item)
    RETURNING id
""")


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
        self._confirmed = Confirmations(self._applied)

    def next_items(self, tx: Connection, low: int) -> list[int]:
        """The dataset's items above `low`, as many as can be derived at once."""
        items = list(
            tx.scalars(_NEXT_ITEMS, {"low": low, "dataset": self.context.dataset, "size": self.chunk})
        )
        if not items:
            return items
        ids = (snapshot.id for snapshot in self.window)
        crowded = {n for (n,) in bulk.among(tx, _CROWDED, ids, first=items[0], last=items[-1], many=CHUNK)}
        for snapshot in self.window:
            if snapshot.id in crowded:
                items = next(pieces(tx, snapshot, items))
        return items

    def derive(self, tx: Connection, items: Collection[int]) -> Changes:
        """Reads only; the caller writes the result, or just looks at it."""
        states = {row[0]: ItemState._make(row[1:]) for row in _STATES.rows(tx, items)}
        facts: dict[int, list[Fact]] = {item: [] for item in states}
        cuts: dict[int, int] = {}
        for snapshot, by_item in facts_in_each(tx, self.window, states):
            for item, found in by_item.items():
                for fact in found:
                    if fact.at >= self.since:
                        facts[item].append(fact)
                        if snapshot.pruned and isinstance(fact, Sighting):
                            cuts[item] = max(cuts.get(item, self.since), fact.at + 1)
        ahead = {item for item, state in states.items() if self._is_ahead(state)}
        older = [i for i in ahead - cuts.keys() if self._began_before(states[i])]
        for item, found in facts_before(tx, self._applied, older, self.since).items():
            facts[item] += found
        facts = {item: found for item, found in facts.items() if found or item in ahead}
        stored = self._load_versions(tx, [i for i in facts if states[i].version or i in ahead], ahead)
        events = self._load_events(tx, ahead)
        reader = StoreReader(self.context, tx, self._confirmed, _records(facts, states, events))
        changes = Changes(self.context.dataset, self.amend, self.is_quiet, self.context.event_counts.keys())
        for item, found in facts.items():
            cut = cuts.get(item, self.since)
            self._derive_item(item, states[item], stored[item], events.get(item), found, cut, reader, changes)
        return changes

    def _is_ahead(self, state: ItemState) -> bool:
        """From the beginning nothing stored is trusted, which lets a rebuild mend damage."""
        return self.since == EARLIEST or (state.as_of is not None and state.as_of >= self.since)

    def _began_before(self, state: ItemState) -> bool:
        return self.since > EARLIEST and state.first_seen is not None and state.first_seen < self.since

    def _derive_item(
        self,
        item: int,
        state: ItemState,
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
        changes.compare_state(item, state, ItemState.of(timeline))
        changes.compare_versions(item, stored, timeline.versions)
        changes.compare_events(item, events or (), timeline.events, reader)
        if self.note_corrections and events is not None:
            changes.note_corrections(item, stored, timeline.versions, reader)

    def _load_versions(self, tx: Connection, items: list[int], ahead: set[int]) -> dict[int, list[Version]]:
        """All versions of the items to take back, and the latest of the others."""
        rows = _ALL_VERSIONS.rows(tx, [i for i in items if i in ahead])
        rows += _LATEST_VERSIONS.rows(tx, [i for i in items if i not in ahead])
        found = defaultdict(list)
        for item, version in map(version_from_row, rows):
            found[item].append(version)
        return found

    def _load_events(self, tx: Connection, items: set[int]) -> dict[int, list[StoredEvent]]:
        found: dict[int, list[StoredEvent]] = {item: [] for item in items}
        for item, number, kind, *rest in bulk.among(tx, _EVENTS, items):
            found[item].append(StoredEvent(number, Event(Kind(kind), *rest)))
        return found


def _rewind(
    state: ItemState, stored: list[Version], facts: list[Fact], cut: int, reader: StoreReader
) -> Timeline:
    """The history as of the last sighting before `cut`."""
    earlier = in_order([fact for fact in facts if fact.at < cut and isinstance(fact, Sighting)], reader)
    anchor = earlier[-1] if earlier else None
    if not isinstance(anchor, Sighting):
        return Timeline()
    begun = [version for version in stored if version.valid_from <= anchor.at]
    if not begun:
        return Timeline()
    return Timeline([begun[-1].as_it_stood(anchor.at)], anchor, state.first_seen, None, anchor.at)


def _resume(state: ItemState, stored: list[Version]) -> Timeline:
    if not stored:
        return Timeline()
    return Timeline(list(stored), state.last_sighting, state.first_seen, state.missing_since, state.as_of)


def _records(
    facts: dict[int, list[Fact]], states: dict[int, ItemState], events: dict[int, list[StoredEvent]]
) -> set[int]:
    """The records that will be compared, so that they can be read in one go."""
    stored = (event for found in events.values() for _, event in found)
    wanted = {record for event in stored for record in (event.old_record, event.new_record) if record}
    for item, found in facts.items():
        if not (last := states[item].record) and len(found) < 2:
            continue
        records = {fact.record for fact in found if isinstance(fact, Sighting)}
        if last:
            records.add(last)
        if len(records) > 1:
            wanted |= records
    return wanted


def confirm_steady_items(tx: Connection, snapshot: Snapshot, low: int, high: int) -> set[int]:
    """For a snapshot that is alone in its time. Returns the items in (low, high] that it has dealt with."""
    params = {"snapshot": snapshot.id, "manifest": snapshot.manifest, "started_at": snapshot.started_at}
    return set(tx.scalars(_CONFIRM_STEADY, params | {"low": low, "high": high}).all())
