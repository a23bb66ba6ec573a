"""Records as JSON text that keeps their types.

A value that JSON lacks is a one-key *tagged* object, such as {"$decimal": "18.00"}. The text holds no NUL
and no lone surrogate, which PostgreSQL refuses.
"""

import base64
import hashlib
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from scrapy_history.rules.values.objects import UNKNOWN, built_in_form, stable_text

MAX_RECORD_SIZE = 16 * 1024 * 1024
MAX_DEPTH = 100
# Just under the 4,300 digits past which Python refuses to print or parse an int.
MAX_INT_BITS = 14_000

_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT = frozenset({str})
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ESCAPE = re.compile(r"\\(\\|u[0-9a-f]{4})")
_dump = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode


class TooLarge(Exception):
    """A record is over MAX_RECORD_SIZE or MAX_DEPTH."""


class _Unknowable(Exception):
    pass


class _HashableDict(dict[Any, Any]):
    """What a frozen item becomes where it was a set's member or a mapping's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def is_storable(text: str) -> bool:
    return "\0" not in text if text.isascii() else not _UNSTORABLE.search(text)


def storable(text: str) -> str:
    return text if is_storable(text) else _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def looks_tagged(mapping: Mapping[Any, Any]) -> bool:
    return len(mapping) == 1 and next(iter(mapping)) in _DECODERS


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return _HashableDict(value)
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, set) else value


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: "\\" if match[1] == "\\" else chr(int(match[1][1:], 16)), text)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$bytes": base64.b64decode,
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$decimal": Decimal,
    "$float": float,
    "$frozenset": lambda members: frozenset(map(_hashable, members)),
    "$int": lambda digits: int(digits, 16),
    "$map": lambda pairs: {_hashable(key): value for key, value in pairs},
    "$set": lambda members: set(map(_hashable, members)),
    "$text": _unescape,
    "$time": time.fromisoformat,
    "$timedelta": lambda parts: timedelta(*parts),
    "$tuple": tuple,
    "$uuid": UUID,
}

_SCALAR_ENCODERS: dict[type, Callable[[Any], Any]] = {
    type(None): lambda none: none,
    bool: lambda flag: flag,
    str: lambda text: text if is_storable(text) else {"$text": storable(text.replace("\\", "\\\\"))},
    int: lambda number: number if number.bit_length() <= MAX_INT_BITS else {"$int": hex(number)},
    float: lambda number: number if math.isfinite(number) else {"$float": repr(number)},
    Decimal: lambda number: {"$decimal": str(number)},
    bytes: lambda data: {"$bytes": _base64(data)},
    datetime: lambda moment: {"$datetime": moment.isoformat()},
    date: lambda day: {"$date": day.isoformat()},
    time: lambda moment: {"$time": moment.isoformat()},
    timedelta: lambda span: {"$timedelta": [span.days, span.seconds, span.microseconds]},
    UUID: lambda uuid: {"$uuid": str(uuid)},
}


def scalar_json(value: Any) -> str:
    return _dump(_SCALAR_ENCODERS[type(value)](value))


def _too_big() -> TooLarge:
    return TooLarge(f"it is larger than {MAX_RECORD_SIZE // 2**20} MiB")


class _Tagger:
    """Turns one record into JSON data. It counts as it goes: shared parts can multiply without end."""

    def __init__(self) -> None:
        self.room = MAX_RECORD_SIZE

    def enter(self, container: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise TooLarge(f"it is nested over {MAX_DEPTH} levels deep, or contains itself")
        self.room -= 2 * len(container) + 1
        if self.room < 0:
            raise _too_big()

    def is_plain(self, value: Any, depth: int) -> bool:
        """Whether the C encoder would keep every type. It turns tuples to lists and keys to text unasked."""
        if type(value) is dict:
            if not _TEXT.issuperset(map(type, value)) or looks_tagged(value):
                return False
            value = value.values()
        elif type(value) is not list:
            return False
        self.enter(value, depth)
        return _SCALARS.issuperset(map(type, value)) or all(
            type(member) in _SCALARS or self.is_plain(member, depth + 1) for member in value
        )

    def tag(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if encoder := _SCALAR_ENCODERS.get(kind):
            if kind is str or kind is bytes:
                self.room -= len(value)
                if self.room < 0:
                    raise _too_big()
            try:
                return encoder(value)
            except Exception:  # A tzinfo is user code.
                return self.other(value, depth)
        if kind not in (dict, list, tuple, set, frozenset):
            form = built_in_form(value)
            return self.other(value, depth) if form is UNKNOWN else self.tag(form, depth)
        self.enter(value, depth)
        if kind is dict:
            return self.mapping(value, depth + 1)
        members = [self.tag(member, depth + 1) for member in value]
        if kind is list:
            return members
        return {f"${kind.__name__}": members if kind is tuple else sorted(members, key=_dump)}

    def mapping(self, mapping: dict[Any, Any], depth: int) -> Any:
        if (
            _TEXT.issuperset(map(type, mapping))
            and is_storable("".join(mapping))
            and not looks_tagged(mapping)
        ):
            return {key: self.tag(value, depth) for key, value in mapping.items()}
        return {"$map": [[self.tag(key, depth), self.tag(value, depth)] for key, value in mapping.items()]}

    def other(self, value: Any, depth: int) -> Any:
        return self.tag(stable_text(value), depth)


class _InputTagger(_Tagger):
    def mapping(self, mapping: dict[Any, Any], depth: int) -> Any:
        pairs = [[self.tag(key, depth), self.tag(value, depth)] for key, value in mapping.items()]
        return {"$map": sorted(pairs, key=lambda pair: _dump(pair[0]))}

    def other(self, value: Any, depth: int) -> Any:
        if isinstance(value, PurePath):
            return self.tag(str(value), depth)
        if hasattr(value, "get_collected_values") and hasattr(value, "load_item"):
            # Not load_item(), which runs the user's processors and writes to the item.
            collected = {name: values for name, values in value._values.items() if values}
            return {"$loader": self.tag([value.item, collected], depth + 1)}
        raise _Unknowable


def plain_text(values: dict[str, Any]) -> str | None:
    """What `encode` gives for a record that needs no tag, and None for any other."""
    is_flat = _SCALARS.issuperset(map(type, values.values())) and _TEXT.issuperset(map(type, values))
    if not (is_flat and len(values) > 1) and not _Tagger().is_plain(values, 0):
        return None
    try:
        text = _dump(values)
        if not text.isascii():
            text.encode()
    except ValueError:  # NaN, a huge int or a lone surrogate
        return None
    if "\\u0000" in text:
        return None
    if len(text) > 4300:
        return _within_limit(text) if sys.get_int_max_str_digits() == 4300 else None
    return text


def encode(values: Mapping[str, Any]) -> str:
    record = values if type(values) is dict else dict(values)
    return plain_text(record) or _within_limit(_dump(_Tagger().tag(record, 0)))


def _within_limit(text: str) -> str:
    if len(text) > MAX_RECORD_SIZE // 4 and len(text.encode()) > MAX_RECORD_SIZE:
        raise _too_big()
    return text


def untag(mapping: dict[str, Any]) -> Any:
    if len(mapping) == 1:
        ((tag, content),) = mapping.items()
        if decoder := _DECODERS.get(tag):
            return decoder(content)
    return mapping


_load_plain = json.JSONDecoder().decode
_load_tagged = json.JSONDecoder(object_hook=untag).decode


def decode(text: str) -> dict[str, Any]:
    values: dict[str, Any] = _load_tagged(text) if '{"$' in text else _load_plain(text)
    return values


def as_stored(value: Any) -> Any:
    """The value as it would come back from a snapshot."""
    return decode(encode({"": value}))[""]


def plain(value: Any) -> Any:
    """A decoded value as ordinary JSON data."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= MAX_INT_BITS else str(Decimal(value))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, Mapping):
        return {_plain_key(key): plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=_member_order)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        seconds = f"{Decimal(abs(value) // timedelta(microseconds=1)).scaleb(-6).normalize():f}"
        return f"{'-' if value < timedelta(0) else ''}PT{seconds}S"
    return _base64(value) if isinstance(value, bytes) else stable_text(value)


def _plain_key(key: Any) -> str:
    shown = plain(key)
    return shown if isinstance(shown, str) else _dump(shown)


def _member_order(member: Any) -> tuple[int, Any]:
    if isinstance(member, int | float):
        return 0, member
    return (1, member) if isinstance(member, str) else (2, _dump(member))


def input_hash(data: Mapping[Any, Any]) -> int | None:
    """None where the content can't be known: such input is never the same as another."""
    if not data:
        return 0
    try:
        text = _dump(_InputTagger().tag(dict(data), 0))
    except Exception:
        return None
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], signed=True) >> 1 or 1
