"""Refusing a file whose fields aren't the dataset's."""

from collections.abc import Collection
from typing import NoReturn

from scrapy_history.errors import InputError
from scrapy_history.importing.readers.export import Export
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.lacking import name_lacking, near_match
from scrapy_history.rules.values.nesting import lies_in
from scrapy_history.rules.values.origins import TABLES

_MOST_SHOWN = 30


def check_fields(export: Export, schema: Schema, known: Collection[str]) -> None:
    """Once its records have been read. `known` are the fields of the dataset's other runs."""
    fields = export.fields
    spare = [name for name in fields if name not in schema.fields]

    def refuse(problem: str, role: str) -> NoReturn:
        wrapped = " If its records are in a list under a name, give --records." * export.format.startswith(
            "json"
        )
        raise InputError(
            f"{export.path} {problem}. Its fields are {', '.join(map(repr, fields[:_MOST_SHOWN]))}. "
            f"Rename the field in the file, or declare the right one with --field NAME={role}.{wrapped}"
        )

    # A dotted key that leads into a field is that of its members, and no part of the item's.
    own_key = [name for name in schema.key_fields if not lies_in(name, {*fields, *known})]
    if absent := [name for name in own_key if name not in fields]:
        refuse(f"has no field {name_lacking(absent[:1], spare)}, which is declared as a key", "key")
    tracked = schema.declared_tracked or [name for name in known if schema.is_tracked(name)]
    if not tracked or any(map(schema.is_tracked, fields)) or any(lies_in(name, fields) for name in tracked):
        return
    # Where a record leaves out what is empty, optional fields may all be left out for good reason.
    may_be_empty = all(name in schema.fields and schema.fields[name].optional for name in tracked)
    if not may_be_empty or export.format in TABLES or any(near_match(name, spare) for name in tracked):
        refuse(f"has none of the tracked fields: {name_lacking(tracked[:_MOST_SHOWN], spare)}", "tracked")
