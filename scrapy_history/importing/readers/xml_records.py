"""Scrapy's XML: an element for each item, one in that for each field, and <value> for list members."""

import re
from typing import Any, NoReturn
from xml.parsers import expat

from scrapy_history.importing.readers.source import Record, Records, Source, count_lines, shown
from scrapy_history.rules.values.codec import MAX_DEPTH, MAX_RECORD_SIZE

# Scrapy writes control characters as they are, though XML forbids them. They pass the parser in disguise.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufdd0\ufffe\uffff]")
_DISGUISED = re.compile("\ufdd0([0-9a-f]{4})")
_LEADING_BLANKS = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")


class _RootClosed(Exception):
    pass


def read_xml(source: Source) -> Records:
    """Reads one document after another: `-o` appends to a file that exists."""
    document: _Document | None = None
    line = 1
    for chunk in source.chunks():
        data = _FORBIDDEN.sub(lambda match: f"\ufdd0{ord(match[0]):04x}", chunk).encode()
        while data:
            if document is None:
                start = blanks.end() if (blanks := _LEADING_BLANKS.match(data)) else 0
                line += count_lines(data[:start].decode())
                if not (data := data[start:]):
                    break
                document = _Document(source, line)
            rest = document.feed(data)
            yield from document.take()
            if rest is not None:
                line = document.line
                document = None
            data = rest or b""
    if document is not None:
        document.feed(b"")
        yield from document.take()


class _Document:
    def __init__(self, source: Source, first_line: int) -> None:
        self._source = source
        self._first_line = self._record_line = first_line
        self._open: list[tuple[list[tuple[str, Any]], list[str]]] = []
        self._records: list[tuple[int, Record]] = []
        self._fed = self._last_record_end = 0
        self._parser = parser = expat.ParserCreate("utf-8")
        if hasattr(parser, "SetReparseDeferralEnabled"):
            # The root's end has to be noticed in the chunk that holds it.
            parser.SetReparseDeferralEnabled(False)
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.StartDoctypeDeclHandler = self._doctype

    @property
    def line(self) -> int:
        return self._first_line + self._parser.CurrentLineNumber - 1

    def take(self) -> list[tuple[int, Record]]:
        records, self._records = self._records, []
        return records

    def feed(self, data: bytes) -> bytes | None:
        """Returns what follows the document, once it has ended. No data means the file's end."""
        try:
            self._parser.Parse(data, not data)
        except _RootClosed as closed:
            # Expat points at a closing tag, which may have begun in the last chunk, but past <items/>.
            start = closed.args[0] - self._fed
            rest = data[max(start, 0) :]
            return rest.partition(b">")[2] if start < 0 or rest.startswith(b"</") else rest
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code) if data else "the file ends before its closing tag"
            raise self._source.error(
                self._first_line + error.lineno - 1, f"the XML is damaged ({cause}). Mend the file."
            ) from None
        self._fed += len(data)
        self._check_size(self._fed)
        return None

    def _check_size(self, position: int) -> None:
        if position - self._last_record_end > MAX_RECORD_SIZE:
            raise self._source.too_large(self._record_line if len(self._open) > 1 else self.line)

    def _refuse(self, what: str) -> NoReturn:
        raise self._source.error(self.line, f"{what}, which Scrapy's XML exports never have. Remove it.")

    def _doctype(self, *_: object) -> None:
        self._refuse("there is a DOCTYPE")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        depth = len(self._open)
        if depth == 1:
            self._record_line = self.line
        elif depth > MAX_DEPTH + 1:
            raise self._source.too_deep(self._record_line)
        if attributes and depth:
            self._refuse(f"<{name}> has the attribute {shown(next(iter(attributes)))}")
        self._open.append(([], []))

    def _text(self, text: str) -> None:
        if len(self._open) > 1:
            self._open[-1][1].append(text)
        elif text.strip():
            self._refuse(f"the text {shown(text.strip())} is outside any item")

    def _end(self, name: str) -> None:
        children, pieces = self._open[-1]
        depth = len(self._open)
        if depth == 1:
            raise _RootClosed(self._parser.CurrentByteIndex)
        text = "".join(pieces)
        if (children or depth == 2) and text.strip():
            self._refuse(f"<{name}> holds the text {shown(text.strip())} outside any field")
        if depth == 2:
            self._check_size(self._parser.CurrentByteIndex)
            self._last_record_end = self._parser.CurrentByteIndex
            self._records.append((self._record_line, _mapping(children)))
        else:
            self._open[-2][0].append((name, _value(children, text)))
        self._open.pop()


def _value(children: list[tuple[str, Any]], text: str) -> Any:
    if not children:
        return _DISGUISED.sub(lambda match: chr(int(match[1], 16)), text) if "\ufdd0" in text else text
    if all(name == "value" for name, _ in children):
        return [value for _, value in children]
    return _mapping(children)


def _mapping(children: list[tuple[str, Any]]) -> Record:
    mapping = dict(children)
    if len(mapping) == len(children):
        return mapping
    groups: dict[str, list[Any]] = {}
    for name, value in children:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}
