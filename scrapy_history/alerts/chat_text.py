"""Scraped text for chat services, none of which must read it as markup."""

import json
import re
from typing import Any
from urllib.parse import quote

from scrapy_history.rules.values.wrapping import unwrapped

LONGEST_WORDS = 80
_LONGEST_LINK = 300
# What would become a tag, a mention, a labelled link or a code block.
_MARKUP = str.maketrans("<>[]`@", "‹›()'＠")
# Control codes, the marks that reorder text, and lone surrogates.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MEMBER = re.compile(r"\[([^\[\]]*)\](?=\.|$)")
_ENTITY = re.compile(r"&(?=#?\w+;)")
_MARKUP_IN_LINK = re.compile(r"[<>\[\]()`@|\"]")


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def one_line(value: Any) -> str:
    value = unwrapped(value)
    return " ".join(("(empty)" if value is None else spelled(value)).split())


def words(value: Any, longest: int = LONGEST_WORDS) -> str:
    """A plain value on one line, with look-alikes for markup."""
    text = one_line(value)
    text = text if len(text) <= longest else f"{text[:longest]}…"
    text = UNSAFE.sub("\ufffd", text)
    return _ENTITY.sub("＆", text.translate(_MARKUP))


def field_words(name: str) -> str:
    """Keeps the brackets of `variants[XL].price`, which make no link with a dot or a space after them."""
    if len(name) > LONGEST_WORDS:
        return words(name)
    return "".join(f"[{words(p)}]" if at % 2 else words(p) for at, p in enumerate(_MEMBER.split(name)))


def link(url: str | None) -> str:
    """Percent-encoded, since look-alikes would lead elsewhere. One too long for a line is left out."""
    text = _MARKUP_IN_LINK.sub(lambda match: quote(match[0]), url or "")
    return text if len(text) <= _LONGEST_LINK else ""
