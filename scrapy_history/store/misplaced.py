"""A PostgreSQL store outside its schema: version 0.1 made one where a pooler dropped its search path."""

import logging

from sqlalchemy import Connection, text

from scrapy_history.store.database import SCHEMA, Database, create_schema

logger = logging.getLogger("scrapy_history")

_FORMAT_1_TABLES = """
    meta texts bodies datasets schemas runs legs snapshots pages callback_outputs page_bodies fetches
    records observations hosts subscriptions deliveries chores failures findings claims items versions
    events body_hashes body_frames body_spares body_hosts body_pages body_packs body_packed
"""
_MISPLACED = text(
    "SELECT quote_ident(schemaname) FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) "
    "AND schemaname <> :schema AND tablename IN ('meta', 'legs', 'chores', 'body_hashes') "
    "GROUP BY schemaname HAVING COUNT(*) = 4"
)


def misplaced_schema(db: Database) -> str | None:
    """Only the role's own search path counts. A schema that was renamed is meant to be left alone."""
    with db.read() as tx:
        tx.exec_driver_sql("SET LOCAL search_path TO DEFAULT")
        found: str | None = tx.scalar(_MISPLACED, {"schema": SCHEMA})
    return found


def move_into_schema(db: Database, schema: str) -> None:
    """The user's own tables and views stay, and those views go on working."""
    from scrapy_history.store.views.dialects import quoted
    from scrapy_history.store.views.refresh import view_names

    def move(tx: Connection, what: str) -> None:
        tx.exec_driver_sql(f"ALTER {what} SET SCHEMA {SCHEMA}".replace("%", "%%"))

    with db.write() as tx:
        create_schema(tx)
        for table in _FORMAT_1_TABLES.split():
            move(tx, f"TABLE {schema}.{table}")
        for view in view_names(db, tx):
            move(tx, f"VIEW IF EXISTS {schema}.{quoted(view)}")
    logger.warning("History's tables and views were in the schema %s, and are now in %s.", schema, SCHEMA)
