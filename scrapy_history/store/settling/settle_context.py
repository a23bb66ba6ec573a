"""What one pass of settling knows about its dataset, and the look-ups that its steps share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import NamedTuple

from sqlalchemy import Connection, select, text

from scrapy_history.rules.history.conflicts import Candidate, Choice, choose
from scrapy_history.rules.history.versions import Sighting
from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values.fields import WHOLE_RECORD
from scrapy_history.rules.values.nesting import lies_in
from scrapy_history.store import tables as t
from scrapy_history.store.counts.event_counts import kept_events
from scrapy_history.store.database import Database
from scrapy_history.store.datasets import dataset_value, load_schemas
from scrapy_history.store.records import load_records
from scrapy_history.store.runs import whole_dataset_page
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot, load_snapshots

# Items in one transaction: few enough that other writers wait for a fraction of a second.
CHUNK = 4000
# Deriving divides CHUNK among the snapshots that it reads, down to this many items.
LEAST_CHUNK = 100
RECENT = 3
# Of the observation or finding `o`.
IN_CHUNK = "o.snapshot = :snapshot AND o.item > :low AND o.item <= :high"

_START_REQUESTS = ByIds("SELECT page FROM fetches WHERE run = :manifest AND page {ids} AND parent IS NULL")
_COUNT_VISITS = ByIds(
    "SELECT page, COUNT(*) FROM fetches WHERE run = :manifest AND page {ids} AND at >= :since GROUP BY page"
)
_COUNT_OBSERVATIONS = ByIds(
    "SELECT item, COUNT(*) FROM observations WHERE snapshot = :snapshot AND item {ids} GROUP BY item"
)
_SELECT_OBSERVED = (
    "SELECT o.item, o.state, o.page, o.visit, f.at, o.record, f.leg, f.body, f.input, f.final, f.status, o.n "
    f"FROM {OBSERVATIONS_WITH_FETCH} WHERE o.snapshot = :snapshot AND o.item {{ids}}"
)
_OBSERVED = ByIds(_SELECT_OBSERVED)
_OBSERVED_IN_TAIL = ByIds(f"""
    {_SELECT_OBSERVED} AND (f.at >= :since OR (o.item, o.page, f.at) IN (
        SELECT o.item, o.page, MAX(f.at) FROM {OBSERVATIONS_WITH_FETCH} WHERE o.snapshot = :snapshot
        AND o.item {{ids}} AND o.state = {State.SEEN.value} AND f.at < :since GROUP BY o.item, o.page
    ))
""")
_URLS = ByIds("SELECT id, url FROM pages WHERE id {ids}")
_TEXTS = ByIds("SELECT id, text FROM texts WHERE id {ids}")


class Observed(NamedTuple):
    item: int
    state: int
    page: int
    visit: int
    at: int
    record: int
    process: int
    body: int | None
    input: int | None
    final: int | None
    status: int | None
    place: int

    def sighting(self, snapshot: int) -> Sighting:
        page = self.final or self.page
        return Sighting(
            self.at, self.record, snapshot, self.process, self.body, self.input, page, self.status
        )


@dataclass(eq=False)
class Tail(Snapshot):
    """An open run from `since` on. Of all before that, it has only each item's last sighting on each page."""

    since: int

    @classmethod
    def of(cls, snapshot: Snapshot, since: int) -> "Tail":
        return cls(**{each.name: getattr(snapshot, each.name) for each in fields(Snapshot)}, since=since)


