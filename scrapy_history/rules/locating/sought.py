"""What to look for in a page, given a value."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from scrapy_history.rules.locating.matches import Sought
from scrapy_history.rules.values.amounts import amount_of
from scrapy_history.rules.values.codec import plain
from scrapy_history.rules.values.dates import read_date, read_datetime
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import as_text
from scrapy_history.rules.values.text_diff import shared_length

_PASSAGE = 160
_CODE = re.compile(r"0\d+")


def sought_of(leaf: Leaf, old: Leaf | None = None) -> tuple[Sought | None, bool]:
    """And whether that is only a part: of a long or nested value, the first that differs from the `old`."""
    parts = list(_scalars(leaf.scraped))
    if len(parts) > 1 and not amount_of(leaf):
        known = dict.fromkeys(_scalars(old.scraped)) if old else {}
        part = next((each for each in parts if each not in known), parts[0])
        gone = next((each for each in known if each not in parts), None) if len(parts) < 1000 else None
        return sought_of(Leaf(leaf.field, part, part), Leaf(leaf.field, gone, gone))[0], True
    if not parts:
        return None, False
    value, declared = parts[0], leaf.declaration
    text = value if isinstance(value, str) else as_text(value)
    if len(text) > 2 * _PASSAGE:
        before = next(_scalars(old.scraped), None) if old else None
        return Sought(_passage(text, shared_length(before, text) if isinstance(before, str) else 0)), True
    decimal_mark, day_first = (declared.decimal_mark, declared.day_first) if declared else (None, None)
    if not isinstance(value, date) and not _CODE.fullmatch(text) and (amount := amount_of(leaf)):
        return Sought(text, amount, decimal_mark=decimal_mark), False
    moment = (
        value if isinstance(value, date) else read_datetime(text, day_first) or read_date(text, day_first)
    )
    return Sought(text, moment=moment, day_first=day_first), False


def _scalars(value: Any) -> Iterator[Any]:
    """Not true or false, which no page prints as such."""
    if isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _scalars(member)
    elif isinstance(value, set | frozenset):
        yield from _scalars(plain(value))
    elif not (isinstance(value, bool | bytes) or is_empty(value)):
        yield value


def _passage(text: str, at: int) -> str:
    """In whole words, if it has any."""
    start = max(min(at - _PASSAGE // 2, len(text) - _PASSAGE), 0)
    words = text[start : start + _PASSAGE].split()
    return " ".join(words[start > 0 : len(words) - (start + _PASSAGE < len(text))] or words)
