"""The tables with a row for each variant: now, and in each version of its item."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting.export_rows import with_labels
from scrapy_history.exporting.history_tables import Table
from scrapy_history.exporting.shape import Namer, Shape, Values, cells, own_columns
from scrapy_history.exporting.writers import Column
from scrapy_history.rules.values.labels import label_of
from scrapy_history.rules.values.nesting import Part, stored_members
from scrapy_history.store.field_types import member_names
from scrapy_history.store.queries.version_list import versions_of_dataset
from scrapy_history.store.store import Store


def variants_table(shape: Shape, at: int | None) -> Table:
    own = own_columns("version:integer last_seen:datetime missing_since:datetime")
    table, facts = _Members(shape, only_compared=False), attrgetter("key", *(column.name for column in own))
    rows = (
        row
        for item, normal in shape.with_normal(at)
        for row in table.rows(facts(item), label_of(item.values), item.values, normal)
    )
    return table.columns([shape.key, *own]), rows


def variant_log_table(store: Store, dataset: int, shape: Shape) -> Table:
    own = own_columns("version:integer valid_from:datetime valid_to:datetime run:integer")
    table, facts = _Members(shape, only_compared=True), attrgetter("key", *(column.name for column in own))
    rows = (
        row
        for version, label in with_labels(store, dataset, versions_of_dataset(store, dataset))
        for row in table.rows(facts(version), label, version.values, version.normalised)
    )
    return table.columns([shape.key, *own]), rows


class _Members:
    def __init__(self, shape: Shape, only_compared: bool) -> None:
        if shape.schema.nesting is None or not shape.member_fields:
            raise UsageError(
                "This dataset has no variants. Declare its members' fields with dotted names, like "
                '{"variants.size": "key", "variants.price": "tracked:price"}, and crawl or rebuild.'
            )
        self._shape, self._nesting = shape, shape.schema.nesting
        is_compared = shape.schema.is_compared
        self._fields = [f for f in shape.member_fields if is_compared(f.name) or not only_compared]

    def columns(self, own: list[Column]) -> list[Column]:
        names = member_names(self._fields)
        namer = Namer([replace(field, name=names[field.name]) for field in self._fields])
        return [*namer.own([*own, *own_columns("label field variant")]), *namer.field_columns()]

    def rows(
        self, facts: tuple[Any, ...], label: str | None, values: Values, normal: Values
    ) -> Iterator[list[Any]]:
        for field, name, typed in self._members(self._nesting.open(values), normal, "", {}):
            yield [*facts, label, field, name, *cells(self._fields, typed)]

    def _members(
        self, parts: Mapping[str, Part], normal: Values, prefix: str, outer: Values
    ) -> Iterator[tuple[str, str, Values]]:
        """Each with its list, its name, and its typed values beside those of the members that it lies in."""
        for name, part in parts.items():
            stored = stored_members(normal.get(name))
            for label, member in (part.members or {}).items():
                own, normals = f"{prefix}{name}[{label}]", stored.get(label, {})
                typed = {**outer, **self._shape.typed_parts(member.parts, normals)}
                yield part.field, own, typed
                yield from self._members(member.parts, normals, f"{own}.", typed)
