"""The columns that repeat what JSON holds, so that the savings are summed in SQL."""

import json
from collections.abc import Mapping

from sqlalchemy import Connection, text

from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.host_rows import decode_trust

_NOT_DUE = ("not_due", "not_due_bytes")
_STATS = text(
    "SELECT l.id, l.stats FROM legs l JOIN runs r ON r.id = l.run "
    "WHERE r.kind = 'crawl' AND l.stats LIKE '%not_due%'"
)


def note_not_due(tx: Connection, process: int, stats: Mapping[str, int]) -> None:
    """`stats` are the process's counts so far."""
    if stats.get("not_due"):
        bulk.update(
            tx, t.processes, _NOT_DUE, ("id",), [(*(stats.get(name, 0) for name in _NOT_DUE), process)]
        )


def fill_traffic_columns(tx: Connection) -> None:
    """For a store from before them."""
    for process, stats in tx.execute(_STATS).all():
        note_not_due(tx, process, json.loads(stats))
    hosts = tx.execute(text("SELECT name, trust FROM hosts WHERE trust IS NOT NULL")).all()
    liars = [(1, name) for name, trust in hosts if decode_trust(trust).validators.lying]
    bulk.update(tx, t.hosts, ("lying",), ("name",), liars)
