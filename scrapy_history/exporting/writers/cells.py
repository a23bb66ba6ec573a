"""Columns, and how any value is spelled as text or as JSON without losing a digit or a byte."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, get_args

from scrapy_history.errors import UsageError
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.codec import plain

ColumnType = Literal["text", "integer", "number", "boolean", "date", "datetime", "json"]

_quoted = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType = "text"

    def __post_init__(self) -> None:
        if self.type not in get_args(ColumnType):
            raise UsageError(
                f"The column {self.name!r} has the type {self.type!r}. "
                f"Use one of {', '.join(get_args(ColumnType))}."
            )


def check_names(columns: Iterable[Column]) -> None:
    for name, times in Counter(column.name for column in columns).items():
        if times > 1:
            raise UsageError(f"Two columns are named {name!r}. Rename the field.")


def utf8(text: str) -> bytes:
    """UTF-8 has no lone surrogates, so they are spelled \\ud800, which in JSON means the same."""
    return text.encode("utf-8", "backslashreplace")


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if isinstance(value, datetime):
        return _moment(value)
    if isinstance(value, Mapping | list | tuple | Set):
        return as_json(value)
    return str(plain(value))


def as_json(value: object) -> str:
    """Strict JSON: what it has no literal for (NaN, times, bytes as Base64) is a string."""
    if isinstance(value, str):
        return _quoted(value)
    if value is None:
        return "null"
    if isinstance(value, int | float | Decimal) and _is_finite(value):
        return as_text(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_quoted(as_text(key))}:{as_json(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(as_json, value)) + "]"
    if isinstance(value, Set):
        return "[" + ",".join(sorted(map(as_json, value))) + "]"
    return _quoted(as_text(value))


def _is_finite(number: int | float | Decimal) -> bool:
    if isinstance(number, Decimal):
        return number.is_finite()
    return isinstance(number, int) or math.isfinite(number)


def _number(number: int | float | Decimal) -> str:
    if isinstance(number, int):
        # str() refuses integers of several thousand digits.
        return int.__repr__(number) if number.bit_length() < 2000 else str(Decimal(number))
    if isinstance(number, float) and math.isfinite(number):
        return float.__repr__(number)
    return str(Decimal(number))


def _moment(moment: datetime) -> str:
    # Shifting a time in the first or last year could leave the calendar.
    return iso(moment) if moment.utcoffset() is not None and 1 < moment.year < 9999 else moment.isoformat()
