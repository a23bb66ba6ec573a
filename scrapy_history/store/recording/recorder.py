"""Writing a process's facts in batches: bodies first, then the rows that cite them, in one transaction."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import KEYLESS, Outcome, State
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.bodies import NewBody
from scrapy_history.store.datasets import StoredSchema, dataset_id, store_schema
from scrapy_history.store.host_rows import add_traffic
from scrapy_history.store.interning import Page, body_ids, page_ids, text_ids
from scrapy_history.store.recording.callback_outputs import Output, keep_outputs
from scrapy_history.store.recording.page_notes import Note, keep_notes
from scrapy_history.store.records import Entries, RecordIds, RecordWriter, write_with_records
from scrapy_history.store.runs import Process, add_snapshot
from scrapy_history.store.snapshots import update_snapshot
from scrapy_history.store.store import Store
from scrapy_history.store.stored_pages import StoredResponse, keep_stored_responses, note_bodies
from scrapy_history.store.traffic_columns import note_not_due

_FETCH_COLUMNS = (
    *("run", "page", "visit", "process", "at", "parent", "source", "final", "redirects", "status"),
    *("outcome", "flags", "detail", "body", "headers", "input", "item_count", "links", "landing"),
)
_OBSERVATION_COLUMNS = ("snapshot", "item", "page", "visit", "record", "state", "n")
_NOTE_ALIVE = text("UPDATE legs SET alive_at = :now, stats = COALESCE(:stats, stats) WHERE id = :process")
_SNAPSHOT = text("SELECT id FROM snapshots WHERE run = :run AND dataset = :dataset")


@dataclass(slots=True, eq=False)
class Fetch:
    """A line of the manifest: one request of the spider's, through its retries and redirects.

    It is written with its first observation and again once it has ended.
    """

    page: Page
    visit: int
    at: int
    parent: bytes | None = None
    source: bytes | None = None
    final: Page | None = None
    redirects: str | None = None
    status: int | None = None
    outcome: Outcome = Outcome.UNFINISHED
    flags: int = 0
    detail: str | None = None
    sha256: bytes | None = None
    size: int = 0
    headers: str | None = None
    input: int | None = 0
    items: int = 0
    links: int = 0
    link_hashes: int = 0
    note: Note | None = None
    landing: str | None = None


@dataclass(frozen=True, eq=False)
class Target:
    """Where items of one type go. Imported ones have an `origin`."""

    dataset: str
    schema: Schema
    item_class: str | None = None
    origin: str | None = None


# The fetch that it came from, its encoded values, and its state.
Observation = tuple[Fetch, str, State]
# For each target, its snapshot's id and its schema.
_Snapshots = dict[Target, tuple[int, StoredSchema]]


@dataclass
class Batch:
    bodies: list[NewBody] = field(default_factory=list)
    fetches: list[Fetch] = field(default_factory=list)
    responses: list[StoredResponse] = field(default_factory=list)
    observations: defaultdict[Target, list[Observation]] = field(default_factory=lambda: defaultdict(list))
    traffic: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    stats: dict[str, int] | None = None
    outputs: list[tuple[Page, Output]] = field(default_factory=list)


class Recorder:
    """Used from one thread at a time. After a failed write it can be used again."""

    def __init__(self, store: Store, process: Process) -> None:
        self.store = store
        self.process = process
        self._visits = count(process.number << 32)
        self._positions = count(1)
        self._snapshots: _Snapshots = {}

    def next_visit(self) -> int:
        """Unique in the run, and rising within the process. Any thread may ask."""
        return next(self._visits)

    def write(self, batch: Batch, now: int) -> None:
        if batch.bodies:
            self.store.bodies.put_many(batch.bodies)
        self._snapshots = write_with_records(self.store.db, partial(self._write_rows, batch, now))

    def _write_rows(self, batch: Batch, now: int, tx: Connection, records: RecordWriter) -> _Snapshots:
        fetches = dict.fromkeys(batch.fetches)
        snapshots = dict(self._snapshots)
        groups = []
        for target, observations in batch.observations.items():
            fetches |= dict.fromkeys([fetch for fetch, _, _ in observations])
            # A guess may change while the run is open.
            if target not in snapshots or target.schema.leaves_open:
                snapshots[target] = self._open_snapshot(tx, target)
            _, stored = snapshots[target]
            entries = [
                (data, fetch.page.url if fetch.page.method else None) for fetch, data, _ in observations
            ]
            groups.append(Entries(stored, entries, target.origin))
        record_ids = records.store(tx, groups)
        pages = self._write_fetches(tx, list(fetches), batch.responses)
        for (target, observations), ids in zip(batch.observations.items(), record_ids, strict=True):
            snapshot, _ = snapshots[target]
            self._write_observations(tx, snapshot, observations, ids, pages, target.origin)
        keep_outputs(tx, self.process.plan.spider, batch.outputs)
        add_traffic(tx, batch.traffic)
        note_not_due(tx, self.process.id, batch.stats or {})
        stats = json.dumps(batch.stats) if batch.stats else None
        tx.execute(_NOTE_ALIVE, {"now": now, "stats": stats, "process": self.process.id})
        return snapshots

    def _open_snapshot(self, tx: Connection, target: Target) -> tuple[int, StoredSchema]:
        dataset = dataset_id(tx, target.dataset)
        stored = store_schema(tx, dataset, target.schema, target.item_class)
        found = tx.scalar(_SNAPSHOT, {"run": self.process.run, "dataset": dataset})
        if found is None:
            # An import's snapshot counts for nothing until it is whole, a backfill's until it takes its
            # original's place.
            found = add_snapshot(tx, dataset, self.process.run, stored.id, self.process.plan.kind != "crawl")
        update_snapshot(tx, found, schema=stored.id)
        return found, stored

    def _write_fetches(
        self, tx: Connection, fetches: Sequence[Fetch], responses: Sequence[StoredResponse]
    ) -> dict[bytes, int]:
        wanted: dict[bytes, Page | None] = {page.identity: page for f in fetches for page in _pages(f)}
        wanted.update((each.page.identity, each.page) for each in responses)
        for fetch in fetches:
            for identity in (fetch.parent, fetch.source):
                if identity is not None:
                    wanted.setdefault(identity, None)
        pages = page_ids(tx, self.process.plan.spider, wanted)
        sizes = {fetch.sha256: fetch.size for fetch in fetches if fetch.sha256}
        bodies = body_ids(tx, sizes | {each.sha256: each.size for each in responses})
        used = {each for f in fetches for each in (f.redirects, f.detail, f.headers, f.landing) if each}
        texts = text_ids(tx, used | {each.headers for each in responses})
        # A retry or a redirect is another Fetch for the same row, and PostgreSQL refuses two at once.
        latest = {(f.page.identity, f.visit): f for f in fetches}
        rows = [
            (
                *(self.process.run, pages[f.page.identity], f.visit, self.process.id, f.at),
                pages[f.parent] if f.parent else None,
                pages[f.source or f.page.identity],
                pages[f.final.identity] if f.final else None,
                *(texts.get(f.redirects or ""), f.status, int(f.outcome), f.flags, texts.get(f.detail or "")),
                *(bodies.get(f.sha256 or b""), texts.get(f.headers or ""), f.input, f.items, f.links),
                texts.get(f.landing or ""),
            )
            for f in latest.values()
        ]
        bulk.insert(tx, t.fetches, _FETCH_COLUMNS, rows, "update")
        if self.process.plan.kind == "crawl":
            seen = [
                (pages[p.identity], f.at, bodies[f.sha256]) for f in fetches if f.sha256 for p in _pages(f)
            ]
            note_bodies(tx, seen)
            keep_stored_responses(tx, responses, pages, bodies, texts)
            keep_notes(tx, self.process.run, fetches, pages)
        return pages

    def _write_observations(
        self,
        tx: Connection,
        snapshot: int,
        observations: Sequence[Observation],
        record_ids: Sequence[RecordIds],
        pages: dict[bytes, int],
        origin: str | None,
    ) -> None:
        rows = [
            (
                snapshot,
                item,
                pages[fetch.page.identity],
                fetch.visit,
                record,
                int(state) or empty,
                # Equal keyless items would otherwise be counted as one, and a file's order decides conflicts.
                next(self._positions) if item == KEYLESS or origin else 0,
            )
            for (fetch, _, state), (record, item, empty) in zip(observations, record_ids, strict=True)
        ]
        bulk.insert(tx, t.observations, _OBSERVATION_COLUMNS, rows, "ignore")


def _pages(fetch: Fetch) -> tuple[Page, ...]:
    return (fetch.page, fetch.final) if fetch.final else (fetch.page,)
