"""From item classes and settings to schemas and dataset names."""

import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from scrapy import Item
from scrapy.settings import BaseSettings

from scrapy_history import _compat
from scrapy_history.errors import UsageError
from scrapy_history.project.markers import declaration_in, field_names, is_marker
from scrapy_history.project.nested_classes import Held, all_declarations
from scrapy_history.project.source_code import ProjectCode
from scrapy_history.rules.values.codec import is_storable
from scrapy_history.rules.values.declaration import Declaration, parse_declaration
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.rules.values.nesting import holder_of
from scrapy_history.rules.values.objects import fields_of

_EXAMPLE = '{"sku": "key", "price": "tracked:price"}'


def fields_from_setting(value: Any) -> dict[str, Declaration]:
    if value is None or value == "":
        return {}
    fields = value
    if isinstance(value, str):
        with suppress(ValueError):
            fields = json.loads(value)
    if not isinstance(fields, Mapping):
        raise UsageError(
            f"HISTORY_FIELDS is {value!r}, not a dict or a JSON object. Write it like {_EXAMPLE}."
        )
    try:
        return {name: _from_setting(name, entry) for name, entry in fields.items()}
    except UsageError as error:
        raise UsageError(f"HISTORY_FIELDS: {error}") from None


def _from_setting(name: Any, entry: Any) -> Declaration:
    if isinstance(name, str):
        if isinstance(entry, str):
            return parse_declaration(name, entry)
        if is_marker(name, entry):
            return declaration_in(name, entry)
    raise UsageError(
        f"{name!r}: {entry!r} is not a field's name with a role or helper. Write it like {_EXAMPLE}."
    )


def schema_for(item_class: type, overrides: Mapping[str, Declaration], held: Held | None = None) -> Schema:
    declared = all_declarations(item_class, overrides, held or set())
    names = field_names(item_class)
    if not names or _takes_any_field(item_class):
        return Schema({**declared, **overrides})
    declared |= {name: d for name, d in overrides.items() if holder_of(name, names) or name == WHOLE_RECORD}
    schema = Schema(declared)
    return Schema(declared, has_undeclared=any(schema.is_tracked(name) for name in names))


def _takes_any_field(item_class: type) -> bool:
    if issubclass(item_class, Item):
        # The usual recipes for an Item with dynamic fields.
        return item_class.__setitem__ is not Item.__setitem__ or hasattr(item_class.fields, "__missing__")
    return bool(getattr(item_class, "model_config", {}).get("extra") == "allow")


def dataset_for(item_class: type, spider_name: str, setting: str | None) -> str:
    where = f"{item_class.__module__}.{item_class.__qualname__}.history_dataset"
    if "history_dataset" in (field_names(item_class) or ()):
        raise UsageError(
            f"{where} is a field, so it would show in your feeds. "
            'Make it a class attribute: history_dataset: ClassVar[str] = "products".'
        )
    own = getattr(item_class, "history_dataset", None)
    if own is not None:
        if not isinstance(own, str) or not own.strip() or not is_storable(own):
            raise UsageError(f'{where} is {own!r}, which is not a name. Set it to text, like "products".')
        return own
    if setting:
        return setting
    is_plain_dict = item_class.__module__ in ("builtins", "collections")
    return spider_name if is_plain_dict else f"{spider_name}.{item_class.__name__}"


def item_values(item: Any) -> dict[str, Any]:
    if isinstance(item, dict):
        return dict(item)
    if isinstance(item, Item) and type(item).__getitem__ is Item.__getitem__:
        return _compat.values_of(item)
    return fields_of(item)


def check_item_classes(spider_class: type, settings: BaseSettings) -> None:
    overrides = fields_from_setting(settings.get("HISTORY_FIELDS"))
    for found in item_classes(spider_class, settings):
        schema_for(found, overrides)
        dataset_for(found, "", None)


def item_classes(spider_class: type, settings: BaseSettings) -> Iterator[type]:
    """The project's classes that the spider could yield."""
    sources = ProjectCode(spider_class, settings).sources
    seen: set[type] = set()
    for name, source in sources.items():
        if name not in sys.modules and "scrapy_history" in source.imports:
            # It is imported inside a callback. If that fails, it is for the callback to fail.
            with suppress(Exception):
                importlib.import_module(name)
        for found in _classes(getattr(sys.modules.get(name), "__dict__", {}), sources, seen):
            if field_names(found) is not None or issubclass(found, dict):
                yield found


def _classes(namespace: Mapping[str, Any], modules: Mapping[str, Any], seen: set[type]) -> Iterator[type]:
    for name, value in list(namespace.items()):
        is_class = issubclass(type(value), type) and name != _compat.ITEM_TWIN
        if is_class and value.__module__ in modules and value not in seen:
            seen.add(value)
            yield value
            yield from _classes(vars(value), modules, seen)
