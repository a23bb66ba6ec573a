"""The body store's tables; docs/body-store.md explains them."""

from sqlalchemy import Column, Connection, Index, MetaData, SmallInteger, Table, Text, event, text

from scrapy_history.store.database import has_table, is_postgres
from scrapy_history.store.tables import Bytes, Number

# Most frames are a few hundred bytes to a few KB, and leave much of a larger page empty.
PAGE_SIZE = 1024
# On SQLite a whole hash in the index would take more room than most old bodies do.
INDEXED_BYTES = 4

metadata = MetaData()

# Apart from the frames, so that meeting a body again rewrites no blob.
body_hashes = Table(
    "body_hashes",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("sha256", Bytes, nullable=False),
    Column("size", Number, nullable=False),
    Column("met_at", Number, nullable=False),
    Column("state", SmallInteger, nullable=False),
    Column("pack_id", Number),
    Index("body_hashes_sha256", "sha256", unique=True).ddl_if(dialect="postgresql"),
    _by_start := Index("body_hashes_start", text(f"substr(sha256, 1, {INDEXED_BYTES})")).ddl_if("sqlite"),
)

body_frames = Table(
    "body_frames",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("base_id", Number, nullable=False),
    Column("data", Bytes, nullable=False),
    Index("body_frames_base", "base_id", "id"),
)

body_spares = Table(
    "body_spares",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("data", Bytes, nullable=False),
)

body_hosts = Table(
    "body_hosts",
    metadata,
    Column("name_hash", Number, primary_key=True, autoincrement=False),
    Column("base_id", Number, nullable=False),
    Column("keyframes", Number, nullable=False),
)

body_pages = Table(
    "body_pages",
    metadata,
    Column("name_hash", Number, primary_key=True, autoincrement=False),
    Column("base_id", Number, nullable=False),
    Column("members", Number, nullable=False),
    Column("stored_bytes", Number, nullable=False),
)

body_packs = Table(
    "body_packs",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("endpoint", Text),
    Column("size", Number, nullable=False),
    Column("live", SmallInteger, nullable=False),
)

body_packed = Table(
    "body_packed",
    metadata,
    Column("pack_id", Number, primary_key=True),
    Column("id", Number, primary_key=True),
    Column("base_id", Number, nullable=False),
    Column("start", Number, nullable=False),
    Column("length", Number, nullable=False),
    Column("copies", SmallInteger, nullable=False),
    Index("body_packed_id", "id"),
    sqlite_with_rowid=False,
)

body_groups = Table(
    "body_groups",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("base_id", Number, nullable=False),
    Column("size", Number, nullable=False),
    Column("data", Bytes, nullable=False),
    Index("body_groups_base", "base_id"),
)

# A row stays for as long as the group holds the bytes, whatever the body's state: `forget` goes by it.
body_members = Table(
    "body_members",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("group_id", Number, nullable=False),
    Column("start", Number, nullable=False),
    Index("body_members_group", "group_id"),
)

body_tightened = Table(
    "body_tightened",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
)

TABLES = tuple(metadata.tables.values())
_ADDED_IN_2 = body_groups, body_members, body_tightened


@event.listens_for(body_frames, "after_create")
@event.listens_for(body_spares, "after_create")
@event.listens_for(body_groups, "after_create")
def _keep_opaque(table: Table, tx: Connection, **_: object) -> None:
    """Frames are compressed already, and samples in the planner's statistics would outlive `forget`."""
    if tx.dialect.name == "postgresql":
        tx.exec_driver_sql(
            f"ALTER TABLE {table.name} ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0"
        )


def create_tables(tx: Connection) -> None:
    metadata.create_all(tx, checkfirst=False)


def has_groups(tx: Connection) -> bool:
    """False for tables of format 1, which are read as they are where they can't be written."""
    if is_postgres(tx):
        return True
    if not tx.info.get("has_groups"):
        tx.info["has_groups"] = has_table(tx, body_groups)
    return bool(tx.info["has_groups"])


def tables_in(tx: Connection) -> list[Table]:
    return [table for table in TABLES if table not in _ADDED_IN_2 or has_groups(tx)]


def upgrade_tables(tx: Connection) -> None:
    """From format 1. Safe to repeat."""
    if has_table(tx, body_groups):
        return
    for table in _ADDED_IN_2:
        table.create(tx)
    if not is_postgres(tx):
        tx.exec_driver_sql("DROP INDEX body_hashes_sha256")
        _by_start.create(tx)
