"""How an item's history was itself revised: values that were corrected, and versions that were renumbered."""

from bisect import insort
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text

from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import maybe_datetime, to_datetime
from scrapy_history.store.queries.events import Change, EventReader
from scrapy_history.store.store import Store

_OPENING = (Kind.NEW, Kind.CHANGED, Kind.UNCERTAIN, Kind.REAPPEARED)
# Kinds are compared here and not in SQL, where they would draw the planner away from the item's index.
_EVENTS = text(
    "SELECT e.id, e.kind, e.at, e.standing, e.retracts, e.old_record, e.new_record, "
    "r.started_at AS backfilled_at FROM events e "
    "LEFT JOIN snapshots s ON s.id = e.snapshot LEFT JOIN runs r ON r.id = s.manifest AND r.id <> s.run "
    "WHERE e.item = :item ORDER BY e.id"
)


@dataclass(frozen=True)
class Corrected:
    """A backfill's correction is dated by its page, and was made later, `backfilled_at`."""

    change: Change
    backfilled_at: datetime | None


def corrections_between(store: Store, item: int, first: int, before: int, most: int) -> list[Corrected]:
    """The last made first. From events, since a backfill writes the versions afresh."""
    with store.db.read() as tx:
        made = {
            row.id: maybe_datetime(row.backfilled_at)
            for row in tx.execute(_EVENTS, {"item": item})
            if row.kind == Kind.CORRECTED and row.standing != Standing.RETRACTED and first <= row.at < before
        }
    events = EventReader(store).by_cursor(list(made)[::-1][:most])
    return [Corrected(event.change, made[event.change.cursor]) for event in events]


def change_of_item(store: Store, item: int, cursor: int) -> Change | None:
    return next(
        (event.change for event in EventReader(store).by_cursor([cursor]) if event.item == item), None
    )


def starts_of_number(store: Store, item: int, number: int) -> list[datetime]:
    """When each version began that may ever have had this number, by going through the events again.

    A rewrite retracts events and then adds different ones. Nobody saw the numbers in the midst of one.
    """
    opened: dict[int, tuple[int, str, int | None, int | None]] = {}
    retracted: set[tuple[int, str, int | None, int | None]] = set()
    order: list[int] = []
    starts: set[int] = set()
    last_added: int | None = None

    def end_rewrite() -> None:
        starts.update(order[number - 1 : number])
        retracted.clear()

    with store.db.read() as tx:
        for row in tx.execute(_EVENTS, {"item": item}):
            if row.kind in _OPENING:
                opened[row.id] = event = row.at, row.kind, row.old_record, row.new_record
                if not retracted or event in retracted or (last_added is not None and row.at < last_added):
                    end_rewrite()
                insort(order, last_added := row.at)
            elif row.retracts in opened:
                if last_added is not None:
                    end_rewrite()
                retracted.add(event := opened.pop(row.retracts))
                order.remove(event[0])
                last_added = None
    end_rewrite()
    return [to_datetime(start) for start in sorted(starts)]
