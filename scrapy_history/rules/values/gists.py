"""An event's changed values in a few bytes: enough to sift, sort and count thousands with no record read.

Stores keep them as three lines, so that a reader parses no more than it needs: the outlines, which most of a
run's events share; the percents; and the rest. A release that reads amounts differently must clear them.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from scrapy_history.rules.values.amounts import amount_of, is_surely_amount, last_amount, movement
from scrapy_history.rules.values.differences import Differences, Leaf
from scrapy_history.rules.values.money import Amount
from scrapy_history.rules.values.normalisers import as_text

# Given a name, the values that it had before the change, the latest first.
Past = Callable[[str], Iterable[Leaf]]
Way = Literal["drop", "rise", "other", "same"]

_dump = json.JSONEncoder(separators=(",", ":")).encode


class Outline(NamedTuple):
    """`way` holds if the values are amounts. `sure` is None where only the field's other values tell."""

    name: str
    field: str
    way: Way
    sure: bool | None


class Gist(NamedTuple):
    """An amount went from `start` to `end`. Unless it is `direct`, something else stood between the two."""

    old: int  # checksums of the normal forms
    new: int
    texts: list[int]  # and of what the new value reads as
    start: str | None
    end: str | None
    direct: bool


def gists_of(found: Differences, past: Past) -> str:
    outlines, percents, gists = [], [], []
    for name, (old, new) in found.items():
        before, start, end = old, amount_of(old), amount_of(new)
        if end and not start:
            start = amount_of(before := last_amount(old, past(name)))
        forms = checksum(as_text(old.normal)), checksum(as_text(new.normal))
        gist = Gist(*forms, sorted(map(checksum, readings(new))), _packed(start), _packed(end), before is old)
        verdicts = {is_surely_amount(leaf) for leaf, amount in ((before, start), (new, end)) if amount}
        sure = False if False in verdicts or not verdicts else None if None in verdicts else True
        outlines.append(Outline(name, new.field, net_way([gist]), sure))
        percents.append(
            str(moved.percent) if (moved := movement(start, end)) and start and start.amount else ""
        )
        gists.append(gist)
    return "\n".join((_dump(outlines), " ".join(percents), _dump(gists)))


def net_way(steps: Sequence[Gist]) -> Way:
    """What one value's steps add up to."""
    first, last = steps[0], steps[-1]
    start = first.start or next((step.start for step in steps if step.end), None)
    moved = movement(unpacked(start), unpacked(last.end))
    if moved and moved.percent:
        return "drop" if moved.percent < 0 else "rise"
    return "same" if moved and not moved.difference and first.direct and first.start else "other"


def first_line(stored: str) -> str:
    return stored.partition("\n")[0]


@lru_cache(4096)
def outlines_in(line: str) -> tuple[Outline, ...]:
    return tuple(map(Outline._make, json.loads(line)))


def gists_in(stored: str) -> list[tuple[Outline, Gist]]:
    outlines, _, gists = stored.split("\n")
    return list(zip(outlines_in(outlines), map(Gist._make, json.loads(gists)), strict=True))


def percents_in(stored: str, places: Iterable[int]) -> list[float]:
    """Of the values at those places that have one."""
    percents = stored.split("\n")[1].split(" ")
    return [float(percents[place]) for place in places if percents[place]]


def readings(leaf: Leaf) -> set[str]:
    """What a rule may call the value."""
    return {as_text(value).casefold() for value in (leaf.scraped, leaf.normal)}


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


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
