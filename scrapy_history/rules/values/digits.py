"""The digits of any script, as the readers of prices and dates need them."""

import re
import unicodedata

_OTHER_DIGITS = re.compile(r"[^\D0-9]")
# Most of these only set the direction of writing.
_INVISIBLE = re.compile("[\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")


def with_ascii_digits(text: str) -> str:
    """And without the invisible marks that come with them."""
    if text.isascii():
        return text
    return _OTHER_DIGITS.sub(lambda digit: str(unicodedata.digit(digit[0])), _INVISIBLE.sub("", text))
