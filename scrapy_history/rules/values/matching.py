"""When values of different datasets name the same thing: if their normal forms are equal, and only then."""

import re
from collections.abc import Callable
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text

_SHORTEST_GTIN = 8
_LONGEST_GTIN = 14


def read_gtin(value: Any) -> str | None:
    """An EAN, UPC-A or ISBN-13 as 14 digits, if its check digit holds. Zeros in front mean nothing."""
    digits = re.sub("[ -]", "", as_text(value))
    if not re.fullmatch(f"[0-9]{{{_SHORTEST_GTIN},{_LONGEST_GTIN}}}", digits) or not int(digits):
        return None
    digits = digits.zfill(_LONGEST_GTIN)
    total = sum(int(digit) * (1 if place % 2 else 3) for place, digit in enumerate(digits))
    return None if total % 10 else digits


def matcher(name: str | None) -> Callable[[Any], str | None]:
    """It gives None for a value that is empty or can't be read, which matches nothing."""
    known = {"gtin": read_gtin, **NAMED}
    if name is not None and name not in known:
        raise UsageError(f"--match is {name!r}. Use one of {', '.join(known)}.")

    def match(value: Any) -> str | None:
        if is_empty(value):
            return None
        normal, was_read = apply(known[name], value) if name else (value, True)
        return as_text(normal) if was_read else None

    return match


def field_matcher(schema: Schema, field: str, name: str | None) -> Callable[[Any], str | None]:
    """For a dataset's values of the field. A tracked one's come normalised, but a key's as scraped."""
    match, declared = matcher(name), schema.fields.get(field)
    if not (declared and declared.role == "key" and (own := declared.named)):
        return match

    def match_key(value: Any) -> str | None:
        normal, was_read = (None, False) if is_empty(value) else apply(own, value)
        return match(as_text(normal)) if was_read else None

    return match_key
