"""The events that tell what happened in a period, item by item."""

from array import array
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.rules.times import LATEST
from scrapy_history.store import bulk
from scrapy_history.store.queries.events import Event, EventReader
from scrapy_history.store.store import Store

_SELECT = (
    "SELECT e.item, e.decided_at, e.id, e.kind, e.gists FROM events e "
    f"WHERE e.standing = {Standing.DERIVED.value}"
)
OF_KNOWN_ITEMS = bulk.text(
    f"{_SELECT} AND e.kind IN :kinds AND e.decided_at BETWEEN :since AND :until AND e.dataset = :dataset"
)
# By snapshot, since the index on kinds and times also leads to every item of a baseline.
ARRIVALS = bulk.text(
    f"{_SELECT} AND e.snapshot IN :keys AND e.kind = '{Kind.NEW.value}' "
    "AND e.decided_at + 0 BETWEEN :since AND :until"
)
# What an `accept` or `reject` in the period brought to light is dated earlier, and no summary has told it.
_OVERRULED_FROM = "SELECT MIN(overruled_from) FROM snapshots WHERE dataset = :dataset AND overruled_at {}"
_FIRST_LATE = bulk.text(_OVERRULED_FROM.format("BETWEEN :since AND :until"))
_FIRST_LATER = bulk.text(_OVERRULED_FROM.format("> :until"))
_LATE = bulk.text(
    f"{_SELECT} AND e.id >= :first AND e.id < :end AND e.dataset = :dataset AND e.quiet = 0 "
    "AND e.decided_at + 0 < :since"
)
KINDS = [kind.value for kind in Kind if kind not in (Kind.NEW, Kind.RETRACTED)]


# An event's item, decided_at, cursor, kind and gists.
PeriodRow = tuple[int, int, int, str, str | None]


def period_rows(
    store: Store, dataset: int, since: int, until: int, arrivals_in: Collection[int]
) -> list[PeriodRow]:
    """Those that still hold, by item and oldest first. `new` ones are of the snapshots `arrivals_in`."""
    period = {"since": since, "until": until, "dataset": dataset}
    with store.db.read() as tx:
        rows = [*tx.execute(OF_KNOWN_ITEMS, {**period, "kinds": KINDS}).all()]
        rows += bulk.among(tx, ARRIVALS, arrivals_in, **period)
        if (first := tx.scalar(_FIRST_LATE, period)) is not None:
            end = tx.scalar(_FIRST_LATER, period) or LATEST
            rows += tx.execute(_LATE, {**period, "first": first, "end": end})
    return sorted(map(tuple, rows))


def by_item(reader: EventReader, cursors: Iterable[int]) -> Iterator[list[Event]]:
    """An item's cursors stand together."""
    events = reader.by_cursor(array("q", cursors))
    return (list(own) for _, own in groupby(events, lambda event: event.item))
