"""The tables of the current format; docs/store-format.md explains them.

Times are microseconds since the epoch. There are no foreign keys: writers take turns, and the order of
writes and deletes keeps references whole.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()

# In SQLite only a column declared INTEGER becomes the row id, and it holds 64 bits anyway.
_NUMBER = BigInteger().with_variant(Integer(), "sqlite")
_TYPES: dict[str, Any] = {
    "int": _NUMBER,
    "real": Float(53),
    "blob": LargeBinary(),
    "text": Text().with_variant(Text(collation="C"), "postgresql"),
}
_ACTIVE = text("removed_at IS NULL AND archived_at IS NULL")


def _table(name: str, key: str, columns: str, *indexes: Index) -> Table:
    """`columns` is `name[:type][?][=default]` for each; the type is int unless given, and `?` allows NULL."""
    made = []
    for column in columns.split():
        column, _, default = column.partition("=")
        label, _, kind = column.rstrip("?").partition(":")
        made.append(
            Column(
                label,
                _TYPES[kind or "int"],
                primary_key=label in key.split(),
                autoincrement=False,
                nullable=column.endswith("?"),
                server_default=default or None,
            )
        )
    return Table(name, metadata, *made, *indexes, sqlite_with_rowid=len(key.split()) == 1)


# Facts: what runs recorded, and what users said about them.

_table("meta", "name", "name:text value:text")
_table("texts", "id", "id digest:blob text:text", Index("texts_digest", "digest", unique=True))
_table("bodies", "id", "id sha256:blob size", Index("bodies_sha256", "sha256", unique=True))
_table(
    "datasets",
    "id",
    "id name:text whole_record=0 pruned_before? cursor_chore? cursor_item? guesswork:text? inherited?",
    Index("datasets_name", "name", unique=True),
)
_table("schemas", "id", "id dataset version declarations:text item_class:text?")
_table(
    "runs",
    "id",
    """id kind:text spider:text? name:text? shared=0 started_at ended_at? scope? job:text? arguments:text?
    remove_after? min_count_ratio:real accept_low_after? problems:text?
    arguments_hash? schedule:text? selective=0 newer_than? learned_to?
    confirm_removals? expected_gap? retired=0 fruitless:text? plain_arguments? column_names:text?""",
    Index("runs_name", "name"),
)
_table(
    "legs",
    "id",
    """id run started_at alive_at ended_at? reason:text? problem:text? extractor:text scraper:text?
    job_id:text? stats:text? undelivered=0 pipelines:text?""",
    Index("legs_run", "run"),
)
_table(
    "snapshots",
    "id",
    """id dataset run manifest schema overrule:text? superseded=0 pruned=0 reread=0
    judged=0 applied=0 settled=0 verdict:text? reasons:text? tally:text?""",
    Index("snapshots_dataset", "dataset"),
    Index("snapshots_run", "run"),
)
_table(
    "pages",
    "id",
    """id identity:blob spider:text? method:text? url:text? address? host:text?
    body? headers? etag:blob? last_modified:blob? vary:text? fetched_at? checked_at? personal=0
    wire_size? last_run? last_source? last_ending? last_final? last_redirects:text? last_leads? last_why?
    last_listed? weight:real? pin? landing:text? differed=0 learned:blob? own_interval?""",
    Index("pages_identity", "identity", unique=True),
    Index("pages_address", "address"),
)
_table("callback_outputs", "page callback", "page callback:text input:blob sha256:blob part:blob data:text")
_table("page_bodies", "page since", "page since body")
_table(
    "fetches",
    "run page visit",
    """run page visit leg at parent? source final? redirects? status? outcome flags detail?
    body? headers? input? items leads landing?""",
)
_table(
    "records",
    "id",
    "id item schema digest:blob fingerprint:blob empty filled shape normal:text data:text origin:text?",
    Index("records_digest", "digest", unique=True),
)
_table(
    "observations",
    "snapshot item page visit record state n",
    "snapshot item page visit record state n",
)
_table(
    "hosts",
    "name",
    "name:text requests=0 conditional=0 not_modified=0 bytes_received=0 bytes_saved=0 trust:text?",
)
_table("subscriptions", "receiver spider", "receiver:text spider:text start cursor")
_table("deliveries", "receiver run", "receiver:text run tried cursor mark:text pending=0 tries=0")
_table("doubts", "run page visit snapshot", "run page visit snapshot kind since runs good? good_page? lifted")
_table("probes", "run item", "run item page asked at status? body? answer")

# Derived: what settling works out from the facts.

_table("chores", "id", "id dataset since cause:text snapshot? fetched_after?")
_table("failures", "snapshot page", "snapshot page reason:text listing")
_table("findings", "snapshot item", "snapshot item kind page? removal? trail?")
_table("claims", "dataset item source since", "dataset item source since until?")
_table(
    "items",
    "id",
    """id dataset key:text version? first_seen? removed_at? missing_since? as_of?
    last_seen? record? snapshot? leg? body? input? archived_at? was_archived_at? restored_at?""",
    Index("items_key", "dataset", "key", unique=True),
    Index("items_active", "dataset", "key", sqlite_where=_ACTIVE, postgresql_where=_ACTIVE),
)
_table(
    "versions",
    "item number",
    """item number kind:text valid_from valid_to? window_from? removal_at? snapshot
    record leg page body? status? fetched_at corrections:text? changed:text?""",
)
_table(
    "events",
    "id",
    "id dataset item kind:text at decided_at snapshot old_record? new_record? standing quiet retracts?",
    Index("events_item", "item"),
    Index("events_snapshot", "snapshot"),
)
