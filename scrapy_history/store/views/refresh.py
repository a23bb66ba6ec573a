"""Making the views again, without waiting for a reader and without dropping anything of the user's."""

import logging
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.database import SCHEMA, Database
from scrapy_history.store.field_types import dataset_fields
from scrapy_history.store.views.definitions import dataset_views, store_views
from scrapy_history.store.views.dialects import Dialect, PostgreSQL, SQLite, quoted
from scrapy_history.store.views.layout import REVISION, VIEWS, Layout, new_layout

logger = logging.getLogger("scrapy_history")

# While we wait for a reader, all other writers and readers wait for us.
_READER_WAIT = "100ms"
_STORE_WIDE = "views"


@dataclass(frozen=True)
class FieldColumn:
    name: str
    field: str
    type: str


@dataclass(frozen=True)
class DatasetViews:
    dataset: str
    current: str
    archived: str
    versions: str
    changes: str
    columns: tuple[FieldColumn, ...]


class _InUseError(StoreError):
    pass


def keep_views_fresh(db: Database, dataset: int) -> None:
    """For the end of settling. It writes only if the fields have changed, and a failure is only a warning."""
    try:
        _refresh_dataset(db, dataset, force=False)
        _refresh_store(db, force=False)
    except StoreError as error:
        logger.warning("History's SQL views are out of date; the next run will try again. %s", error)


def refresh_views(db: Database) -> list[DatasetViews]:
    with db.read() as tx:
        datasets = tx.rows("SELECT id, name FROM datasets ORDER BY name")
    _refresh_store(db, force=True)
    made = []
    for dataset, name in datasets:
        layout = _refresh_dataset(db, dataset, force=True)
        views = {kind: layout.view(kind) for kind in VIEWS}
        columns = tuple(FieldColumn(*column[:3]) for column in layout.columns)
        made.append(DatasetViews(name, **views, columns=columns))
    return made


def view_names(db: Database, tx: Connection) -> list[str]:
    return [*store_views(_dialect(db)), *(layout.view(kind) for layout in _layouts(tx) for kind in VIEWS)]


def _layouts(tx: Connection) -> list[Layout]:
    noted = tx.column("SELECT value FROM meta WHERE name LIKE ?", "views of dataset %")
    return list(map(Layout.from_json, noted))


def _dialect(db: Database) -> Dialect:
    return PostgreSQL() if db.postgres else SQLite()


def _stamp(db: Database) -> str:
    return f"{'postgresql' if db.postgres else 'sqlite'} {REVISION}"


def _noted(tx: Connection, name: str) -> str | None:
    found: str | None = tx.value("SELECT value FROM meta WHERE name = ?", name)
    return found


def _note(tx: Connection, name: str, value: str) -> None:
    tx.run("DELETE FROM meta WHERE name = ?", name)
    tx.run("INSERT INTO meta (name, value) VALUES (?, ?)", name, value)


def _refresh_store(db: Database, force: bool) -> None:
    with db.read() as tx:
        if not force and _noted(tx, _STORE_WIDE) == _stamp(db):
            return
    with db.write() as tx:
        _create(db, tx, store_views(_dialect(db)), drop=False)
        _note(tx, _STORE_WIDE, _stamp(db))


def _refresh_dataset(db: Database, dataset: int, force: bool) -> Layout:
    entry = f"views of dataset {dataset}"
    with db.read() as tx:
        fields = dataset_fields(tx, dataset)
        old = Layout.from_json(noted) if (noted := _noted(tx, entry)) else None
    if not force and old and old.made_for == _stamp(db) and old.with_fields(fields) == old:
        return old
    with db.write() as tx:
        old = Layout.from_json(noted) if (noted := _noted(tx, entry)) else _first_layout(tx, dataset)
        new, same_types = old.with_fields(fields), old.with_fields(fields, keep_types=True)
        try:
            _create(db, tx, dataset_views(_dialect(db), dataset, new), drop=new != same_types)
        except _InUseError:
            _warn_of_old_types(new, same_types)
            new = same_types
            _create(db, tx, dataset_views(_dialect(db), dataset, new), drop=False)
        _note(tx, entry, replace(new, made_for=_stamp(db)).to_json())
    return new


def _first_layout(tx: Connection, dataset: int) -> Layout:
    if tx.postgres:
        sql = "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ?"
        names = set(tx.column(sql, SCHEMA))
    else:
        names = set(tx.column("SELECT lower(name) FROM sqlite_master"))
    names.update(layout.view(VIEWS[0]) for layout in _layouts(tx))
    name = tx.value("SELECT name FROM datasets WHERE id = ?", dataset)
    return new_layout(name, lambda layout: not names.isdisjoint(map(layout.view, VIEWS)))


def _warn_of_old_types(wanted: Layout, kept: Layout) -> None:
    changed = [f"{new.name} ({new.type})" for new in wanted.columns if new not in kept.columns]
    logger.warning(
        "Other views depend on those named %s, so these columns can't get their new types: %s. "
        "Drop your views, run `scrapy history views`, and create yours again.",
        *(wanted.view("*"), ", ".join(changed)),
    )


def _create(db: Database, tx: Connection, views: dict[str, str], drop: bool) -> None:
    """PostgreSQL replaces a view, with its grants and dependants intact, unless a column's type changes."""
    if not tx.postgres:
        for name, select in views.items():
            tx.run(f"DROP VIEW IF EXISTS {quoted(name)}")
            tx.run(f"CREATE VIEW {quoted(name)} AS {select}")
        return
    from psycopg import errors

    tx.run(f"SET LOCAL lock_timeout = '{_READER_WAIT}'; SAVEPOINT views")
    try:
        for name, select in views.items():
            if drop and not name.endswith("__changes"):  # its columns are the same for any fields
                tx.run(f"DROP VIEW IF EXISTS {quoted(name)}")
            tx.run(f"CREATE OR REPLACE VIEW {quoted(name)} AS {select}")
    except errors.DependentObjectsStillExist:
        tx.run("ROLLBACK TO views")
        raise _InUseError from None
    except errors.LockNotAvailable:
        raise StoreError(
            f"A reader's open transaction holds the views of {db.shown}. "
            "Once it has ended, `scrapy history views` makes them again."
        ) from None
