"""A PostgreSQL store outside its schema: version 0.1 made one where a pooler dropped its search path."""

import logging

from scrapy_history.store.database import SCHEMA, Database

logger = logging.getLogger("scrapy_history")

_FORMAT_1_TABLES = """
    meta texts bodies datasets schemas runs legs snapshots pages callback_outputs page_bodies fetches
    records observations hosts subscriptions deliveries chores failures findings claims items versions
    events body_hashes body_frames body_spares body_hosts body_pages body_packs body_packed
"""


def misplaced_schema(db: Database) -> str | None:
    """Only the role's own search path counts. A schema that was renamed is meant to be left alone."""
    with db.read() as tx:
        tx.run("SET LOCAL search_path TO DEFAULT")
        found: str | None = tx.value(
            "SELECT quote_ident(schemaname) FROM pg_tables WHERE schemaname = ANY(current_schemas(false)) "
            "AND schemaname <> ? AND tablename IN ('meta', 'legs', 'chores', 'body_hashes') "
            "GROUP BY schemaname HAVING COUNT(*) = 4",
            SCHEMA,
        )
    return found


def move_into_schema(db: Database, schema: str) -> None:
    """The user's own tables and views stay, and those views go on working."""
    from scrapy_history.store.views.dialects import quoted
    from scrapy_history.store.views.refresh import view_names

    with db.write() as tx:
        tx.create_schema()
        for table in _FORMAT_1_TABLES.split():
            tx.run(f"ALTER TABLE {schema}.{table} SET SCHEMA {SCHEMA}")
        for view in view_names(db, tx):
            tx.run(f"ALTER VIEW IF EXISTS {schema}.{quoted(view)} SET SCHEMA {SCHEMA}")
    logger.warning("History's tables and views were in the schema %s, and are now in %s.", schema, SCHEMA)
