"""A file's bytes as text. chardet names the encoding, and the machine's locale has no say."""

import codecs
import re

_WESTERN = "cp1252"
# How UTF-16, UTF-32 and marked UTF-8 begin.
_SELF_EVIDENT = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\xfe\xff|.{0,3}\0", re.DOTALL)
_XML_DECLARATION = re.compile(rb"\s*<\?xml\s[^>]*>")
_BETWEEN_VALUES = re.compile(rb'[\0-\x1a\x1c-\x1f",;<]')
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]")
_AROUND = 100
_NO_CHANCE = 8


def _detect(sample: bytes) -> tuple[str, str]:
    """The encoding to use, and chardet's own answer.

    On a few words that answer is little better than chance, so in doubt the commonest encoding is used.
    """
    import chardet

    found = chardet.detect(sample, prefer_superset=True, compat_names=False)
    name = codecs.lookup(found["encoding"] or _WESTERN).name
    return name if found["confidence"] > chardet.MINIMUM_THRESHOLD else _WESTERN, name


class Decoder:
    """ASCII reads alike in every encoding in question, so the choice waits for the first bytes beyond it."""

    def __init__(self, head: bytes, given: str | None) -> None:
        self.guessed: str | None = None  # only if it isn't Unicode
        self._runner_up = self._example = ""
        self._declaration = match[0] if (match := _XML_DECLARATION.match(head)) else b""
        # A mark outranks the option, which is given once for many files. A short head is too little to go by.
        evident = _detect(head[: len(head) // 4 * 4 or None] * 4)[0] if _SELF_EVIDENT.match(head) else ""
        name = evident if evident.startswith("utf") else given
        self._decoder = codecs.getincrementaldecoder(name)() if name else None

    def decode(self, data: bytes, final: bool = False) -> str:
        if self._decoder is None and not _is_plain(data):
            self._choose(data)
        if self._decoder is None:
            return data.decode("ascii")
        text = self._decoder.decode(data, final)
        if self.guessed and not text.isascii():
            if not self._declaration or self.guessed == _WESTERN:
                # In an encoding of pairs of bytes, a few may be UTF-8 by chance.
                _refuse_utf8_lines(data, self.guessed, 1 if len(text) == len(data) else _NO_CHANCE)
            self._example = self._example or _first_line_beyond_ascii(text)
        return text

    def remark(self) -> str | None:
        """No detector is sure of an encoding that isn't Unicode, so the user gets to see the result."""
        if not self._example:
            return None
        other = self._runner_up if self._runner_up != self.guessed else "cp1250"
        return (
            f"it isn't Unicode, and was read as {self.guessed}. One line reads: {self._example} "
            f"-- if that is wrong, import the file again with the right --encoding, like {other}."
        )

    def _choose(self, data: bytes) -> None:
        # Only the values in question: markup that was scraped may name the encoding of its own page.
        values = (value for value in _BETWEEN_VALUES.split(data) if not _is_plain(value))
        sample = b"\n".join([self._declaration, *values])
        name, self._runner_up = _detect(sample if self._declaration else sample.replace(b"\x1b", b""))
        if name != _WESTERN or not data.isascii():
            self._decoder = codecs.getincrementaldecoder(name)()
            self.guessed = None if name.startswith("utf") else name


def _is_plain(data: bytes) -> bool:
    """ISO 2022 has only ASCII's bytes, but begins with an escape."""
    return data.isascii() and b"\x1b" not in data


def _refuse_utf8_lines(data: bytes, encoding: str, least: int) -> None:
    """One stray byte, or a line appended by another program, must not garble all the rest."""
    start = 0
    for line in data.splitlines(keepends=True):
        text = line.decode(errors="ignore")
        if len(line) - len(text) >= least and text.encode() == line:
            start += next(index for index, byte in enumerate(line) if byte > 127)
            raise UnicodeDecodeError(encoding, data, start, start + 2, "this line is UTF-8")
        start += len(line)


def _first_line_beyond_ascii(text: str) -> str:
    at = match.start() if (match := _BEYOND_ASCII.search(text)) else 0
    before, after = text[max(at - _AROUND, 0) : at], text[at : at + _AROUND]
    return (re.split("[\r\n]", before)[-1] + re.split("[\r\n]", after)[0]).strip()
