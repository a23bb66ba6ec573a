"""The default normalisation: values that mean the same become the same JSON text."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.prices import Price

# Past this many places a number is tagged: PostgreSQL would refuse it, and 1e999999999 is a gigabyte.
_MAX_PLACES = 4000
_NUMBERS = frozenset({int, float, bool, Decimal})
LISTS = (list, tuple, set, frozenset)

TYPE_NAMES: dict[type, str] = {
    str: "text",
    UUID: "text",
    int: "integer",
    float: "number",
    Decimal: "number",
    bool: "boolean",
    date: "date",
    datetime: "datetime",
    Price: "price",
    list: "list",
    tuple: "list",
    set: "list",
    frozenset: "list",
    dict: "mapping",
}


def tidy(text: str) -> str:
    text = " ".join(text.split())
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def normal_json(value: Any) -> str | None:
    """None where the value is empty."""
    if writer := _WRITERS.get(type(value)):
        return writer(value)
    return normal_json(codec.as_stored(value))


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    if type(value) in _NUMBERS:
        return False
    if isinstance(value, LISTS):
        return all(map(is_empty, value))
    if isinstance(value, dict):
        return all(map(is_empty, value.values()))
    return value is None or (isinstance(value, bytes) and not value)


def object_json(members: Mapping[str, str]) -> str:
    """Joins members that are JSON text already."""
    names = sorted(members)
    if codec.is_storable("".join(names)) and not codec.looks_tagged(members):
        return "{" + ",".join([f"{encode_basestring(name)}:{members[name]}" for name in names]) + "}"
    return _pairs((codec.scalar_json(name), members[name]) for name in names)


_load = json.JSONDecoder(object_hook=codec.untag, parse_float=Decimal).decode


def load_normal(text: str) -> dict[str, Any]:
    values: dict[str, Any] = _load(text)
    return values


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return '{"$map":[' + ",".join(sorted(f"[{key},{value}]" for key, value in pairs)) + "]}"


def _text(text: str) -> str | None:
    # Most text is tidy and storable as it comes: no other blank, and no NUL, is printable.
    if text.isascii() and text.isprintable() and "  " not in text:
        return encode_basestring(text) if (text := text.strip()) else None
    if not (text := tidy(text)):
        return None
    return encode_basestring(text) if codec.is_storable(text) else codec.scalar_json(text)


def _integer(number: int) -> str:
    return str(number) if number.bit_length() < 64 else _large_integer(number)


def _large_integer(number: int) -> str:
    return (
        codec.scalar_json(number) if number.bit_length() > codec.MAX_INT_BITS else _decimal(Decimal(number))
    )


def _float(number: float) -> str:
    text = repr(number)
    is_written_out = "e" not in text and "." in text
    return text.removesuffix(".0") if number and is_written_out else _decimal(Decimal(text))


def _decimal(number: Decimal) -> str:
    if not number.is_finite():
        return codec.scalar_json(float("nan") if number.is_nan() else float(number))
    if not number:
        return "0"
    # Not Decimal.normalize(), which rounds to the thread's precision.
    if abs(number.adjusted()) < _MAX_PLACES and len(text := f"{number:f}") < _MAX_PLACES:
        return text.rstrip("0").rstrip(".") if "." in text else text
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return f'{{"$decimal":"{"-" if number < 0 else ""}{digits}E{number.adjusted() - len(digits) + 1}"}}'


def _datetime(moment: datetime) -> str:
    try:
        utc = moment.astimezone(UTC) if moment.tzinfo else moment
    except OverflowError:
        return codec.scalar_json(moment)
    return f'{{"$datetime":"{utc.replace(tzinfo=None).isoformat()}Z"}}'


def _time(moment: time) -> str:
    if moment.utcoffset() is not None:
        moment = datetime.combine(date(2000, 1, 2), moment).astimezone(UTC).timetz()
    return codec.scalar_json(moment)


def _price(price: Price) -> str:
    currency = f'"{price.currency}"' if price.currency else "null"
    return f'{{"amount":{_decimal(price.amount)},"currency":{currency}}}'


def _list(members: Iterable[Any]) -> str | None:
    texts = [normal_json(member) for member in members]
    return f"[{','.join([text or 'null' for text in texts])}]" if any(texts) else None


def _set(members: Iterable[Any]) -> str | None:
    texts = sorted({text for member in members if (text := normal_json(member))})
    return f"[{','.join(texts)}]" if texts else None


def _mapping(mapping: dict[Any, Any]) -> str | None:
    filled = {key: text for key, value in mapping.items() if (text := normal_json(value))}
    if not filled:
        return None
    if not all(type(key) is str for key in filled):
        return _pairs((normal_json(key) or "null", text) for key, text in filled.items())
    tidied = {tidy(key): text for key, text in filled.items()}
    return object_json(tidied if len(tidied) == len(filled) else filled)


_WRITERS: dict[type, Callable[[Any], str | None]] = {
    type(None): lambda _: None,
    str: _text,
    bool: lambda flag: "true" if flag else "false",
    int: _integer,
    float: _float,
    Decimal: _decimal,
    bytes: lambda data: codec.scalar_json(data) if data else None,
    datetime: _datetime,
    date: codec.scalar_json,
    time: _time,
    timedelta: codec.scalar_json,
    UUID: lambda uuid: f'"{uuid}"',
    Price: _price,
    list: _list,
    tuple: _list,
    set: _set,
    frozenset: _set,
    dict: _mapping,
}
