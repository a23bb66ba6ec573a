"""The named normalisers. Each takes a value that isn't empty, and returns None if it can't read it."""

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Any

from scrapy_history.rules.http.urls import normalise_url
from scrapy_history.rules.values import codec, dates, plain_dates, plain_prices, prices
from scrapy_history.rules.values.currency_signs import currency_of
from scrapy_history.rules.values.normal_form import LISTS, is_empty, normal_json, tidy
from scrapy_history.rules.values.prices import Price, read_decimal

Normaliser = Callable[[Any], Any]


def normalised(normaliser: Normaliser | None, value: Any) -> Any:
    """The value itself where it is empty, or there is no normaliser."""
    return apply(normaliser, value)[0] if normaliser and not is_empty(value) else value


def as_text(value: Any) -> str:
    """One spelling for 42, 42.0, " 42 " and ["42"]."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, LISTS):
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


def _decimal(value: Any, decimal_mark: str | None = None) -> Decimal | None:
    if isinstance(value, str):
        return read_decimal(value, decimal_mark)
    if type(value) not in (int, float, Decimal):
        return None
    number = Decimal(repr(value) if isinstance(value, float) else value)
    return number if number.is_finite() else None


def _price(decimal_mark: str | None, plain: bool) -> Normaliser:
    read_text = plain_prices.read_price if plain else prices.read_price

    def read(value: Any) -> Price | None:
        if isinstance(value, str):
            return read_text(value, decimal_mark)
        if isinstance(value, dict):
            return _price_from_parts(value, decimal_mark, plain)
        amount = _decimal(value)
        return None if amount is None else Price(amount, None)

    return read


def _price_from_parts(parts: dict[Any, Any], decimal_mark: str | None, plain: bool) -> Price | None:
    """Reads {"amount": ..., "currency": ...}, which is also how a price-parser Price is stored."""
    amount = _decimal(parts.get("amount"), decimal_mark)
    if amount is None or not parts.keys() <= {"amount", "currency", "amount_text"}:
        return None
    sign = as_text(parts.get("currency"))
    currency = plain_prices.currency_of(sign.upper())
    if sign and not currency and not plain:
        currency = currency_of(sign)
    return None if sign and not currency else Price(amount, currency)


def _date(day_first: bool | None, plain: bool) -> Normaliser:
    read_text = plain_dates.read_date if plain else dates.read_date

    def read(value: Any) -> date | None:
        if isinstance(value, str):
            return read_text(value, day_first)
        if isinstance(value, datetime):
            return value.date()
        return value if isinstance(value, date) else None

    return read


def _datetime(day_first: bool | None, plain: bool) -> Normaliser:
    read_text = plain_dates.read_datetime if plain else dates.read_datetime

    def read(value: Any) -> datetime | None:
        if isinstance(value, str):
            return read_text(value, day_first)
        if isinstance(value, datetime):
            return value
        return datetime.combine(value, time()) if isinstance(value, date) else None

    return read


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
    "price": _each(_price(None, plain=False)),
    "date": _each(_date(None, plain=False)),
    "datetime": _each(_datetime(None, plain=False)),
    "url": _each(_url),
    "unordered": _unordered,
}
OF_AMOUNTS = ("price", "decimal")
OF_DATES = ("date", "datetime")


@cache
def with_options(name: str, decimal_mark: str | None, day_first: bool | None, plain: bool) -> Normaliser:
    """With `plain` it reads only plain prices and dates, and so gives the same in every release."""
    match name:
        case "decimal" if decimal_mark:
            return _each(lambda value: _decimal(value, decimal_mark))
        case "price":
            return _each(_price(decimal_mark, plain))
        case "date":
            return _each(_date(day_first, plain))
        case "datetime":
            return _each(_datetime(day_first, plain))
    return NAMED[name]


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
