"""An item's states one after another, each with the time for which it held."""

from typing import NamedTuple

from sqlalchemy import text

from scrapy_history.store.queries.current_items import ItemState
from scrapy_history.store.store import Store

_LATEST = text(
    "SELECT v.valid_from, COALESCE(v.valid_to, i.last_seen), "
    "CASE WHEN v.kind <> 'reappeared' THEN v.window_from END, "
    "i.key, i.id, v.number, i.first_seen, NULL, i.last_seen, i.missing_since, v.snapshot, r.data, r.normal, "
    "NULLIF(i.record, v.record) FROM items i JOIN versions v ON v.item = i.id "
    "JOIN records r ON r.id = v.record WHERE i.id = :item AND v.number > i.version - :most ORDER BY v.number"
)


class Span(NamedTuple):
    """It began at some time after `unsure_from`. The last one ends when the item was last seen."""

    start: int
    end: int
    unsure_from: int | None
    state: ItemState


def latest_spans(store: Store, item: int, most: int) -> list[Span]:
    with store.db.read() as tx:
        rows = tx.execute(_LATEST, {"item": item, "most": most}).all()
    return [Span(start, max(start, end), unsure, ItemState(*state)) for start, end, unsure, *state in rows]
