"""Which of a dataset's values count as amounts."""

from collections import defaultdict
from functools import cached_property

from sqlalchemy import text

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.amounts import (
    Movement,
    amount_of,
    are_amounts,
    is_surely_amount,
    movement,
)
from scrapy_history.rules.values.differences import Leaf, Side, leaves, side_of
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.gists import Outline
from scrapy_history.rules.values.money import Amount
from scrapy_history.store.queries.lookups import Schemas
from scrapy_history.store.store import Store

_SAMPLE = text(
    "SELECT r.schema, r.data, r.normal FROM items i JOIN records r ON r.id = i.record "
    "WHERE i.dataset = :dataset ORDER BY i.key LIMIT :size"
)


def sampled_records(
    store: Store, dataset: int, schemas: Schemas, size: int = 200
) -> list[tuple[Schema, Side]]:
    with store.db.read() as tx:
        rows = tx.execute(_SAMPLE, {"dataset": dataset, "size": size}).all()
    return [(schemas[row.schema], side_of(codec.decode(row.data), row.normal)) for row in rows]


class Amounts:
    """Numbers and declared prices count. Other text does if a sample of its field reads as prices."""

    def __init__(self, store: Store, dataset: int, schemas: Schemas | None = None) -> None:
        self._store = store
        self._dataset = dataset
        self._schemas = schemas or Schemas(store)
        self._fields: dict[str, bool] = {}

    def of(self, leaf: Leaf) -> Amount | None:
        if (sure := is_surely_amount(leaf)) is False or (amount := amount_of(leaf)) is None:
            return None
        return amount if sure or self._has_amounts(leaf.field) else None

    def has(self, outline: Outline) -> bool:
        return self._has_amounts(outline.field) if outline.sure is None else outline.sure

    def _has_amounts(self, field: str) -> bool:
        if field not in self._fields:
            sample = self._sample.get(field)
            self._fields[field] = not sample or are_amounts(leaf.normal for leaf in sample)
        return self._fields[field]

    def movement(self, old: Leaf, new: Leaf) -> Movement | None:
        return movement(before, self.of(new)) if (before := self.of(old)) else None

    @cached_property
    def _sample(self) -> dict[str, list[Leaf]]:
        values: dict[str, list[Leaf]] = defaultdict(list)
        for schema, side in sampled_records(self._store, self._dataset, self._schemas):
            for leaf in leaves(schema, side).values():
                values[leaf.field].append(leaf)
        return values
