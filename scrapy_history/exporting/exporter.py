"""`export`, `to_arrow` and `curate`: from their options to a table, and from the table to files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting import history_tables, snapshot_files, variant_tables
from scrapy_history.exporting.curated import CurateResult, Merge
from scrapy_history.exporting.shape import ExportedFile, Shape
from scrapy_history.exporting.writers import arrow_table, format_of, write_table
from scrapy_history.rules.times import When, parse_time
from scrapy_history.store.queries.lookups import chosen_datasets, dataset_filter, one_dataset
from scrapy_history.store.store import Store

TABLES = ("current", "versions", "changes", "variants", "variant_log", "snapshots", "pages")


def export(
    store: Store,
    out: str | os.PathLike[str],
    what: str,
    format: str | None,
    as_of: When | None,
    as_scraped: bool,
    dataset: str | None,
) -> list[ExportedFile]:
    at = _checked_time(what, as_of)
    if what == "snapshots" and not _names_a_file(out):
        return _export_partitions(store, Path(out), format_of("", format or "parquet"), as_scraped, dataset)
    format = format_of(out, format)
    rows = write_table(out, *_table(store, what, at, as_scraped, dataset), format)
    return [ExportedFile(os.fspath(out), rows)]


def to_arrow(store: Store, what: str, as_of: When | None, as_scraped: bool, dataset: str | None) -> Any:
    return arrow_table(*_table(store, what, _checked_time(what, as_of), as_scraped, dataset))


def curate(
    store: Store,
    out: str | os.PathLike[str],
    datasets: Sequence[str],
    on: str,
    match: str | None,
    prefer: Mapping[str, str] | None,
    format: str | None,
    as_of: When | None,
) -> CurateResult:
    if isinstance(datasets, str) or len(set(datasets)) < max(2, len(datasets)):
        raise UsageError("Name two or more datasets, each once, in their order of precedence.")
    format = format_of(out, format)
    at = None if as_of is None else parse_time(as_of, "--as-of")
    shapes = {name: Shape(store, one_dataset(store, name).id) for name in datasets}
    merge = Merge(shapes, on, match, prefer or {})
    rows = write_table(out, *merge.table(at), format)
    return CurateResult(os.fspath(out), rows, dict(merge.unmatched), dict(merge.duplicates))


def _checked_time(what: str, as_of: When | None) -> int | None:
    if what not in TABLES:
        raise UsageError(f"--what is {what!r}. Use one of {', '.join(TABLES)}.")
    if as_of is not None and what not in ("current", "variants"):
        raise UsageError(
            f"--as-of goes with --what current or variants. Filter {what} by their own times instead."
        )
    return None if as_of is None else parse_time(as_of, "--as-of")


def _table(
    store: Store, what: str, at: int | None, as_scraped: bool, dataset: str | None
) -> history_tables.Table:
    if what == "pages":
        return history_tables.pages_table(store, dataset_filter(store, dataset))
    chosen = one_dataset(store, dataset)
    shape = Shape(store, chosen.id, as_scraped)
    if what == "current":
        return history_tables.current_table(shape, at)
    if what == "variants":
        return variant_tables.variants_table(shape, at)
    if what == "variant_log":
        return variant_tables.variant_log_table(store, chosen.id, shape)
    if what == "snapshots":
        return snapshot_files.snapshots_table(store, chosen, shape)
    make = history_tables.versions_table if what == "versions" else history_tables.changes_table
    return make(store, chosen.id, shape)


def _export_partitions(
    store: Store, out: Path, format: str, as_scraped: bool, name: str | None
) -> list[ExportedFile]:
    try:
        return [
            done
            for dataset in chosen_datasets(store, name)
            for done in snapshot_files.export_partitions(store, dataset, out, format, as_scraped)
        ]
    except OSError as error:
        raise UsageError(f"{out} can't be written: {error.strerror}. Give a folder to write to.") from None


def _names_a_file(out: str | os.PathLike[str]) -> bool:
    try:
        format_of(out)
    except UsageError:
        return False
    return not (os.fspath(out).endswith(("/", os.sep)) or Path(out).is_dir())
