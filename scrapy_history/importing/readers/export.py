"""One exported file: its format, its hash and its records."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from scrapy_history.errors import UsageError
from scrapy_history.importing.readers.columns import TypedColumns
from scrapy_history.importing.readers.csv_records import read_csv
from scrapy_history.importing.readers.json_records import read_json, read_json_lines
from scrapy_history.importing.readers.json_wrappers import find_list, read_wrapped
from scrapy_history.importing.readers.names import FieldNames
from scrapy_history.importing.readers.options import NO_WRAPPER, ExportOptions
from scrapy_history.importing.readers.source import Record, Records, Source
from scrapy_history.importing.readers.xlsx_records import is_workbook, read_xlsx
from scrapy_history.importing.readers.xml_records import read_xml
from scrapy_history.rules.values.origins import TABLES

_SUFFIXES = {
    **dict.fromkeys([".jsonl", ".jl", ".jsonlines", ".ndjson"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    ".json": "json",
    ".xml": "xml",
}
_JSON_START = re.compile(r"\[[\s\ufeff]*(?:[\[\]{]|\Z)|\{[ \t]*[\r\n]")
_HEAD_SIZE = 256


def open_export(path: str | os.PathLike[str], options: ExportOptions | None = None) -> "Export":
    return Export(Path(path), options or ExportOptions())


class Export:
    """Holds no open file. Damage shows only when reading reaches it: keep nothing until the records end."""

    def __init__(self, path: Path, options: ExportOptions) -> None:
        self.path = path
        self._options = options
        self._suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self._source = Source(path, options.encoding)
        self._names = self._field_names()
        if options.format == "xlsx" or is_workbook(self._source):
            self._syntax = "xlsx"
        else:
            head = _head(Source(path, options.encoding))
            self._syntax = options.format or _format(head, self._suffix)
        if options.records is not None and self._syntax in ("csv", "xml"):
            raise UsageError(f"--records is for JSON and workbooks, and {path} is {self._syntax.upper()}.")
        if (options.header_lines or options.item_lines) and self._syntax not in TABLES:
            raise UsageError(
                f"--header-line and --item-line are for CSV and workbooks, and {path} is neither."
            )
        self.size = path.stat().st_size

    @property
    def format(self) -> str:
        """A wrapper on one line looks like JSON Lines until it has been read."""
        return "json" if self._syntax == "jsonl" and self._list is not None else self._syntax

    @cached_property
    def _list(self) -> str | None:
        """The path of the records, in JSON that has them in a wrapper."""
        if self._options.records is not None or self._options.format == "jsonl":
            return None if self._options.records == NO_WRAPPER else self._options.records
        source = Source(self.path, self._options.encoding)
        path = find_list(source, self._field_names(), _SUFFIXES.get(self._suffix) == "jsonl")
        self._source.adopt_remarks(source)
        return path

    @property
    def remarks(self) -> list[str]:
        """What was decided in doubt, in reading the records so far."""
        return self._source.remarks

    @property
    def encoding(self) -> str | None:
        """Once the records are read: the one that was given, or that was guessed and isn't Unicode."""
        return self._source.encoding

    @property
    def bytes_read(self) -> int:
        """Out of `size`: both count bytes on disk, gzipped or not."""
        return self._source.bytes_read

    @property
    def fields(self) -> tuple[str, ...]:
        """The field names of the records read so far."""
        return tuple(self._names.seen)

    @cached_property
    def sha256(self) -> str:
        with self._source.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def records(self) -> Records:
        """Each record, with the line that it starts on."""
        records = self._read(self._source, self._names)
        columns = self._columns()
        return columns.respell(records) if columns.respells else records

    def timed_records(self) -> Iterator[tuple[int, int, Record]]:
        """Line, time and record. The time comes out of the record's `time_field`."""
        if self._options.time_field is None:
            raise UsageError("No column is named as the time. Name one with --time-field.")
        columns = self._columns()
        for line, record in columns.respell(self._read(self._source, self._names)):
            yield line, columns.pop_time(line, record, self._options.time_field), record

    def _field_names(self) -> FieldNames:
        options = self._options
        return FieldNames([*options.kinds, *filter(None, [options.time_field]), *options.fields])

    def _columns(self) -> TypedColumns:
        def read_again() -> Records:
            return self._read(Source(self.path, self._options.encoding), self._field_names())

        return TypedColumns(self._source, self._options, self.format, read_again)

    def _read(self, source: Source, names: FieldNames) -> Records:
        if self.format == "csv":
            records = read_csv(source, names, self._options, self._suffix)
        elif self.format == "xlsx":
            records = read_xlsx(source, names, self._options)
        elif self.format == "json" and self._list is not None:
            records = read_wrapped(source, self._list)
        else:
            records = {"jsonl": read_json_lines, "json": read_json, "xml": read_xml}[self.format](source)
        return names.rename(source, records)


def _head(source: Source) -> str:
    head = ""
    for chunk in source.chunks():
        head = (head + chunk).lstrip()
        if len(head) >= _HEAD_SIZE:
            break
    return head[:_HEAD_SIZE]


def _format(head: str, suffix: str) -> str:
    """The content outranks the name: JSON Lines is often saved as .json."""
    named = _SUFFIXES.get(suffix)
    if _JSON_START.match(head):
        return "json"
    if re.match(r'\{\s*["}]', head):
        return "jsonl"
    if head.startswith(("<?xml", "<!", "<items", "<html")) or (head.startswith("<") and named != "csv"):
        return "xml"
    return named or "csv"
