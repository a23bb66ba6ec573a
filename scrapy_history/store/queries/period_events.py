"""The events that tell what happened in a period, item by item."""

from array import array
from collections.abc import Collection, Iterator
from itertools import groupby

from scrapy_history.rules.terms import Kind, Standing
from scrapy_history.store import bulk
from scrapy_history.store.queries.events import UNINDEXED_KIND, Event, EventReader

_SELECT = f"SELECT e.item, e.decided_at, e.id FROM events e WHERE e.standing = {Standing.DERIVED.value}"
OF_KNOWN_ITEMS = bulk.text(
    f"{_SELECT} AND e.kind IN :kinds AND e.decided_at BETWEEN :since AND :until AND e.dataset = :dataset"
)
# By snapshot, since the index on kinds and times also leads to every item of a baseline.
ARRIVALS = bulk.text(
    f"{_SELECT} AND e.snapshot IN :keys AND {UNINDEXED_KIND} = '{Kind.NEW.value}' "
    "AND e.decided_at + 0 BETWEEN :since AND :until"
)
KINDS = [kind.value for kind in Kind if kind not in (Kind.NEW, Kind.RETRACTED)]


def events_by_item(
    reader: EventReader, dataset: int, since: int, until: int, arrivals_in: Collection[int]
) -> Iterator[list[Event]]:
    """Those that still hold, oldest first. `new` ones come only from the snapshots in `arrivals_in`."""
    period = {"since": since, "until": until}
    with reader.store.db.read() as tx:
        rows = [*tx.execute(OF_KNOWN_ITEMS, {**period, "dataset": dataset, "kinds": KINDS})]
        rows += bulk.among(tx, ARRIVALS, arrivals_in, **period)
    events = reader.by_cursor(array("q", (row.id for row in sorted(rows, key=tuple))))
    return (list(own) for _, own in groupby(events, lambda event: event.item))
