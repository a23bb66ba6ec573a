"""Scrapy's JSON feed in UTF-16 or UTF-32, with a single byte for each bracket and comma between items."""

import re
from collections.abc import Iterable, Iterator

# A feed with no items, which `-o` may have appended others to, is all single bytes.
_EMPTY_FEEDS = rb"(?:\[\n{0,2}\])*"
_OPENING = re.compile(_EMPTY_FEEDS + rb"\[\n?")
_LONGEST_JOINT = 1024


def wide_encoding(head: bytes) -> str | None:
    """None for any other file."""
    if not (opening := _OPENING.match(head)):
        return None
    for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        starts = ["\ufeff{".encode(name)]
        # With neither a mark nor a line feed, the big-endian feed begins like a sound little-endian file.
        if opening[0] != b"[" or name.endswith("le"):
            starts.append("{".encode(name))
        if head.startswith(tuple(starts), opening.end()):
            return name
    return None


def widened(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """The feed with those bytes in its encoding too."""

    def any_of(*texts: str) -> bytes:
        return b"(?:" + b"|".join(re.escape(text.encode(encoding)) for text in texts) + b")"

    def widen(match: re.Match[bytes]) -> bytes:
        return match[0].decode("ascii").encode(encoding)

    item = any_of("", "\ufeff") + any_of('{"', "{\n", "{}")
    closing = rb"\n?\]" + _EMPTY_FEEDS
    after_item = b"(?<=" + any_of("}") + b")"
    joint = re.compile(after_item + rb"(?:,\n?|" + closing + rb"\[\n?)(?=" + item + b")")
    end = re.compile(after_item + closing + rb"\s*\Z")
    held = None
    for piece in pieces:
        if held is None:
            piece, held = _OPENING.sub(widen, piece, count=1), b""
        held = joint.sub(widen, held + piece)
        yield held[:-_LONGEST_JOINT]
        held = held[-_LONGEST_JOINT:]
    yield end.sub(widen, held or b"")
