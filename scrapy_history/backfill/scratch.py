"""A throwaway copy of a store's rows, on which a dry run can do the real thing."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.store import ROWS_FILE, Store
from scrapy_history.store.tables import metadata


@contextmanager
def scratch_copy(store: Store) -> Iterator[Store]:
    """It has no bodies."""
    with TemporaryDirectory(prefix="scrapy-history-") as folder, closing(Store(folder, create=True)) as copy:
        try:
            (_copy_tables if store.db.postgres else _copy_file)(store, copy, Path(folder))
        except (StoreError, sqlite3.Error) as error:
            raise StoreError(
                f"A dry run works on a copy of the store's rows, which couldn't be made ({error}). "
                "Set TMPDIR to a directory with enough room."
            ) from None
        yield copy


def _copy_file(store: Store, copy: Store, folder: Path) -> None:
    copy.close()
    store.copy_rows_file(folder / ROWS_FILE)


def _copy_tables(store: Store, copy: Store, folder: Path) -> None:
    with store.db.read() as source, copy.db.write() as target:
        for table in metadata.tables.values():
            target.execute(table.delete())
            for rows in source.execute(table.select().execution_options(yield_per=2000)).partitions():
                bulk.insert(target, table, table.c, rows)
