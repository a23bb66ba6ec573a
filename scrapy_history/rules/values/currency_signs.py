"""The currency beside an amount, by price-parser's signs."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from scrapy_history.rules.values import plain_prices
from scrapy_history.rules.values.plain_prices import CODES, SHARED_SIGNS, THREE_DECIMALS

# What price-parser lacks, or gives no currency. These match in any case.
_MORE_SIGNS = """
RUB р рубль рубля рублей; UAH гривня гривні гривень гривен; KZT тг тңг тенге; BGN лева; RSD дин dinara динара;
MKD ден; PLN zl złotych; CZK kc; EUR евро ευρώ; BRL reais; PEN s/; VND vnđ đồng; THB บาท; ILS ש"ח ש״ח;
CNY yuan 人民币; INR ரூ; LKR රු; BDT tk টাকা; KES ksh kshs; GEL ₾ ლ ლარი; AMD ֏ դր; AZN ₼; EGP e£; GHS ₵;
PHP php; USD u$s u$d; UZS сум сўм so'm; DH dh dhs
"""
# As for "kr" and "Rs" in a plain price, they give no currency.
_CROWNS = frozenset({"kr", "kroner", "kronor"})
_RUPEES = frozenset({"rs"})
# They could be several currencies, so each stands for itself.
_OWN_NAMES = frozenset({"تومان", "درهم", "ريال", "جنيه", "جن", "pesos"})
# Letters of scripts that set words apart. Chinese, Japanese, Korean and Thai signs touch their neighbours.
_LETTER = r"[^\W\d\u0e00-\u0e7f\u3040-\ud7af]"
_PIECE = re.compile(rf"{_LETTER}+\.?")
_COUNTRY_BEFORE = re.compile(r"\b([A-Z]{2,3}|C|R) \$")
_COUNTRY_AFTER = re.compile(r"[ $(]*([A-Z]\.?[A-Z]\.?[A-Z]?)(?!\w)")


class Currency(NamedTuple):
    """`code` is ISO's, or else the sign itself. `follows` says that it stands after the amount."""

    code: str | None
    follows: bool
    is_crown: bool = False


class _Signs(NamedTuple):
    pattern: re.Pattern[str]
    exact: dict[str, str]
    any_case: dict[str, str]
    # One or two Latin letters, which are as often a unit or a model: "50000 KM", "R5".
    short: dict[str, str]


@cache
def _signs() -> _Signs:
    # The package's own results give a sign, and only this table says whose it is.
    from price_parser._currencies import CURRENCIES
    from price_parser.parser import SAFE_CURRENCY_SYMBOLS

    owners: dict[str, set[str]] = defaultdict(set)
    for code in CODES & CURRENCIES.keys():
        entry = CURRENCIES[code]
        for sign in (entry["s"], entry["sn"], *entry.get("sn2", ())):
            owners[sign.strip(" \u200f")].add(code)
    known = {sign.strip(" \u200f") for sign in (*SAFE_CURRENCY_SYMBOLS, *owners)} - {"-"}
    codes = {sign: min(owners[sign]) if len(owners[sign]) == 1 else sign for sign in known}
    # Without its dot, a Latin abbreviation is a word: "man.", "din.".
    codes |= {sign.rstrip("."): code for sign, code in codes.items() if not sign.isascii() or "/" in sign}
    short = {sign: code for sign, code in codes.items() if re.fullmatch(r"[A-Za-z]{2}\.?|R", sign)}
    exact = {sign: code for sign, code in codes.items() if not re.fullmatch(r"[A-Za-z]{1,2}\.?", sign)}
    exact |= {code: code for code in CODES} | {f"{code}$": code for code in CODES}
    any_case = {name: name for name in _CROWNS | _RUPEES | _OWN_NAMES}
    any_case |= {sign: row.split()[0] for row in _MORE_SIGNS.split(";") for sign in row.split()[1:]}
    any_case |= plain_prices.CURRENCIES
    # In small letters, these are feet and grams.
    exact |= {"Ft": any_case.pop("ft"), "Gs": "PYG"}
    pattern = f"(?i:{_any_of(any_case)})|{_any_of(exact)}"
    return _Signs(re.compile(pattern), exact, any_case, short)


