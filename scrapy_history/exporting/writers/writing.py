"""Writes a table to a file that appears whole or not at all."""

import gzip
import io
import os
import secrets
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers.cells import Column, check_names
from scrapy_history.exporting.writers.parquet import write_parquet
from scrapy_history.exporting.writers.text_tables import write_csv, write_json_lines
from scrapy_history.exporting.writers.workbook import write_workbook

FORMATS = ("csv", "csv.gz", "jsonl", "jsonl.gz", "parquet", "xlsx")

_WRITERS = {"csv": write_csv, "jsonl": write_json_lines, "parquet": write_parquet, "xlsx": write_workbook}
_ALIASES = {"jl": "jsonl", "jsonlines": "jsonl", "ndjson": "jsonl", "pq": "parquet"}


def format_of(path: str | os.PathLike[str], explicit: str | None = None) -> str:
    """One of FORMATS. A name that ends in .gz is gzipped, whichever way the format was given."""
    name = Path(path).name.lower()
    given = (explicit or "").lower()
    base = given.removesuffix(".gz") or Path(name.removesuffix(".gz")).suffix[1:]
    zipped = name.endswith(".gz") or given.endswith(".gz")
    found = _ALIASES.get(base, base) + (".gz" if zipped else "")
    if found not in FORMATS:
        problem = f"{found!r} is not a format" if explicit else f"The name {name!r} gives no format"
        raise UsageError(f"{problem}. Give --format, or end the name with, one of {', '.join(FORMATS)}.")
    return found


def write_table(
    path: str | os.PathLike[str],
    columns: Sequence[Column],
    rows: Iterable[Sequence[object]],
    format: str | None = None,
) -> int:
    """Returns the number of rows. Makes the folders above the file, and replaces a file that exists."""
    base, _, zipped = format_of(path, format).partition(".")
    check_names(columns)
    count = 0

    def counted() -> Iterator[Sequence[object]]:
        nonlocal count
        for row in rows:
            count += 1
            if len(row) != len(columns):
                raise ValueError(f"Row {count} has {len(row)} values for {len(columns)} columns.")
            yield row

    try:
        with replacing(Path(path)) as file:
            if zipped:
                # With no name or time in its header, the same rows give the same bytes.
                with io.BufferedWriter(gzip.GzipFile("", "wb", 6, file, mtime=0)) as packed:
                    _WRITERS[base](packed, columns, counted())
            else:
                _WRITERS[base](file, columns, counted())
    except OSError as error:
        raise UsageError(
            f"{path} can't be written: {error.strerror or error}. Check its folder and the disk's free space."
        ) from error
    return count


@contextmanager
def replacing(path: Path) -> Iterator[io.BufferedWriter]:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Give the name of a file to write.")
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Readers of a folder skip names that start with a dot.
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
