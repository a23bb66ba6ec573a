"""The gists of events. Settling keeps them, and those that it has yet to reach are worked out on demand."""

from collections.abc import Iterable, Iterator, Mapping

from sqlalchemy import text

from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.queries.events import EventReader
from scrapy_history.store.queries.paging import PAGE
from scrapy_history.store.store import Store

# An item that is new or gone has no values that moved, and so no gists.
HAS_BOTH_SIDES = "e.old_record IS NOT NULL AND e.new_record IS NOT NULL"
# Of the events from before an upgrade, so that no one crawl pays for years of them.
_OLDER_AT_ONCE = 10_000
_WITHOUT = text(
    f"SELECT e.id FROM events e WHERE e.dataset = :dataset AND {t.PARTIAL['events_without_gists']} "
    "ORDER BY e.id DESC LIMIT :size"
)
_STORED = bulk.text(f"SELECT e.id, e.gists FROM events e WHERE e.id IN :keys AND {HAS_BOTH_SIDES}")


def keep_gists(store: Store, dataset: int, first_new: int) -> None:
    """The caller holds the lease, and the events from the cursor `first_new` on are its own."""
    reader, older = EventReader(store), 0
    while older < _OLDER_AT_ONCE:
        with store.db.read() as tx:
            wanted = tx.scalars(_WITHOUT, {"dataset": dataset, "size": PAGE}).all()
        if not (rows := [(gists, cursor) for cursor, gists in reader.gists(wanted)]):
            return
        with store.db.write() as tx:
            bulk.update(tx, t.events, ["gists"], ["id"], rows)
        older += sum(cursor < first_new for cursor in wanted)


def completed(reader: EventReader, stored: Mapping[int, str | None]) -> dict[int, str]:
    """By cursor, from the column as it was read."""
    found = {cursor: gists for cursor, gists in stored.items() if gists}
    found.update(reader.gists(stored.keys() - found.keys()))
    return found


def with_gists(reader: EventReader, wanted: Iterable[int]) -> Iterator[tuple[int, str | None]]:
    known = reader.known_gists
    for batch in bulk.batches(wanted, PAGE):
        found = known
        if unknown := [cursor for cursor in batch if cursor not in known]:
            with reader.store.db.read() as tx:
                stored = dict(bulk.among(tx, _STORED, unknown))
            found = completed(reader, stored) | {cursor: known[cursor] for cursor in known.keys() & batch}
        yield from zip(batch, map(found.get, batch), strict=True)
