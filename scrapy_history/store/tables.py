"""The tables of the current format; docs/store-format.md explains them.

Times are microseconds since the epoch. There are no foreign keys: writers take turns, and the order of
writes and deletes keeps references whole. Where a column has a `key`, that is its name in Python.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    text,
)
from sqlalchemy.engine import Dialect

metadata = MetaData()

# In SQLite only a column declared INTEGER becomes the row id, and it holds 64 bits anyway.
Number = BigInteger().with_variant(Integer(), "sqlite")
# Both databases then sort alike.
String = Text().with_variant(Text(collation="C"), "postgresql")


class Bytes(LargeBinary):
    """Both drivers take and give bytes, so no value needs a call to convert it."""

    def bind_processor(self, dialect: Dialect) -> None:
        return None

    def result_processor(self, dialect: Dialect, coltype: object) -> None:
        return None


# Facts: what runs recorded, and what users said about them.

meta = Table(
    "meta",
    metadata,
    Column("name", String, primary_key=True),
    Column("value", String, nullable=False),
)

texts = Table(
    "texts",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("digest", Bytes, nullable=False),
    Column("text", String, nullable=False),
    Index("texts_digest", "digest", unique=True),
)

bodies = Table(
    "bodies",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("sha256", Bytes, nullable=False),
    Column("size", Number, nullable=False),
    Index("bodies_sha256", "sha256", unique=True),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("name", String, nullable=False),
    Column("whole_record", Number, nullable=False, server_default="0"),
    Column("pruned_before", Number),
    Column("cursor_chore", Number, key="cursor_settlement"),
    Column("cursor_item", Number),
    Column("guesswork", String),  # JSON: the guessed key and noise
    Column("inherited", Number),  # the last snapshot of format 1
    Column("current_items", Number, nullable=False, server_default="0"),
    Column("removed_items", Number, nullable=False, server_default="0"),
    Column("missing_items", Number, nullable=False, server_default="0"),
    Column("item_versions", Number, nullable=False, server_default="0"),
    Column("neglects", String),  # JSON: what its rows of `neglected` answer, and how many they are
    Index("datasets_name", "name", unique=True),
)

schemas = Table(
    "schemas",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("dataset", Number, nullable=False),
    Column("version", Number, nullable=False),
    Column("declarations", String, nullable=False),
    Column("item_class", String),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("kind", String, nullable=False),
    Column("spider", String),
    Column("name", String),
    Column("shared", Number, nullable=False, server_default="0"),
    Column("started_at", Number, nullable=False),
    Column("ended_at", Number),
    Column("scope", Number),
    Column("job", String),
    Column("arguments", String),
    Column("remove_after", Number),
    Column("min_count_ratio", Float(53), nullable=False),
    Column("accept_low_after", Number),
    Column("problems", String),
    Column("arguments_hash", Number),
    Column("schedule", String),
    Column("selective", Number, nullable=False, server_default="0"),
    Column("newer_than", Number),
    Column("learned_to", Number),
    Column("confirm_removals", Number),
    Column("expected_gap", Number),
    Column("retired", Number, nullable=False, server_default="0"),
    Column("fruitless", String),
    Column("plain_arguments", Number),
    Column("column_names", String),
    Column("page_counts", String),
    Column("forecast", String),
    Column("upkeep", String),
    Index("runs_name", "name"),
)

# One process's part of a run.
processes = Table(
    "legs",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("run", Number, nullable=False),
    Column("started_at", Number, nullable=False),
    Column("alive_at", Number, nullable=False),  # its last write
    Column("ended_at", Number),
    Column("reason", String),
    Column("problem", String),
    Column("extractor", String, nullable=False),
    Column("scraper", String),
    Column("job_id", String),
    Column("stats", String),
    Column("undelivered", Number, nullable=False, server_default="0"),
    Column("pipelines", String),
    Column("not_due", Number, nullable=False, server_default="0"),  # these two repeat `stats`, to be summed
    Column("not_due_bytes", Number, nullable=False, server_default="0"),
    Index("legs_run", "run"),
)

# What one run saw of one dataset.
snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("dataset", Number, nullable=False),
    Column("run", Number, nullable=False),
    Column("manifest", Number, nullable=False),  # the run whose fetches it has
    Column("schema", Number, nullable=False),
    Column("overrule", String),
    Column("superseded", Number, nullable=False, server_default="0"),
    Column("pruned", Number, nullable=False, server_default="0"),
    Column("reread", Number, nullable=False, server_default="0"),
    Column("judged", Number, nullable=False, server_default="0"),
    Column("applied", Number, nullable=False, server_default="0"),
    Column("settled", Number, nullable=False, server_default="0"),
    Column("verdict", String),
    Column("reasons", String),
    Column("tally", String, key="counts"),
    Column("overruled_at", Number),
    Column("overruled_from", Number),  # the first cursor that was given out after that
    Index("snapshots_dataset", "dataset"),
    Index("snapshots_run", "run"),
)

pages = Table(
    "pages",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("identity", Bytes, nullable=False),
    Column("spider", String),
    Column("method", String),
    Column("url", String),
    Column("address", Number, key="url_hash"),
    Column("host", String),
    Column("body", Number),
    Column("headers", Number),
    Column("etag", Bytes),
    Column("last_modified", Bytes),
    Column("vary", String),
    Column("fetched_at", Number),
    Column("checked_at", Number),
    Column("personal", Number, nullable=False, server_default="0"),  # never replayed
    Column("wire_size", Number),
    Column("last_run", Number),
    Column("last_source", Number),
    Column("last_ending", Number),
    Column("last_final", Number),
    Column("last_redirects", String),
    Column("last_leads", Number, key="last_links"),
    Column("last_why", Number, key="fetch_reason"),
    Column("last_listed", Number),
    Column("weight", Float(53)),
    Column("pin", Number),
    Column("landing", String),
    Column("differed", Number, nullable=False, server_default="0"),
    Column("learned", Bytes),  # its change rate and last check, packed
    Column("own_interval", Number),
    Index("pages_address", "url_hash"),
    Index("pages_identity", "identity", unique=True),
)

# A cache for `skip_unchanged`.
callback_outputs = Table(
    "callback_outputs",
    metadata,
    Column("page", Number, primary_key=True),
    Column("callback", String, primary_key=True),
    Column("input", Bytes, nullable=False),
    Column("sha256", Bytes, nullable=False),
    Column("part", Bytes, nullable=False),
    Column("data", String, nullable=False),
    sqlite_with_rowid=False,
)

page_bodies = Table(
    "page_bodies",
    metadata,
    Column("page", Number, primary_key=True),
    Column("since", Number, primary_key=True),
    Column("body", Number, nullable=False),
    sqlite_with_rowid=False,
)

# A row for each request of a run.
fetches = Table(
    "fetches",
    metadata,
    Column("run", Number, primary_key=True),
    Column("page", Number, primary_key=True),
    Column("visit", Number, primary_key=True),  # tells a run's requests for one page apart
    Column("leg", Number, key="process", nullable=False),
    Column("at", Number, nullable=False),
    Column("parent", Number),  # the page that led to it
    Column("source", Number, nullable=False),  # its start request
    Column("final", Number),  # the page after redirects
    Column("redirects", Number),
    Column("status", Number),
    Column("outcome", Number, nullable=False),
    Column("flags", Number, nullable=False),
    Column("detail", Number),
    Column("body", Number),
    Column("headers", Number),
    Column("input", Number),
    Column("items", Number, key="item_count", nullable=False),  # `.c.items` is a method
    Column("leads", Number, key="links", nullable=False),
    Column("landing", Number),
    sqlite_with_rowid=False,
)

# An item's values as scraped, kept once however many runs see them.
records = Table(
    "records",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("item", Number, nullable=False),
    Column("schema", Number, nullable=False),
    Column("digest", Bytes, nullable=False),
    Column("fingerprint", Bytes, nullable=False),
    Column("empty", Number, nullable=False),
    Column("filled", Number, nullable=False),
    Column("shape", Number, nullable=False),
    Column("normal", String, nullable=False),  # the normalised tracked values
    Column("data", String, nullable=False),
    Column("origin", String),
    Index("records_digest", "digest", unique=True),
    Index("records_shape", "schema", "shape"),
)

observations = Table(
    "observations",
    metadata,
    Column("snapshot", Number, primary_key=True),
    Column("item", Number, primary_key=True),  # 0 for no key
    Column("page", Number, primary_key=True),
    Column("visit", Number, primary_key=True),
    Column("record", Number, primary_key=True),
    Column("state", Number, primary_key=True),
    Column("n", Number, primary_key=True),  # tells equal keyless records apart
    sqlite_with_rowid=False,
)

hosts = Table(
    "hosts",
    metadata,
    Column("name", String, primary_key=True),
    Column("requests", Number, nullable=False, server_default="0"),
    Column("conditional", Number, nullable=False, server_default="0"),
    Column("not_modified", Number, nullable=False, server_default="0"),
    Column("bytes_received", Number, nullable=False, server_default="0"),
    Column("bytes_saved", Number, nullable=False, server_default="0"),
    Column("trust", String),  # JSON: its change rate, and how its feeds and validators have done
    Column("lying", Number, nullable=False, server_default="0"),  # what `trust` says of its validators
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("receiver", String, primary_key=True),
    Column("spider", String, primary_key=True),
    Column("start", Number, nullable=False),
    Column("cursor", Number, nullable=False),
    Column("rules", String),
    Column("rules_since", Number),
    sqlite_with_rowid=False,
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("receiver", String, primary_key=True),
    Column("run", Number, primary_key=True),
    Column("tried", Number, nullable=False),
    Column("cursor", Number, nullable=False),
    Column("mark", String, nullable=False),
    Column("pending", Number, nullable=False, server_default="0"),
    Column("tries", Number, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

# Answers that a snapshot doubts, or takes for a list's end.
doubts = Table(
    "doubts",
    metadata,
    Column("run", Number, primary_key=True),
    Column("page", Number, primary_key=True),
    Column("visit", Number, primary_key=True),
    Column("snapshot", Number, primary_key=True),
    Column("kind", Number, nullable=False),
    Column("since", Number, nullable=False),
    Column("runs", Number, nullable=False),
    Column("good", Number),
    Column("good_page", Number),
    Column("lifted", Number, nullable=False),
    sqlite_with_rowid=False,
)

# Missing items whose pages a run looked into.
probes = Table(
    "probes",
    metadata,
    Column("run", Number, primary_key=True),
    Column("item", Number, primary_key=True),
    Column("page", Number, nullable=False),
    Column("asked", Number, nullable=False),
    Column("at", Number, nullable=False),
    Column("status", Number),
    Column("body", Number),
    Column("answer", Number, nullable=False),
    sqlite_with_rowid=False,
)

# Derived: what settling works out from the facts.

# That a dataset's history must be derived again from some time on.
pending_settlements = Table(
    "chores",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("dataset", Number, nullable=False),
    Column("since", Number, nullable=False),
    Column("cause", String, nullable=False),
    Column("snapshot", Number),
    Column("fetched_after", Number),
)

failures = Table(
    "failures",
    metadata,
    Column("snapshot", Number, primary_key=True),
    Column("page", Number, primary_key=True),
    Column("reason", String, nullable=False),
    Column("listing", Number, nullable=False),
    sqlite_with_rowid=False,
)

# Items that a snapshot has in conflict, unknown, missing or unlinked.
findings = Table(
    "findings",
    metadata,
    Column("snapshot", Number, primary_key=True),
    Column("item", Number, primary_key=True),
    Column("kind", Number, nullable=False),
    Column("page", Number),
    Column("removal", Number),
    Column("trail", Number),  # the snapshot that last had the item
    sqlite_with_rowid=False,
)

# How many items have an event of a kind in a snapshot.
event_counts = Table(
    "event_counts",
    metadata,
    Column("dataset", Number, primary_key=True),
    Column("snapshot", Number, primary_key=True),
    Column("kind", String, primary_key=True),
    Column("item_count", Number, nullable=False),
    sqlite_with_rowid=False,
)

# The current items that nobody confirms.
neglected = Table(
    "neglected",
    metadata,
    Column("dataset", Number, primary_key=True),
    Column("run", Number, primary_key=True),  # that left it unknown or unlinked, or 0
    Column("why", String, primary_key=True),
    Column("key", String, primary_key=True),
    sqlite_with_rowid=False,
)

# That a start request or a scope reaches an item, so that a run is expected to find it.
expected_items = Table(
    "claims",
    metadata,
    Column("dataset", Number, primary_key=True),
    Column("item", Number, primary_key=True),
    Column("source", Number, primary_key=True),
    Column("since", Number, primary_key=True),  # a snapshot, as is `until`
    Column("until", Number),
    sqlite_with_rowid=False,
)

items = Table(
    "items",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("dataset", Number, nullable=False),
    Column("key", String, nullable=False),
    Column("version", Number),
    Column("first_seen", Number),
    Column("removed_at", Number),
    Column("missing_since", Number),
    Column("as_of", Number),
    Column("last_seen", Number),
    Column("record", Number),
    Column("snapshot", Number),
    Column("leg", Number, key="process"),
    Column("body", Number),
    Column("input", Number),
    Column("archived_at", Number),
    Column("was_archived_at", Number),
    Column("restored_at", Number),
    Index("items_active", "dataset", "key"),
    Index("items_removed", "dataset", "key"),
    Index("items_archived", "dataset", "key"),
    Index("items_key", "dataset", "key", unique=True),
)

versions = Table(
    "versions",
    metadata,
    Column("item", Number, primary_key=True),
    Column("number", Number, primary_key=True),
    Column("kind", String, nullable=False),
    Column("valid_from", Number, nullable=False),
    Column("valid_to", Number),
    Column("window_from", Number),
    Column("removal_at", Number),
    Column("snapshot", Number, nullable=False),
    Column("record", Number, nullable=False),
    Column("leg", Number, key="process", nullable=False),
    Column("page", Number, nullable=False),
    Column("body", Number),
    Column("status", Number),
    Column("fetched_at", Number, nullable=False),
    Column("corrections", String),
    Column("changed", String),
    Index("versions_removed", "valid_to"),
    sqlite_with_rowid=False,
)

events = Table(
    "events",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),  # the cursor
    Column("dataset", Number, nullable=False),
    Column("item", Number, nullable=False),
    Column("kind", String, nullable=False),
    Column("at", Number, nullable=False),
    Column("decided_at", Number, nullable=False),
    Column("snapshot", Number, nullable=False),
    Column("old_record", Number),
    Column("new_record", Number),
    Column("standing", Number, nullable=False),
    Column("quiet", Number, nullable=False),
    Column("retracts", Number),
    Column("gists", String),  # its changed values in brief
    Index("events_item", "item"),
    Index("events_snapshot", "snapshot", "kind", "id"),
    Index("events_time", "kind", "decided_at"),
    Index("events_without_gists", "dataset", "id"),
)

# The rows that a partial index covers. A query that is to use one repeats its condition.
PARTIAL = {
    "items_active": "removed_at IS NULL AND archived_at IS NULL",
    "items_removed": "removed_at IS NOT NULL AND archived_at IS NULL",
    "items_archived": "COALESCE(archived_at, was_archived_at) IS NOT NULL",
    "versions_removed": "removal_at IS NOT NULL",
    "events_without_gists": "gists IS NULL AND old_record IS NOT NULL AND new_record IS NOT NULL",
}
indexes = {str(index.name): index for table in metadata.tables.values() for index in table.indexes}


def _cover_only_some_rows(index: Index, tx: Connection, **_: object) -> None:
    """Declared with the index, `postgresql_where` would make every SQLite user load that dialect."""
    index.dialect_options[tx.dialect.name]["where"] = text(PARTIAL[str(index.name)])


for _name in PARTIAL:
    event.listen(indexes[_name], "before_create", _cover_only_some_rows)


@event.listens_for(items, "after_create")
@event.listens_for(pages, "after_create")
def _leave_room(table: Table, tx: Connection, **_: object) -> None:
    """Each run rewrites these. With room on its own page, a row is updated without touching the indexes."""
    if tx.dialect.name == "postgresql":
        tx.exec_driver_sql(f"ALTER TABLE {table.name} SET (fillfactor = 30)")
