"""Which encoding a file has, decided from its bytes and never from the machine's locale."""

import codecs
import re

from scrapy_history.formats.exports.options import is_encoding

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_XML_DECLARATION = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.-]+)""")
_UTF8_PIECE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
# Western text has a few accents among plain letters. Other scripts come out as strings of these.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}|(?:[\x81-\x83\x88-\x8f][\x40-\xfc]){2}")


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's zero bytes, give away."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    if re.match(rb"(?:[^\0]\0){2}", head):
        return "utf-16-le"
    if re.match(rb"(?:\0[^\0]){2}", head):
        return "utf-16-be"
    return None


def declared_encoding(head: bytes) -> str | None:
    """A declaration of UTF-8, -16 or -32 counts for nothing: editors leave it when they save in another."""
    match = _XML_DECLARATION.match(head)
    name = match[1].decode() if match else ""
    return name if is_encoding(name) and not codecs.lookup(name).name.startswith("utf") else None


class GuessingDecoder(codecs.BufferedIncrementalDecoder):
    """UTF-8 or Windows-1252, whichever the first bytes beyond ASCII are. A mixture is an error."""

    def __init__(self) -> None:
        super().__init__()
        self._is_utf8: bool | None = None

    def _buffer_decode(self, input: bytes, errors: str, final: bool) -> tuple[str, int]:  # type: ignore[override]
        if self._is_utf8 is not False:
            try:
                text, used = codecs.utf_8_decode(input, errors, final)
            except UnicodeDecodeError as error:
                if self._is_utf8 or (
                    error.reason == "unexpected end of data" and error.end - error.start > 1
                ):
                    raise
                if _has_utf8_line(input):
                    raise
                self._is_utf8 = False
            else:
                if len(text) != used:
                    self._is_utf8 = True
                return text, used
        if odd := _has_utf8_line(input) or _NOT_WESTERN.search(input):
            raise UnicodeDecodeError("windows-1252", input, odd.start(), odd.end(), "another encoding")
        return input.decode("windows-1252"), len(input)


def _has_utf8_line(data: bytes) -> re.Match[bytes] | None:
    """One valid pair proves nothing (ß“ is one), so its whole line has to be valid."""
    position = 0
    while piece := _UTF8_PIECE.search(data, position):
        start = max(data.rfind(b"\n", 0, piece.start()), 0)
        position = data.find(b"\n", piece.end())
        if position < 0:
            position = len(data)
        if not any(_UTF8_PIECE.sub(b"", run) for run in _HIGH_RUN.findall(data, start, position)):
            return piece
    return None
