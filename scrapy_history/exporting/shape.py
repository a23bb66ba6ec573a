"""From a dataset's fields to a table's columns, and from an item's values to its cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from scrapy_history.exporting.export_rows import with_normal_values
from scrapy_history.exporting.writers import Column, ColumnType
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import NAMED, apply
from scrapy_history.rules.values.prices import Price
from scrapy_history.store.field_types import Field, dataset_fields, latest_schema
from scrapy_history.store.queries.current_items import CurrentItem, current_items, items_as_of
from scrapy_history.store.store import Store

Values = Mapping[str, Any]


@dataclass(frozen=True)
class ExportedFile:
    """A file that was "written" or "replaced" with so many `rows`, or "removed"."""

    path: str
    rows: int
    action: str = "written"


class Shape:
    """A dataset's fields, and how their values are typed."""

    def __init__(self, store: Store, dataset: int, as_scraped: bool = False) -> None:
        self._store, self._dataset = store, dataset
        with store.db.read() as tx:
            self.fields = dataset_fields(tx, dataset)
            self.schema = latest_schema(tx, dataset) or Schema({})
        if as_scraped:
            self.fields = [_as_scraped(field) for field in self.fields]
        normalisers = {f.name: self.schema.fields[f.name].normaliser for f in self.fields if f.normalised}
        # Applied here, so that runs from before a normaliser was declared are typed too.
        self._named = {name: NAMED[n] for name, n in normalisers.items() if isinstance(n, str)}
        # Only the project can call these, so their results are taken from the store.
        self.computed = normalisers.keys() - self._named.keys()
        self.key = Column("key", "json" if len(self.schema.key_fields) > 1 else "text")

    def tracked(self, computed: bool = True) -> list[Field]:
        fields = [field for field in self.fields if field.tracked]
        return [f if computed or f.name not in self.computed else _as_scraped(f) for f in fields]

    def typed(self, values: Values, normal: Values) -> dict[str, Any]:
        typed = dict(values)
        for name, normaliser in self._named.items():
            value = values.get(name)
            typed[name] = None if is_empty(value) else apply(normaliser, value)[0]
        return typed | {name: normal[name] for name in self.computed if name in normal}

    def items(self, at: int | None) -> Iterator[tuple[CurrentItem, dict[str, Any]]]:
        store, dataset = self._store, self._dataset
        items = current_items(store, dataset) if at is None else items_as_of(store, dataset, at)
        pairs = with_normal_values(store, dataset, items) if self.computed else ((i, {}) for i in items)
        return ((item, self.typed(item.values, normal)) for item, normal in pairs)


def _as_scraped(field: Field) -> Field:
    return replace(field, type="text", normalised=False) if field.normalised else field


def own_columns(spec: str) -> list[Column]:
    """`name[:type]` for each."""
    parts = (word.partition(":") for word in spec.split())
    return [Column(name, cast(ColumnType, kind or "text")) for name, _, kind in parts]


class Namer:
    """A field's column has the field's name; any other gives way. Many readers of tables ignore case."""

    def __init__(self, fields: Sequence[Field], reserved: Sequence[str] = ()) -> None:
        self._fields = fields
        self._reserved = reserved
        self._taken = {name.lower() for name in (*reserved, *(field.name for field in fields))}

    def free(self, name: str) -> str:
        while name.lower() in self._taken:
            name = f"_{name}"
        self._taken.add(name.lower())
        return name

    def own(self, columns: Sequence[Column]) -> list[Column]:
        return [replace(column, name=self.free(column.name)) for column in columns]

    def field_columns(self, prefix: str = "") -> list[Column]:
        columns = []
        for field in self._fields:
            name = field.name
            if prefix or name.lower() in self._reserved:
                name = self.free(f"{prefix or 'field_'}{name}")
            if field.type == "price":
                columns += [Column(name, "number"), Column(self.free(f"{name}_currency"))]
            else:
                columns.append(Column(name, cast(ColumnType, field.type)))
        return columns


def cells(fields: Sequence[Field], typed: Values) -> list[Any]:
    row: list[Any] = []
    for field in fields:
        value = typed.get(field.name)
        if field.type == "price":
            row += (value.amount, value.currency) if isinstance(value, Price) else (_unpriced(value), None)
        else:
            row.append(_unpriced(value))
    return row


def _unpriced(value: Any) -> Any:
    if isinstance(value, Price):
        return {"amount": value.amount, "currency": value.currency}
    return list(map(_unpriced, value)) if isinstance(value, list) else value
