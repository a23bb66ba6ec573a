"""Prices as sites print them: one amount, its currency, and only such words as leave the amount as it is."""

import re
from decimal import Decimal

from scrapy_history.rules.values import plain_prices
from scrapy_history.rules.values.currency_signs import Currency, take_currency
from scrapy_history.rules.values.digits import with_ascii_digits
from scrapy_history.rules.values.plain_prices import EITHER_WAY, read_digits, tidy_number
from scrapy_history.rules.values.plain_prices import Price as Price
from scrapy_history.rules.values.plain_prices import read_decimal as read_decimal
from scrapy_history.rules.values.price_words import Wording, names_tax, word_set, wording

_LONGEST = 200
_HIGHEST_TAX = Decimal("1.3")
# Their countries write 1.299,00 and never 1.299 for a little over one.
_DECIMAL_COMMA = word_set("ARS BAM BGN BRL CZK DKK HRK MKD NOK PLN RON RSD RUB SEK TRY UAH")

# Arabic's marks for decimals and thousands, and a long dash in place of cents.
_MARKS = str.maketrans("٫٬—", ".,-")
# A page's markup sets cents apart, and a selector joins the parts with a space: "$119. 95".
_SPLIT_CENTS = re.compile(r"(?<=\d)([.,]) (?=\d\d(?![\d.,]))")
_EURO_AS_MARK = re.compile(r"(?<=\d) ?€ ?(\d\d)(?=\W*$| ?(?:TTC|HT)\b)")
_DISCOUNT = re.compile(r"\( ?- ?\d\d? ?% ?\)$")
_RATE = re.compile(r"(?<![\d.,-])\d\d?(?:[.,]\d)? ?%")
_ASIDE = re.compile(r"(.*\d.*)\(([^()]*\d[^()]*)\)")
# A dot after a sign is no decimal mark if the amount has one of its own: "$.750.30".
_NUMBER = re.compile(
    r"((?:(?<![^\W\d])[.,](?=\d+(?![\d.,])))?\d(?:[\d.,]*\d|[' ]\d{3}(?!\d))*)(?:([.,:]) ?-{1,2}(?! ?\d))?"
)
_MINUS = re.compile(r"(?<![\w ])-(?! )|(?<= )-(?! )")
_CENTS = re.compile(r".*[.,]\d\d")


def read_price(text: str, decimal_mark: str | None = None) -> Price | None:
    """`decimal_mark` settles only what could be read either way, like "1,799"."""
    text = with_ascii_digits(text)
    if (price := plain_prices.read_price(text, decimal_mark)) is None:
        return _read_printed(text, decimal_mark)
    return None if (price.amount < 0 or price.currency == "HUF") and _only_looks_plain(text) else price


def _only_looks_plain(text: str) -> bool:
    """ "- $44.99" may be the end of a range, and "16.00 ft" is a length."""
    return re.search(r"^- [$£€]|\.\d\d? ?ft\.?$", tidy_number(text)) is not None


def _read_printed(text: str, decimal_mark: str | None) -> Price | None:
    text = tidy_number(text if text.isascii() else text.translate(_MARKS))
    if len(text) > _LONGEST or not _NUMBER.search(text):
        return None
    text = _DISCOUNT.sub("", text)
    if "%" in text and names_tax(text):
        text = _RATE.sub(" ", text, count=1)
    if (aside := _ASIDE.fullmatch(text)) and names_tax(aside[2]):
        price, taxed = (_read_one(part, decimal_mark) for part in aside.groups())
        return price if price and taxed and _differ_by_tax(price, taxed) else None
    return _read_one(text, decimal_mark)


def _differ_by_tax(one: Price, other: Price) -> bool:
    low, high = sorted((one.amount, other.amount))
    return one.currency == other.currency and high <= low * _HIGHEST_TAX


def _read_one(text: str, decimal_mark: str | None) -> Price | None:
    text, split = _SPLIT_CENTS.subn(r"\1", _EURO_AS_MARK.sub(r",\1 €", text))
    numbers = list(_NUMBER.finditer(text))
    if not numbers or len(numbers) > 2:
        return None
    digits, dash_after = numbers[0].groups()
    before, after = text[: numbers[0].start()], text[numbers[0].end() :]
    has_cents = bool(dash_after or _CENTS.fullmatch(digits))
    if numbers[1:]:
        # Shops print a price once more for screen readers.
        if numbers[1][1] != digits or not has_cents:
            return None
        after = after.replace(digits, " ")
    before, minus = _MINUS.subn(" ", before)
    if (
        minus > 1
        or before.endswith("..")
        or (found := take_currency(before, digits, after, has_cents)) is None
    ):
        return None
    currency, before, after = found
    words = wording(before, after, has_currency=currency is not None)
    if words is None or (minus and words is not Wording.NONE):
        return None
    if currency is None:
        # Nothing else says that "from 18", or the sizes "38, 40", are money.
        is_list = bool(split) and "." not in digits
        if words is not Wording.OF_PRICE and (is_list or not has_cents):
            return None
    if dash_after in (".", ","):
        decimal_mark = dash_after
    elif currency and not decimal_mark and "." in digits and _writes_decimal_comma(currency):
        decimal_mark = ","
    code = currency.code if currency else None
    if decimal_mark == dash_after and EITHER_WAY.fullmatch(digits) and str(dash_after) in digits:
        decimal_mark = "," if dash_after == "." else "."  # "1.299.-" has no decimals before its dash
    amount = read_digits(digits, code, bool(currency and currency.follows), decimal_mark)
    return None if amount is None else Price(amount.copy_negate() if minus else amount, code)


def _writes_decimal_comma(currency: Currency) -> bool:
    """Those who put the euro after the amount do. "€1.299" may be a litre of petrol in Ireland."""
    return (
        currency.code in _DECIMAL_COMMA or currency.is_crown or (currency.code == "EUR" and currency.follows)
    )
