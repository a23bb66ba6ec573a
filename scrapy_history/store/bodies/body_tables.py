"""Format 1 of the body store; docs/body-store.md explains it."""

from sqlalchemy import Column, Connection, Index, MetaData, SmallInteger, Table, Text, event

from scrapy_history.store.tables import Bytes, Number

PAGE_SIZE = 4096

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
    Index("body_hashes_sha256", "sha256", unique=True),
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

TABLES = tuple(metadata.tables.values())


@event.listens_for(body_frames, "after_create")
@event.listens_for(body_spares, "after_create")
def _keep_opaque(table: Table, tx: Connection, **_: object) -> None:
    """Frames are compressed already, and samples in the planner's statistics would outlive `forget`."""
    if tx.dialect.name == "postgresql":
        tx.exec_driver_sql(
            f"ALTER TABLE {table.name} ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0"
        )


def create_tables(tx: Connection) -> None:
    metadata.create_all(tx, checkfirst=False)
