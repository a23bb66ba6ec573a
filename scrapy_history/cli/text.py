"""Values as words for people. Scraped text stays text: nothing in it can steer a terminal."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from scrapy_history.rules.values.codec import plain
from scrapy_history.rules.values.text_diff import excerpts

# Control codes, line separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_VALUE = 120


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime) and value.tzinfo is UTC:
        return value.replace(tzinfo=None).isoformat(" ", "seconds")
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={brief(member)}" for name, member in value.items())
    return _as_text(value)


def brief(value: Any) -> str:
    """A scraped value, cut to a length that suits a table."""
    text = "(empty)" if value is None or value == "" else _as_text(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def brief_pair(old: Any, new: Any) -> tuple[str, str]:
    """Of long values, the words that differ."""
    if old in (None, "") or new in (None, ""):
        return brief(old), brief(new)
    if old == new:
        return brief(old), brief(new)
    return excerpts(_as_text(old), _as_text(new), _LONGEST_VALUE)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def _as_text(value: Any) -> str:
    shown = plain(value)
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
