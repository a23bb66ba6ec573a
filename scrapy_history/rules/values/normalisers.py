"""The named normalisers. Each takes a value that isn't empty, and returns None if it can't read it."""

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from scrapy_history.rules.http.urls import normalise_url
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.dates import read_date, read_datetime
from scrapy_history.rules.values.normal_form import is_empty, normal_json, tidy
from scrapy_history.rules.values.prices import Price, currency_of, read_decimal, read_price

Normaliser = Callable[[Any], Any]


def as_text(value: Any) -> str:
    """One spelling for 42, 42.0, " 42 " and ["42"]."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, list | tuple | set | frozenset):
        filled = [member for member in value if not is_empty(member)]
        if len(filled) == 1:
            return as_text(filled[0])
    if isinstance(value, bytes):
        return tidy(value.decode(errors="backslashreplace"))
    if isinstance(value, Price):
        return f"{as_text(value.amount)} {value.currency or ''}".strip()
    text = normal_json(value) or ""
    if text.startswith(('"', '{"$date')):
        return text.split('"')[-2] if isinstance(value, date) else tidy(str(codec.plain(value)))
    return text


def _decimal(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return read_decimal(value)
    if type(value) not in (int, float, Decimal):
        return None
    number = Decimal(repr(value) if isinstance(value, float) else value)
    return number if number.is_finite() else None


def _price(value: Any) -> Price | None:
    if isinstance(value, str):
        return read_price(value)
    if isinstance(value, dict):
        return _price_from_parts(value)
    amount = _decimal(value)
    return None if amount is None else Price(amount, None)


def _price_from_parts(parts: dict[Any, Any]) -> Price | None:
    """Reads {"amount": ..., "currency": ...}, which is also how a price-parser Price is stored."""
    amount = _decimal(parts.get("amount"))
    if amount is None or not parts.keys() <= {"amount", "currency", "amount_text"}:
        return None
    sign = as_text(parts.get("currency"))
    currency = currency_of(sign.upper())
    return None if sign and not currency else Price(amount, currency)


def _date(value: Any) -> date | None:
    if isinstance(value, str):
        return read_date(value)
    if isinstance(value, datetime):
        return value.date()
    return value if isinstance(value, date) else None


def _datetime(value: Any) -> datetime | None:
    if isinstance(value, str):
        return read_datetime(value)
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time()) if isinstance(value, date) else None


def _url(value: Any) -> str | None:
    return normalise_url(value) if isinstance(value, str) else None


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    members = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return sorted((m for m in members if not is_empty(m)), key=lambda member: normal_json(member) or "")


def _each(read: Normaliser) -> Normaliser:
    """An ItemLoader wraps every value in a list: one member stands for itself, several are each read."""

    def normalise(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            value = _unordered(value)
        if not isinstance(value, list | tuple):
            return read(value)
        members = [normalise(member) for member in value if not is_empty(member)]
        if any(member is None for member in members):
            return None
        return members[0] if len(members) == 1 else members

    return normalise


NAMED: dict[str, Normaliser] = {
    "text": _each(as_text),
    "casefold": _each(lambda value: as_text(value).casefold()),
    "decimal": _each(_decimal),
    "price": _each(_price),
    "date": _each(_date),
    "datetime": _each(_datetime),
    "url": _each(_url),
    "unordered": _unordered,
}


def guarded(function: Normaliser) -> Normaliser:
    """A user's callable gets a copy, and its result is taken as a snapshot would hold it."""

    def normalise(value: Any) -> Any:
        result = function(value if isinstance(value, str | int | float) else codec.as_stored(value))
        return result if type(result) is str else codec.as_stored(result)

    return normalise


def apply(normaliser: Normaliser, value: Any) -> tuple[Any, bool]:
    """The normalised value, and whether it could be read. If not, it is text: it never turns empty."""
    try:
        result = normaliser(value)
    except Exception:
        result = None
    return (as_text(value), False) if is_empty(result) else (result, True)
