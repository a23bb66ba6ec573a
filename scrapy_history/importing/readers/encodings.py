"""A file's bytes as text. chardet names the encoding, and the machine's locale has no say."""

import codecs
import re
from typing import Any

from scrapy_history.importing.readers.options import is_encoding

# Given more to choose from, chardet misreads a third of small Western files, and may read a series of daily
# files in different ways, which would open versions.
_CHOICES = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252".split()  # noqa: SIM905
# A declaration of Unicode counts for nothing: editors leave it when they save in another encoding.
_XML_DECLARATION = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]")
_AROUND = 100


def _detect(data: bytes, **choices: Any) -> str:
    import chardet

    return codecs.lookup(chardet.detect(data, prefer_superset=True, **choices)["encoding"] or "cp1252").name


def suggest_encoding(data: bytes, tried: str) -> str:
    """For a message. Where chardet has no other idea, it is the one most often taken for Windows-1252."""
    from chardet import EncodingEra

    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    name = _detect(lines, encoding_era=EncodingEra.MODERN_WEB)
    return "cp1250" if name in (tried, "cp1252") else name


class Decoder:
    """ASCII reads alike in every encoding in question, so the choice waits for the first bytes beyond it."""

    def __init__(self, head: bytes, given: str | None) -> None:
        self.guessed: str | None = None  # only if it isn't Unicode
        self._example = self._suggestion = ""
        declared = match[1].decode() if (match := _XML_DECLARATION.match(head)) else ""
        self._given = given or (declared if is_encoding(declared) else None)
        self._decoder: codecs.IncrementalDecoder | None = None
        # UTF-16 can consist of ASCII's bytes, and its zeros show best in the field names.
        if b"\0" in head[:4]:
            self._choose(head)

    def decode(self, data: bytes, final: bool = False) -> str:
        if self._decoder is None and not self._is_plain(data):
            self._choose(data)
        if self._decoder is None:
            return data.decode("ascii")
        text = self._decoder.decode(data, final)
        if self.guessed and not text.isascii():
            _refuse_utf8_lines(data, self.guessed)
            if not self._example:
                self._example, self._suggestion = (
                    _first_line_beyond_ascii(text),
                    suggest_encoding(data, self.guessed),
                )
        return text

    def _is_plain(self, data: bytes) -> bool:
        """ISO 2022 has only ASCII's bytes too."""
        return data.isascii() and (not self._given or data.decode(self._given, "replace") == data.decode())

    def _choose(self, data: bytes) -> None:
        name = _detect(data, include_encodings=_CHOICES)
        # Unicode outranks the option, which is given once for many files.
        if self._given and name in ("ascii", "cp1252"):
            name = self._given
        elif name == "ascii":
            return
        elif not name.startswith("utf"):
            self.guessed = name
        self._decoder = codecs.getincrementaldecoder(name)()

    def remark(self) -> str | None:
        """No detector is sure of an encoding that isn't Unicode, so the user gets to see the result."""
        if not self._example:
            return None
        return (
            f"it isn't Unicode, and was read as {self.guessed}. One line reads: {self._example} "
            f"-- if that is wrong, import the file again with the right --encoding, like {self._suggestion}."
        )


def _refuse_utf8_lines(data: bytes, encoding: str) -> None:
    """One stray byte, or a line appended by another program, must not garble all the rest."""
    start = 0
    for line in data.splitlines(keepends=True):
        if not line.isascii() and line.decode(errors="ignore").encode() == line:
            start += next(index for index, byte in enumerate(line) if byte > 127)
            raise UnicodeDecodeError(encoding, data, start, start + 2, "this line is UTF-8")
        start += len(line)


def _first_line_beyond_ascii(text: str) -> str:
    at = match.start() if (match := _BEYOND_ASCII.search(text)) else 0
    before, after = text[max(at - _AROUND, 0) : at], text[at : at + _AROUND]
    return (re.split("[\r\n]", before)[-1] + re.split("[\r\n]", after)[0]).strip()
