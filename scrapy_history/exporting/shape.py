"""From a dataset's fields to a table's columns, and from an item's values to its cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from scrapy_history.exporting.export_rows import with_normal_values
from scrapy_history.exporting.writers import Column, ColumnType
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.nesting import Part
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import apply
from scrapy_history.rules.values.prices import Price
from scrapy_history.store.field_types import Field, all_fields, item_fields, latest_schema, member_fields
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
            fields = all_fields(tx, dataset)
            self.schema = latest_schema(tx, dataset) or Schema({})
        if as_scraped:
            fields = [_as_scraped(field) for field in fields]
        self.fields, self.member_fields = item_fields(fields), member_fields(fields)
        self._has_nested = any(field.holder for field in self.fields)
        # A list stays as it was scraped.
        normalised = [f.name for f in fields if f.normalised and not f.has_members]
        # Applied here, so that runs from before a normaliser was declared are typed too.
        self._named = {name: named for name in normalised if (named := self.schema.fields[name].named)}
        self._named_in_item = {f.name: self._named[f.name] for f in self.fields if f.name in self._named}
        # Only the project can call these, so their results are taken from the store.
        self.computed = set(normalised) - self._named.keys()
        self.key = Column("key", "json" if len(self.schema.key_fields) > 1 else "text")

    def tracked(self, computed: bool = True) -> list[Field]:
        fields = [field for field in self.fields if field.tracked]
        return [f if computed or f.name not in self.computed else _as_scraped(f) for f in fields]

    def typed(self, values: Values, normal: Values) -> dict[str, Any]:
        typed = dict(values)
        if self._has_nested and self.schema.nesting:
            typed = {name: part.value for name, part in self.schema.nesting.open(values).items()} | typed
        for name, normaliser in self._named_in_item.items():
            value = typed.get(name)
            typed[name] = None if is_empty(value) else apply(normaliser, value)[0]
        return typed | {name: normal[name] for name in self.computed if name in normal}

    def typed_parts(self, parts: Mapping[str, Part], normal: Values) -> dict[str, Any]:
        """A member's values, by their fields' dotted names."""
        typed = {}
        for name, (field, value, *_) in parts.items():
            if field in self._named:
                typed[field] = None if is_empty(value) else apply(self._named[field], value)[0]
            else:
                typed[field] = normal.get(name, value) if field in self.computed else value
        return typed

    def with_normal(self, at: int | None) -> Iterator[tuple[CurrentItem, Values]]:
        """The items, each with as much of its normal form as typing it needs."""
        store, dataset = self._store, self._dataset
        items = current_items(store, dataset) if at is None else items_as_of(store, dataset, at)
        return with_normal_values(store, dataset, items) if self.computed else ((i, {}) for i in items)

    def items(self, at: int | None) -> Iterator[tuple[CurrentItem, dict[str, Any]]]:
        return ((item, self.typed(item.values, normal)) for item, normal in self.with_normal(at))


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