class SettleContext:
    def __init__(self, db: Database, tx: Connection, dataset: int) -> None:
        self.db = db
        self.dataset = dataset
        self.snapshots = load_snapshots(tx, dataset)
        self.schemas = load_schemas(tx, dataset)
        self.event_counts = kept_events(tx, dataset)
        self.whole_dataset = whole_dataset_page(tx)
        self.pruned_before: int | None = dataset_value(tx, dataset, "pruned_before")
        self._checkpoint = max((s.rank for s in self.snapshots if s.pruned and not s.superseded), default=-1)
        self.selective = set(tx.scalars(text("SELECT id FROM runs WHERE selective > 0")))
        self._extractors: dict[int, str] = {}
        self._is_start_request: dict[tuple[int, int], bool] = {}

    def with_tail(self, tail: Tail) -> "SettleContext":
        """The same, with the tail in its snapshot's place."""
        context = copy(self)
        context.snapshots = [tail if s.id == tail.id else s for s in self.snapshots]
        return context

    def before(self, snapshot: Snapshot) -> list[Snapshot]:
        """The ended snapshots whose values count and that precede it, latest first."""
        earlier = self.snapshots[: snapshot.rank]
        return [s for s in reversed(earlier) if s.applied and s.ended_at is not None and not s.superseded]

    def lacking(self, snapshot: Snapshot) -> list[str]:
        """The fields that earlier runs knew, and that this imported table has no column for."""
        if snapshot.columns is None:
            return []
        fields = self.schemas[snapshot.schema].fields
        names: set[str] = set()
        nested: set[str] = set()
        for earlier in self.snapshots[: snapshot.rank]:
            if earlier.applied and not earlier.superseded:
                names.update(earlier.counts.filled, fields if earlier.columns is None else earlier.columns)
                nested.update(earlier.counts.nested)
        names -= {WHOLE_RECORD, *snapshot.columns, *(name for name in names if lies_in(name, nested))}
        return sorted(name for name in names if name not in fields or fields[name].role != "ignored")

    def is_behind_checkpoint(self, snapshot: Snapshot) -> bool:
        """Whether a run that started after it has been pruned."""
        return snapshot.rank < self._checkpoint

    def extractor(self, tx: Connection, process: int) -> str:
        if process not in self._extractors:
            query = select(t.processes.c.extractor).where(t.processes.c.id == process)
            self._extractors[process] = tx.scalar(query) or ""
        return self._extractors[process]

    def covers(self, tx: Connection, snapshot: Snapshot, source: int) -> bool:
        """Whether the snapshot's run covers what a start request or scope reaches."""
        if snapshot.scope is not None:
            return snapshot.covers_everything or snapshot.scope == source
        if (snapshot.id, source) not in self._is_start_request:
            self.preload_start_requests(tx, snapshot, [source])
        return self._is_start_request[snapshot.id, source]

    def preload_start_requests(self, tx: Connection, snapshot: Snapshot, sources: Iterable[int]) -> None:
        """Spares `covers` a query for each."""
        if snapshot.scope is not None:
            return
        if len(self._is_start_request) > 100_000:
            self._is_start_request.clear()
        wanted = {source for source in sources if (snapshot.id, source) not in self._is_start_request}
        made = {page for (page,) in _START_REQUESTS.rows(tx, wanted, manifest=snapshot.manifest)}
        self._is_start_request |= {(snapshot.id, source): source in made for source in wanted}

    def unselective_before(self, snapshot: Snapshot) -> list[Snapshot]:
        """Those before it, less the runs that asked only for what was due or newer."""
        return [s for s in self.before(snapshot) if s.run not in self.selective]

    def related(self, tx: Connection, snapshot: Snapshot) -> list[Snapshot]:
        """Earlier snapshots of the same job; with none, the latest few that share a start request with it."""
        earlier = self.unselective_before(snapshot)
        same_job = [s for s in earlier if s.job == snapshot.job]
        if snapshot.run in self.selective:
            return same_job or [s for s in earlier if s.spider == snapshot.spider][:3]
        return same_job or [s for s in earlier[:50] if self.overlap(tx, snapshot, s)][:3]

    def recent(self, tx: Connection, snapshot: Snapshot) -> list[Snapshot]:
        """Those that say what its pages used to be: the latest related ones, and the last complete one."""
        related = self.related(tx, snapshot)
        return list(dict.fromkeys([*related[:RECENT], *[s for s in related if s.complete][:1]]))

    def overlap(self, tx: Connection, one: Snapshot, other: Snapshot) -> bool:
        if one.scope is not None or other.scope is not None:
            return one.covers_everything or one.scope == other.scope
        sql = (
            f"SELECT 1 FROM fetches c WHERE c.run = :run AND c.parent IS NULL AND {other.covers_sql} LIMIT 1"
        )
        return bool(tx.scalar(text(sql), {"run": one.manifest}))

    def ranges(self, snapshot: Snapshot) -> Iterator[tuple[int, int]]:
        """Spans (low, high] of item ids that split the snapshot's keyed observations into chunks."""
        low = KEYLESS
        while True:
            with self.db.read() as tx:
                end = chunk_end(tx, "observations", snapshot.id, low, CHUNK)
            if end is None:
                return
            yield low, end.item
            low = end.item


