"""The rows of a table become records, by its header and by those that follow where feeds were appended."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from scrapy_history.formats.exports.names import FieldNames, fold
from scrapy_history.formats.exports.source import Record, Records, Source, shown

_NOT_A_NAME = re.compile(r"https?://\S+|-?\d+[.,]\d+|\d{4}-\d\d-\d\dT.*|.*[\x00-\x08].*", re.DOTALL)
_NUMBER = re.compile(r"\W{0,2}\d[\d.,\s]*\W?")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-\d.,\s]*")

# Its line, the text of its cells, and their values.
Row = tuple[int, list[str], Sequence[Any]]


def table_records(source: Source, names: FieldNames, rows: Iterable[Row]) -> Records:
    """No row is blank."""
    header = None
    line, cells, above = 0, list[str](), list[str]()
    for line, cells, values in rows:
        if header is None or header.gives_way_to(line, cells, above):
            header = _Header(source, names, line, cells)
        else:
            yield line, header.record(line, cells, values)
        above = cells
    if _is_totals_row(cells):
        raise source.error(line, "the last row looks like a spreadsheet's totals, not an item. Remove it.")


def _is_totals_row(cells: list[str]) -> bool:
    label, *rest = [cell.strip() for cell in cells] or [""]
    return bool(_TOTAL.fullmatch(label)) and "" in rest and all(map(_FIGURE.fullmatch, rest))


class _Header:
    def __init__(self, source: Source, known: FieldNames, line: int, cells: list[str]) -> None:
        self._source, self._known = source, known
        self._names = [cell.strip() for cell in cells]
        while not self._names[-1]:
            self._names.pop()
        self._has_gaps = "" in self._names
        self._spellings = {form for cell in cells if cell.strip() for form in _forms(cell)}
        self._folded = [fold(name) for name in self._names if name]
        seen = set()
        for name in filter(None, self._names):
            if _NOT_A_NAME.fullmatch(name):
                raise source.error(
                    line, f"{shown(name)} is not a field's name. Put a header row above the values."
                )
            if name in seen:
                raise source.error(line, f"the header names two columns {shown(name)}. Rename one.")
            seen.add(name)

    def gives_way_to(self, line: int, cells: list[str], above: list[str]) -> bool:
        """Each crawl that appends with `-o` writes its own header, maybe with other fields or order."""
        if self._spellings.isdisjoint(cells):
            return False
        if len(self._folded) == 1:
            return [cell.strip() for cell in cells] == self._names
        filled = [cell.strip() for cell in cells if cell.strip()]
        names = list(map(fold, filled))
        if names == self._folded:
            return True
        shared = len(set(self._folded).intersection(names))
        if 2 * shared < min(len(names), len(self._folded)) or len(set(names)) < len(names):
            return False
        if any(_NOT_A_NAME.fullmatch(cell) or _NUMBER.fullmatch(cell) for cell in filled):
            return False
        if self._is_no_data(cells, names, above, shared):
            self._source.remark(line, "this row was taken for the header of a feed that was appended.")
            return True
        if shared > 1 or fold(cells[0]) == self._folded[0]:
            self._source.remark(
                line,
                "this row has names of columns among its cells, but was read as an item. If it is the "
                "header of a feed that was appended, split the file there.",
            )
        return False

    def _is_no_data(self, cells: list[str], names: list[str], above: list[str], shared: int) -> bool:
        """Sharing words with the header proves nothing: a glossary's rows do."""
        if not self._fits(cells):
            return shared > 1
        if len(names) < len(self._folded):
            is_alike = False
        else:
            is_alike = all(name in self._folded or self._known.knows(name) for name in names)
        under_number = (
            cell.strip() and _NUMBER.fullmatch(top) for cell, top in zip(cells, above, strict=False)
        )
        return is_alike or (shared > 1 and any(under_number))

    def _fits(self, cells: list[str]) -> bool:
        width = len(self._names)
        return len(cells) >= width and not any(map(str.strip, cells[width:]))

    def record(self, line: int, cells: list[str], values: Sequence[Any]) -> Record:
        if len(cells) != len(self._names) and not self._fits(cells):
            raise self._source.error(
                line,
                f"the row has {len(cells)} cells, but the header names {len(self._names)} columns. "
                "Mend the row if it is damaged or cut short, or give the right --delimiter.",
            )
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
