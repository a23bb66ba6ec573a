"""Numbers and plainly written prices. What could mean two amounts is not read at all.

Stored keys are made of these readings, so they never change and use no library.
New spellings go in prices.py.
"""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Price:
    amount: Decimal
    currency: str | None


_ISO_4217 = """
AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF
CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD
HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL
LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR
PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY
TTD TWD TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_SIGNS = """
USD $ us$ dollar dollars; EUR € eur euro euros; GBP £ gbp; JPY ¥ 円 yen; CNY 元 rmb cn¥; INR ₹; KRW ₩ 원;
RUB ₽ руб; UAH ₴ грн; TRY ₺ tl; ILS ₪; VND ₫ đ; THB ฿; PHP ₱; NGN ₦; KZT ₸; PLN zł; CZK kč; HUF ft; RON lei;
BGN лв; BRL r$; CAD c$ ca$ can$ cdn$; AUD a$ au$; NZD nz$; HKD hk$; SGD s$ sg$; MXN mx$; TWD nt$; IDR rp;
MYR rm; CHF chf sfr; USD usd
"""
CODES = frozenset(_ISO_4217.split())
CURRENCIES = {sign: row.split()[0] for row in _SIGNS.split(";") for sign in row.split()[1:]}
SHARED_SIGNS = frozenset({"$", "£", "¥"})
_NO_DECIMALS = frozenset({"CLP", "COP", "HUF", "IDR", "ISK", "JPY", "KRW", "PYG", "VND"})
THREE_DECIMALS = frozenset({"BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"})
# Words that leave the amount as it is. Any other ("million", "off", "per month") may carry the change.
HARMLESS = frozenset({"price", "now", "only", "sale", "our", "each", "preis", "prix", "precio", "kr", "rs"})

_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?")
_GROUPED = re.compile(r"([1-9]\d{0,2}([ ,.'])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")
_UNGROUPED = re.compile(r"(\d*)(?:[.,](\d+))?")
EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_AMOUNT = re.compile(r"(\D*?)((?:(?<![^\W\d])[.,])?\d(?:[\d.,' ]*\d)?)(?:[.,]-{1,2})?(\D*)")
_TOKEN = re.compile(r"[A-Za-z]{0,3}[$¥]|[^\W\d_]+|[^\s:.*]")
_LOOK_ALIKES = str.maketrans("−–’", "--'")


def tidy_number(text: str) -> str:
    # NFKC would turn the raised cents of "18⁹⁹" into 1899, so only full-width forms are folded.
    if not text.isascii():
        if max(text) >= "\uff00":
            text = "".join(unicodedata.normalize("NFKC", c) if c >= "\uff00" else c for c in text)
        text = text.translate(_LOOK_ALIKES)
    return " ".join(text.split())


def _unsigned(digits: str) -> Decimal | None:
    if match := _GROUPED.fullmatch(digits):
        return Decimal(f"{match[1].replace(match[2], '')}.{match[3] or ''}")
    if digits and (match := _UNGROUPED.fullmatch(digits)):
        return Decimal(f"{match[1]}.{match[2] or ''}")
    return None


def with_mark(digits: str, decimal_mark: str) -> str:
    """The Python spelling of digits that could be read either way."""
    return digits.replace("," if decimal_mark == "." else ".", "").replace(",", ".")


def read_decimal(text: str, decimal_mark: str | None = None) -> Decimal | None:
    """With nothing else to go by, "1.299" and "1,299" are read as in English."""
    text = tidy_number(text)
    if decimal_mark and EITHER_WAY.fullmatch(text[1:] if text.startswith(("-", "+")) else text):
        return Decimal(with_mark(text, decimal_mark))
    if _PLAIN.fullmatch(text):
        return Decimal(text)
    number = _unsigned(text[1:] if text.startswith(("-", "+")) else text)
    return number.copy_negate() if number and text.startswith("-") else number


def read_price(text: str, decimal_mark: str | None = None) -> Price | None:
    text = tidy_number(text)
    if len(text) > 200 or not (match := _AMOUNT.fullmatch(text)):
        return None
    before, digits, after = match.groups()
    tokens = _TOKEN.findall(before)
    negative = "-" in tokens
    if negative:
        if re.search(r"\w - ", before):  # "Price - $5"
            return None
        tokens.remove("-")
    tokens = [token for token in tokens + _TOKEN.findall(after) if token.lower() not in HARMLESS]
    # "$5 CAD": a code says which dollar is meant.
    named = [token for token in tokens if token not in SHARED_SIGNS] or tokens
    currencies = {currency_of(token) for token in named}
    if None in currencies or len(currencies) > 1:
        return None
    currency = currencies.pop() if currencies else None
    amount = read_digits(digits, currency, bool(after.strip()), decimal_mark)
    return None if amount is None else Price(amount.copy_negate() if negative else amount, currency)


def currency_of(sign: str) -> str | None:
    return sign if sign in CODES else CURRENCIES.get(sign.lower())


def read_digits(
    digits: str, currency: str | None, sign_follows: bool, decimal_mark: str | None
) -> Decimal | None:
    match = EITHER_WAY.fullmatch(digits)
    if match and decimal_mark:
        return Decimal(with_mark(digits, decimal_mark))
    if match is None or currency in _NO_DECIMALS:
        return _unsigned(digits)
    if currency in THREE_DECIMALS:
        return Decimal(digits) if match[1] == "." else None
    # "1.299" and "1,299 €" are a television in one shop and a litre of petrol in the next.
    if match[1] == "." or (currency == "EUR" and sign_follows):
        return None
    return _unsigned(digits)
