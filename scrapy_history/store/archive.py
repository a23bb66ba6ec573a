"""Moving items out of the current state, and back. Only the item's own row and the search index change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import select, text, update

from scrapy_history.rules.history.archiving import ArchiveRules, passes_at
from scrapy_history.rules.terms import State
from scrapy_history.rules.times import LATEST, maybe_datetime, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import show_key
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.recounting import changing_items
from scrapy_history.store.database import Database
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.paging import BY_KEY, paged, pages_of
from scrapy_history.store.search import upkeep
from scrapy_history.store.store import Store

BATCH = 2000
_ARCHIVABLE = "version IS NOT NULL AND removed_at IS NULL AND archived_at IS NULL AND restored_at IS NULL"

# Whether the item `i` was in the archive at the time `:at`.
ARCHIVED_THEN = (
    f"(COALESCE(i.archived_at, i.was_archived_at, {LATEST}) <= :at "
    f"AND COALESCE(i.restored_at, {LATEST}) > :at)"
)


@dataclass(frozen=True)
class ArchiveResult:
    """`unreadable` counts the items whose date field holds no date; `warning` says what to do about them."""

    dataset: str
    archived: int
    unreadable: int
    warning: str | None


@dataclass(frozen=True)
class ArchivedItem:
    key: Key
    values: dict[str, Any]
    version: int
    first_seen: datetime
    last_seen: datetime
    archived_at: datetime
    removed_at: datetime | None


def archive(
    store: Store, dataset: Dataset, rules: ArchiveRules, now: int, dry_run: bool = False
) -> ArchiveResult:
    values = "r.normal, r.data FROM items i LEFT JOIN records r ON r.id = i.record"
    values = values if rules.date_field else "NULL, NULL FROM items i"
    sql = f"SELECT i.key, i.id, first_seen, last_seen, {values} WHERE i.dataset = :dataset AND {_ARCHIVABLE}"
    sifter, archived = _Sifter(rules, now), 0
    for rows in pages_of(store, sql, BY_KEY, BATCH, dataset=dataset.id):
        not_due = _not_due(store.db, dataset.id, rows, rules, now)
        old = {
            row.id: (row.first_seen, row.last_seen) for row in rows if sifter.is_old(row, row.id in not_due)
        }
        archived += len(old) if dry_run or not old else _move(store.db, dataset.id, old, now)
    if not dry_run:
        upkeep.catch_up(store.db, dataset.id)
    return ArchiveResult(dataset.name, archived, sifter.unreadable, sifter.warning(dataset.name))


def _not_due(db: Database, dataset: int, rows: Sequence[Any], rules: ArchiveRules, now: int) -> set[int]:
    """Those that look unseen, but that a run has lately reached and found not due."""
    if rules.unseen_for is None:
        return set()
    since = now - rules.unseen_for
    unseen = {row.id for row in rows if row.last_seen < since}
    recent = text(
        "SELECT s.id FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.dataset = :dataset "
        "AND s.superseded = 0 AND COALESCE(r.ended_at, :now) >= :since ORDER BY s.id DESC"
    )
    o = t.observations.c
    not_due = select(o.item).where(o.state == State.CARRIED.value, bulk.is_in(o.item))
    left = set(unseen)
    with db.read() as tx:
        for snapshot in tx.scalars(recent, {"dataset": dataset, "now": now, "since": since}).all():
            left -= {row.item for row in bulk.among(tx, not_due.where(o.snapshot == snapshot), left)}
    return unseen - left


@dataclass
class _Sifter:
    rules: ArchiveRules
    now: int
    unreadable: int = 0
    example: str = ""
    # For the items that the date rule was asked about: whether they had a value.
    filled: set[bool] = field(default_factory=set)

    def is_old(self, row: Any, not_due: bool) -> bool:
        key, _, first_seen, last_seen, normal, data = row
        name, day_first = self.rules.date_field, self.rules.day_first
        if self.rules.is_too_old(first_seen, self.now if not_due else last_seen, self.now):
            return True
        if name is None:
            return False
        scraped = codec.decode(data).get(name)
        self.filled.add(not is_empty(scraped))
        if is_empty(scraped):
            return False
        # The field's own normaliser comes first, as it may know the format and the order of day and month.
        moment = passes_at(load_normal(normal).get(name), day_first) or passes_at(scraped, day_first)
        if moment is None:
            self.unreadable += 1
            self.example = self.example or f"{str(scraped)[:80]!r} of {key!r}"
        return moment is not None and moment <= self.now

    def warning(self, dataset: str) -> str | None:
        name = self.rules.date_field
        if self.filled == {False}:
            return f"No current item of {dataset} has a value in {name!r} to archive by. Check the name."
        if not self.unreadable:
            return None
        hint = " Where day and month could be either way round, set HISTORY_ARCHIVE_DAY_FIRST."
        return (
            f"{self.unreadable} items of {dataset} stay current because their {name!r} can't be read "
            f"as a date, like {self.example}.{hint if self.rules.day_first is None else ''}"
        )


def _move(db: Database, dataset: int, old: dict[int, tuple[int, int]], now: int) -> int:
    seen = bulk.text(f"SELECT id, first_seen, last_seen FROM items WHERE {_ARCHIVABLE} AND id IN :keys")
    with db.write_step() as tx:
        # One that a crawl has seen since it was read may be old no longer.
        still = [id for id, first, last in bulk.among(tx, seen, old) if (first, last) == old[id]]
        with changing_items(tx, dataset, still):
            tx.execute(update(t.items).where(bulk.is_in(t.items.c.id, still)).values(archived_at=now))
        upkeep.note_items(tx, still)
    return len(still)


def restore(db: Database, item: int, now: int) -> bool:
    """Whether it was archived. No rule takes it again, so an item has one archived span at most."""
    i = t.items.c
    restored = update(t.items).values(was_archived_at=i.archived_at, archived_at=None, restored_at=now)
    with db.write() as tx, changing_items(tx, tx.scalar(select(i.dataset).filter_by(id=item)) or 0, [item]):
        was_archived = bool(tx.execute(restored.where(i.id == item, i.archived_at.is_not(None))).rowcount)
        upkeep.note_items(tx, [item])
    upkeep.catch_up(db)
    return was_archived


def archived_items(store: Store, dataset: int) -> Iterator[ArchivedItem]:
    sql = (
        "SELECT i.key, r.data, i.version, i.first_seen, i.last_seen, i.archived_at, i.removed_at "
        "FROM items i JOIN records r ON r.id = i.record "
        "WHERE i.dataset = :dataset AND i.archived_at IS NOT NULL"
    )
    for key, data, version, *times, removed_at in paged(store, sql, BY_KEY, dataset=dataset):
        first_seen, last_seen, archived_at = map(to_datetime, times)
        yield ArchivedItem(
            show_key(key),
            codec.decode(data),
            version,
            first_seen,
            last_seen,
            archived_at,
            maybe_datetime(removed_at),
        )
