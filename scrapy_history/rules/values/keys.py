"""A key as stored: one part is its plain text, several are a JSON array."""

import hashlib
import json
import re
from collections.abc import Sequence

from scrapy_history.rules.values.codec import is_storable, storable
from scrapy_history.rules.values.normalisers import as_text

# A PostgreSQL index entry holds about 2,700 bytes.
MAX_KEY_SIZE = 1000

_KEPT = 960
_CUT = re.compile(r".{200,}…[0-9a-f]{32}", re.DOTALL)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def join_key(parts: Sequence[str]) -> str:
    text = parts[0]
    if len(parts) > 1 or text.startswith(("[", '"')) or not is_storable(text):
        content = list(parts) if len(parts) > 1 else text
        text = storable(json.dumps(content, ensure_ascii=False, separators=(",", ":")))
    if len(text) > MAX_KEY_SIZE // 4 and len(data := text.encode()) > MAX_KEY_SIZE:
        return f"{data[:_KEPT].decode(errors='ignore')}…{digest(text)}"
    return text


def show_key(text: str) -> str | list[str]:
    if not text.startswith(("[", '"')) or _CUT.fullmatch(text):
        return text
    shown: str | list[str] = json.loads(text)
    return shown


def key_text(key: str | int | Sequence[object]) -> str:
    """The stored form of a key that a user gave, or that `show_key` showed."""
    if isinstance(key, str) and _CUT.fullmatch(key) and len(storable(key).encode()) <= MAX_KEY_SIZE:
        return storable(key)
    parts = key if isinstance(key, Sequence) and not isinstance(key, str | bytes) else [key]
    return join_key([as_text(part) for part in parts] or [""])
