"""The store's format version, and the steps that bring an older store up to it."""

from collections.abc import Callable

from sqlalchemy import Connection, select, text
from sqlalchemy.schema import CreateColumn

from scrapy_history.errors import StoreError
from scrapy_history.store import meta
from scrapy_history.store import tables as t
from scrapy_history.store.bodies import body_tables
from scrapy_history.store.database import Database, create_schema, has_table
from scrapy_history.store.roles import granting_alike
from scrapy_history.store.search import tables as search_tables
from scrapy_history.store.search import upkeep
from scrapy_history.store.traffic_columns import fill_traffic_columns

FORMAT = 2
UNFINISHED = "upgrading"
_IS_FORMAT = t.meta.c.name == "format"

_ADDED_IN_2 = {
    "runs": "confirm_removals expected_gap retired fruitless plain_arguments column_names "
    "page_counts forecast upkeep",
    "snapshots": "overruled_at overruled_from",
    "records": "origin",
    "versions": "changed",
    "datasets": "guesswork inherited current_items removed_items missing_items item_versions neglects",
    "legs": "pipelines not_due not_due_bytes",
    "hosts": "lying",
    "fetches": "landing",
    "findings": "trail",
    "events": "gists",
    "deliveries": "pending tries",
    "subscriptions": "rules rules_since",
}
_INDEXED_IN_2 = (
    "events_snapshot events_time events_without_gists records_shape items_removed items_archived "
    "versions_removed"
)
_FILLED_IN_2 = (
    # These runs took a lasting low count for real without asking the site, and a rebuild must do so too.
    "UPDATE runs SET confirm_removals = 0 WHERE accept_low_after IS NOT NULL",
    "UPDATE datasets SET inherited = (SELECT MAX(id) FROM snapshots WHERE dataset = datasets.id)",
    # A landing now belongs to the page that holds the stored response, which after a redirect is another.
    "UPDATE pages SET landing = p.landing FROM pages p WHERE p.last_final = pages.id "
    "AND p.landing IS NOT NULL",
    "UPDATE deliveries SET pending = 1 WHERE mark = '' OR tried > cursor",
    # A spider's last crawl may have emitted what its store never got.
    "UPDATE legs SET undelivered = 2 "
    "WHERE (COALESCE(reason, 'killed') = 'killed' OR problem LIKE '%its store failed%') "
    "AND run IN (SELECT MAX(id) FROM runs WHERE kind = 'crawl' GROUP BY spider)",
)


def _to_format_2(tx: Connection, bodies_db: Database) -> None:
    """It only adds, so verdicts and versions stay as they are until something derives them again."""
    from scrapy_history.store.after_upgrade import note_upgrade
    from scrapy_history.store.counts.recounting import count_for_the_first_time
    from scrapy_history.store.inherited_addresses import note_inherited

    for table, columns in _ADDED_IN_2.items():
        for column in columns.split():
            definition = CreateColumn(t.metadata.tables[table].c[column]).compile(tx)
            tx.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {definition}")
    fill_traffic_columns(tx)
    for new in (t.doubts, t.probes, t.event_counts, t.neglected):
        new.create(tx)
    t.indexes["events_snapshot"].drop(tx)
    for index in _INDEXED_IN_2.split():
        t.indexes[index].create(tx)
    for update in _FILLED_IN_2:
        tx.execute(text(update))
    note_inherited(tx)
    count_for_the_first_time(tx)
    search_tables.create_tables(tx)
    upkeep.start_afresh(tx)
    note_upgrade(tx)
    if bodies_db.postgres:
        body_tables.upgrade_tables(tx)


# STEPS[n] turns format n into n + 1, in the transaction that also stores the new number. A step that
# touches the bodies' own SQLite file must be safe to repeat, as that file commits apart.
STEPS: dict[int, Callable[[Connection, Database], None]] = {1: _to_format_2}


def stored_format(db: Database) -> int | None:
    """None for a store that is yet to be created. Writes nothing."""
    with db.read() as tx:
        found = tx.scalar(select(t.meta.c.value).where(_IS_FORMAT)) if has_table(tx, t.meta) else None
    if found is not None and int(found) > FORMAT:
        raise StoreError(
            f"The store {db.shown} has format {found}, and this scrapy_history knows formats up to {FORMAT}. "
            "It was left untouched. Upgrade scrapy_history to open it."
        )
    return None if found is None else int(found)


def unfinished_upgrade(db: Database) -> int | None:
    """The note that `after_upgrade` goes by."""
    with db.read() as tx:
        return None if (note := meta.read(tx, UNFINISHED)) is None else int(note)


def upgrade(db: Database, bodies_db: Database) -> None:
    """The caller holds the lock that makes racing jobs take turns."""
    found = stored_format(db)
    if found is None:
        _create(db, bodies_db)
        return
    for number in range(found, FORMAT):
        with db.write() as tx:
            with granting_alike(tx):
                STEPS[number](tx, bodies_db)
            tx.execute(t.meta.update().where(_IS_FORMAT).values(value=str(number + 1)))


def _create(db: Database, bodies_db: Database) -> None:
    if db.postgres:
        with db.write() as tx:
            create_schema(tx)
    else:
        _prepare_file(db, 4096)
    create_bodies(bodies_db)
    with db.write() as tx:
        t.metadata.create_all(tx, checkfirst=False)
        search_tables.create_tables(tx)
        tx.execute(t.meta.insert().values(name="format", value=str(FORMAT)))


def create_bodies(bodies_db: Database) -> None:
    """Leaves any that are there."""
    if not bodies_db.postgres:
        _prepare_file(bodies_db, body_tables.PAGE_SIZE)
    with bodies_db.write() as tx:
        if not has_table(tx, body_tables.body_hashes):
            body_tables.create_tables(tx)


def upgrade_bodies_file(bodies_db: Database) -> None:
    """At every opening, since a file of format 1 may be put back from a backup at any time."""
    with bodies_db.read() as tx:
        if bodies_db.read_only or body_tables.has_groups(tx):
            return
    with bodies_db.write() as tx:
        body_tables.upgrade_tables(tx)


def _prepare_file(db: Database, page_size: int) -> None:
    with db.maintenance() as tx:
        tx.exec_driver_sql(f"PRAGMA page_size = {page_size}")
        tx.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
        tx.exec_driver_sql("PRAGMA journal_mode = WAL").all()
