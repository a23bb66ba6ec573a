"""What a PostgreSQL role needs in order to record, asked before a crawl rather than found out at its end."""

from scrapy_history.store.database import SCHEMA, Database

_UNWRITABLE = (
    "SELECT c.relname FROM pg_class c, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege "
    "WHERE c.relnamespace = to_regnamespace(?) AND c.relname IN ? "
    "AND NOT has_table_privilege(c.oid, privilege)"
)


def why_unwritable(db: Database) -> str | None:
    from scrapy_history.store.bodies.tables import TABLES
    from scrapy_history.store.tables import metadata

    with db.read() as tx:
        role, database, read_only, temporary = tx.rows(
            "SELECT quote_ident(current_user), quote_ident(current_database()), "
            "current_setting('transaction_read_only') = 'on', "
            "has_database_privilege(current_database(), 'TEMPORARY')"
        )[0]
        table = tx.value(_UNWRITABLE, SCHEMA, [*metadata.tables, *(each.name for each in TABLES)])
    if read_only:
        return "the server is a standby, or default_transaction_read_only is on"
    if not temporary:
        return (
            f"its role may not make temporary tables. Run: GRANT TEMPORARY ON DATABASE {database} TO {role}"
        )
    if table:
        return (
            f"its role may not change the table {table}. "
            f"Run: GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {SCHEMA} TO {role}"
        )
    return None
