"""Values as text for the templates, which escape whatever these return."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.rules.values.codec import plain
from scrapy_history.rules.values.wrapping import unwrapped
from scrapy_history.store.queries.captures import Capture

# Control codes but for white space, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OUTCOMES = {
    Outcome.UNFINISHED: "unfinished",
    Outcome.DOWNLOAD_ERROR: "download error",
    Outcome.ROBOTS: "blocked by robots.txt",
    Outcome.EXCEPTION: "the callback raised",
    Outcome.IGNORED: "ignored by a middleware",
    Outcome.UNSTORED: "not stored",
}
_FLAGS = {
    Flag.NOT_MODIFIED: "confirmed by a 304",
    Flag.NOT_DUE: "not due, so replayed",
    Flag.CACHED: "from HttpCache",
    Flag.UNTRACKED: "dont_history",
    Flag.CHALLENGE: "taken for a block page",
    Flag.TRUNCATED: "truncated",
}


def visible(value: Any) -> Any:
    """Spells out the characters that can't be seen or sent. Markup, a subclass, has been through here."""
    if type(value) is not str:
        return "" if value is None else value
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), value)


def text_of(value: Any) -> str:
    """A nested value is an indented outline, with a line for each of its parts."""
    shown = unwrapped(plain(value))
    if shown is None or shown == []:
        return ""
    return shown if isinstance(shown, str) else "\n".join(_outline(shown))


def _outline(value: Any) -> Iterator[str]:
    if not _is_nested(value):
        yield from (value if isinstance(value, str) else json.dumps(value)).split("\n")
    elif isinstance(value, dict):
        for name, member in value.items():
            lines = _outline(member := unwrapped(member))
            yield f"{name}:" if _is_nested(member) else f"{name}: {next(lines)}"
            yield from (f"  {line}" for line in lines)
    else:
        for member in value:
            lines = _outline(unwrapped(member))
            yield f"• {next(lines)}"
            yield from (f"  {line}" for line in lines)


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def key_words(key: str | list[str]) -> str:
    return key if isinstance(key, str) else " · ".join(key)


def is_web_address(url: str | None) -> bool:
    """Only these become links. The test is on the first letters, since browsers skip what `urlsplit` does."""
    if not url or not url.lower().startswith(("http://", "https://")) or _UNSAFE.search(url):
        return False
    try:
        return bool(urlsplit(url).hostname)
    except ValueError:
        return False


def moment(at: datetime, seconds: bool = False) -> str:
    return f"{at.day} {at:%b %Y, %H:%M}" + (f":{at:%S} UTC" if seconds else "")


def form_time(at: datetime) -> str:
    """As a datetime-local input takes it."""
    return at.replace(tzinfo=None).isoformat(timespec="minutes")


def duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(round(seconds), "second")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Never rounds to none or all."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:,.1f}".removesuffix(".0") + "%"


def notes_on(capture: Capture) -> list[str]:
    notes = [_OUTCOMES[capture.outcome]] if capture.outcome in _OUTCOMES else []
    notes += [note for flag, note in _FLAGS.items() if capture.flags & flag]
    return [*notes, capture.detail] if capture.detail else notes
