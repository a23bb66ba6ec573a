"""A changed value in a few bytes: enough to sift, sort and count thousands of changes with no record read."""

import json
import zlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from scrapy_history.rules.values.amounts import amount_of, is_surely_amount, last_amount, movement
from scrapy_history.rules.values.differences import Differences, Leaf
from scrapy_history.rules.values.money import Amount
from scrapy_history.rules.values.normalisers import as_text

# Given a name, the values that it had before the change, the latest first.
Past = Callable[[str], Iterable[Leaf]]


class Gist(NamedTuple):
    """Stores keep these as JSON arrays. A release that reads amounts differently must clear them.

    An amount went from `start` to `end`. Unless it is `direct`, something else stood between the two.
    `sure` is None where only the field's other values tell whether they are amounts at all.
    """

    name: str
    field: str
    old: int  # checksums of the normal forms
    new: int
    texts: list[int]  # and of what the new value reads as
    start: str | None = None
    end: str | None = None
    percent: float | None = None
    direct: bool = False
    sure: bool | None = False


def gists_of(found: Differences, past: Past) -> list[Gist]:
    return [_gist(name, old, new, past) for name, (old, new) in found.items()]


def _gist(name: str, old: Leaf, new: Leaf, past: Past) -> Gist:
    texts = sorted(map(checksum, readings(new)))
    forms = checksum(as_text(old.normal)), checksum(as_text(new.normal))
    before, start, end = old, amount_of(old), amount_of(new)
    if end and not start:
        start = amount_of(before := last_amount(old, past(name)))
    if not (start or end):
        return Gist(name, new.field, *forms, texts)
    verdicts = {is_surely_amount(leaf) for leaf, amount in ((before, start), (new, end)) if amount}
    sure = False if False in verdicts else None if None in verdicts else True
    percent = moved.percent if (moved := movement(start, end)) else None
    return Gist(name, new.field, *forms, texts, _packed(start), _packed(end), percent, before is old, sure)


def readings(leaf: Leaf) -> set[str]:
    """What a rule may call the value."""
    return {as_text(value).casefold() for value in (leaf.scraped, leaf.normal)}


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def dump_gists(gists: list[Gist]) -> str:
    return json.dumps(gists, separators=(",", ":"))


def load_gists(stored: Iterable[str]) -> list[list[Gist]]:
    """Those of many events at once, which is twice as quick."""
    return [[*map(Gist._make, event)] for event in json.loads(f"[{','.join(stored)}]")]


def _packed(amount: Amount | None) -> str | None:
    if amount is None:
        return None
    return f"{amount.amount} {amount.currency or ''} {amount.sign or ''} {amount.stated or ''}"


@lru_cache(10_000)
def unpacked(packed: str | None) -> Amount | None:
    if packed is None:
        return None
    amount, currency, sign, stated = packed.split(" ", 3)
    return Amount(Decimal(amount), currency or None, stated or None, sign or None)
