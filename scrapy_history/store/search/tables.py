"""The index's tables. They are apart from the others, since a copy of a store fills its own."""

from sqlalchemy import Column, Connection, MetaData, Table

from scrapy_history.store.search import word_index
from scrapy_history.store.tables import Bytes, Number, String

metadata = MetaData()

# An item's state, and in SQL that of the item `i`. One that never had a value is active.
STATES = {"active": 0, "removed": 1, "archived": 2}
STATE = "CASE WHEN i.archived_at IS NOT NULL THEN 2 WHEN i.removed_at IS NOT NULL THEN 1 ELSE 0 END"

# Items whose entries may be out of date.
backlog = Table(
    "search_backlog",
    metadata,
    Column("dataset", Number, primary_key=True),
    Column("item", Number, primary_key=True),
    sqlite_with_rowid=False,
)

# What each item's entry was made from. The entry isn't kept twice: to delete it, it is worked out again.
entries = Table(
    "search_entries",
    metadata,
    Column("item", Number, primary_key=True, autoincrement=False),
    Column("record", Number, nullable=False),
    Column("state", Number, nullable=False),
    Column("checksum", Number, nullable=False),
)

fields = Table(
    "search_fields",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("name", String),
    Column("partial", Number, nullable=False),  # some of its values were left out
)

ranks = Table(
    "search_ranks",
    metadata,
    Column("field", Number, primary_key=True),
    Column("state", Number, primary_key=True),
    Column("rank", Bytes, primary_key=True),
    Column("item", Number, primary_key=True),
    sqlite_with_rowid=False,
)

NAMES = (*metadata.tables, word_index.TABLE)


def create_tables(tx: Connection) -> None:
    metadata.create_all(tx, checkfirst=False)
    word_index.create(tx)
