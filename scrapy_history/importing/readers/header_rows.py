"""The rows of a table become records, by its header and by those that follow where feeds were appended."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from scrapy_history.importing.readers.names import FieldNames, fold
from scrapy_history.importing.readers.options import ExportOptions
from scrapy_history.importing.readers.second_headers import NUMBER, Suspect
from scrapy_history.importing.readers.source import Record, Records, Source, shown

_NOT_A_NAME = re.compile(r"https?://\S+|-?\d+[.,]\d+|\d{4}-\d\d-\d\dT.*|.*[\x00-\x08].*", re.DOTALL)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-\d.,\s]*")
# So much of the rows on each side of one is kept, to judge it by.
_SAMPLE_ROWS = 200
_SAMPLE_CELL = 200

# Its line, the text of its cells, and their values.
Row = tuple[int, list[str], Sequence[Any]]


def table_records(source: Source, names: FieldNames, rows: Iterable[Row], options: ExportOptions) -> Records:
    """No row is blank."""
    told = dict.fromkeys(options.item_lines, False) | dict.fromkeys(options.header_lines, True)
    header, table = None, _Lookahead(rows)
    line, cells = 0, list[str]()
    earlier: deque[list[str]] = deque(maxlen=_SAMPLE_ROWS)
    for line, cells, values in table:
        if header is None:
            is_header = told.pop(line) if told.get(line) else True
        elif line in told:
            is_header = told.pop(line)
        else:
            is_header = cells in earlier or header.gives_way_to(line, cells, table)
        if header is None or is_header:
            header = _Header(source, names, line, cells)
            if sum(map(bool, cells)) > 1 and cells not in earlier:
                earlier.append(cells)
        else:
            yield line, header.record(line, cells, values)
    if told:
        raise source.error(
            min(told), "no row below the header starts here. Check --header-line and --item-line."
        )
    if _is_totals_row(cells):
        raise source.error(line, "the last row looks like a spreadsheet's totals, not an item. Remove it.")


def _is_totals_row(cells: list[str]) -> bool:
    label, *rest = [cell.strip() for cell in cells] or [""]
    return bool(_TOTAL.fullmatch(label)) and "" in rest and all(map(_FIGURE.fullmatch, rest))


class _Lookahead:
    def __init__(self, rows: Iterable[Row]) -> None:
        self._rows, self._waiting = iter(rows), deque[Row]()

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows:
            yield row
            while self._waiting:
                yield self._waiting.popleft()

    def coming(self) -> Iterator[list[str]]:
        """The cells of the next rows, which are read only as far as they are asked for."""
        yield from (cells for _, cells, _ in self._waiting)
        for row in islice(self._rows, _SAMPLE_ROWS - len(self._waiting)):
            self._waiting.append(row)
            yield row[1]


class _Header:
    def __init__(self, source: Source, known: FieldNames, line: int, cells: list[str]) -> None:
        self._source, self._known = source, known
        self._names = [cell.strip() for cell in cells]
        while not self._names[-1]:
            self._names.pop()
        self._has_gaps = "" in self._names
        self._spellings = {form for cell in cells if cell.strip() for form in _forms(cell)}
        self._folded = [fold(name) for name in self._names if name]
        self._first_rows: list[list[str]] = []
        seen = set()
        for name in filter(None, self._names):
            if _NOT_A_NAME.fullmatch(name):
                raise source.error(
                    line, f"{shown(name)} is not a field's name. Put a header row above the values."
                )
            if name in seen:
                raise source.error(line, f"the header names two columns {shown(name)}. Rename one.")
            seen.add(name)

    def gives_way_to(self, line: int, cells: list[str], table: _Lookahead) -> bool:
        """Each crawl that appends with `-o` writes its own header, maybe with other fields or order."""
        if not (shared := self._shared_names(cells)):
            return False
        if shared > 1 and [fold(cell) for cell in cells if cell.strip()] == self._folded:
            return True
        # One name among values is common, and not worth a look at the rows around it.
        is_chance = shared == 1 < len(self._folded) and not all(map(self._known.knows, filter(None, cells)))
        if self._fits(cells) and not is_chance:
            # The rows of a further feed would say nothing of this one.
            below = takewhile(lambda each: self._shared_names(each) < len(self._folded), table.coming())
            rows = [self._sample(each) for each in below if each != cells]
            is_header = Suspect(self._names, self._sample(cells), self._first_rows, rows).is_header(
                self._known
            )
        else:
            is_header = shared > 1
        as_header, as_item = f"--header-line {line}", f"--item-line {line}"
        if is_header is None:
            raise self._source.error(
                line,
                "this row may be an item, or the header of a feed that was appended, and the rows around it "
                f"don't tell which. Give {as_item} or {as_header} to settle it.",
            )
        if is_header:
            self._source.remark(
                line,
                "this row was taken for the header of a feed that was appended. "
                f"If it is an item, give {as_item}.",
            )
        elif shared > 1 or fold(cells[0]) == self._folded[0]:
            self._source.remark(
                line,
                "this row has names of columns among its cells, but was read as an item. If it is the "
                f"header of a feed that was appended, give {as_header}.",
            )
        return is_header

    def _shared_names(self, cells: list[str]) -> int:
        """How many of the header's names a row has, or 0 if it can't be a header of the same feed."""
        if self._spellings.isdisjoint(cells):
            return 0
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(self._folded) == 1:
            return int(filled == [name for name in self._names if name])
        names = list(map(fold, filled))
        shared = len(set(self._folded).intersection(names))
        if names == self._folded:
            return shared
        if 2 * shared < min(len(names), len(self._folded)) or len(set(names)) < len(names):
            return 0
        return 0 if any(_NOT_A_NAME.fullmatch(cell) or NUMBER.fullmatch(cell) for cell in filled) else shared

    def _sample(self, cells: list[str]) -> list[str]:
        width = len(self._names)
        return [cell.strip()[:_SAMPLE_CELL] for cell in cells[:width]] + [""] * (width - len(cells))

    def _fits(self, cells: list[str]) -> bool:
        width = len(self._names)
        return len(cells) >= width and not any(map(str.strip, cells[width:]))

    def record(self, line: int, cells: list[str], values: Sequence[Any]) -> Record:
        if len(cells) != len(self._names) and not self._fits(cells):
            raise self._source.error(
                line,
                f"the row has {len(cells)} cells, but the header names {len(self._names)} columns. "
                "Mend the row if it is damaged, cut short or has a note beside it. "
                "For CSV, check --delimiter.",
            )
        if len(self._first_rows) < _SAMPLE_ROWS:
            self._first_rows.append(self._sample(cells))
        record = dict(zip(self._names, values, strict=False))
        if self._has_gaps:
            for column, (name, cell) in enumerate(zip(self._names, cells, strict=False), 1):
                if not name and cell.strip():
                    raise self._source.error(
                        line, f"column {column} holds {shown(cell)} but has no name. Name it in the header."
                    )
            del record[""]
        return record


def _forms(cell: str) -> tuple[str, ...]:
    name = cell.strip()
    return cell, name, name.lower(), name.upper(), name.title()
