"""How one number or date is spelled: what it shows about its column, and its clean spelling.

Only plain prices and dates are respelled unasked, so that values and keys stay as earlier releases left them.
"""

import re
from dataclasses import dataclass
from datetime import time
from decimal import Decimal

from scrapy_history.rules.values import dates, prices
from scrapy_history.rules.values.plain_dates import is_day_first, read_date, read_datetime
from scrapy_history.rules.values.plain_prices import EITHER_WAY, read_decimal, read_price, with_mark

# A convention is a decimal mark, or one of these.
DAY_FIRST, MONTH_FIRST = "day", "month"
ORDERS = {None: None, True: DAY_FIRST, False: MONTH_FIRST}

_DIGITS = re.compile(r"\d(?:[\d.,'’\s]*\d)?")
_COMMA_EXPONENT = re.compile(r"-?\d+,\d+[eE][-+]?\d{1,3}")
_EXPONENT = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE][-+][0-9]{2}")
_ACCOUNTING = re.compile(r"\((\d[\d.,\s]*)\)|(\d[\d.,\s]*(?<=\d))-")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:T|\Z)")
_CLOCK = re.compile(r"\d:\d\d|\dT\d|\d ?[ap]\.?m", re.IGNORECASE)


@dataclass(slots=True)
class Spelling:
    # None where only the column's convention can tell.
    clean: str | None
    # The convention that this value proves.
    shows: str | None = None
    # Where it could be read in two ways, the clean spelling under each convention.
    readings: dict[str, str] | None = None
    # Prices in different currencies come from different places, and prove nothing about each other.
    currency: str | None = None


def number_spelling(text: str) -> Spelling:
    bare = text.strip()
    if negative := _ACCOUNTING.fullmatch(bare):
        bare = "-" + (negative[1] or negative[2])
    if _COMMA_EXPONENT.fullmatch(bare):
        return Spelling(bare.replace(",", "."), ",")
    digits = _DIGITS.search(bare)
    number = read_decimal(bare) if len(bare) < 200 else None
    if digits is None or number is None:
        return Spelling(text)
    if digits.end() == len(bare) and EITHER_WAY.fullmatch(digits[0]):
        sign = "-" if number.is_signed() else ""
        return Spelling(None, readings={mark: sign + with_mark(digits[0], mark) for mark in ".,"})
    is_clean = bare.isascii() and bare.count(".") < 2 and not re.search(r"[,' ]", bare)
    return Spelling(bare if is_clean else f"{number:f}", _mark_shown(digits[0]))


def price_spelling(text: str, declared_mark: str | None = None) -> Spelling:
    """A price with a currency stays as scraped, unless the normaliser would read it otherwise."""
    if _EXPONENT.fullmatch(text.strip()):
        return Spelling(f"{Decimal(text.strip().replace(',', '.')):f}")
    digits = _DIGITS.search(text)
    if digits is None or len(text) > 200:
        return Spelling(text)
    before, after = text[: digits.start()], text[digits.end() :]
    unit = read_price(f"{before}1{after}")
    if unit is None:
        return number_spelling(text)
    if not EITHER_WAY.fullmatch(digits[0]):
        clean = text if unit.currency else number_spelling(text).clean
        return Spelling(clean, _mark_shown(digits[0]), currency=unit.currency)
    price = read_price(text, declared_mark) if unit.currency else None
    readings = {}
    for mark in ".,":
        amount = with_mark(digits[0], mark)
        if price and abs(price.amount) == Decimal(amount):
            readings[mark] = text
        else:
            readings[mark] = before + _with_decimals_clear(amount) + after
    is_read = unit.currency and (price or prices.read_price(text))
    return Spelling(text if is_read else None, readings=readings, currency=unit.currency)


def _with_decimals_clear(amount: str) -> str:
    """With a fourth decimal, the normaliser too can tell that these aren't thousands."""
    return amount + "0" if "." in amount else amount


def under_decimal_comma(clean: str) -> str:
    """For a field whose declaration would take the dot of a clean spelling for thousands."""
    return _with_decimals_clear(clean) if EITHER_WAY.fullmatch(clean.lstrip("-")) else clean


def settled_price(text: str, mark: str, declared_mark: str | None) -> str:
    """A price that isn't plain, spelled so that its field reads it as `mark` says."""
    if (digits := _DIGITS.search(text)) and EITHER_WAY.fullmatch(digits[0]):
        meant = prices.read_price(text, mark)
        if meant and meant != prices.read_price(text, declared_mark):
            return text.replace(digits[0], _with_decimals_clear(with_mark(digits[0], mark)), 1)
    return text


def settled_date(text: str, day_first: bool) -> str:
    """A date that isn't plain, spelled as ISO's if it needs `day_first`."""
    if _ISO_DATE.match(text) or dates.read_date(text) or not (day := dates.read_date(text, day_first)):
        return text
    moment = dates.read_datetime(text, day_first)
    return (moment if moment and (moment.tzinfo or moment.time() != time()) else day).isoformat()


def _mark_shown(digits: str) -> str | None:
    marks = [character for character in digits if character in ".,"]
    if not marks or read_decimal(digits) is None:
        return None
    if marks.count(marks[-1]) > 1:
        return "." if marks[-1] == "," else ","
    return marks[-1]


def date_spelling(text: str) -> Spelling:
    if _ISO_DATE.match(text):
        return Spelling(text)
    day_first, month_first = _iso(text, True), _iso(text, False)
    if day_first == month_first:
        return Spelling(day_first, ORDERS[is_day_first(text)]) if day_first else Spelling(text)
    return Spelling(None, readings={DAY_FIRST: day_first or text, MONTH_FIRST: month_first or text})


def _iso(text: str, day_first: bool) -> str | None:
    found = read_datetime(text, day_first) if _CLOCK.search(text) else read_date(text, day_first)
    return found.isoformat() if found else None
