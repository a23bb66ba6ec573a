"""Making the views again, without waiting for a reader and without dropping anything of the user's."""

import logging
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select, text
from sqlalchemy.exc import DBAPIError

from scrapy_history.errors import StoreError
from scrapy_history.store import meta
from scrapy_history.store import tables as t
from scrapy_history.store.database import SCHEMA, Database, is_postgres
from scrapy_history.store.field_types import all_fields
from scrapy_history.store.views.definitions import dataset_views, store_views
from scrapy_history.store.views.dialects import Dialect, PostgreSQL, SQLite, quoted
from scrapy_history.store.views.layout import REVISION, VIEWS, Layout, new_layout

logger = logging.getLogger("scrapy_history")

# While we wait for a reader, all other writers and readers wait for us.
_READER_WAIT = "100ms"
# The names in `meta`.
_STORE_WIDE = "views"
_OF_DATASET = "views of dataset "


@dataclass(frozen=True)
class FieldColumn:
    name: str
    field: str
    type: str


@dataclass(frozen=True)
class DatasetViews:
    """`variants` and `variant_log` are there once items have members, and have `variant_columns`."""

    dataset: str
    current: str
    archived: str
    versions: str
    changes: str
    columns: tuple[FieldColumn, ...]
    variants: str | None = None
    variant_log: str | None = None
    variant_columns: tuple[FieldColumn, ...] = ()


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
        datasets = tx.execute(select(t.datasets.c.id, t.datasets.c.name).order_by(t.datasets.c.name)).all()
    _refresh_store(db, force=True)
    made = []
    for dataset, name in datasets:
        layout = _refresh_dataset(db, dataset, force=True)
        views = {kind: layout.view(kind) for kind in layout.kinds}
        own, of_members = (
            tuple(FieldColumn(column.name, column.field, column.type) for column in each)
            for each in (layout.columns, layout.member_columns)
        )
        made.append(DatasetViews(name, **views, columns=own, variant_columns=of_members))
    return made


def view_names(db: Database, tx: Connection) -> list[str]:
    return [
        *store_views(_dialect(db)),
        *(layout.view(kind) for layout in _layouts(tx) for kind in layout.kinds),
    ]


def _layouts(tx: Connection) -> list[Layout]:
    stored = tx.scalars(select(t.meta.c.value).where(t.meta.c.name.like(f"{_OF_DATASET}%")))
    return list(map(Layout.from_json, stored))


def _dialect(db: Database) -> Dialect:
    return PostgreSQL() if db.postgres else SQLite()


def _made_for(db: Database) -> str:
    return f"{'postgresql' if db.postgres else 'sqlite'} {REVISION}"


def _stored_layout(tx: Connection, dataset: int) -> Layout | None:
    stored = meta.read(tx, f"{_OF_DATASET}{dataset}")
    return Layout.from_json(stored) if stored else None


def _refresh_store(db: Database, force: bool) -> None:
    with db.read() as tx:
        if not force and meta.read(tx, _STORE_WIDE) == _made_for(db):
            return
    with db.write() as tx:
        _create(db, tx, store_views(_dialect(db)), drop=False)
        meta.write(tx, _STORE_WIDE, _made_for(db))


def _refresh_dataset(db: Database, dataset: int, force: bool) -> Layout:
    with db.read() as tx:
        fields = all_fields(tx, dataset)
        old = _stored_layout(tx, dataset)
    if not force and old and old.made_for == _made_for(db) and old.with_fields(fields) == old:
        return old
    with db.write() as tx:
        old = _stored_layout(tx, dataset) or _first_layout(tx, dataset)
        new, same_types = old.with_fields(fields), old.with_fields(fields, keep_types=True)
        try:
            _create(db, tx, dataset_views(_dialect(db), dataset, new), drop=new != same_types)
        except _InUseError:
            _warn_of_old_types(new, same_types)
            new = same_types
            _create(db, tx, dataset_views(_dialect(db), dataset, new), drop=False)
        meta.write(tx, f"{_OF_DATASET}{dataset}", replace(new, made_for=_made_for(db)).to_json())
    return new


def _first_layout(tx: Connection, dataset: int) -> Layout:
    if is_postgres(tx):
        sql = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(:schema)"
    else:
        sql = "SELECT lower(name) FROM sqlite_master"
    names = set(tx.scalars(text(sql), {"schema": SCHEMA}))
    names.update(layout.view(VIEWS[0]) for layout in _layouts(tx))
    name = tx.execute(select(t.datasets.c.name).where(t.datasets.c.id == dataset)).scalar_one()
    return new_layout(name, lambda layout: not names.isdisjoint(map(layout.view, VIEWS)))


def _warn_of_old_types(wanted: Layout, kept: Layout) -> None:
    old = {*kept.columns, *kept.member_columns}
    changed = [
        f"{new.name} ({new.type})" for new in (*wanted.columns, *wanted.member_columns) if new not in old
    ]
    logger.warning(
        "Other views depend on those named %s, so these columns can't get their new types: %s. "
        "Drop your views, run `scrapy history views`, and create yours again.",
        *(wanted.view("*"), ", ".join(changed)),
    )


def _create(db: Database, tx: Connection, views: dict[str, str], drop: bool) -> None:
    """PostgreSQL replaces a view, with its grants and dependants intact, unless a column's type changes."""
    if not db.postgres:
        for name, query in views.items():
            _run(tx, f"DROP VIEW IF EXISTS {quoted(name)}")
            _run(tx, f"CREATE VIEW {quoted(name)} AS {query}")
        return
    from psycopg import errors

    _run(tx, f"SET LOCAL lock_timeout = '{_READER_WAIT}'; SAVEPOINT views")
    try:
        for name, query in views.items():
            if drop and not name.endswith("__changes"):  # its columns are the same for any fields
                _run(tx, f"DROP VIEW IF EXISTS {quoted(name)}")
            _run(tx, f"CREATE OR REPLACE VIEW {quoted(name)} AS {query}")
    except DBAPIError as error:
        if isinstance(error.orig, errors.DependentObjectsStillExist):
            _run(tx, "ROLLBACK TO views")
            raise _InUseError from None
        if isinstance(error.orig, errors.LockNotAvailable):
            raise StoreError(
                f"A reader's open transaction holds the views of {db.shown}. "
                "Once it has ended, `scrapy history views` makes them again."
            ) from None
        raise


def _run(tx: Connection, sql: str) -> None:
    """As it stands: a field's name may hold what would be taken for a parameter."""
    tx.exec_driver_sql(sql, execution_options={"no_parameters": True})
