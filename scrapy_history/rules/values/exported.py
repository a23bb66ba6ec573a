"""Whether two values are one, given what Scrapy's exporters make of values.

A format is that of the file from which a value came, or None for a value as a spider gave it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from scrapy_history.rules.values.literals import read_literal
from scrapy_history.rules.values.normal_form import LISTS, is_empty, normal_json, tidy
from scrapy_history.rules.values.origins import TABLES

_CONTAINERS = (dict, *LISTS)
# As Python prints one: "007" is a code.
_NUMBER = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,4})?|inf(?:inity)?)|nan", re.I)
# What a spreadsheet reads as a number, and how much it keeps of numbers and times.
_CELL_NUMBER = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,4})?) ?(%?)", re.I)
_CELL_DIGITS = Context(prec=15, rounding=ROUND_HALF_UP)
_CELL_TICK = timedelta(milliseconds=1)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:")


class Value(NamedTuple):
    content: Any
    format: str | None

    def of(self, content: Any) -> "Value":
        return Value(content, self.format)


def alike(a: Value, b: Value, unordered: bool = False, clean: Callable[[Any], Any] = lambda v: v) -> bool:
    """`clean` takes the noise out of a value that had to be read from its text first."""
    if normal_json(a.content) == normal_json(b.content):
        return True
    if a.format is None and b.format is None:
        return False
    for one, other in ((a, b), (b, a)):
        if isinstance(one.content, str) and one.format and _spells(one, other, unordered, clean):
            return True
        if one.format == "xlsx" and _was_retyped(one.content, other):
            return True
        # The XML of {"value": 5} is that of [5].
        if one.format == "xml" and _is_value_mapping(other.content) and isinstance(one.content, list):
            return alike(one, other.of([other.content["value"]]))
    if any(
        is_empty(one.content) and isinstance(other.content, dict | list) for one, other in ((a, b), (b, a))
    ):
        return all(is_empty(each.content) or may_be_empty(*each) for each in (a, b))
    if isinstance(a.content, dict) and isinstance(b.content, dict):
        first, second = ({_key(k): v for k, v in each.content.items()} for each in (a, b))
        return all(alike(a.of(first.get(key)), b.of(second.get(key))) for key in {*first, *second})
    if isinstance(a.content, LISTS) and isinstance(b.content, LISTS):
        return _same_members(a, b, unordered or _is_set(a.content) or _is_set(b.content))
    return False


def may_be_empty(content: Any, format: str | None) -> bool:
    """Whether it is what the exporter writes for an empty value, like "None" or "{}"."""
    if type(content) is str and content != "None" and not content.endswith(("]", "}", ")")):
        return False
    if format == "xml" and isinstance(content, dict | list):
        members = content.values() if isinstance(content, dict) else content
        return all(is_empty(member) or may_be_empty(member, format) for member in members)
    return type(content) is str and alike(Value(content, format), Value(None, None))


def _is_set(content: Any) -> bool:
    return isinstance(content, set | frozenset)


def _is_value_mapping(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() == {"value"}


def _key(key: Any) -> str:
    """JSON has only text for keys."""
    return key if isinstance(key, str) else normal_json(key) or "null"


def _same_members(a: Value, b: Value, unordered: bool) -> bool:
    first, second = list(a.content), list(b.content)
    if not unordered:
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(alike(a.of(x), b.of(y)) for x, y in pairs)
    first, second = (
        # Sorted by their text, partners mostly meet at the first try.
        sorted((m for m in members if not alike(side.of(m), Value(None, None))), key=str, reverse=True)
        for members, side in ((first, a), (second, b))
    )
    if len(first) != len(second):
        return False
    for member in reversed(first):
        places = reversed(range(len(second)))
        if (at := next((n for n in places if alike(a.of(member), b.of(second[n]))), None)) is None:
            return False
        del second[at]
    return True


def _spells(written: Value, other: Value, unordered: bool, clean: Callable[[Any], Any]) -> bool:
    """Whether the exporter would have written this text for the other value."""
    text, format, value = written.content.strip(), written.format, other.content
    if format == "xml" and text == "None":
        return is_empty(value)
    if format != "json" and (isinstance(value, _CONTAINERS) or is_empty(value)):
        if format in TABLES and _is_joined(text, value, unordered):
            return True
        literal = read_literal(text) if format in TABLES or isinstance(value, dict) else None
        return literal is not None and alike(Value(clean(literal), None), other, unordered)
    if isinstance(value, str):
        if unordered and format in TABLES and other.format in TABLES:
            return _is_joined(text, [value], unordered)
        # JSON spells a datetime otherwise than the other formats.
        if format != "json" or other.format in (None, "json") or not _MOMENT.match(value):
            return False
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return False
    if format == "json" and isinstance(value, int | float):
        return False
    # Older versions of Scrapy left fractions of a second and zones out of JSON.
    if format == "json" and isinstance(value, datetime) and text == f"{value:%Y-%m-%d %H:%M:%S}":
        return True
    return _spells_scalar(text, value)


def _is_joined(text: str, value: Any, unordered: bool) -> bool:
    if not isinstance(value, list | tuple) or not all(isinstance(member, str) for member in value):
        return False
    first, second = (list(map(tidy, each.split(","))) for each in (text, ",".join(value)))
    if unordered or is_empty(value):
        return sorted(filter(None, first)) == sorted(filter(None, second))
    return first == second


def _spells_scalar(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return text.lower() == str(value).lower()  # A spreadsheet saves TRUE.
    if isinstance(value, int | float | Decimal):
        return bool(_NUMBER.fullmatch(text)) and normal_json(Decimal(text)) == normal_json(value)
    if isinstance(value, bytes):
        return tidy(text) in (tidy(value.decode(errors="replace")), tidy(str(value)))
    if isinstance(value, date | time):
        try:
            return normal_json(type(value).fromisoformat(text)) == normal_json(value)
        except ValueError:
            return False
    return value is not None and not isinstance(value, _CONTAINERS) and text == str(value)


def _was_retyped(cell: Any, other: Value) -> bool:
    """A spreadsheet makes numbers, flags and dates of the text that looks like them."""
    value = other.content
    if isinstance(value, list | tuple) and len(value) == 1:
        [value] = value
    if isinstance(cell, str) or is_empty(cell):
        return False
    if isinstance(value, str) and _spells_scalar(value.strip(), cell):
        return True
    if type(cell) in (int, float) and (number := _CELL_NUMBER.fullmatch(str(value).strip())):
        exact = Decimal(number[1]) / (100 if number[2] else 1)
        return Decimal(str(cell)) in (exact, _CELL_DIGITS.plus(exact))
    if isinstance(cell, date) and isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(cell, date) and isinstance(value, date):
        cell, value = (d if isinstance(d, datetime) else datetime.combine(d, time()) for d in (cell, value))
        if cell.tzinfo is None and value.tzinfo is None:
            return bool(abs(cell - value) < _CELL_TICK)
    return normal_json(cell) == normal_json(value)
