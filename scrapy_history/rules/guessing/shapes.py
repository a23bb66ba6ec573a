"""What a field's name and values look like. Looks only rank the candidates that evidence leaves."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from scrapy_history.rules.times import DAY, SECOND, to_micros
from scrapy_history.rules.values.plain_dates import read_datetime
from scrapy_history.rules.values.plain_prices import read_decimal, read_price

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_IDENTIFIERS = (
    *("id", "sku", "ref", "identifier", "reference", "pk", "uid"),
    *("isbn", "ean", "upc", "gtin", "asin", "mpn", "doi", "key", "slug", "uuid", "guid"),
)
_NUMBERINGS = frozenset({"code", "number", "no", "nr", "num", "handle"})
_VERSIONS = frozenset({"version", "release", "build", "firmware"})
_LABELS = frozenset({"name", "title"})
_PRICES = frozenset({"price", "prices", "cost", "amount", "fee", "total"})

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_IS_UUID = re.compile(rf"{_UUID}|[0-9a-f]{{12}}4[0-9a-f]{{3}}[89ab][0-9a-f]{{15}}", re.IGNORECASE)
_TOKEN = re.compile(r"[\w%+~-]{8,}={0,2}", re.ASCII)
_TURNS = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z])")
_SECONDS_SINCE_1970 = range(10**9, 2**32)
_NUMERIC_TIME = re.compile(
    r"(?:(\d{4})(\d\d)(\d\d)|(\d{1,4})[-./_](\d\d?)[-./_](\d{1,4}))"
    r"(?:\D{0,3}(\d\d?)\D?(\d\d)(?:\D?(\d\d))?(?:\.\d+)?\s*([AP]M)?)?",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_ORDINAL = re.compile(r"(?:#|No\.? ?)?(\d{1,9})(?:\.|[^\W\d]{1,3})?")
_MEDIA = re.compile(r"\.(?:jpe?g|png|gif|webp|avif|svg)\b", re.IGNORECASE)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)] or [""]


def identifier_rank(name: str) -> tuple[bool, int] | None:
    """None unless it is named like an identifier. `id` comes before `sku`, and both before `seller_id`."""
    words = _words(name)
    word = "id" if words[0] == "id" else words[-1]
    return (len(words) > 1, _IDENTIFIERS.index(word)) if word in _IDENTIFIERS else None


def is_numbering(name: str) -> bool:
    return _words(name)[-1] in _NUMBERINGS


def is_version(name: str) -> bool:
    return _words(name)[-1] in _VERSIONS


def is_label(name: str) -> bool:
    return _words(name)[-1] in _LABELS


def is_named_price(name: str) -> bool:
    return not _PRICES.isdisjoint(_words(name))


def is_uuid(text: str) -> bool:
    return _IS_UUID.fullmatch(text) is not None


def is_token(text: str) -> bool:
    return bool(text) and not without_tokens(text)


def is_link(text: str) -> bool:
    return text.startswith(("http://", "https://", "/")) and " " not in text and not _MEDIA.search(text)


def amount_of(value: Any) -> Decimal | None:
    if type(value) in (int, float, Decimal):
        return number if (number := Decimal(value)).is_finite() else None
    if not isinstance(value, str) or len(value) > 40:
        return None
    price = read_price(value)
    return price.amount if price else read_decimal(value)


def is_counter(texts: Sequence[str]) -> bool:
    """Whether they count from 0 or 1 with no gap, as positions and page numbers do."""
    distinct = set(texts)
    return any(distinct == set(map(str, range(first, first + len(distinct)))) for first in (0, 1))


def is_position(texts: Sequence[str]) -> bool:
    """Whether they are places such as `3`, `#3` or `3rd`, with a few gaps at most."""
    places = [int(match[1]) for text in texts if (match := _ORDINAL.fullmatch(text))]
    return len(places) == len(texts) and min(places) <= 2 and max(places) <= 1.25 * len(set(places)) + 2


def is_quantity(texts: Sequence[str]) -> bool:
    """Whether most are a number in the same few words, as `45 m²` and `2 days ago` are, but not `Room 12`."""

    def is_name(text: str) -> bool:
        return text[0].isalpha() and (text[-1].isdigit() or " " not in text)

    forms = [form for text in texts if (form := _DIGITS.sub("0", text)) != text and not is_name(text)]
    return 2 * len(forms) > len(texts) and len(set(forms)) <= max(1, len(forms) // 2)


def has_currency(text: str) -> bool:
    return any(unicodedata.category(char) == "Sc" for char in text)


def _numeric_readings(text: str) -> Iterator[int]:
    if match := _NUMERIC_TIME.fullmatch(text):
        a, b, c = (int(part) for part in match.groups()[:6] if part)
        hour, minute, second = (int(part or 0) for part in match.groups()[6:9])
        if match[10]:
            hour = hour % 12 + 12 * (match[10].upper() == "PM")
        for year, month, day in ((a, b, c), (c, b, a), (c, a, b)):
            with suppress(ValueError):
                since_midnight = time(hour, minute, second)
                yield to_micros(
                    datetime.combine(date(year + 2000 * (year < 100), month, day), since_midnight)
                )


def moment_of(value: Any, near: int | None = None) -> int | None:
    """A date, a time with its date, or seconds or milliseconds since 1970. With no zone it counts as UTC.

    Where the order of day, month and year is in doubt, it is the reading nearest to `near`, within days.
    """
    if isinstance(value, str):
        if len(value) > 50:
            return None
        if near is not None and (close := [m for m in _numeric_readings(value) if abs(m - near) < 9 * DAY]):
            return min(close, key=lambda moment: abs(moment - near))
        value = read_datetime(value) or read_decimal(value)
    if isinstance(value, date):
        return to_micros(value if isinstance(value, datetime) else datetime.combine(value, time()))
    if (number := amount_of(value)) is None or not 0 < number < 10**19:
        return None
    per_second = next((n for n in (1, 10**3, 10**6, 10**9) if int(number / n) in _SECONDS_SINCE_1970), None)
    return per_second and int(number * SECOND / per_second)


def without_tokens(value: Any) -> str:
    """Its text, less the runs of letters and digits that spell nothing, and the times in an address."""
    text = str(value)

    def blank(match: re.Match[str]) -> str:
        part = match[0]
        is_expiry = part.isdigit() and part != text and moment_of(part) is not None
        is_jumble = len(_TURNS.findall(part)) >= max(2, len(part) // 10)
        return "" if is_expiry or is_jumble or is_uuid(part) else part

    return _TOKEN.sub(blank, text)
