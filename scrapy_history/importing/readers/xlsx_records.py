"""A sheet of an Excel workbook. Numbers, flags and dates keep the types of their cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from scrapy_history.errors import HistoryError, InputError, UsageError
from scrapy_history.importing.readers.csv_layout import count_known, rows_above_header
from scrapy_history.importing.readers.header_rows import Row, table_records
from scrapy_history.importing.readers.names import FieldNames
from scrapy_history.importing.readers.options import ExportOptions
from scrapy_history.importing.readers.source import Records, Source

_SAMPLE_ROWS = 200
_PADDED = re.compile("00+")


def is_workbook(source: Source) -> bool:
    with source.open() as file:
        if not file.peek(4).startswith(b"PK\x03\x04"):
            return False
        try:
            return "xl/workbook.xml" in zipfile.ZipFile(file).namelist()
        except zipfile.BadZipFile:
            return False


def read_xlsx(source: Source, names: FieldNames, options: ExportOptions) -> Records:
    try:
        with ExitStack() as stack:
            book = _Book(source, stack)
            rows = book.rows(_choose_sheet(source, book, names, options.records))
            sample = list(islice(rows, _SAMPLE_ROWS))
            above = rows_above_header([cells for _, cells, _ in sample], names)
            yield from table_records(source, names, _filled(chain(sample[above:], rows)), options)
    except HistoryError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise InputError(
            f"{source.path} can't be read as an .xlsx workbook ({error}). Save it again."
        ) from None


def _filled(rows: Iterator[Row]) -> Iterator[Row]:
    """A sheet leaves out the empty cells at a row's end."""
    width = 0
    for line, cells, values in rows:
        if any(map(str.strip, cells)):
            width = max(width, len(cells))
            padding = [""] * (width - len(cells))
            yield line, cells + padding, [*values, *padding]


def _choose_sheet(source: Source, book: "_Book", names: FieldNames, wanted: str | None) -> str:
    if wanted is not None:
        if wanted not in book.sheets:
            sheets = ", ".join(map(repr, book.sheets))
            raise InputError(f"{source.path} has no sheet {wanted!r}. Give --records one of {sheets}.")
        return wanted
    visible = [name for name, is_visible in book.sheets.items() if is_visible] or list(book.sheets)
    samples = {name: [cells for _, cells, _ in islice(book.rows(name), _SAMPLE_ROWS)] for name in visible}
    filled = [name for name, rows in samples.items() if any(map(any, rows))] or visible[:1]
    fitting = [name for name in filled if any(count_known(cells, names) for cells in samples[name])] or filled
    if len(fitting) > 1:
        raise InputError(
            f"{source.path} has several sheets: {', '.join(map(repr, fitting))}. Name one with --records."
        )
    if others := [name for name in filled if name != fitting[0]]:
        source.remark(
            None, f"only the sheet {fitting[0]!r} was read, and not {', '.join(map(repr, others))}."
        )
    return fitting[0]


class _Book:
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._source, self._stack = source, stack
        self._books: dict[bool, Any] = {}
        self.sheets: dict[str, bool] = {
            sheet.title: sheet.sheet_state == "visible" for sheet in self._open(False).worksheets
        }

    def _open(self, results: bool) -> Any:
        """openpyxl gives either the formulas or their results."""
        try:
            from openpyxl import load_workbook
        except ImportError:
            raise UsageError(
                f"{self._source.path} is a workbook, and reading one needs openpyxl. "
                "Run `pip install 'scrapy-item-history[xlsx]'`, or save the sheet as CSV."
            ) from None
        if results not in self._books:
            file = self._stack.enter_context(self._source.open())
            # Its warnings are about the styles and charts that it would lose in saving.
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(file, read_only=True, data_only=results, keep_links=False)
            self._books[results] = self._stack.enter_context(closing(book))
        return self._books[results]

    def _cells(self, name: str, results: bool) -> Iterator[tuple[int, Any]]:
        sheet = self._open(results)[name]
        sheet.reset_dimensions()  # Some programs state too small a size, which would cut the table.
        yield from enumerate(sheet.iter_rows(), 1)

    def rows(self, name: str) -> Iterator[Row]:
        results = self._cells(name, True)
        for line, cells in self._cells(name, False):
            if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                cells = next(found for number, found in results if number == line)
                for cell in (cells[index] for index in formulas):
                    if cell.value is None and cell.data_type == "n":
                        raise self._source.error(
                            line,
                            f"the cell {cell.coordinate} has a formula but no result. Open the workbook in a "
                            "spreadsheet and save it, or make the cell text.",
                        )
            values = list(map(_value, cells))
            yield line, list(map(str, values)), values


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if type(value) is int and _PADDED.fullmatch(cell.number_format or ""):
        return f"{value:0{len(cell.number_format)}}"  # a code, shown with its leading zeros
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date()
    return value
