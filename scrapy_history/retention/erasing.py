"""Erasing an item's rows in one transaction, which also notes the work that is left for afterwards."""

import json
import re
from collections.abc import Collection

from sqlalchemy import Connection

from scrapy_history.retention.traces import Traces
from scrapy_history.rules.terms import KEYLESS, Flag
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store import meta
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.settling.deriving import Deriver
from scrapy_history.store.settling.history_diff import STATE_COLUMNS, next_cursor
from scrapy_history.store.settling.settle_context import SettleContext

_INTENT = "forgetting"
_ADDRESS = "method, url, address, host"


def _blank_page() -> str:
    """All else that a page's row holds, whatever columns it has come to have."""
    from scrapy_history.store.tables import metadata

    return ", ".join(
        f"{column.name} = {getattr(column.server_default, 'arg', 'NULL')}"
        for column in metadata.tables["pages"].columns
        if column.name not in ("id", "identity", "spider", *_ADDRESS.split(", "))
    )


def unfinished_forget(tx: Connection) -> list[bytes] | None:
    """The bodies that are still to be erased; None if no forget is under way."""
    intent = meta.read(tx, _INTENT)
    return None if intent is None else [bytes.fromhex(sha256) for sha256 in json.loads(intent)]


def finish_forget(tx: Connection) -> None:
    tx.run("DELETE FROM meta WHERE name = ?", _INTENT)


def body_hashes(tx: Connection, bodies: Collection[int]) -> list[bytes]:
    return sorted(row[0] for row in tx.among("SELECT sha256 FROM bodies WHERE id IN ?", bodies))


def addresses(tx: Connection, pages: Collection[int]) -> list[str]:
    return sorted({row[0] for row in tx.among("SELECT url FROM pages WHERE id IN ?", pages) if row[0]})


def keys(tx: Connection, items: Collection[int]) -> list[str]:
    return sorted(row[0] for row in tx.among("SELECT key FROM items WHERE id IN ?", items))


def count_versions(tx: Connection, items: Collection[int]) -> int:
    return len(tx.among("SELECT number FROM versions WHERE item IN ?", items))


def erase(db: Database, tx: Connection, traces: Traces) -> None:
    """The caller holds the lease."""
    pending = {*(unfinished_forget(tx) or ()), *body_hashes(tx, traces.bodies)}
    meta.write(tx, _INTENT, json.dumps(sorted(sha256.hex() for sha256 in pending)))
    meta.write(tx, "next_cursor", str(next_cursor(tx)))
    _erase_arguments(tx, keys(tx, traces.items) + addresses(tx, traces.own_pages))
    _erase_pages(tx, traces.own_pages, traces.named_pages)
    # Only a cache, so those of listings go too: they hold its values, or the request for its page.
    pages = traces.own_pages | traces.shared_pages | traces.listings
    _each(tx, "DELETE FROM callback_outputs WHERE page IN ?", pages)
    for item in (*traces.items, *traces.mixed, KEYLESS):
        for snapshots in batches(traces.snapshots):
            sql = "DELETE FROM observations WHERE item = ? AND snapshot IN ? AND record IN ?"
            _each(tx, sql, item, snapshots, traces.records)
    for item in traces.items:
        _each(tx, "DELETE FROM findings WHERE item = ? AND snapshot IN ?", item, traces.snapshots)
    _each(tx, "DELETE FROM probes WHERE item IN ?", traces.items)
    _each(tx, "DELETE FROM claims WHERE dataset = ? AND item IN ?", traces.dataset, traces.items)
    for table in ("versions", "events"):
        _each(tx, f"DELETE FROM {table} WHERE item IN ?", traces.items | traces.mixed)
    _each(tx, "DELETE FROM items WHERE id IN ?", traces.items)
    _each(tx, "DELETE FROM records WHERE id IN ?", traces.records)
    if traces.mixed:
        _derive_afresh(db, tx, traces)


def _derive_afresh(db: Database, tx: Connection, traces: Traces) -> None:
    _each(tx, f"UPDATE items SET {_nulls(STATE_COLUMNS)} WHERE id IN ?", traces.mixed)
    Deriver(SettleContext(db, tx, traces.dataset), EARLIEST).derive(tx, traces.mixed).write(tx)


def _erase_pages(tx: Connection, pages: set[int], named: set[int]) -> None:
    """The rows stay, as paths may lead through them. A crawl that meets one gives it its address again."""
    _each(tx, f"UPDATE pages SET {_blank_page()} WHERE id IN ?", pages)
    _each(tx, f"UPDATE pages SET {_nulls(_ADDRESS)} WHERE id IN ?", pages - named)
    _each(tx, "DELETE FROM page_bodies WHERE page IN ?", pages)
    for column in ("page", "final"):
        blanks = _nulls("redirects, detail, headers, landing")
        _each(tx, f"UPDATE fetches SET {blanks}, flags = flags | {Flag.FORGOTTEN} WHERE {column} IN ?", pages)


def _erase_arguments(tx: Connection, names: list[str]) -> None:
    """A run for one item has its key or address in an argument."""
    named = re.compile("|".join(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in names))
    for run, text in tx.rows("SELECT id, arguments FROM runs WHERE arguments IS NOT NULL"):
        given = json.loads(text)
        kept = {name: None if named.search(value or "") else value for name, value in given.items()}
        if kept != given:
            tx.run("UPDATE runs SET arguments = ? WHERE id = ?", json.dumps(kept), run)


def _nulls(columns: str) -> str:
    return ", ".join(f"{name} = NULL" for name in columns.split(", "))


def _each(tx: Connection, sql: str, *params: object) -> None:
    *fixed, values = params
    assert isinstance(values, Collection)
    for batch in batches(values):
        tx.run(sql, *fixed, batch)
