"""Prices as sites print them: one amount, its currency, and only such words as leave the amount as it is."""

import re
from decimal import Decimal
from functools import lru_cache

from scrapy_history.rules.values import plain_prices
from scrapy_history.rules.values.currency_signs import Currency, take_currency
from scrapy_history.rules.values.digits import with_ascii_digits
from scrapy_history.rules.values.plain_prices import EITHER_WAY, read_digits, tidy_number
from scrapy_history.rules.values.plain_prices import Price as Price
from scrapy_history.rules.values.plain_prices import read_decimal as read_decimal
from scrapy_history.rules.values.price_words import Wording, may_count, names_tax, word_set, wording

_LONGEST = 200
_HIGHEST_TAX = Decimal("1.3")
# Their countries write 1.299,00 and never 1.299 for a little over one.
_DOT_FOR_THOUSANDS = word_set("ARS BAM BGN BRL CZK DKK HRK MKD NOK PLN RON RSD RUB SEK TRY UAH UYU VES")
# By CLDR these have no decimals, and plain_prices doesn't know it.
_WHOLE = word_set("AFN ALL BIF DJF GNF IQD IRR KMF KPW LAK LBP MGA MMK RWF SOS SYP UGX VUV XAF XOF XPF YER")

# What the plain reader may take wrongly: a dash for a minus, a sign's dot for a decimal mark, a quantity
# for thousands, and feet for forints.
_MAY_MISLEAD = re.compile(r"^\D*(?:- |[a-z]\W*-|\W[.,]\d)|\d \d{3}\W*(?i:each)|ft|FT")
_THREE_AFTER_MARK = re.compile(r"\D*\d{1,3}[.,]\d{3}\D*")

# Arabic's marks for decimals and thousands, and a long dash in place of cents.
_MARKS = str.maketrans("٫٬—", ".,-")
# A page's markup sets cents apart, and a selector joins the parts with a space: "$119. 95".
_SPLIT_CENTS = re.compile(r"(?<=\d)(?:([.,]) | ([.,]) ?)(?=\d\d(?![\d.,]))")
# "12€50". With a sign of its own, the second number is another price.
_EURO_AS_MARK = re.compile(r"^(?!.*EUR)([^€]*\d)(?:€ ?| € )(\d\d)(?=[^\w€]*$| ?(?:TTC|HT)\b)")
_SMALL_CHANGE = re.compile(r"(?<![\w.,])(\d\d?)(?:(p)\b| ?¢)")
_DISCOUNT = re.compile(r"\( ?- ?\d\d? ?% ?\)$")
_RATE = re.compile(r"(?<![\d.,-])\d\d?(?:[.,]\d)? ?%")
_ASIDE = re.compile(r"(.*\d.*)\(([^()]*\d[^()]*)\)")
# A dot after a sign is no decimal mark if the amount has one of its own: "$.750.30".
_NUMBER = re.compile(
    r"((?:(?<![^\W\d])[.,](?=\d+(?![\d.,])))?\d(?:[\d.,]*\d|[' ]\d{3}(?!\d))*)(?:([.,:/]) ?-{1,2}(?! ?\d))?"
)
_MINUS = re.compile(r"(?<![\w ])-(?! )|(?<= )-(?! )")
_SHORT = 40
_CENTS = re.compile(r".*[.,]\d\d")


def read_price(text: str, decimal_mark: str | None = None) -> Price | None:
    """`decimal_mark` settles only what could be read either way, like "1,799"."""
    return (_remembered if len(text) <= _SHORT else _read)(text, decimal_mark)


def _read(text: str, decimal_mark: str | None) -> Price | None:
    text = with_ascii_digits(text)
    price = plain_prices.read_price(text, decimal_mark)
    return (
        price if price and not _may_mislead(price, tidy_number(text)) else _read_printed(text, decimal_mark)
    )


# A shop has few prices, and one change reads each several times.
_remembered = lru_cache(4096)(_read)


def _may_mislead(price: Price, text: str) -> bool:
    is_whole = price.currency in _WHOLE
    return bool(_MAY_MISLEAD.search(text) or (is_whole and _THREE_AFTER_MARK.fullmatch(text)))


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
    text = _SMALL_CHANGE.sub(lambda coins: f"{'£' if coins[2] else '$'}0.{coins[1]:0>2}", text)
    text, split = _SPLIT_CENTS.subn(r"\1\2", _EURO_AS_MARK.sub(r"\1,\2 €", text))
    numbers = list(_NUMBER.finditer(text))
    if not numbers or len(numbers) > 2:
        return None
    digits, dash_after = numbers[0].groups()
    before, after = text[: numbers[0].start()], text[numbers[0].end() :]
    has_cents = bool(dash_after or _CENTS.fullmatch(digits))
    # "$5 100 pcs" and "$5, 10 pcs" are a price and a quantity.
    if (split or digits[-4:-3] == " ") and may_count(after):
        return None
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
    currency, leading, following = found
    words = wording(leading, following, has_currency=currency is not None)
    if words is None or (minus and words is not Wording.NONE):
        return None
    if currency is None:
        # Nothing else says that "from 18", or the sizes "38, 40", are money.
        is_list = bool(split) and "." not in digits
        if words is not Wording.OF_PRICE and (is_list or not has_cents):
            return None
    if currency and not currency.follows and digits[0] in ".,":
        digits = _after_sign(before.rstrip(". "), digits)
    amount: Decimal | None
    if dash_after in (".", ",") and EITHER_WAY.fullmatch(digits):
        amount = Decimal(re.sub("[.,]", "", digits))  # "1.299,-" has no decimals before its dash
    else:
        amount = _amount(digits, currency or Currency(None, follows=False), decimal_mark)
    code = currency.code if currency else None
    return None if amount is None else Price(amount.copy_negate() if minus else amount, code)


def _after_sign(sign: str, digits: str) -> str:
    """The dot is a decimal mark in "$.99", and the sign's own in "S/.59" and "₹.499". Empty if in doubt."""
    could_be_cents = len(digits) <= len(".99")
    if sign.endswith(("$", "£")):
        return digits if could_be_cents else ""
    return digits[1:] if digits[1] != "0" and (sign.endswith("/") or not could_be_cents) else ""


def _amount(digits: str, currency: Currency, decimal_mark: str | None) -> Decimal | None:
    code = currency.code
    if not decimal_mark and (either_way := EITHER_WAY.fullmatch(digits)):
        mark = either_way[1]
        # Those who put the euro after the amount write 1.299,00. "€1.299" may be petrol in Ireland.
        is_continental = currency.is_crown or (code == "EUR" and currency.follows)
        if code in _WHOLE or (mark == "." and (is_continental or code in _DOT_FOR_THOUSANDS)):
            return Decimal(digits.replace(mark, ""))
    return read_digits(digits, code, currency.follows, decimal_mark)
