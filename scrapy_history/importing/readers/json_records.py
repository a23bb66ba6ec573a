"""JSON Lines, and JSON arrays of objects, one record at a time."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from scrapy_history.errors import InputError
from scrapy_history.importing.readers.source import Record, Records, Source, count_lines, is_too_large, shown
from scrapy_history.rules.values.codec import MAX_DEPTH, MAX_RECORD_SIZE

# Scrapy puts a byte-order mark before each record when the feed's encoding has one.
_BLANK = " \t\r\n\ufeff\xa0"
_NOT_BLANK = re.compile(f"[^{_BLANK}]")
# A record that a chunk's end cuts in two fails within the longest token: two \u escapes.
_LONGEST_TOKEN = 16


def _fraction(text: str) -> float | Decimal:
    """A float, as the spider had, unless that would lose digits."""
    number = float(text)
    if (len(text) <= 16 and 1e-300 < abs(number) < 1e300) or repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def _whole(text: str) -> int | Decimal:
    """Python refuses to read very long integers, since that takes quadratic time."""
    return int(text) if len(text) <= 640 else Decimal(text)


_DECODER = json.JSONDecoder(parse_float=_fraction)
_LONG_DECODER = json.JSONDecoder(parse_float=_fraction, parse_int=_whole)
_scan: Callable[[str, int], tuple[Any, int]] = _DECODER.scan_once  # type: ignore[attr-defined]


def read_json_lines(source: Source) -> Records:
    line = 0
    for batch in source.batches():
        for text in batch:
            line += 1
            try:
                record, end = _scan(text, 0)
            except (StopIteration, ValueError, ArithmeticError, RecursionError):
                record = None
            if type(record) is dict and (text[end:] == "\n" or not text[end:].strip(_BLANK)):
                if end > 2 * MAX_DEPTH:
                    _check_depth(source, line, text, record)
                yield line, record
            elif text := text.strip(_BLANK):
                yield line, _odd_line(source, line, text)


def _odd_line(source: Source, line: int, text: str) -> Record:
    _expect_object(source, line, text, 0)
    try:
        record, end = _decode(source, line, text, 0)
    except json.JSONDecodeError as error:
        raise _damaged(source, line, error) from None
    if end < len(text):
        raise source.error(line, f"{shown(text[end:])} follows the record. Put one JSON object on a line.")
    return dict(record)


def _expect_object(source: Source, line: int, text: str, start: int) -> None:
    if text[start] != "{":
        found = shown(text[start : start + 80].partition("\n")[0])
        raise source.error(line, f"{found} is not a JSON object. Mend or remove it.")


def _decode(source: Source, line: int, text: str, start: int) -> tuple[Any, int]:
    try:
        try:
            record, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError:
            raise
        except ValueError:
            record, end = _LONG_DECODER.raw_decode(text, start)
    except RecursionError:
        raise source.too_deep(line) from None
    except ArithmeticError:
        raise source.error(line, "a number's exponent is out of range. Mend or remove it.") from None
    if end - start > 2 * MAX_DEPTH:
        if is_too_large(written := text[start:end]):
            raise source.too_large(line)
        if isinstance(record, dict | list):
            _check_depth(source, line, written, record)
    return record, end


def _check_depth(source: Source, line: int, text: str, record: Any) -> None:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise source.too_deep(line)


def _damaged(source: Source, line: int, error: json.JSONDecodeError) -> InputError:
    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
    return source.error(line, f"the JSON is damaged or cut short ({cause}). Mend or remove the record.")


def read_json(source: Source) -> Records:
    """Arrays of objects, or bare objects, one after another: `-o` appends to a file that exists."""
    cursor = Cursor(source)
    while mark := cursor.peek():
        if mark == "[":
            yield from (cursor.record() for _ in cursor.elements())
        else:
            yield cursor.record()


class Cursor:
    """A place in the text, of which little more than the record at hand is kept."""

    def __init__(self, source: Source) -> None:
        self.line = 1
        self._source = source
        self._chunks = source.chunks()
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """Moves to the next character that isn't blank and returns it, or "" at the end."""
        while not (match := _NOT_BLANK.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._read_more():
                return ""
        if match.start() != self._at:
            self._move(match.start())
        return match[0]

    def elements(self, closing: str = "]") -> Iterator[None]:
        """From an opening bracket to past its closing one. At each stop, the caller reads an element."""
        self._at += 1
        mark = self.peek()
        while mark and mark != closing:
            yield
            mark = self.peek()
            if mark == ",":
                self._at += 1
                mark = self.peek()
            elif mark and mark != closing:
                raise self._misplaced(mark, f"',' or {closing!r}")
        if not mark:
            raise self._source.error(
                self.line,
                f"the file ends before the closing {closing!r}: it is cut short, as when a crawl is killed. "
                f"Add the {closing!r} if it holds every item.",
            )
        self._at += 1

    def members(self) -> Iterator[str]:
        """The names in an object. At each, the caller reads its value."""
        for _ in self.elements("}"):
            if (mark := self.peek()) != '"':
                raise self._misplaced(mark, "a name")
            name = self.value()
            if (mark := self.peek()) != ":":
                raise self._misplaced(mark, "':'")
            self._at += 1
            yield name

    def _misplaced(self, mark: str, wanted: str) -> InputError:
        found = repr(mark) if mark else "the file's end"
        return self._source.error(self.line, f"the JSON is damaged: {found} stands where {wanted} belongs.")

    def record(self) -> tuple[int, Record]:
        _expect_object(self._source, self.line, self._text, self._at)
        return self.line, self.value()

    def value(self) -> Any:
        line = self.line
        while True:
            try:
                value, end = _decode(self._source, line, self._text, self._at)
            except json.JSONDecodeError as error:
                fault = line + count_lines(self._text[self._at : error.pos])
                cut = error.pos >= len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and is_too_large(self._text[self._at :]):
                    raise self._source.too_large(line) from None
                if not (cut and self._read_more()):
                    raise _damaged(self._source, fault, error) from None
            else:
                # A number may go on in the next chunk.
                if type(value) is dict or end < len(self._text) - 2 or not self._read_more():
                    self._move(end)
                    return value

    def _move(self, to: int) -> None:
        self.line += count_lines(self._text[self._at : to])
        self._at = to

    def _read_more(self) -> bool:
        """Doubles what is held, so that a large record is parsed only a few times."""
        parts = [self._text[self._at :]]
        wanted = min(len(parts[0]), MAX_RECORD_SIZE - len(parts[0]))
        for chunk in self._chunks:
            parts.append(chunk)
            wanted -= len(chunk)
            if wanted < 0:
                break
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1
