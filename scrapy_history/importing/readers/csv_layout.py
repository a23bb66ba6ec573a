"""Finds a table's delimiter and header in its first lines, below any title."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from scrapy_history.importing.readers.names import FieldNames

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_MOST_ROWS_ABOVE = 20


@dataclass(frozen=True)
class Layout:
    delimiter: str
    lines_above: int
    spaced: bool = False


@dataclass(frozen=True)
class _Row:
    lines_above: int
    cells: list[str]
    filled: int


def find_layout(lines: list[str], names: FieldNames, delimiter: str | None, suffix: str) -> Layout:
    start = 0
    if lines and (hint := _SEP_LINE.fullmatch(lines[0].rstrip("\r\n"))):
        start, delimiter = 1, delimiter or hint[1]
    candidates = delimiter or ("\t" + _DELIMITERS if suffix in (".tsv", ".tab") else _DELIMITERS)
    scored = [_try(lines, start, names, candidate) for candidate in candidates]
    return max(scored, key=lambda pair: pair[0])[1]


def rows_above_header(table: list[list[str]], names: FieldNames) -> int:
    """For a table that is split into cells already."""
    rows = [_row(above, cells) for above, cells in enumerate(table)]
    return _header_index(rows, names) if any(row.filled for row in rows) else 0


def _try(lines: list[str], start: int, names: FieldNames, delimiter: str) -> tuple[tuple[float, ...], Layout]:
    rows = _rows(lines, start, delimiter)
    if not any(row.filled for row in rows):
        # Bare delimiters are an empty table, not a field named ";;".
        return (float("inf"),), Layout(delimiter, start)
    index = _header_index(rows, names)
    header = rows[index]
    table = [row for row in rows[index:] if row.filled]
    regular = sum(len(row.cells) == len(header.cells) for row in table) / len(table)
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:] if cell)
    # Under the wrong delimiter, a table of one column seems to be a title and one row that holds it.
    splits = header.filled > 1 and (len(table) > 1 or index == 0 or not rows[index - 1].filled)
    score = (
        count_known(header.cells, names),
        splits,
        regular if splits else len(header.cells) == 1,
        # Decimal commas split rows as evenly as the real delimiter does, but leave the header whole.
        splits * -header.lines_above,
        splits * header.filled,
    )
    return score, Layout(delimiter, header.lines_above, spaced and header.filled > 1)


def _rows(lines: list[str], start: int, delimiter: str) -> list[_Row]:
    reader = csv.reader(lines[start:], delimiter=delimiter)
    rows, above = [], start
    for cells in reader:
        rows.append(_row(above, cells))
        above = start + reader.line_num
    return rows


def _row(lines_above: int, cells: list[str]) -> _Row:
    return _Row(lines_above, cells, sum(bool(cell.strip()) for cell in cells))


def count_known(cells: list[str], names: FieldNames) -> int:
    return len({cell for cell in cells if len(cell) < 200 and names.knows(cell.strip(' "'))})


def _header_index(rows: list[_Row], names: FieldNames) -> int:
    filled = [index for index, row in enumerate(rows) if row.filled]
    widths = Counter(rows[index].filled for index in filled)
    # Rows of a table may leave cells empty, so its width is what the fullest rows agree on.
    width = max((count for count, times in widths.items() if times > 1), default=0)
    width = max(width, rows[filled[-1]].filled)
    top = filled[:_MOST_ROWS_ABOVE]
    plain = next((index for index in top if not _is_title(rows, index, width, names)), filled[0])
    # The header of a feed that was appended may have more of the names.
    if 2 * count_known(rows[plain].cells, names) >= rows[plain].filled > 1:
        return plain
    best = max(top, key=lambda index: count_known(rows[index].cells, names))
    # One value that happens to be a field's name doesn't make its row the header.
    return (
        best
        if count_known(rows[best].cells, names) > max(count_known(rows[plain].cells, names), 1)
        else plain
    )


def _is_title(rows: list[_Row], index: int, width: int, names: FieldNames) -> bool:
    row = rows[index]
    if count_known(row.cells, names) == row.filled:
        return False
    first = next(cell for cell in row.cells if cell.strip())
    if first.startswith("# ") and first.strip() != "#":
        return True
    if row.filled >= width:
        return False
    if row.filled == 1:
        return True
    # A few narrow rows, like "Exported,2024-05-15", that an empty row sets apart from the table.
    for below in rows[index + 1 : index + _MOST_ROWS_ABOVE]:
        if not below.filled or below.filled >= width:
            return not below.filled and row.filled == 2
    return False
