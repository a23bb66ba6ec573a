"""Arrow tables and Parquet. What a column can't hold exactly is kept, as JSON, in a last one."""

import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers.cells import Column, as_json, as_text, check_names, utf8
from scrapy_history.rules.times import to_micros

logger = logging.getLogger(__name__)

EXACT_COLUMN = "_exact"
_GROUP_CELLS = 250_000
_GROUP_BYTES = 16 * 1024 * 1024

# The nearest thing to the value that the column holds, and whether that is the value itself.
_Fit = tuple[Any, bool]


def _text(value: object) -> _Fit:
    text = as_text(value)
    data = utf8(text)
    return data, isinstance(value, str) and (text.isascii() or data.decode() == text)


def _integer(value: object) -> _Fit:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None, False
    if isinstance(value, Decimal) and not value.is_finite():
        return None, False
    return (int(value), True) if -(2**63) <= value < 2**63 and value == int(value) else (None, False)


def _number(value: object) -> _Fit:
    if isinstance(value, float):
        return value, True
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        return None, False
    exact = Decimal(value)
    if exact.is_nan():
        return math.nan, True
    nearest = float(exact)
    if math.isinf(nearest) and exact.is_finite():
        return None, False
    return nearest, Decimal(repr(nearest)) == exact


def _boolean(value: object) -> _Fit:
    return (value, True) if isinstance(value, bool) else (None, False)


def _date(value: object) -> _Fit:
    return (value, True) if isinstance(value, date) and not isinstance(value, datetime) else (None, False)


def _datetime(value: object) -> _Fit:
    return (to_micros(value), True) if isinstance(value, datetime) else (None, False)


def _json(value: object) -> _Fit:
    return utf8(as_json(value)), True


_FITS: dict[str, Callable[[object], _Fit]] = {
    "text": _text,
    "integer": _integer,
    "number": _number,
    "boolean": _boolean,
    "date": _date,
    "datetime": _datetime,
    "json": _json,
}


def write_parquet(
    file: io.BufferedIOBase, columns: Sequence[Column], rows: Iterable[Sequence[object]]
) -> None:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UsageError(
            "Writing Parquet needs pyarrow. Run `pip install pyarrow`, or export to CSV or JSON Lines."
        ) from None
    schema = _schema(pyarrow, columns)
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for piece in _pieces(pyarrow, schema, columns, rows):
            writer.write_table(piece)


def arrow_table(columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise UsageError("An Arrow table needs pyarrow. Run `pip install pyarrow`.") from None
    check_names(columns)
    schema = _schema(pyarrow, columns)
    return pyarrow.concat_tables([*_pieces(pyarrow, schema, columns, rows)] or [schema.empty_table()])


def _pieces(
    pyarrow: Any, schema: Any, columns: Sequence[Column], rows: Iterable[Sequence[object]]
) -> Iterator[Any]:
    inexact = 0
    for group in _groups(columns, rows):
        arrays = [pyarrow.array(cells, type) for cells, type in zip(group, schema.types, strict=True)]
        yield pyarrow.Table.from_arrays(arrays, schema=schema)
        inexact += len(arrays[-1]) - arrays[-1].null_count
    if inexact:
        logger.warning(
            "Rows with a value that doesn't fit its column's type: %d. The column %s holds those values.",
            inexact,
            schema.names[-1],
        )


def _schema(pyarrow: Any, columns: Sequence[Column]) -> Any:
    types = {
        "text": pyarrow.string(),
        "integer": pyarrow.int64(),
        "number": pyarrow.float64(),
        "boolean": pyarrow.bool_(),
        "date": pyarrow.date32(),
        "datetime": pyarrow.timestamp("us", tz="UTC"),
        "json": pyarrow.string(),
    }
    # It is there even when empty: the schema comes first, and every partition must have the same one.
    exact = EXACT_COLUMN
    while any(column.name.lower() == exact for column in columns):
        exact = "_" + exact
    fields = [(utf8(column.name).decode(), types[column.type]) for column in columns]
    return pyarrow.schema([*fields, (exact, pyarrow.string())])


def _groups(columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> Iterator[list[list[Any]]]:
    """Row groups as a list of cells for each column, limited in both cells and bytes."""
    fits = [(column.name, _FITS[column.type]) for column in columns]
    most_rows = _GROUP_CELLS // (len(columns) + 1)
    group: list[list[Any]] = [[] for _ in range(len(columns) + 1)]
    size = 0
    for row in rows:
        inexact = {}
        for (name, fit), value, cells in zip(fits, row, group, strict=False):
            cell, is_exact = (None, True) if value is None else fit(value)
            cells.append(cell)
            if type(cell) is bytes:
                size += len(cell)
            if not is_exact:
                inexact[name] = value
        kept = utf8(as_json(inexact)) if inexact else None
        group[-1].append(kept)
        size += len(kept or b"")
        if size >= _GROUP_BYTES or len(group[-1]) >= most_rows:
            yield group
            group, size = [[] for _ in group], 0
    if group[-1]:
        yield group
