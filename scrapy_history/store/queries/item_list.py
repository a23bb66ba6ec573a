"""One screen of a dataset's items, and the fields that are worth a column."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import text

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.ranks import tracked_ranks
from scrapy_history.store import bulk
from scrapy_history.store.field_types import all_fields
from scrapy_history.store.queries.item_orders import ByField, ByKey, Order
from scrapy_history.store.queries.item_search import (
    ItemRow,
    ItemState,
    item_rows,
    items_with_key,
    query_terms,
)
from scrapy_history.store.queries.item_selection import FEW, Selection
from scrapy_history.store.queries.lookups import Dataset, Schemas
from scrapy_history.store.search import upkeep, word_index
from scrapy_history.store.store import Store

# An item after its position.
_Placed = tuple[str, ItemRow]

# Items are read so many at a time, for as long as they promise to fill the screen within so many tries.
_TRIED, _MOST_TRIES = 250, 10
_RUNS_SAMPLED = 8
_APPLIED = text(
    "SELECT id FROM snapshots WHERE dataset = :dataset AND applied = 1 AND superseded = 0 ORDER BY id DESC"
)
# A run's events are in the order of their items, so its changes come before its new items.
_SOME_CHANGES = text(
    "SELECT o.normal, n.normal FROM (SELECT old_record, new_record FROM events WHERE snapshot = :snapshot "
    "LIMIT 25) e JOIN records o ON o.id = e.old_record JOIN records n ON n.id = e.new_record"
)
_CHANGES_SAMPLED = 100


@dataclass(frozen=True)
class ListRequest:
    """`sort` is a tracked field, or None for the key. `after` is a position that a screen gave."""

    state: ItemState = "active"
    at: int | None = None
    query: str = ""
    sort: str | None = None
    descending: bool = False
    after: str = ""


@dataclass(frozen=True)
class ItemList:
    """`exact` has the query as its key, and is in whatever state. The rest is as in `Hits`."""

    exact: list[ItemRow]
    rows: list[ItemRow]
    after: str | None
    behind: bool
    unusable: str | None


def list_items(store: Store, dataset: Dataset, asked: ListRequest, limit: int) -> ItemList:
    terms, schemas = query_terms(asked.query), Schemas(store)
    exact = [] if asked.after else items_with_key(store, [dataset], asked.query)
    with store.db.read() as tx:
        selection = Selection(tx, schemas, dataset.id, asked.state, asked.at, terms)
        order: Order = (
            ByKey(selection, asked.descending, asked.after)
            if asked.sort is None
            else ByField(selection, asked.sort, asked.descending, asked.after)
        )
        unusable = word_index.why_unusable(tx) if asked.query else None
        found = [] if unusable or (asked.query and not terms) else _find(selection, order, limit + 1)
        return ItemList(
            exact=item_rows(tx, schemas, exact),
            rows=[row for _, row in found[:limit]],
            after=found[limit - 1][0] if found[limit:] else None,
            behind=bool(terms or asked.sort) and upkeep.is_behind(tx, [dataset.id]),
            unusable=unusable,
        )


def _find(selection: Selection, order: Order, size: int) -> list[_Placed]:
    among = selection.candidates()
    if selection.terms and among != set():
        with_words = selection.with_words(FEW)
        if with_words is None and (found := _try_reading(selection, order, among, size)) is not None:
            return found
        with_words = selection.with_words() if with_words is None else with_words
        assert with_words is not None
        among = with_words if among is None else among & with_words
    return list(islice(_read(selection, order, order.walk(among), size), size))


def _try_reading(
    selection: Selection, order: Order, among: set[int] | None, size: int
) -> list[_Placed] | None:
    """Common words fill a screen before the index could list all their items. None if these don't."""
    found: list[_Placed] = []
    for tries, places in enumerate(bulk.batches(order.walk(among), _TRIED), 1):
        likely = selection.likely([item for _, item in places])
        for placed in _read(selection, order, (place for place in places if place[1] in likely), size):
            found += [placed] * selection.has_words(placed[1])
            if len(found) == size:
                return found
        if len(found) < tries * size / _MOST_TRIES and len(places) == _TRIED:
            return None
    return found


def _read(
    selection: Selection, order: Order, places: Iterable[tuple[str, int]], size: int
) -> Iterator[_Placed]:
    for some in bulk.batches(places, size):
        rows = {row.id: row for row in selection.rows([item for _, item in some])}
        yield from ((at, rows[item]) for at, item in some if item in rows and order.belongs(at, rows[item]))


def tracked_columns(store: Store, dataset: int) -> list[str]:
    """The fields that a list can be sorted by: first those that have lately changed, the most often first."""
    changes: Counter[str] = Counter()
    sampled = 0
    with store.db.read() as tx:
        names = [f.name for f in all_fields(tx, dataset) if f.tracked and not (f.has_members or f.is_spread)]
        for snapshot in tx.scalars(_APPLIED, {"dataset": dataset}).all()[:_RUNS_SAMPLED]:
            for pair in tx.execute(_SOME_CHANGES, {"snapshot": snapshot}).all():
                old, new = (set(tracked_ranks(codec.decode(normal))) for normal in pair)
                changes.update({name for name, _ in old ^ new})
                sampled += 1
            if sampled >= _CHANGES_SAMPLED:
                break
    return sorted(names, key=lambda name: -changes[name])
