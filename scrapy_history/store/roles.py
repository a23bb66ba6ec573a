"""What a PostgreSQL role needs in order to record, asked before a crawl rather than found out at its end."""

from sqlalchemy import text

from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import TABLES
from scrapy_history.store.database import SCHEMA, Database
from scrapy_history.store.search.tables import NAMES
from scrapy_history.store.tables import metadata

_ROLE = text(
    "SELECT quote_ident(current_user), quote_ident(current_database()), "
    "current_setting('transaction_read_only') = 'on', "
    "has_database_privilege(current_database(), 'TEMPORARY')"
)
_UNWRITABLE = bulk.text(
    "SELECT c.relname FROM pg_class c, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege "
    "WHERE c.relnamespace = to_regnamespace(:schema) AND c.relname IN :tables "
    "AND NOT has_table_privilege(c.oid, privilege)"
)


def why_unwritable(db: Database) -> str | None:
    """Asked before a crawl, rather than found out at its end."""
    tables = [*metadata.tables, *NAMES, *(each.name for each in TABLES)]
    with db.read() as tx:
        role, database, read_only, temporary = tx.execute(_ROLE).one()
        table = tx.scalar(_UNWRITABLE, {"schema": SCHEMA, "tables": tables})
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
