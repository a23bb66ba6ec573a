"""Changing single fields of a dataset's declarations."""

from collections.abc import Mapping
from dataclasses import replace

from scrapy_history.errors import UsageError
from scrapy_history.project.declarations import fields_from_setting
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema


def with_fields(schema: Schema, fields: Mapping[str, object]) -> Schema:
    """`fields` is like HISTORY_FIELDS. A field that keeps its role keeps its question."""
    try:
        changes = fields_from_setting(fields)
    except UsageError as error:
        raise UsageError(str(error).replace("HISTORY_FIELDS", "--field", 1)) from None
    merged = dict(schema.fields)
    if any(declaration.role == "key" for declaration in changes.values()):
        merged.pop(WHOLE_RECORD, None)
    for name, new in changes.items():
        old = merged.get(name)
        if old and old.role == new.role and isinstance(fields[name], str):
            new = replace(new, question=old.question, optional=old.optional)
        merged[name] = new
    return Schema(merged, has_undeclared=schema.has_undeclared)
