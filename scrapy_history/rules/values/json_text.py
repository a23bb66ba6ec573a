"""`json` for many small values. On a record of a few fields, its own wrappers take as long as the work."""

import json
from collections.abc import Callable
from typing import Any


def compact_encoder(*, ensure_ascii: bool = True, allow_nan: bool = True) -> Callable[[Any], str]:
    """`JSONEncoder.encode` builds a new C encoder for each value. This keeps one, where Python has it."""
    usual = json.JSONEncoder(
        ensure_ascii=ensure_ascii, allow_nan=allow_nan, check_circular=False, separators=(",", ":")
    )
    quote = json.encoder.encode_basestring_ascii if ensure_ascii else json.encoder.encode_basestring
    try:
        make = json.encoder.c_make_encoder  # type: ignore[attr-defined]
        chunks = make(None, usual.default, quote, None, ":", ",", False, False, allow_nan)
    except (AttributeError, TypeError):
        return usual.encode
    return lambda value: "".join(chunks(value, 0))


def decoder(**options: Any) -> Callable[[str], Any]:
    """`JSONDecoder.decode`, without its two searches for blanks around the value."""
    usual = json.JSONDecoder(**options)

    def decode(text: str) -> Any:
        try:
            value, end = usual.raw_decode(text)
        except json.JSONDecodeError:
            return usual.decode(text)
        return value if end == len(text) else usual.decode(text)

    return decode
