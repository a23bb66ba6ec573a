"""A file as a stream of text: unzipped, decoded, and with errors that name their line."""

import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from scrapy_history.errors import InputError, UsageError
from scrapy_history.importing.readers.encodings import Decoder, suggest_encoding
from scrapy_history.importing.readers.wide_json import wide_encoding, widened
from scrapy_history.rules.values.codec import MAX_DEPTH, MAX_RECORD_SIZE

Record = dict[str, Any]
Records = Iterator[tuple[int, Record]]

CHUNK_SIZE = 128 * 1024
_HEAD_SIZE = 256
_MOST_REMARKS = 10
_REST_OF_LINE = 4096
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, or a workbook that is damaged or no .xlsx",
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password",
    b"PAR1\x15": "a Parquet file",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x80\x04\x95": "a pickle",
    b"SQLite format 3\0": "a database",
}


def is_too_large(text: str) -> bool:
    return len(text) > MAX_RECORD_SIZE // 4 and byte_size(text) > MAX_RECORD_SIZE


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def count_lines(text: str) -> int:
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def shown(value: object) -> str:
    text = ascii(value) if not isinstance(value, str) else repr(value[:80])
    return text if len(text) <= 60 else text[:57] + "..."


class Source:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.bytes_read = 0
        self._encoding = encoding
        self._decoder: Decoder | None = None
        self._remarks: list[str] = []

    @property
    def remarks(self) -> list[str]:
        """What was decided in doubt, in the reading so far."""
        encoding = self._decoder and self._decoder.remark()
        return [f"{self.path}: {encoding}", *self._remarks] if encoding else self._remarks

    @property
    def encoding(self) -> str | None:
        """The one that was given, or that was guessed and isn't Unicode."""
        return self._encoding or (self._decoder.guessed if self._decoder else None)

    def adopt_remarks(self, other: "Source") -> None:
        self._remarks += other._remarks

    def remark(self, line: int | None, text: str) -> None:
        if len(self._remarks) < _MOST_REMARKS:
            self._remarks.append(f"{self.path}, line {line}: {text}" if line else f"{self.path}: {text}")

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def too_large(self, line: int) -> InputError:
        return self.error(
            line,
            f"the record is over the limit of {MAX_RECORD_SIZE >> 20} MiB. "
            "Remove it, or look there for a quote or bracket that is never closed.",
        )

    def too_deep(self, line: int) -> InputError:
        return self.error(line, f"the record is nested over the limit of {MAX_DEPTH} levels. Remove it.")

    def open(self) -> io.BufferedReader:
        # A pipe won't do: a file is read once for its hash and again for its records.
        if not self.path.is_file():
            problem = "is not a regular file" if self.path.exists() else "doesn't exist"
            raise UsageError(f"{self.path} {problem}. Give the path of an exported file.")
        try:
            return self.path.open("rb")
        except OSError as error:
            raise UsageError(f"{self.path} can't be read: {error.strerror}.") from None

    def chunks(self) -> Iterator[str]:
        """Non-empty pieces of the text, none of which ends between a CR and its LF."""
        line = 1
        newlines = io.IncrementalNewlineDecoder(None, translate=False)
        try:
            for index, text in enumerate(filter(None, self._decoded())):
                if text := newlines.decode(text if index else text.lstrip("\ufeff")):
                    line += count_lines(text)
                    yield text
        except UnicodeDecodeError as error:
            raise self._undecodable(line, error) from None
        except EOFError:
            raise self.error(line, "the gzip data end early: the file is cut short. Copy it again.") from None
        except (OSError, zlib.error, UnicodeError) as error:
            raise self.error(line, f"the file is damaged ({error}). Copy it again.") from None
        if text := newlines.decode("", final=True):
            yield text

    def batches(self) -> Iterator[list[str]]:
        """Whole lines with their ends. Unlike `str.splitlines`, only CR and LF end one."""
        line, pending, size = 1, list[str](), 0
        for chunk in self.chunks():
            lines = io.StringIO(chunk, newline="").readlines()
            size += byte_size(lines[0])
            if size > MAX_RECORD_SIZE:
                raise self.too_large(line)
            rest = "" if chunk.endswith(("\n", "\r")) else lines.pop()
            if lines:
                lines[0] = "".join([*pending, lines[0]])
                pending, size = [], byte_size(rest)
                line += len(lines)
                yield lines
            pending.append(rest)
        if last := "".join(pending):
            yield [last]

    def _decoded(self) -> Iterator[str]:
        pieces = self._pieces()
        first = next(pieces, b"")
        self._refuse_other_files(first)
        wide = wide_encoding(first)
        self._decoder = decoder = Decoder(first[:_HEAD_SIZE], wide or self._encoding)
        pieces = chain([first], pieces)
        yield from map(decoder.decode, widened(pieces, wide) if wide else pieces)
        yield decoder.decode(b"", final=True)

    def _pieces(self) -> Iterator[bytes]:
        with self.open() as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            data = stream.read(_HEAD_SIZE) + stream.read1(CHUNK_SIZE)
            while data:
                # The encoding may be told from this piece, and half a character or line would mislead.
                if not data.isascii():
                    data += stream.readline(_REST_OF_LINE)
                self.bytes_read = file.tell()
                yield data
                data = stream.read1(CHUNK_SIZE)
            self.bytes_read = file.tell()

    def _refuse_other_files(self, head: bytes) -> None:
        for magic, what in _OTHER_FILES.items():
            if head.startswith(magic):
                raise InputError(f"{self.path} is {what}. Save it as JSON Lines, JSON, CSV, XML or .xlsx.")

    def _undecodable(self, line: int, error: UnicodeDecodeError) -> InputError:
        wide = error.encoding.startswith(("utf-16", "utf-32"))
        before = error.object[: error.start].decode(error.encoding if wide else "latin-1", "replace")
        return self.error(
            line + count_lines(before),
            f"the bytes {error.object[error.start : error.end].hex(' ')} don't fit the file's encoding. "
            "It is damaged, mixes encodings, or has another: name that with --encoding, "
            f"like {suggest_encoding(error.object, error.encoding)}.",
        )
