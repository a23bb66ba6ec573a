"""What only exports ask for: whole snapshots and manifests, and items with their normalised values."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from sqlalchemy import select, text

from scrapy_history.errors import StoreError
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.rules.values.keys import key_text, show_key
from scrapy_history.rules.values.labels import label_of
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.connections import temporary_database
from scrapy_history.store.queries.current_items import CurrentItem
from scrapy_history.store.queries.paging import BY_OBSERVATION, PAGE, paged
from scrapy_history.store.queries.version_list import Version
from scrapy_history.store.runs import HAS_ALL_FETCHES
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot
from scrapy_history.store.store import Store

T = TypeVar("T")
Versioned = TypeVar("Versioned", bound=CurrentItem | Version)

_RECORDS = bulk.text(
    "SELECT i.key, r.data, r.normal FROM items i JOIN versions v ON v.item = i.id "
    "JOIN records r ON r.id = v.record WHERE i.dataset = :dataset AND i.key IN :keys AND v.number = :number"
)


def with_normal_values(
    store: Store, dataset: int, items: Iterable[CurrentItem]
) -> Iterator[tuple[CurrentItem, dict[str, Any]]]:
    return ((item, load_normal(normal)) for item, _, normal in _with_records(store, dataset, items))


def with_labels(
    store: Store, dataset: int, versions: Iterable[Version]
) -> Iterator[tuple[Version, str | None]]:
    """A version's own values are only the tracked ones, and a title seldom is."""
    found = _with_records(store, dataset, versions)
    return ((version, label_of(codec.decode(data))) for version, data, _ in found)


def _with_records(
    store: Store, dataset: int, rows: Iterable[Versioned]
) -> Iterator[tuple[Versioned, str, str]]:
    """With the JSON of the values that each one's version has, as scraped and normalised."""
    for batch in bulk.batches(rows, PAGE):
        wanted = [(key_text(row.key), row.version) for row in batch]
        keys = defaultdict(list)
        for key, number in wanted:
            keys[number].append(key)
        with store.db.read() as tx:
            records = {
                (key, number): (data, normal)
                for number in keys
                for key, data, normal in bulk.among(
                    tx, _RECORDS, keys[number], dataset=dataset, number=number
                )
            }
        for row, version in zip(batch, wanted, strict=True):
            data, normal = records.get(version, ("{}", "{}"))
            yield row, data, normal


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