def _any_of(signs: dict[str, str]) -> str:
    def alone(names: list[str]) -> str:
        return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))

    letter = re.compile(_LETTER)
    kinds: dict[tuple[bool, bool], list[str]] = defaultdict(list)
    for sign in signs:
        kinds[bool(letter.match(sign[0])), bool(letter.match(sign[-1]))].append(sign)
    return "|".join(
        f"{f'(?<!{_LETTER})' * opens}(?:{alone(names)}){f'(?!{_LETTER})' * closes}"
        for (opens, closes), names in sorted(kinds.items(), reverse=True)
    )


def currency_of(sign: str) -> str | None:
    """For a sign that is known to be a currency's."""
    signs = _signs()
    code = signs.any_case.get(sign.lower().rstrip(".")) or signs.exact.get(sign) or signs.short.get(sign)
    return None if code in _CROWNS | _RUPEES else code


def take_currency(
    before: str, digits: str, after: str, has_cents: bool
) -> tuple[Currency | None, str, str] | None:
    """The currency if there is one, and the text on each side without it. None if there are two."""
    signs = _signs()
    if "$" in before + after:
        before, after = _with_country_joined(before, after)
    leading, following = signs.pattern.findall(before), signs.pattern.findall(after)
    if not leading and not following:
        return _take_short_sign(before, digits, after, has_cents)
    if "р" in map(str.lower, leading):  # before a number, it names a model
        return None
    found = leading + following
    if len({char for char in "".join(found) if unicodedata.category(char) == "Sc"}) > 1:
        return None
    # "$5 CAD": a code says which dollar is meant.
    named = [sign for sign in found if sign not in SHARED_SIGNS] or found
    codes = {signs.any_case.get(sign.lower()) or signs.exact.get(sign, sign) for sign in named}
    if len(known := codes - _CROWNS - _RUPEES) > 1:
        return None
    currency = Currency(min(known, default=None), not leading, bool(codes & _CROWNS))
    return currency, signs.pattern.sub(" ", before), signs.pattern.sub(" ", after)


def _with_country_joined(before: str, after: str) -> tuple[str, str]:
    """ "US $5" and "$5 U.S." have the sign "US$"."""

    def is_dollar(country: str) -> bool:
        return country not in CODES and currency_of(f"{country}$") is not None

    before = _COUNTRY_BEFORE.sub(lambda match: f"{match[1]}$" if is_dollar(match[1]) else match[0], before)
    # Only the common ones, since "$5 BN" is not from Brunei.
    if (match := _COUNTRY_AFTER.match(after)) and plain_prices.currency_of(
        sign := f"{match[1].replace('.', '')}$"
    ):
        after = f" {sign} {after[match.end() :]}"
    return before, after


def _take_short_sign(
    before: str, digits: str, after: str, has_cents: bool
) -> tuple[Currency | None, str, str]:
    """Such a sign, or a code in small letters, counts only beside an amount that is written as money."""
    short = _signs().short
    leading, following = before.split()[-1:], _PIECE.match(after.lstrip())
    for sign, follows in ((following[0] if following else "", True), ("".join(leading), False)):
        code = short.get(sign) or short.get(sign.rstrip("."))
        if sign.upper() in plain_prices.CURRENCIES.values():  # the others include "kgs" and "cup"
            code = sign.upper()
        if not code or (sign == "R" and follows):
            continue
        has_three = digits[-4:-3] in ((".",) if code in THREE_DECIMALS else (",", " ") if sign == "R" else ())
        if has_three or (has_cents and code not in THREE_DECIMALS):
            if follows:
                return Currency(code, True), before, after.replace(sign, " ", 1)
            return Currency(code, False), before.rstrip().removesuffix(sign), after
    return None, before, after
