"""What a PostgreSQL role needs in order to record, and keeping roles' rights through an upgrade."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, text

from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import TABLES
from scrapy_history.store.database import SCHEMA, Database, is_postgres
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
_TABLES = text(
    "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = to_regnamespace(:schema) AND relkind = 'r'"
)
_OF_ITEMS = text("SELECT relowner::regrole::text FROM pg_class WHERE oid = 'items'::regclass")
_GRANTS = text(
    "SELECT privilege_type, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
    "FROM pg_class, aclexplode(relacl) WHERE oid = 'items'::regclass"
)


@contextmanager
def granting_alike(tx: Connection) -> Iterator[None]:
    """The tables that are made meanwhile get the owner and the grants that `items` has."""
    if not is_postgres(tx):
        yield
        return
    before = set(tx.scalars(_TABLES, {"schema": SCHEMA}))
    yield
    owner, grants = tx.scalar(_OF_ITEMS), tx.execute(_GRANTS).all()
    for table in set(tx.scalars(_TABLES, {"schema": SCHEMA})) - before:
        statements = [f"ALTER TABLE {table} OWNER TO {owner}"]
        statements += (f"GRANT {privilege} ON {table} TO {role}" for privilege, role in grants)
        tx.connection.cursor().execute("; ".join(statements))


def why_not_upgradable(db: Database) -> str | None:
    with db.read() as tx:
        if tx.scalar(
            text("SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'items'::regclass")
        ):
            return None
        return f"only the owner of its tables may upgrade it. Run any command once as {tx.scalar(_OF_ITEMS)}"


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
