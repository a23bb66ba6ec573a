"""What can be learnt about an arbitrary Python object without changing it."""

import numbers
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any
from uuid import UUID

UNKNOWN: Any = object()

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_BUILT_IN_FORMS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (Enum, lambda member: member.value),
    (str, str.__str__),
    (numbers.Integral, int),
    (float, float),
    (Decimal, Decimal),
    ((bytes, bytearray, memoryview), bytes),
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
    (date, lambda day: date(day.year, day.month, day.day)),
    (time, lambda moment: time.fromisoformat(moment.isoformat())),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
    (UUID, lambda uuid: UUID(int=uuid.int)),
    (Mapping, lambda mapping: dict(mapping.items())),
    (tuple, tuple),
    ((list, deque, MappingView), list),
    (frozenset, frozenset),
    (Set, set),
)


def built_in_form(value: Any) -> Any:
    """The same content in a built-in type, one level deep, or UNKNOWN."""
    try:
        for kinds, convert in _BUILT_IN_FORMS:
            if isinstance(value, kinds):
                return convert(value)
        if not isinstance(value, type) and _adapter().is_item(value):
            return fields_of(value)
    except Exception:
        pass
    return UNKNOWN


@cache
def _adapter() -> Any:
    """Imported late, since it brings Scrapy and pydantic along, which commands do without."""
    from itemadapter import ItemAdapter

    return ItemAdapter


def fields_of(item: Any) -> dict[str, Any]:
    adapter = _adapter()(item)
    values = dict(adapter.items())
    # itemadapter doesn't list the fields that a pydantic model with extra="allow" took in.
    if extra := getattr(item, "__pydantic_extra__", None):
        values.update(extra)
    return values


def attributes_of(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def stable_text(value: Any, depth: int = 3) -> str:
    """Text that is the same in every process: a memory address would open a version on every run."""
    kind: Any = type(value)
    try:
        if isinstance(value, Iterator) or depth < 0:
            return f"<{kind.__name__}>"
        if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
            public = sorted((k, v) for k, v in attributes_of(value).items() if not k.startswith("_"))
            return f"{kind.__name__}({', '.join(f'{k}={_attribute(v, depth)}' for k, v in public)})"
        text = str.__str__(str(value))
        return _ADDRESS.sub("", text).replace(hex(id(value)), "").replace(str(id(value)), "")
    except Exception:
        return f"<{kind.__name__}>"


def _attribute(value: Any, depth: int) -> str:
    if isinstance(value, str):
        return repr(value)
    if depth > 0 and isinstance(value, list | tuple | set | frozenset):
        members = [_attribute(member, depth - 1) for member in value]
        return f"[{', '.join(members if isinstance(value, list | tuple) else sorted(members))}]"
    return stable_text(value, depth - 1)
