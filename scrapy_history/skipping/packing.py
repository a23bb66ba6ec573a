"""A callback's items and requests as plain data that gives them back exactly, or not at all.

Every tuple in the data is (kind, ...content). Unpacking imports nothing, and builds only items and requests.
"""

from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter
from scrapy import Request, Spider

from scrapy_history.project.held_classes import loaded_class, path_of
from scrapy_history.rules.http.secrets import is_secret
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.rules.values.codec import MAX_DEPTH
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.objects import attributes_of, fields_of

_SCALARS = frozenset({type(None), bool, int, float, str, bytes, Decimal, date, timedelta, UUID})
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_REQUEST_OPTIONS = ("url", "encoding", "priority", "dont_filter", "flags", "cb_kwargs")


class NotStorable(Exception):
    """Its message ends the sentence "The callback runs every time, because ..."."""


class Packer:
    """`schema_of` gives an item class's declarations, and `secrets` are texts that must not be stored."""

    def __init__(self, spider: Spider, schema_of: Callable[[type], Schema], secrets: Collection[str]) -> None:
        self._spider = spider
        self._schema_of = schema_of
        self._secrets = secrets

    def pack(self, output: Any) -> Any:
        if isinstance(output, Request):
            return self._request(output)
        if type(output) is dict:
            self._check_ignored(output)
        return self._pack(output, 0)

    def _pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _SCALARS or (kind in (datetime, time) and _has_plain_zone(value)):
            return value
        if depth > MAX_DEPTH // 4:
            raise NotStorable("it gives an item that is nested too deeply")
        if kind is list:
            return [self._pack(member, depth + 1) for member in value]
        if kind is dict and _SCALARS.issuperset(map(type, value)):
            return {name: self._pack(member, depth + 1) for name, member in value.items()}
        if kind in _COLLECTIONS.values():
            return (kind.__name__, [self._pack(member, depth + 1) for member in value])
        if isinstance(value, Enum) and value.name in kind.__members__:
            return ("enum", _name_of(kind), value.name)
        if not _is_item_class(kind):
            raise NotStorable(f"it gives a {kind.__name__}, which can't be stored exactly")
        self._check_ignored(value)
        state = value.__getstate__() if _is_pydantic(kind) else attributes_of(value)
        return ("item", _name_of(kind), self._pack(state, depth + 1))

    def _check_ignored(self, item: Any) -> None:
        schema = self._schema_of(type(item))
        if schema.ignores and (filled := schema.filled_ignored(fields_of(item))):
            raise NotStorable(
                f"it fills the ignored field {filled!r}, which is never stored. "
                "Fill that outside the decorated callback, or declare it overwritten"
            )

    def _request(self, request: Request) -> Any:
        plain = type(request) is Request and request.method == "GET"
        if not plain or request.body or request.headers or request.cookies:
            raise NotStorable("it makes a request that is not a plain GET, and may hold secrets")
        options = {name: getattr(request, name) for name in _REQUEST_OPTIONS}
        options["meta"] = {k: v for k, v in request.meta.items() if not str(k).startswith("_history")}
        packed = self._pack(options, 0)
        if self._has_secret(packed):
            raise NotStorable("it makes a request that may hold a secret")
        return ("request", packed, self._method(request.callback), self._method(request.errback))

    def _has_secret(self, value: Any) -> bool:
        if isinstance(value, dict):
            # A proxy's address may hold a password in any spelling.
            named = any("proxy" in str(name).lower() or is_secret(str(name), v) for name, v in value.items())
            return named or self._has_secret(list(value.values()))
        if isinstance(value, list | tuple):
            return any(map(self._has_secret, value))
        value = value.decode("latin-1") if isinstance(value, bytes) else value
        return isinstance(value, str) and (
            redact_url(value) != value or any(s in value for s in self._secrets)
        )

    def _method(self, method: Any) -> str | None:
        name = getattr(method, "__name__", "")
        if method is not None and getattr(self._spider, name, None) != method:
            raise NotStorable("it makes a request whose callback is no method of the spider")
        return name or None

    def unpack(self, data: Any) -> Any:
        if type(data) is list:
            return [self.unpack(member) for member in data]
        if type(data) is dict:
            return {name: self.unpack(member) for name, member in data.items()}
        if type(data) is not tuple:
            return data
        if data[0] in _COLLECTIONS:
            return _COLLECTIONS[data[0]](self.unpack(data[1]))
        if data[0] == "request":
            callback, errback = (name and getattr(self._spider, name) for name in data[2:])
            return Request(callback=callback, errback=errback, **self.unpack(data[1]))
        kind = _class_named(data[1])
        if data[0] == "enum" and issubclass(kind, Enum):
            return kind[data[2]]
        return _build(kind, self.unpack(data[2]))


def _build(kind: Any, state: dict[str, Any]) -> Any:
    """Not by __init__, whose validators and converters have had their turn."""
    if not _is_item_class(kind):
        raise NotStorable(f"{kind.__name__} is no item class")
    item = kind.__new__(kind)
    if _is_pydantic(kind):
        item.__setstate__(state)
    else:
        for name, value in state.items():
            object.__setattr__(item, name, value)
    return item


def _is_item_class(kind: type) -> bool:
    return ItemAdapter.is_item_class(kind) and not issubclass(kind, dict | list | tuple | str)


def _is_pydantic(kind: type) -> bool:
    return hasattr(kind, "model_fields") or hasattr(kind, "__fields_set__")


def _has_plain_zone(moment: datetime | time) -> bool:
    return not moment.fold and (moment.tzinfo is None or type(moment.tzinfo) is timezone)


def _name_of(kind: type) -> str:
    name = path_of(kind)
    if _class_named(name) is not kind:
        raise NotStorable(f"its class {kind.__name__} can't be found by its name")
    return name


def _class_named(name: str) -> type:
    if (found := loaded_class(name)) is None:
        raise NotStorable(f"its class {name.partition(':')[2]} is not defined at the top of a module")
    return found
