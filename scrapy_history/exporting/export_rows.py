"""What only exports ask for: whole snapshots and manifests, and items with their normalised values."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from scrapy_history.errors import StoreError
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import key_text, show_key
from scrapy_history.store.bulk import batches
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.current_items import Item
from scrapy_history.store.queries.paging import PAGE, paged
from scrapy_history.store.runs import HAS_ALL_FETCHES
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

T = TypeVar("T")


def with_normal_values(
    store: Store, dataset: int, items: Iterable[Item]
) -> Iterator[tuple[Item, dict[str, Any]]]:
    for batch in batches(items, PAGE):
        with store.db.read() as tx:
            rows = tx.rows(
                "SELECT i.key, v.number, r.normal FROM items i JOIN versions v ON v.item = i.id "
                "JOIN records r ON r.id = v.record WHERE i.dataset = ? AND i.key IN ? AND v.number + 0 IN ?",
                *(dataset, [key_text(item.key) for item in batch], {item.version for item in batch}),
            )
        normal = {(key, number): text for key, number, text in rows}
        for item in batch:
            yield item, load_normal(normal.get((key_text(item.key), item.version), "{}"))


def snapshot_rows(store: Store, snapshot: Snapshot) -> Iterator[tuple[Row, dict[str, Any], str]]:
    """Each observation's key, state and evidence; its values; and the JSON of its normalised ones."""
    order = "o.item, o.page, o.visit, o.record, o.state, o.n"
    sql = (
        f"SELECT {order}, i.key, f.at, p.url, f.status, b.sha256, r.data, r.normal FROM observations o "
        "LEFT JOIN fetches f ON f.run = ? AND f.page = o.page AND f.visit = o.visit "
        "LEFT JOIN records r ON r.id = o.record LEFT JOIN items i ON i.id = o.item "
        "LEFT JOIN pages p ON p.id = COALESCE(f.final, o.page) LEFT JOIN bodies b ON b.id = f.body "
        f"WHERE o.snapshot = ? AND ({order}) > (?, ?, ?, ?, ?, ?) ORDER BY {order}"
    )
    for row in paged(store, sql, [snapshot.manifest, snapshot.id], (-1,) * 6):
        key, at, url, status, sha256, data, normal = row[6:]
        evidence = to_datetime(at), url, status, sha256 and sha256.hex()
        yield (key and show_key(key), State(row[4]).name.lower(), *evidence), codec.decode(data), normal
    with store.db.read() as tx:
        now = tx.row("SELECT schema, superseded, pruned FROM snapshots WHERE id = ?", snapshot.id)
    if now != (snapshot.schema, 0, 0):
        raise StoreError(f"Run {snapshot.run} was changed while it was being exported. Export again.")


def page_rows(store: Store, dataset: int | None) -> Iterator[Row]:
    only = "" if dataset is None else f"AND id IN (SELECT run FROM snapshots WHERE dataset = {dataset})"
    with store.db.read() as tx:
        runs = tx.column(
            f"SELECT id FROM runs r WHERE kind = 'crawl' AND {HAS_ALL_FETCHES} {only} ORDER BY started_at, id"
        )
    sql = (
        "SELECT f.page, f.visit, p.url, p.host, f.at, COALESCE(e.url, p.url), a.url, f.status, f.outcome, "
        "f.flags, f.items, b.sha256, b.size FROM fetches f LEFT JOIN pages p ON p.id = f.page "
        "LEFT JOIN pages e ON e.id = f.final LEFT JOIN pages a ON a.id = f.parent "
        "LEFT JOIN bodies b ON b.id = f.body "
        "WHERE f.run = ? AND p.method IS NOT NULL AND (f.page, f.visit) > (?, ?) ORDER BY f.page, f.visit"
    )
    for run in runs:
        for row in paged(store, sql, [run], (-1, -1)):
            url, host, at, final, parent, status, outcome, flags, items, sha256, size = row[2:]
            yield (
                *(run, url, host, to_datetime(at), final, parent, status, Outcome(outcome).name.lower()),
                *(bool(flags & Flag.NOT_MODIFIED), bool(flags & Flag.NOT_DUE)),
                *(items, sha256 and sha256.hex(), size),
            )


def sorted_on_disk(entries: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """A stable sort by the text, in a temporary file that only this process can open."""
    rows = ((text.encode(errors="surrogatepass"), pickle.dumps(entry)) for text, entry in entries)
    try:
        with closing(sqlite3.connect("")) as scratch:
            scratch.execute("CREATE TABLE entries (text BLOB, entry BLOB)")
            scratch.execute("CREATE INDEX ordered ON entries (text)")
            scratch.executemany("INSERT INTO entries VALUES (?, ?)", rows)
            for text, entry in scratch.execute("SELECT text, entry FROM entries ORDER BY text, rowid"):
                yield text.decode(errors="surrogatepass"), pickle.loads(entry)
    except sqlite3.Error as error:
        raise StoreError(f"Sorting failed: {error}. Set TMPDIR to a folder with free space.") from None
