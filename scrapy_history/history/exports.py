"""Handing the history to other tools: as files, and as SQL views."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from scrapy_history.errors import UsageError
from scrapy_history.exporting import history_tables, snapshot_files
from scrapy_history.exporting.curated import Curated, Merge
from scrapy_history.exporting.shape import Exported, Shape
from scrapy_history.exporting.writers import format_of, write_table
from scrapy_history.history.base import Area, When
from scrapy_history.rules.times import parse_time
from scrapy_history.store.views import DatasetViews, refresh_views

TABLES = ("current", "versions", "changes", "snapshots", "pages")


class Exports(Area):
    def export(
        self,
        out: str | os.PathLike[str],
        *,
        what: str = "current",
        format: str | None = None,
        as_of: When | None = None,
        as_scraped: bool = False,
        dataset: str | None = None,
    ) -> list[Exported]:
        """Snapshots go to a folder of partitions, unless `out` ends like a file. Returns what was done."""
        if what not in TABLES:
            raise UsageError(f"--what is {what!r}. Use one of {', '.join(TABLES)}.")
        if as_of is not None and what != "current":
            raise UsageError(f"--as-of goes with --what current. Filter {what} by their own times instead.")
        at = None if as_of is None else parse_time(as_of, "--as-of")
        if what == "snapshots" and not _names_a_file(out):
            return self._export_partitions(Path(out), format_of("", format or "parquet"), as_scraped, dataset)
        format = format_of(out, format)
        rows = write_table(out, *self._table(what, at, as_scraped, dataset), format)
        return [Exported(os.fspath(out), rows)]

    def curate(
        self,
        out: str | os.PathLike[str],
        datasets: Sequence[str],
        *,
        on: str,
        match: str | None = None,
        prefer: Mapping[str, str] | None = None,
        format: str | None = None,
        as_of: When | None = None,
    ) -> Curated:
        """One record for each value of the field `on`. Each value is from the first dataset that has one."""
        if isinstance(datasets, str) or len(set(datasets)) < max(2, len(datasets)):
            raise UsageError("Name two or more datasets, each once, in their order of precedence.")
        format = format_of(out, format)
        at = None if as_of is None else parse_time(as_of, "--as-of")
        shapes = {name: Shape(self._store, self._dataset(name).id) for name in datasets}
        merge = Merge(shapes, on, match, prefer or {})
        rows = write_table(out, *merge.table(at), format)
        return Curated(os.fspath(out), rows, dict(merge.unmatched), dict(merge.duplicates))

    def refresh_views(self) -> list[DatasetViews]:
        """Make the SQL views again, and say what they and their columns are called."""
        return refresh_views(self._store.db)

    def _table(
        self, what: str, at: int | None, as_scraped: bool, dataset: str | None
    ) -> history_tables.Table:
        if what == "pages":
            return history_tables.pages_table(
                self._store, None if dataset is None else self._dataset(dataset).id
            )
        chosen = self._dataset(dataset)
        shape = Shape(self._store, chosen.id, as_scraped)
        if what == "current":
            return history_tables.current_table(shape, at)
        if what == "snapshots":
            return snapshot_files.snapshots_table(self._store, chosen, shape)
        make = history_tables.versions_table if what == "versions" else history_tables.changes_table
        return make(self._store, chosen.id, shape)

    def _export_partitions(
        self, out: Path, format: str, as_scraped: bool, name: str | None
    ) -> list[Exported]:
        try:
            return [
                done
                for dataset in self._datasets(name)
                for done in snapshot_files.export_partitions(self._store, dataset, out, format, as_scraped)
            ]
        except OSError as error:
            raise UsageError(
                f"{out} can't be written: {error.strerror}. Give a folder to write to."
            ) from None


def _names_a_file(out: str | os.PathLike[str]) -> bool:
    try:
        format_of(out)
    except UsageError:
        return False
    return not (os.fspath(out).endswith(("/", os.sep)) or Path(out).is_dir())
