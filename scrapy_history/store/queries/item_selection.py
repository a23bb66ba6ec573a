"""Which items a list holds: those of a dataset in one state, now or in the past, perhaps with some words."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import Kind
from scrapy_history.rules.values.index_entry import item_words
from scrapy_history.rules.values.keys import key_text
from scrapy_history.rules.values.search_words import Term, folded_bytes, has_terms
from scrapy_history.store.archive import ARCHIVED_THEN
from scrapy_history.store.database import is_postgres
from scrapy_history.store.queries.item_search import RECORD_NOW, ItemRow, ItemState, item_row, item_rows
from scrapy_history.store.queries.lookups import Schemas
from scrapy_history.store.search import finding, word_index
from scrapy_history.store.search.tables import STATES
from scrapy_history.store.tables import PARTIAL

# So many items can be read and sorted while a page waits. More are common enough to be met on a walk.
FEW = 4000

# An outer join, so that no planner starts from another table than the one whose index gives the order.
VERSION_THEN = (
    "LEFT JOIN versions v ON v.item = i.id AND v.number = "
    "(SELECT MAX(number) FROM versions WHERE item = i.id AND valid_from <= :at)"
)
_NOW = {
    "active": f"{PARTIAL['items_active']} "
    "AND (i.version IS NOT NULL OR EXISTS (SELECT 1 FROM search_entries WHERE item = i.id))",
    "removed": PARTIAL["items_removed"],
    "archived": f"{PARTIAL['items_archived']} AND i.archived_at IS NOT NULL AND i.version IS NOT NULL",
}
_THEN = {
    "active": f"i.first_seen <= :at AND COALESCE(v.valid_to > :at, v.number > 0) AND NOT {ARCHIVED_THEN}",
    "removed": f"v.valid_to <= :at AND NOT {ARCHIVED_THEN}",
    "archived": f"{PARTIAL['items_archived']} AND {ARCHIVED_THEN} AND v.number > 0",
}
# All the items that may have been in each state, by an index.
_CANDIDATES_THEN = {
    "active": "SELECT item FROM events WHERE snapshot IN (SELECT s.id FROM snapshots s "
    "JOIN runs r ON r.id = s.run WHERE s.dataset = :dataset AND r.started_at <= :at)",
    "removed": f"SELECT item FROM versions WHERE {PARTIAL['versions_removed']} AND valid_to <= :at "
    "AND (SELECT dataset FROM items WHERE id = item) = :dataset",
    "archived": f"SELECT id FROM {{items}} WHERE dataset = :dataset AND {PARTIAL['items_archived']} "
    f"AND {ARCHIVED_THEN}",
}
_CHANGED_SINCE = (
    f"SELECT item FROM events WHERE kind IN ('{Kind.CHANGED}', '{Kind.UNCERTAIN}', '{Kind.REAPPEARED}') "
    "AND decided_at > :at AND dataset = :dataset"
)
_TEXT_NOW = "i.key || ' ' || r.data"
_TEXT_THEN = f"{_TEXT_NOW} || (SELECT data FROM records WHERE id = i.record)"
_RECORD_THEN = "LEFT JOIN records r ON r.id = v.record"


class Selection:
    """In the past, an item has the tracked values of that time, and today's others, whose past isn't kept.

    The index has today's values only. So the items that have had a new version since are read one by one.
    """

    def __init__(
        self,
        tx: Connection,
        schemas: Schemas,
        dataset: int,
        state: ItemState,
        at: int | None,
        terms: Sequence[Term],
    ) -> None:
        self.tx, self.dataset, self.at, self.terms = tx, dataset, at, terms
        self._schemas, self._state = schemas, state
        self._bare_words = [term.word.replace(".", "").encode() for term in terms]
        self.joins, self.where = ("", _NOW[state]) if at is None else (VERSION_THEN, _THEN[state])
        self._record = RECORD_NOW if at is None else _RECORD_THEN
        # The states that its items may be in today.
        self.states = [STATES[state]] if at is None else list(STATES.values())

    def run(self, sql: str, among: Collection[int] | None = None, **params: Any) -> Sequence[Any]:
        """In `sql`, `{ids}` stands for the list `among`, however long."""
        if among is not None:
            postgres = is_postgres(self.tx)
            ids = "= ANY(CAST(:ids AS BIGINT[]))" if postgres else "IN (SELECT value FROM json_each(:ids))"
            sql, listed = sql.replace("{ids}", ids), json.dumps(sorted(among))
            params["ids"] = f"{{{listed[1:-1]}}}" if postgres else listed
        return self.tx.execute(text(sql), {"dataset": self.dataset, "at": self.at, **params}).all()

    def in_key_order(self) -> str:
        """The table, for a walk. Without statistics, SQLite may as well take the index of all keys."""
        has_index = self.at is None or self._state == "archived"
        return (
            f"items i INDEXED BY items_{self._state}" if has_index and not is_postgres(self.tx) else "items i"
        )

    def candidates(self) -> set[int] | None:
        """Ids among which are all of its items, if an index shows that few were in its state at that time."""
        if self.at is None:
            return None
        sql = _CANDIDATES_THEN[self._state].replace("{items}", self.in_key_order())
        rows = self.run(f"{sql} LIMIT {FEW + 1}")
        return {row[0] for row in rows} if len(rows) <= FEW else None

    def with_words(self, most: int | None = None) -> set[int] | None:
        """None if over `most` items have them today."""
        tag = word_index.tag(self.dataset, self.states[0] if self.at is None else None)
        today = finding.matches(self.tx, [*self.terms, tag])
        found = set(today if most is None else islice(today, most + 1))
        if most is not None and len(found) > most:
            return None
        if self.at is not None:
            changed = self._changed_with_words
            found = (found - changed.keys()) | {item for item, has_words in changed.items() if has_words}
        return found

    @cached_property
    def _changed_with_words(self) -> dict[int, bool]:
        rows = self.changed(_TEXT_THEN)
        likely = [item for item, text in rows if self._may_have_words(text)]
        return {item: False for item, _ in rows} | {row.id: self.has_words(row) for row in self.rows(likely)}

    def likely(self, ids: Sequence[int]) -> set[int]:
        """Those that may have the words. Most that don't can be told without decoding them."""
        whole = _TEXT_NOW if self.at is None else _TEXT_THEN
        sql = f"SELECT i.id, {whole} FROM items i {self.joins} {self._record} WHERE i.id {{ids}}"
        rows = self.run(sql, ids)
        return {item for item, text in rows if text and self._may_have_words(text)}

    def _may_have_words(self, text: str) -> bool:
        """Without dots, which a number may have or lack. A tagged value is spelled otherwise in JSON."""
        folded = folded_bytes(text).replace(b".", b"")
        return all(map(folded.__contains__, self._bare_words)) or '{"$' in text

    def has_words(self, row: ItemRow) -> bool:
        return has_terms(item_words(row.schema, key_text(row.key), row.values, row.normal), self.terms)

    def changed(self, columns: str) -> Sequence[Any]:
        """Its items that have had a new version since, each with `columns` of its record `r` of that time."""
        return self.run(
            f"SELECT i.id, {columns} FROM items i {self.joins} {_RECORD_THEN} "
            f"WHERE i.id IN ({_CHANGED_SINCE}) AND v.number < i.version AND {self.where}"
        )

    def normals(self, among: Collection[int]) -> Sequence[Any]:
        """Those of its items that are among them, each with its tracked values."""
        return self.run(
            f"SELECT i.id, r.normal FROM items i {self.joins} {self._record} "
            f"WHERE i.id {{ids}} AND i.dataset + 0 = :dataset AND {self.where}",
            among,
        )

    def rows(self, ids: Sequence[int]) -> list[ItemRow]:
        now = item_rows(self.tx, self._schemas, ids)
        if self.at is None:
            return now
        sql = (
            "SELECT i.id, '' AS name, i.key, r.data, r.normal, r.schema, v.number, v.valid_from, "
            "CASE WHEN v.valid_to <= :at THEN v.valid_to END AS valid_to, NULL AS missing_since, "
            f"CASE WHEN {ARCHIVED_THEN} THEN COALESCE(i.archived_at, i.was_archived_at) END AS archived_at "
            f"FROM items i {self.joins} {_RECORD_THEN} WHERE i.id {{ids}} AND v.number > 0"
        )
        then = {row.id: item_row(self._schemas, row) for row in self.run(sql, ids)}
        return [_as_it_was(row, then[row.id]) for row in now if row.id in then]


def _as_it_was(now: ItemRow, then: ItemRow) -> ItemRow:
    if then.version == now.version:
        return replace(then, dataset=now.dataset, values=now.values, schema=now.schema)
    tracked = {name.partition(".")[0] for name in (*then.normal, *now.normal)} | {*then.normal, *now.normal}
    values = {name: value for name, value in now.values.items() if name not in tracked}
    values |= {name: value for name, value in then.values.items() if name in tracked}
    return replace(then, dataset=now.dataset, values=values)
