"""CSV and TSV, as Scrapy writes them and as spreadsheets save them again."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from scrapy_history.importing.readers.csv_layout import Layout, find_layout
from scrapy_history.importing.readers.header_rows import Row, table_records
from scrapy_history.importing.readers.names import FieldNames
from scrapy_history.importing.readers.options import ExportOptions
from scrapy_history.importing.readers.source import Records, Source, byte_size
from scrapy_history.rules.values.codec import MAX_RECORD_SIZE

_SAMPLE_LINES = 200
_SAMPLE_SIZE = 1024 * 1024


def read_csv(source: Source, names: FieldNames, options: ExportOptions, suffix: str) -> Records:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_SIZE))
    lines = chain.from_iterable(source.batches())
    sample = _sample(lines)
    layout = find_layout([text[:_SAMPLE_SIZE] for text in sample], names, options.delimiter, suffix)
    yield from table_records(source, names, _rows(source, chain(sample, lines), layout), options)


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for text in islice(lines, _SAMPLE_LINES):
        sample.append(text)
        if (size := size + len(text)) > _SAMPLE_SIZE:
            break
    return sample


def _rows(source: Source, lines: Iterator[str], layout: Layout) -> Iterator[Row]:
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
                yield line, cells, cells
            line, size = layout.lines_above + reader.line_num + 1, 0
    except csv.Error as error:
        cause = "a quote is never closed" if "end of data" in str(error) else "text follows a closing quote"
        raise source.error(line, f"the row is damaged or cut short: {cause}. Mend or remove it.") from None
