"""Finding rows by a body's SHA-256, through whichever index the store has."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection

from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import INDEXED_BYTES, has_groups
from scrapy_history.store.database import is_postgres


class ByHash:
    """A query of `body_hashes h`, with no WHERE, whose first column is `h.sha256`."""

    def __init__(self, sql: str) -> None:
        self._whole = bulk.text(f"{sql} WHERE h.sha256 IN :keys")
        self._by_start = bulk.text(f"{sql} WHERE substr(h.sha256, 1, {INDEXED_BYTES}) IN :keys")

    def rows(self, tx: Connection, shas: Iterable[bytes]) -> list[Any]:
        wanted = set(shas)
        if is_postgres(tx) or not has_groups(tx):
            return bulk.among(tx, self._whole, wanted)
        rows = bulk.among(tx, self._by_start, {sha256[:INDEXED_BYTES] for sha256 in wanted})
        return [row for row in rows if row[0] in wanted]


LOCATIONS = ByHash("SELECT h.sha256, h.id, h.state, h.pack_id FROM body_hashes h")
