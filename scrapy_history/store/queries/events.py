"""Events: the feed in the order of their cursors, and a screen of one run's."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import EARLIEST, LATEST, to_datetime
from scrapy_history.rules.values.amounts import last_amount
from scrapy_history.rules.values.differences import Differences, Leaf, differences, leaves
from scrapy_history.rules.values.gists import gists_of
from scrapy_history.rules.values.keys import show_key
from scrapy_history.rules.values.labels import label_of, link_of
from scrapy_history.rules.values.normal_form import normal_json
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.queries.amount_fields import Amounts
from scrapy_history.store.queries.event_selection import NOT_RETRACTED as NOT_RETRACTED
from scrapy_history.store.queries.event_selection import UNINDEXED_KIND as UNINDEXED_KIND
from scrapy_history.store.queries.event_selection import Selection, cursors
from scrapy_history.store.queries.item_past import ComparedRecord, ItemPast, compared
from scrapy_history.store.queries.lookups import Key, Schemas
from scrapy_history.store.queries.paging import PAGE, paged
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

EVENT_COLUMNS = (
    "e.id, e.item, e.dataset, d.name AS dataset_name, i.key, p.url AS page, e.kind, e.at, e.decided_at, "
    "s.run, e.quiet, e.standing, e.retracts, "
    "a.schema AS old_schema, a.data AS old_data, a.normal AS old_normal, a.origin AS old_origin, "
    "b.schema AS new_schema, b.data AS new_data, b.normal AS new_normal, b.origin AS new_origin"
)
EVENT_JOINS = (
    "JOIN items i ON i.id = e.item LEFT JOIN datasets d ON d.id = e.dataset "
    "LEFT JOIN snapshots s ON s.id = e.snapshot "
    "LEFT JOIN records a ON a.id = e.old_record LEFT JOIN records b ON b.id = e.new_record "
    "LEFT JOIN versions v ON v.item = e.item AND v.number = i.version LEFT JOIN pages p ON p.id = v.page"
)
_EVENTS = f"SELECT {EVENT_COLUMNS} FROM events e {EVENT_JOINS}"
_BY_CURSOR = bulk.text(f"{_EVENTS} WHERE e.id IN :keys")
_OF_RUN = bulk.text(
    f"SELECT e.id FROM events e WHERE e.snapshot = :snapshot AND e.kind = :kind AND {NOT_RETRACTED} "
    "AND e.id > :after ORDER BY e.snapshot, e.kind, e.id LIMIT :limit"
)
_RUN_ORDER = (Kind.CHANGED, Kind.UNCERTAIN, Kind.REMOVED, Kind.REAPPEARED, Kind.CORRECTED, Kind.NEW)
_ONLY_IF_SET = {"only_if_set": True}


@dataclass(frozen=True)
class FieldChange:
    """An amount also has its `difference` and `percent`, which are negative for a fall.

    Where `old` is no amount, they are `measured_from` the last value that was one.
    """

    old: Any
    new: Any
    difference: float | None = field(default=None, compare=False, metadata=_ONLY_IF_SET)
    percent: float | None = field(default=None, compare=False, metadata=_ONLY_IF_SET)
    measured_from: Any = field(default=None, compare=False, metadata=_ONLY_IF_SET)


@dataclass(frozen=True)
class Change:
    """An event. A removal is dated `at` its first absence, and was `decided_at` its last.

    A `quiet` one is news to nobody. A `retracted` one no longer holds, and a later event `retracts` it.
    """

    cursor: int
    key: Key
    kind: str
    at: datetime
    decided_at: datetime
    run: int
    fields: dict[str, FieldChange]
    quiet: bool
    retracted: bool
    retracts: int | None
    dataset: str = ""
    label: str | None = None
    url: str | None = None


class Event(NamedTuple):
    """A change with what it was made from. `item` and `dataset` are ids."""

    change: Change
    item: int
    dataset: int
    old: ComparedRecord | None
    new: ComparedRecord | None
    differences: Differences
    past: ItemPast


class EventReader:
    """Serves one answer, and remembers what it has looked up for that."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.schemas = Schemas(store)
        self.known_gists: dict[int, str] = {}
        self._amounts: dict[int, Amounts] = {}

    def amounts(self, dataset: int) -> Amounts:
        if dataset not in self._amounts:
            self._amounts[dataset] = Amounts(self.store, dataset, self.schemas)
        return self._amounts[dataset]

    def differences(
        self, old: ComparedRecord | None, new: ComparedRecord | None, past: ItemPast | None = None
    ) -> Differences:
        """With the `past`, a variant that comes back also differs in what is other than when it left."""
        if not (latest := new or old):
            return {}
        schema = self.schemas[latest.schema]
        found = differences(schema, old.side if old else None, new.side if new else None)
        came = tuple(
            f"{name}." for name, (was, _) in found.items() if was.scraped is None and name[-1:] == "]"
        )
        if came and old and new and past:
            for name, leaf in leaves(schema, new.side).items():
                last = next(past.values(name), None) if name.startswith(came) else None
                if (
                    last
                    and last.scraped != leaf.scraped
                    and normal_json(last.normal) != normal_json(leaf.normal)
                ):
                    found[name] = Leaf(leaf.field, declaration=leaf.declaration), leaf
        return found

    def field_changes(
        self, dataset: int, found: Differences, past: ItemPast | None = None
    ) -> dict[str, FieldChange]:
        amounts, changes = self.amounts(dataset), {}
        for name, (old, new) in found.items():
            start = last_amount(old, past.values(name)) if past and amounts.of(new) else old
            changes[name] = FieldChange(old.scraped, new.scraped)
            if moved := amounts.movement(start, new):
                earlier = None if start is old else start.scraped
                changes[name] = FieldChange(old.scraped, new.scraped, *moved, earlier)
        return changes

    def read(self, row: Any) -> Event:
        """The row has EVENT_COLUMNS."""
        old, new, found, past = self._compare(row)
        values = latest.side.values if (latest := new or old) else {}
        change = Change(
            cursor=row.id,
            key=show_key(row.key),
            kind=row.kind,
            at=to_datetime(row.at),
            decided_at=to_datetime(row.decided_at),
            run=row.run,
            fields=self.field_changes(
                row.dataset, found, past if old and row.kind != Kind.CORRECTED else None
            ),
            quiet=bool(row.quiet),
            retracted=row.standing == Standing.RETRACTED,
            retracts=row.retracts,
            dataset=row.dataset_name,
            label=label_of(values),
            url=link_of(values, row.page),
        )
        return Event(change, row.item, row.dataset, old, new, found, past)

    def _compare(
        self, row: Any
    ) -> tuple[ComparedRecord | None, ComparedRecord | None, Differences, ItemPast]:
        old = new = None
        if row.old_schema is not None:
            old = compared(row.old_schema, row.old_data, row.old_normal, row.old_origin)
        if row.new_schema is not None:
            new = compared(row.new_schema, row.new_data, row.new_normal, row.new_origin)
        past = ItemPast(self.store, self.schemas, row.item, row.at)
        return old, new, self.differences(old, new, None if row.kind == Kind.CORRECTED else past), past

    def by_cursor(self, wanted: Iterable[int], at_once: int = PAGE) -> Iterator[Event]:
        """In the order given."""
        return map(self.read, self._rows(wanted, at_once))

    def gists(self, wanted: Iterable[int]) -> Iterator[tuple[int, str]]:
        """Worked out from the records, each with its cursor."""
        for row in self._rows(wanted, PAGE):
            _, _, found, past = self._compare(row)
            yield row.id, gists_of(found, past.values)

    def _rows(self, wanted: Iterable[int], at_once: int) -> Iterator[Any]:
        for batch in bulk.batches(wanted, at_once):
            with self.store.db.read() as tx:
                rows = {row.id: row for row in bulk.among(tx, _BY_CURSOR, batch)}
            yield from (rows[cursor] for cursor in batch if cursor in rows)

    def feed(
        self,
        dataset: int | None = None,
        *,
        after: int = 0,
        since: int = EARLIEST,
        until: int = LATEST,
        kinds: Collection[str] = tuple(Kind),
        item: int | None = None,
    ) -> Iterator[Event]:
        return self.select(Selection(dataset, after, since, until, kinds, item))

    def select(self, wanted: Selection, folded: Collection[Snapshot] = ()) -> Iterator[Event]:
        """By cursor."""
        if folded or not wanted.is_whole_feed:
            return self.by_cursor(cursors(self.store, wanted, folded))
        sql = f"{_EVENTS} WHERE {'1 = 1' if wanted.dataset is None else 'e.dataset = :dataset'}"
        return map(self.read, paged(self.store, sql, {"e.id": wanted.after}, dataset=wanted.dataset))


def list_changes(store: Store, dataset: int | None, after: int = 0) -> Iterator[Change]:
    return (event.change for event in EventReader(store).feed(dataset, after=after))


def cursors_of_run(
    store: Store, dataset: int, run: int, kind: str | None, after: int, limit: int
) -> list[int]:
    """Kind by kind, so that a few changes aren't lost among many new items."""
    s, found = t.snapshots.c, list[int]()
    kinds = [each.value for each in _RUN_ORDER if kind in (None, each)]
    with store.db.read() as tx:
        snapshot = tx.scalar(select(s.id).where(s.run == run, s.dataset == dataset, s.superseded == 0))
        last_kind = tx.scalar(select(t.events.c.kind).where(t.events.c.id == after))
        for each in kinds[kinds.index(last_kind) :] if last_kind in kinds else kinds:
            start = after if each == last_kind else 0
            wanted = {"snapshot": snapshot or 0, "kind": each, "after": start, "limit": limit - len(found)}
            found += tx.scalars(_OF_RUN, wanted)
    return found
