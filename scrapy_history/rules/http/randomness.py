"""Whether a person or a machine made a value up. Much is plainly neither."""

import re

# Fewer characters make a product's code as well as a token.
SHORTEST_TOKEN = 12
_MOST_DIGITS = 14  # of a barcode or a timestamp
_MOST_CAPITALS = 8

_PIECE = re.compile("[A-Za-z0-9]+")
# blue, blueWidget2, SKU100, 500ml
_WORD = re.compile(r"(?:(?:[A-Z][a-z]{2,11}|^[a-z]{2,12})+|[A-Z]?[a-z]?|[A-Z]+)\d{0,8}|\d{1,8}[a-z]{1,2}|\d+")
_NO_LONG_WORD = re.compile(r"\d|[a-z][A-Z]|\w{25}")


def _odd_pieces(value: str) -> list[str]:
    return [piece for piece in _PIECE.findall(value) if not _WORD.fullmatch(piece)]


def _is_long_number(value: str) -> bool:
    return sum(map(str.isdigit, value)) > _MOST_DIGITS


def is_readable(value: str) -> bool:
    """Plainly words and numbers."""
    capitals = len(re.findall("[A-Z]", value))
    return not (capitals > _MOST_CAPITALS or _is_long_number(value) or _odd_pieces(value))


def is_random(value: str) -> bool:
    """Plainly a machine's."""
    odd = "".join(filter(_NO_LONG_WORD.search, _odd_pieces(value)))
    return len(odd) >= SHORTEST_TOKEN or _is_long_number(value)
