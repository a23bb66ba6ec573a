"""Items by the value that products are matched on, from the search index.

A *family* is the same for all values that `compare` could match, by default or with `--match gtin`. It is the
same for some others too, like "AB-1" and "ab 1", so whoever asks checks each item with the real rule.
"""

from sqlalchemy import select, tuple_

from scrapy_history.errors import UsageError
from scrapy_history.rules.values.ranks import rank_of
from scrapy_history.store.search import tables as s
from scrapy_history.store.search.fields import Fields
from scrapy_history.store.store import Store

_R = s.ranks.c


def family_of(product: str) -> str:
    """Of what `Offers.product` gives. It isn't for showing, but sorts as `next_in_families` does."""
    return rank_of(product).hex()


def matchable_fields(store: Store, dataset: int) -> dict[str, bool]:
    """Keys, tracked fields and those that hold codes, each with whether all its values are in the index.

    Of an untracked field, values that are long, or have both spaces and small letters, are not.
    """
    with store.db.read() as tx:
        fields = Fields(tx, dataset)
        filled = select(_R.item).limit(1)
        return {
            name: name not in fields.partial
            for name, number in sorted(fields.ids.items())
            if tx.scalar(filled.filter_by(field=number))
        }


def next_in_families(
    store: Store, dataset: int, field: str, after: str, limit: int, after_item: int | None = None
) -> list[tuple[str, int]]:
    """The families and ids of active items, in that order. "" is before all.

    It starts after the whole family `after`, or within it after `after_item`.
    """
    rank = _rank(after)
    beyond = _R.rank > rank if after_item is None else tuple_(_R.rank, _R.item) > (rank, after_item)
    with store.db.read() as tx:
        number = Fields(tx, dataset).id_of(field) or -1
        query = select(_R.rank, _R.item).filter_by(field=number, state=s.STATES["active"]).where(beyond)
        return [(r.hex(), item) for r, item in tx.execute(query.order_by(_R.rank, _R.item).limit(limit))]


def items_of_family(store: Store, dataset: int, field: str, family: str) -> list[int]:
    """By their latest values, in any state."""
    with store.db.read() as tx:
        number = Fields(tx, dataset).id_of(field) or -1
        query = select(_R.item).filter_by(field=number, rank=_rank(family))
        return sorted(tx.scalars(query.where(_R.state.in_(s.STATES.values()))))


def _rank(family: str) -> bytes:
    try:
        return bytes.fromhex(family)
    except ValueError:
        raise UsageError(
            "In this address, after is no place in the list. Leave it out to start again."
        ) from None
