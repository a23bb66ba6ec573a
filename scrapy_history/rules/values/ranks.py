"""A value's rank: bytes in whose order a list is sorted, and by which products that may match are found.

Amounts rank by size, whatever their currency. Text ranks by its first words, without case or accents.
"""

import re
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from scrapy_history.rules.values.amounts import read_amount
from scrapy_history.rules.values.nesting import MEMBER_NAME, stored_members
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import as_text
from scrapy_history.rules.values.search_words import folded_bytes

# A rank's first byte. No value has the last, which is for the places of items that lack one.
AMOUNT, TEXT, EMPTY = b"\1", b"\2", b"\3"

# Enough for a URL, while a description costs the index a line only.
_MOST_WORDS = 10
_MOST_BYTES = 240
_LONGEST_AMOUNT = 60
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
# However a GTIN is spelled, it is one number. The check digit isn't asked, so that all such codes sort alike.
_LIKE_A_GTIN = re.compile(r"[ -]*(?:[0-9][ -]*){8,14}")
# Reading a price is slow, so names and codes that merely hold a number aren't tried.
_MAY_BEGIN_AMOUNT = re.compile(r"(?:[A-Za-z]{1,4}\.? |[A-Z]{3}|Rs\.?|kr|[ -]*)[0-9]")
_SIGN_OF_AMOUNT = re.compile(r"[^ -#%-+/-~.-]|\.[0-9]")  # a dollar, a comma, decimals, or no ASCII
_SIGN = 1 << 63
_ALL_BITS = (1 << 64) - 1
_as_double = struct.Struct(">d").pack


def rank_of(value: Any) -> bytes:
    """Values that have the same text, or are the same GTIN, have the same rank."""
    kind = type(value)
    if kind is str:
        return _of_text(value) if len(value) > _LONGEST_AMOUNT else _of_short_text(value)
    if kind is float or (kind is int and abs(value) < _SIGN):
        return _of_amount(value)
    if kind is bool:
        return TEXT + (b"true" if value else b"false")
    if kind is dict and value.keys() == {"amount", "currency"}:
        return rank_of(value["amount"])
    if kind in (list, tuple):
        return rank_of(next((member for member in value if not is_empty(member)), ""))
    return rank_of(as_text(value))


@lru_cache(4096)
def _of_short_text(text: str) -> bytes:
    if not (_MAY_BEGIN_AMOUNT.match(text) or _SIGN_OF_AMOUNT.search(text)):
        return _of_text(text)
    if _NUMBER.fullmatch(text):
        return _of_amount(float(text))
    if _LIKE_A_GTIN.fullmatch(text):
        return _of_amount(float(text.replace(" ", "").replace("-", "")))
    price = read_amount(text) if any(map(str.isdigit, text)) else None
    return _of_amount(float(price.amount)) if price else _of_text(text)


def _of_text(text: str) -> bytes:
    if text.count(" ") >= _MOST_WORDS:
        text = " ".join(text.split(" ", _MOST_WORDS)[:_MOST_WORDS])
    return TEXT + folded_bytes(text[: 3 * _MOST_BYTES]).strip()[:_MOST_BYTES]


def _of_amount(amount: float) -> bytes:
    bits = int.from_bytes(_as_double(amount + 0.0))  # adding makes -0.0 into 0.0
    return AMOUNT + (bits ^ (_ALL_BITS if bits & _SIGN else _SIGN)).to_bytes(8).rstrip(b"\0")


def tracked_ranks(normal: Mapping[str, Any], prefix: str = "") -> list[tuple[str, bytes]]:
    """Each field of a normal form with its rank. One like `variants.price` comes once for each member."""
    found = []
    for name, value in normal.items():
        if type(value) is list and (members := stored_members(value)):
            for member in members.values():
                found += tracked_ranks(member, f"{prefix}{name}.")
        elif name != MEMBER_NAME:
            found.append((prefix + name, rank_of(value)))
    return found


def ranks_in(normal: Mapping[str, Any], field: str) -> list[bytes]:
    if field in normal:
        normal = {field: normal[field]}
    return [rank for name, rank in tracked_ranks(normal) if name == field]
