"""CSV and TSV, as Scrapy writes them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from scrapy_history.formats.exports.csv_layout import Layout, find_layout
from scrapy_history.formats.exports.names import FieldNames, fold
from scrapy_history.formats.exports.source import Records, Source, byte_size, shown
from scrapy_history.rules.codec import MAX_RECORD_SIZE

_SAMPLE_LINES = 200
_SAMPLE_SIZE = 1024 * 1024
_NOT_A_NAME = re.compile(r"https?://\S+|-?\d+[.,]\d+|\d{4}-\d\d-\d\dT.*|.*[\x00-\x08].*", re.DOTALL)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-\d.,\s]*")


def read_csv(source: Source, names: FieldNames, delimiter: str | None, suffix: str) -> Records:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_SIZE))
    lines = chain.from_iterable(source.batches())
    sample = _sample(lines)
    layout = find_layout([text[:_SAMPLE_SIZE] for text in sample], names, delimiter, suffix)
    header = None
    line, cells = 0, list[str]()
    for line, cells in _rows(source, chain(sample, lines), layout):
        if header is None or header.is_repeated_by(cells):
            header = _Header(source, line, cells)
        else:
            yield line, header.record(line, cells)
    if _is_totals_row(cells):
        raise source.error(line, "the last row looks like a spreadsheet's totals, not an item. Remove it.")


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for text in islice(lines, _SAMPLE_LINES):
        sample.append(text)
        if (size := size + len(text)) > _SAMPLE_SIZE:
            break
    return sample


def _rows(source: Source, lines: Iterator[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    line, size = layout.lines_above + 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for text in islice(lines, layout.lines_above, None):
            if not size:
                # Files that were joined keep their byte-order marks.
                text = text.removeprefix("\ufeff")
            if (size := size + byte_size(text)) > MAX_RECORD_SIZE:
                raise source.too_large(line)
            yield text

    reader = csv.reader(measured(), delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line, size = layout.lines_above + reader.line_num + 1, 0
    except csv.Error as error:
        cause = "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"
        raise source.error(line, f"the row is damaged or cut short: {cause}. Mend or remove it.") from None


def _is_totals_row(cells: list[str]) -> bool:
    label, *rest = [cell.strip() for cell in cells] or [""]
    return bool(_TOTAL.fullmatch(label)) and "" in rest and all(map(_FIGURE.fullmatch, rest))


class _Header:
    def __init__(self, source: Source, line: int, cells: list[str]) -> None:
        self._source = source
        self._names = [cell.strip() for cell in cells]
        while not self._names[-1]:
            self._names.pop()
        self._has_gaps = "" in self._names
        self._spellings = {form for cell in cells if cell.strip() for form in _forms(cell)}
        self._folded = {fold(name) for name in self._names if name}
        seen = set()
        for name in filter(None, self._names):
            if _NOT_A_NAME.fullmatch(name):
                raise source.error(
                    line, f"{shown(name)} is not a field's name. Put a header row above the values."
                )
            if name in seen:
                raise source.error(line, f"the header names two columns {shown(name)}. Rename one.")
            seen.add(name)

    def is_repeated_by(self, cells: list[str]) -> bool:
        """Each crawl that appends with `-o` writes its own header, maybe with other fields or order."""
        if self._spellings.isdisjoint(cells):
            return False
        names = [fold(cell) for cell in cells if cell.strip()]
        shared = len(self._folded.intersection(names))
        if len(self._folded) == 1:
            return [cell.strip() for cell in cells] == self._names
        return (
            shared > 1 and 2 * shared > min(len(names), len(self._folded)) and len(set(names)) == len(names)
        )

    def record(self, line: int, cells: list[str]) -> dict[str, str]:
        width = len(self._names)
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise self._source.error(
                line,
                f"the row has {len(cells)} cells, but the header names {width} columns. "
                "Mend the row if it is damaged or cut short, or give the right --delimiter.",
            )
        record = dict(zip(self._names, cells, strict=False))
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
