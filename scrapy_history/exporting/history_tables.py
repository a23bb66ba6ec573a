"""The tables that go to one file: current, versions, changes and pages."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

from scrapy_history.exporting.export_rows import page_rows, with_labels
from scrapy_history.exporting.shape import Namer, Shape, cells, own_columns
from scrapy_history.exporting.writers import Column
from scrapy_history.store.queries.events import Change, list_changes
from scrapy_history.store.queries.version_list import versions_of_dataset
from scrapy_history.store.store import Store

Table = tuple[list[Column], Iterator[Sequence[Any]]]


def current_table(shape: Shape, at: int | None) -> Table:
    own = [shape.key, *own_columns("version:integer first_seen:datetime last_seen:datetime")]
    own += own_columns("missing_since:datetime")
    namer, facts = Namer(shape.fields), attrgetter(*(column.name for column in own))
    rows = ([*facts(item), *cells(shape.fields, typed)] for item, typed in shape.items(at))
    return [*namer.own(own), *namer.field_columns()], rows


def versions_table(store: Store, dataset: int, shape: Shape) -> Table:
    own = own_columns(
        "version:integer kind valid_from:datetime valid_to:datetime window_from:datetime removed:boolean "
        "run:integer page_url body_sha256 extractor"
    )
    fields = shape.tracked()
    facts = attrgetter("key", *(column.name.removeprefix("page_") for column in own))
    namer = Namer(fields)
    rows = (
        [*facts(version), *cells(fields, shape.typed(version.values, version.normalised)), label]
        for version, label in with_labels(store, dataset, versions_of_dataset(store, dataset))
    )
    # What came after release 0.1.0 is placed and named last, so that no column moves or gives way to it.
    return [*namer.own([shape.key, *own]), *namer.field_columns(), *namer.own([Column("label")])], rows


def changes_table(store: Store, dataset: int, shape: Shape) -> Table:
    own = [Column("cursor", "integer"), shape.key]
    own += own_columns("kind at:datetime run:integer quiet:boolean retracted:boolean retracts:integer")
    fields = [field for field in shape.tracked(computed=False) if not field.told_in_parts]
    namer, facts = Namer(fields), attrgetter(*(column.name for column in own))
    with_columns = {field.name for field in fields}

    def row(change: Change) -> list[Any]:
        new = shape.typed({name: pair.new for name, pair in change.fields.items()}, {})
        old = shape.typed({name: pair.old for name, pair in change.fields.items()}, {})
        others = {
            name: {"old": pair.old, "new": pair.new}
            for name, pair in change.fields.items()
            if name not in with_columns
        }
        values = *cells(fields, new), *cells(fields, old)
        return [*facts(change), list(change.fields), *values, change.label, others or None]

    columns = namer.own([*own, Column("fields", "json")])
    columns += [*namer.field_columns(), *namer.field_columns("old_")]
    columns += namer.own(own_columns("label other_fields:json"))
    return columns, map(row, list_changes(store, dataset))


def pages_table(store: Store, dataset: int | None) -> Table:
    columns = own_columns(
        "run:integer url host fetched_at:datetime final_url parent_url status:integer outcome "
        "not_modified:boolean carried:boolean items:integer body_sha256 body_size:integer"
    )
    return columns, page_rows(store, dataset)
