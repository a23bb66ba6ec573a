"""What only exports ask for: whole snapshots and manifests, and items with their normalised values."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from sqlalchemy import select, text

from scrapy_history.errors import StoreError
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import key_text, show_key
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.connections import temporary_database
from scrapy_history.store.queries.current_items import CurrentItem
from scrapy_history.store.queries.paging import BY_OBSERVATION, PAGE, paged
from scrapy_history.store.runs import HAS_ALL_FETCHES
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot
from scrapy_history.store.store import Store

T = TypeVar("T")


def with_normal_values(
    store: Store, dataset: int, items: Iterable[CurrentItem]
) -> Iterator[tuple[CurrentItem, dict[str, Any]]]:
    sql = bulk.text(
        "SELECT i.key, v.number, r.normal FROM items i JOIN versions v ON v.item = i.id "
        "JOIN records r ON r.id = v.record "
        "WHERE i.dataset = :dataset AND i.key IN :keys AND v.number + 0 IN :numbers"
    )
    for batch in bulk.batches(items, PAGE):
        keys, numbers = [key_text(item.key) for item in batch], list({item.version for item in batch})
        with store.db.read() as tx:
            rows = bulk.among(tx, sql, keys, dataset=dataset, numbers=numbers)
        normal = {(key, number): values for key, number, values in rows}
        for key, item in zip(keys, batch, strict=True):
            yield item, load_normal(normal.get((key, item.version), "{}"))


def snapshot_rows(store: Store, snapshot: Snapshot) -> Iterator[tuple[tuple[Any, ...], dict[str, Any], str]]:
    """Each observation's key, state and evidence; its values; and the JSON of its normalised ones."""
    sql = (
        f"SELECT {', '.join(BY_OBSERVATION)}, i.key, f.at, p.url, f.status, b.sha256, r.data, r.normal "
        f"FROM {OBSERVATIONS_WITH_FETCH} LEFT JOIN records r ON r.id = o.record "
        "LEFT JOIN items i ON i.id = o.item LEFT JOIN pages p ON p.id = COALESCE(f.final, o.page) "
        "LEFT JOIN bodies b ON b.id = f.body WHERE o.snapshot = :snapshot"
    )
    rows = paged(store, sql, BY_OBSERVATION, manifest=snapshot.manifest, snapshot=snapshot.id)
    for _, _, _, _, state, _, key, at, url, status, sha256, data, normal in rows:
        evidence = to_datetime(at), url, status, sha256 and sha256.hex()
        yield (key and show_key(key), State(state).name.lower(), *evidence), codec.decode(data), normal
    s = t.snapshots.c
    with store.db.read() as tx:
        schema = tx.scalar(select(s.schema).where(s.id == snapshot.id, s.superseded == 0, s.pruned == 0))
    if schema != snapshot.schema:
        raise StoreError(f"Run {snapshot.run} was changed while it was being exported. Export again.")


def page_rows(store: Store, dataset: int | None) -> Iterator[tuple[Any, ...]]:
    only = "" if dataset is None else "AND id IN (SELECT run FROM snapshots WHERE dataset = :dataset)"
    crawls = text(
        f"SELECT id FROM runs r WHERE kind = 'crawl' AND {HAS_ALL_FETCHES} {only} ORDER BY started_at, id"
    )
    with store.db.read() as tx:
        runs = tx.scalars(crawls, {"dataset": dataset}).all()
    sql = (
        "SELECT f.page, f.visit, p.url, p.host, f.at, COALESCE(e.url, p.url), a.url, f.status, f.outcome, "
        "f.flags, f.items, b.sha256, b.size FROM fetches f LEFT JOIN pages p ON p.id = f.page "
        "LEFT JOIN pages e ON e.id = f.final LEFT JOIN pages a ON a.id = f.parent "
        "LEFT JOIN bodies b ON b.id = f.body WHERE f.run = :run AND p.method IS NOT NULL"
    )
    for run in runs:
        for row in paged(store, sql, {"f.page": -1, "f.visit": -1}, run=run):
            _, _, url, host, at, final, parent, status, outcome, flags, items, sha256, size = row
            yield (
                *(run, url, host, to_datetime(at), final, parent, status, Outcome(outcome).name.lower()),
                *(bool(flags & Flag.NOT_MODIFIED), bool(flags & Flag.NOT_DUE)),
                *(items, sha256 and sha256.hex(), size),
            )


def sorted_on_disk(entries: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """A stable sort by the text, in a temporary file that only this process can open."""
    rows = ((key.encode(errors="surrogatepass"), pickle.dumps(entry)) for key, entry in entries)
    with temporary_database("the export") as scratch:
        scratch.executescript(
            "BEGIN; CREATE TABLE entries (key BLOB, entry BLOB); CREATE INDEX ordered ON entries (key)"
        )
        scratch.executemany("INSERT INTO entries VALUES (?, ?)", rows)
        for key, entry in scratch.execute("SELECT key, entry FROM entries ORDER BY key, rowid"):
            yield key.decode(errors="surrogatepass"), pickle.loads(entry)
