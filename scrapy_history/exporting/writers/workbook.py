"""An Excel workbook. Each cell has its value's own type, and what no such cell holds exactly is text."""

import io
import logging
import pickle
import tempfile
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers.cells import Column, as_json, as_text
from scrapy_history.rules.values.cell_text import to_cell_text

logger = logging.getLogger(__name__)

# Excel's limits. It counts characters in UTF-16.
SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_CELL_LENGTH = 32_767
_DIGITS = 15
_LARGEST_EXPONENT = 307
# Before this, spreadsheets disagree by a day, and then have no dates at all.
_FIRST_DAY = date(1900, 3, 1)

_FORMATS = {int: "0", float: "General", bool: "General", date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
_NARROWEST, _WIDEST = 8, 50

# Text is a list of the parts that fit into a cell each.
_Content = list[str] | int | float | date | None


def write_workbook(
    file: io.BufferedIOBase, columns: Sequence[Column], rows: Iterable[Sequence[object]]
) -> None:
    try:
        from openpyxl import Workbook
    except ImportError:
        raise UsageError(
            "Writing .xlsx needs openpyxl. Run `pip install 'scrapy-item-history[xlsx]'`, or export to CSV."
        ) from None
    layout = _Layout(columns)
    # The headings come first, but only the last row settles how many there are.
    with tempfile.TemporaryFile() as spool:
        for row in rows:
            pickle.dump(layout.take(row), spool)
        spool.seek(0)
        headings = layout.headings()
        laid_out = (layout.cells(pickle.load(spool)) for _ in range(layout.rows))
        book = Workbook(write_only=True)
        for start in range(0, layout.rows or 1, SHEET_ROWS - 1):
            count = min(layout.rows - start, SHEET_ROWS - 1)
            sheet = _Sheet(book, headings, layout.widths, count)
            for cells in islice(laid_out, count):
                sheet.append(cells)
    book.save(file)
    if long := [column.name for column, parts in zip(columns, layout.parts, strict=True) if parts > 1]:
        logger.warning(
            "Some text of %s is too long for a cell. It goes on in the last columns, from %r.",
            ", ".join(map(repr, long)),
            headings[len(columns)],
        )
    if len(book.worksheets) > 1:
        logger.warning("The rows are too many for a sheet, so they fill %d sheets.", len(book.worksheets))


class _Layout:
    """How wide each column is, and how many cells its longest text takes."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self.rows = 0
        self.parts = [1] * len(columns)
        self.widths = [max(_NARROWEST, len(column.name) + 2) for column in columns]

    def take(self, row: Sequence[object]) -> list[_Content]:
        self.rows += 1
        contents = [_content(value, column) for value, column in zip(row, self._columns, strict=True)]
        for index, content in enumerate(contents):
            if isinstance(content, list):
                self.parts[index] = max(self.parts[index], len(content))
            # A date or a number that is wider than its column shows as ####.
            shown = content[0] if isinstance(content, list) else str(content)[:19]
            self.widths[index] = max(self.widths[index], len(shown))
        return contents

    def headings(self) -> list[str]:
        headings = [column.name for column in self._columns]
        taken = {heading.lower() for heading in headings}
        for column, parts in zip(self._columns, self.parts, strict=True):
            for part in range(2, parts + 1):
                heading = f"{column.name} ({part})"
                while heading.lower() in taken:
                    heading = f"_{heading}"
                taken.add(heading.lower())
                headings.append(heading)
        if len(headings) > _SHEET_COLUMNS or any(len(_parts(heading)) > 1 for heading in headings):
            raise UsageError(
                f"A sheet holds {_SHEET_COLUMNS:,} columns with names of up to {_CELL_LENGTH:,} characters, "
                "and this table needs more. Export it to CSV, JSON Lines or Parquet."
            )
        return headings

    def cells(self, contents: list[_Content]) -> list[Any]:
        cells: list[Any] = [content[0] if isinstance(content, list) else content for content in contents]
        for content, parts in zip(contents, self.parts, strict=True):
            if parts > 1:
                rest = content[1:] if isinstance(content, list) else []
                cells += [*rest, *[None] * (parts - 1 - len(rest))]
        return cells


class _Sheet:
    def __init__(self, book: Any, headings: list[str], widths: list[int], rows: int) -> None:
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.styles import Font
        from openpyxl.utils import get_column_letter

        self._sheet = sheet = book.create_sheet(f"Sheet{len(book.worksheets) + 1}")
        for number, width in enumerate(widths, 1):
            sheet.column_dimensions[get_column_letter(number)].width = min(width + 2, _WIDEST)
        sheet.freeze_panes = "A2"
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(headings) or 1)}{rows + 1}"
        # A cell is written as soon as it is handed over, so one serves all the values of its type.
        self._cells = {kind: WriteOnlyCell(sheet) for kind in (str, *_FORMATS)}
        for kind, spelling in _FORMATS.items():
            self._cells[kind].number_format = spelling
        # With the prefix, text stays text even when somebody edits the cell.
        self._cells[str].quotePrefix = True
        self._cells[str].font, usual = Font(name="Calibri", size=11, bold=True), Font(name="Calibri", size=11)
        self.append(list(map(to_cell_text, headings)))
        self._cells[str].font = usual

    def append(self, values: list[Any]) -> None:
        self._sheet.append(self._cell(value) for value in values)

    def _cell(self, value: Any) -> Any:
        if value is None:
            return None
        cell = self._cells[kind := type(value)]
        # Left to itself, openpyxl takes "=1+1" for a formula and "#N/A" for an error, and rounds floats.
        cell.value = repr(value) if kind is float else value
        if kind in (str, float):
            cell.data_type = "s" if kind is str else "n"
        return cell


def _content(value: object, column: Column) -> _Content:
    if value is None:
        return None
    if column.type == "json":
        return _parts(as_json(value))
    typed: _Content = None
    if isinstance(value, bool):
        typed = value
    elif isinstance(value, int | float | Decimal):
        typed = _number(value)
    elif isinstance(value, date):
        typed = _moment(value)
    return typed if typed is not None else (_parts(as_text(value)) or None)


def _number(value: int | float | Decimal) -> int | float | None:
    exact = Decimal(value)
    if not exact.is_finite() or (exact and abs(exact.adjusted()) > _LARGEST_EXPONENT):
        return None
    if isinstance(value, int):
        return int(value) if abs(value) < 10**_DIGITS else None
    nearest = float(value)
    return nearest if isinstance(value, float) or Decimal(f"{nearest:.{_DIGITS}g}") == exact else None


def _moment(value: date) -> date | None:
    """A cell has no time zone, so times are in UTC."""
    if not isinstance(value, datetime):
        return value if value >= _FIRST_DAY else None
    if not value.date() > _FIRST_DAY or value.year == date.max.year:
        return None
    return (value if value.utcoffset() is None else value.astimezone(UTC)).replace(tzinfo=None)


def _parts(text: str) -> list[str]:
    """Measured as they are spelled, since openpyxl cuts off the rest."""
    parts, start = [], 0
    while start < len(text):
        size = _CELL_LENGTH
        while (length := _length(part := to_cell_text(text[start : start + size]))) > _CELL_LENGTH:
            size = min(size, len(text) - start) * _CELL_LENGTH // length
        parts.append(part)
        start += size
    return parts


def _length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2
