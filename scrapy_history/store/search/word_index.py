"""Items by their words: FTS5 on SQLite, and a tsvector under GIN on PostgreSQL.

Both read all the items that a word's beginning stands for before they give the first. So each word is filed
under its item's *block* of ids, and a search goes block by block: a common word stops at the first.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache

from sqlalchemy import Column, Connection, MetaData, Table, text

from scrapy_history.rules.values.search_words import Term
from scrapy_history.store import bulk, meta
from scrapy_history.store import tables as t
from scrapy_history.store.database import is_postgres

TABLE = "search_words"
BLOCK = 16_384
# In `meta`, once a Python without FTS5 has written to the store.
_ABANDONED = "search_words_abandoned"

_ROWS = Table(TABLE, MetaData(), Column("item", t.Number, primary_key=True), Column("words", t.String))
# Without content, as `contentless_delete` needs SQLite 3.43: to delete a row, its words are given again.
# It keeps its sizes, without which no tool could read through the table to dump the file.
_CREATE_FTS5 = (
    f"CREATE VIRTUAL TABLE IF NOT EXISTS {TABLE} USING fts5"
    "(words, content='', detail=none, tokenize=\"ascii tokenchars '._'\")"
)
# Each search reads all that is pending, so that is kept short.
_CREATE_GIN = (
    f"CREATE TABLE {TABLE} (item BIGINT PRIMARY KEY, words TSVECTOR NOT NULL); "
    f"CREATE INDEX {TABLE}_words ON {TABLE} USING gin (words) WITH (gin_pending_list_limit = 256)"
)
# One statement for many rows, since FTS5 writes a segment for each.
_GIVEN = "CAST(key AS INTEGER), value FROM json_each(?)"


@cache
def has_fts5() -> bool:
    with closing(sqlite3.connect(":memory:")) as db:
        return bool(db.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')").fetchone()[0])


def _is_possible(tx: Connection) -> bool:
    return is_postgres(tx) or has_fts5()


def why_unusable(tx: Connection) -> str | None:
    if not _is_possible(tx):
        return "This Python's SQLite was built without FTS5. Use another Python, or PostgreSQL."
    if needs_refilling(tx):
        return "A Python whose SQLite lacks FTS5 wrote to this store. `scrapy history rebuild` mends that."
    return None


def needs_refilling(tx: Connection) -> bool:
    return not is_postgres(tx) and has_fts5() and meta.read(tx, _ABANDONED) is not None


def create(tx: Connection) -> None:
    if _is_possible(tx):
        tx.exec_driver_sql(_CREATE_GIN if is_postgres(tx) else _CREATE_FTS5)
    else:
        _abandon(tx)


def clear(tx: Connection) -> None:
    if is_postgres(tx):
        tx.execute(_ROWS.delete())
    elif has_fts5():
        create(tx)
        tx.exec_driver_sql(f"INSERT INTO {TABLE} ({TABLE}) VALUES ('delete-all')")
        meta.delete(tx, _ABANDONED)
    else:
        _abandon(tx)


def _abandon(tx: Connection) -> None:
    """Words that can't be kept up mustn't stay either, or `forget` would leave them."""
    if meta.read(tx, _ABANDONED) is None:
        meta.write(tx, _ABANDONED, "1")
        if tx.scalar(text(f"SELECT 1 FROM sqlite_master WHERE name = '{TABLE}'")):
            # The first ten ids hold FTS5's own notes, which name no word.
            tx.exec_driver_sql(f"DELETE FROM {TABLE}_data WHERE id > 10")
            tx.exec_driver_sql(f"DELETE FROM {TABLE}_idx")


def document(item: int, dataset: int, state: int, words: Sequence[str]) -> str:
    block = f"{item // BLOCK}_"
    return block + f" {block}".join([tag(dataset, state).word, *words])


def tag(dataset: int, state: int | None) -> Term:
    """A word that no text has, by which a search keeps to a dataset, and perhaps to a state."""
    return Term(f"_{dataset}_{'' if state is None else state}", state is not None)


def replace(tx: Connection, old: Mapping[int, str], new: Mapping[int, str]) -> None:
    """Both are documents by item, and `old` must be just what was written."""
    if is_postgres(tx):
        if old:
            tx.execute(_ROWS.delete().where(bulk.is_in(_ROWS.c.item, old)))
        bulk.insert(tx, _ROWS, _ROWS.c, list(new.items()))
    elif not has_fts5():
        _abandon(tx)
    elif not needs_refilling(tx):
        for columns, command, given in ((f"{TABLE}, ", "'delete', ", old), ("", "", new)):
            if given:
                sql = f"INSERT INTO {TABLE} ({columns}rowid, words) SELECT {command}{_GIVEN}"
                tx.exec_driver_sql(sql, (json.dumps(given, ensure_ascii=False),))


def purge(tx: Connection) -> None:
    """FTS5 keeps a deleted word, and a note of its deletion, until their segments are merged."""
    if not is_postgres(tx) and why_unusable(tx) is None:
        tx.exec_driver_sql(f"INSERT INTO {TABLE} ({TABLE}) VALUES ('optimize')")


def prepare(tx: Connection) -> None:
    """For `ask`, in the same transaction."""
    if is_postgres(tx):
        tx.exec_driver_sql("SET LOCAL enable_bitmapscan = on")  # the only way into GIN


def ask(tx: Connection, block: int, terms: Sequence[Term], most: int | None = None) -> list[int]:
    """The block's items that have all the terms, in order."""
    limit = "" if most is None else f" LIMIT {most}"
    if is_postgres(tx):
        query = " & ".join(f"'{block}_{word}'{'' if is_whole else ':*'}" for word, is_whole in terms)
        sql = (
            f"SELECT json_agg(item)::text FROM (SELECT item FROM {TABLE} WHERE words @@ %s::tsquery{limit}) m"
        )
    else:
        query = " AND ".join(f'"{block}_{word}"{"" if is_whole else "*"}' for word, is_whole in terms)
        sql = f"SELECT json_group_array(item) FROM (SELECT rowid AS item FROM {TABLE}(?){limit})"
    return sorted(json.loads(tx.exec_driver_sql(sql, (query,)).scalar() or "[]"))