class ChunkEnd(NamedTuple):
    item: int
    full: bool


def chunk_end(tx: Connection, table: str, snapshot: int, low: int, size: int) -> ChunkEnd | None:
    """The last item among the snapshot's next `size` rows above `low`."""
    sql = text(
        f"SELECT MAX(item), COUNT(*) FROM (SELECT item FROM {table} WHERE snapshot = :snapshot "
        "AND item > :low ORDER BY item LIMIT :size) chunk"
    )
    high, count = tx.execute(sql, {"snapshot": snapshot, "low": low, "size": size}).one()
    return ChunkEnd(high, count == size) if count else None


def load_texts(tx: Connection, ids: Iterable[int]) -> dict[int, str]:
    return _TEXTS.values(tx, ids)


def _by_weight(ids: Iterable[int], rows: Mapping[int, int]) -> Iterator[list[int]]:
    """Batches that stand for about CHUNK rows, as a crawl that runs for days meets each id very often."""
    batch: list[int] = []
    weight = 0
    for each in ids:
        batch.append(each)
        weight += rows.get(each, 0)
        if weight >= CHUNK:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def by_visits(
    tx: Connection, snapshot: Snapshot, pages: Collection[int], since: int = EARLIEST
) -> Iterator[list[int]]:
    """The pages, in batches whose fetches from `since` on fit in memory."""
    return _by_weight(pages, _COUNT_VISITS.values(tx, pages, manifest=snapshot.manifest, since=since))


def pieces(tx: Connection, snapshot: Snapshot, items: Collection[int]) -> Iterator[list[int]]:
    """The items, in batches whose observations fit in memory."""
    return _by_weight(items, _COUNT_OBSERVATIONS.values(tx, items, snapshot=snapshot.id))


def each_observed(
    tx: Connection, snapshot: Snapshot, items: Collection[int]
) -> Iterator[tuple[int, list[Observed]]]:
    for piece in pieces(tx, snapshot, items):
        yield from load_observed(tx, snapshot, piece).items()


def load_observed(tx: Connection, snapshot: Snapshot, items: Collection[int]) -> dict[int, list[Observed]]:
    found = defaultdict(list)
    params = {"manifest": snapshot.manifest, "snapshot": snapshot.id}
    if isinstance(snapshot, Tail):
        rows = _OBSERVED_IN_TAIL.rows(tx, items, **params, since=snapshot.since)
    else:
        rows = _OBSERVED.rows(tx, items, **params)
    for observed in map(Observed._make, rows):
        found[observed.item].append(observed)
    return found


def choose_among(tx: Connection, rivals: dict[int, list[Observed]]) -> dict[int, Choice[Observed]]:
    """For items that one snapshot saw more than once."""
    every = [observed for group in rivals.values() for observed in group]
    records = load_records(tx, {observed.record for observed in every})
    urls = _URLS.values(tx, {observed.page for observed in every})

    def candidate(o: Observed) -> Candidate[Observed]:
        record = records[o.record]
        return Candidate(
            o.page, urls[o.page], o.at, o.visit, o.place, record.filled, record.fingerprint, record.data, o
        )

    return {item: choose([candidate(observed) for observed in group]) for item, group in rivals.items()}


def walk_back(snapshots: Sequence[Snapshot], floors: dict[int, int]) -> Iterator[tuple[Snapshot, list[int]]]:
    """Each snapshot, latest end first, with the items of which it may know something from their floor on.

    The caller raises an item's floor as it finds what it looks for, which is what ends the walk early.
    """
    pending = list(floors)
    for snapshot in sorted(snapshots, key=lambda s: (s.end, s.rank), reverse=True):
        pending = [item for item in pending if floors[item] <= snapshot.end]
        if not pending:
            return
        yield snapshot, pending
