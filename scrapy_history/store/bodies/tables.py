"""Format 1 of the body store."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, SmallInteger, Table, Text

from scrapy_history.store.database import Tx

PAGE_SIZE = 4096

_metadata = MetaData()
# Only a key spelt INTEGER is SQLite's rowid.
_Number = BigInteger().with_variant(Integer, "sqlite")


def _key(name: str) -> Column[int]:
    return Column(name, _Number, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = _Number) -> Column[Any]:
    return Column(name, kind, nullable=False)


TABLES = (
    # Apart from the frames, so that meeting a body again rewrites no blob.
    Table(
        "body_hashes",
        _metadata,
        _key("id"),
        _required("sha256", LargeBinary),
        _required("size"),
        _required("met_at"),
        _required("state", SmallInteger),
        Column("pack_id", _Number),
        Index("body_hashes_sha256", "sha256", unique=True),
    ),
    Table(
        "body_frames",
        _metadata,
        _key("id"),
        _required("base_id"),
        _required("data", LargeBinary),
        Index("body_frames_base", "base_id", "id"),
    ),
    Table("body_spares", _metadata, _key("id"), _required("data", LargeBinary)),
    Table("body_hosts", _metadata, _key("name_hash"), _required("base_id"), _required("keyframes")),
    Table(
        "body_pages",
        _metadata,
        _key("name_hash"),
        _required("base_id"),
        _required("members"),
        _required("stored_bytes"),
    ),
    Table(
        "body_packs",
        _metadata,
        _key("id"),
        _required("name", Text),
        _required("address", Text),
        Column("endpoint", Text),
        _required("size"),
        _required("live", SmallInteger),
    ),
    Table(
        "body_packed",
        _metadata,
        _key("pack_id"),
        _key("id"),
        _required("base_id"),
        _required("start"),
        _required("length"),
        _required("copies", SmallInteger),
        Index("body_packed_id", "id"),
        sqlite_with_rowid=False,
    ),
)


def create_tables(tx: Tx) -> None:
    for table in TABLES:
        tx.create(table)
    if tx.postgres:
        # Frames are compressed already, and samples in the planner's statistics would outlive `forget`.
        for name in ("body_frames", "body_spares"):
            tx.run(f"ALTER TABLE {name} ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0")
