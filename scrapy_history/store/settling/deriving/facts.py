"""Gathering items' facts from snapshots, and answering the version rules' questions about them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Evidence, Fact, Miss, Presence, Sighting
from scrapy_history.rules.terms import Finding, State
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema, load_normal
from scrapy_history.rules.values.nesting import holder_of
from scrapy_history.rules.values.origins import IMPORTED, TABLES, load_origin
from scrapy_history.store import bulk
from scrapy_history.store.records import Record, changed_fields, load_records
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.settle_context import (
    SettleContext,
    choose_among,
    load_observed,
    pieces,
    walk_back,
)
from scrapy_history.store.snapshots import Snapshot

_JSON_IMPORTS = {f"{IMPORTED}json", f"{IMPORTED}jsonl"}
_SEEN = State.SEEN.value
# MIN is one step in the primary key on both databases, where PostgreSQL may plan EXISTS as a scan.
_IN_SPAN = "(SELECT MIN(item) FROM {} WHERE snapshot = s.id AND item >= :first) <= :last"
_SPEAK_OF_SPAN = bulk.text(
    f"SELECT s.id, {_IN_SPAN.format('observations')}, {_IN_SPAN.format('findings')} "
    "FROM snapshots s WHERE s.id IN :keys"
)
_FINDINGS = ByIds("SELECT item, kind, removal FROM findings WHERE snapshot = :snapshot AND item {ids}")


def observed_facts(tx: Connection, snapshot: Snapshot, items: Collection[int]) -> dict[int, list[Fact]]:
    facts: dict[int, list[Fact]] = {}
    rivals = {}
    for item, observed in load_observed(tx, snapshot, items).items():
        if len(observed) == 1 and observed[0].state == _SEEN:
            facts[item] = [observed[0].sighting(snapshot.id)]
        elif len(seen := [o for o in observed if o.state == _SEEN]) > 1:
            rivals[item] = seen
        elif seen:
            facts[item] = [seen[0].sighting(snapshot.id)]
        else:
            facts[item] = [Presence(o.at) for o in observed if o.state == State.EMPTY]
    for item, choice in choose_among(tx, rivals).items() if rivals else ():
        facts[item] = [o.sighting(snapshot.id) for o in choice.sightings]
    return facts


def facts_in(tx: Connection, snapshot: Snapshot, items: Collection[int]) -> dict[int, list[Fact]]:
    """What it observed, overruled by what was found when it was judged."""
    facts = observed_facts(tx, snapshot, items)
    if snapshot.ended_at is not None:
        for item, kind, removal in _FINDINGS.rows(tx, items, snapshot=snapshot.id):
            if kind == Finding.DOUBTED:
                facts[item] = []
            elif kind in (Finding.MISSING, Finding.UNLINKED):
                facts[item] = [Miss(snapshot.started_at, snapshot.id, removal if snapshot.complete else None)]
    return facts


def facts_in_each(
    tx: Connection, snapshots: Sequence[Snapshot], items: Collection[int]
) -> Iterator[tuple[Snapshot, dict[int, list[Fact]]]]:
    """Where items come and go, most runs know nothing of these. One query finds the runs worth reading."""
    if not items:
        return
    spans = bulk.among(tx, _SPEAK_OF_SPAN, (s.id for s in snapshots), first=min(items), last=max(items))
    readers = {n: facts_in if found else observed_facts for n, observed, found in spans if observed or found}
    yield from ((s, readers[s.id](tx, s, items)) for s in snapshots if s.id in readers)


def facts_before(
    tx: Connection, snapshots: Sequence[Snapshot], items: Iterable[int], since: int
) -> dict[int, list[Fact]]:
    """For each item, its facts before `since`, back to the instant of its last sighting."""
    floors = dict.fromkeys(items, EARLIEST)
    found: dict[int, list[Fact]] = defaultdict(list)
    for snapshot, pending in walk_back([s for s in snapshots if s.started_at < since], floors):
        for piece in pieces(tx, snapshot, pending):
            for item, facts in facts_in(tx, snapshot, piece).items():
                sighted = (fact.at for fact in facts if fact.at < since and isinstance(fact, Sighting))
                floors[item] = max([floors[item], *sighted])
                found[item] += [fact for fact in facts if floors[item] <= fact.at < since]
    return {item: [fact for fact in facts if fact.at >= floors[item]] for item, facts in found.items()}


def precedence(record: Record, rank: int) -> tuple[bytes, int, bytes]:
    return record.fingerprint, rank, record.data.encode()


def _compare_plainly(schema: Schema, old: Record, new: Record) -> bool:
    """Whether fingerprints that differ prove a change."""
    return old.origin == new.origin and new.origin in (None, "json") and not schema.may_be_reread


class Confirmations:
    """For each snapshot, the start of the last earlier run that would have found whatever it finds.

    It is sought on demand, so that settling a new run reads the counts of only the last few.
    """

    def __init__(self, applied: Iterable[Snapshot]) -> None:
        self._by_id: dict[int, Snapshot] = {}
        self._previous: dict[Snapshot, Snapshot | None] = {}
        latest: dict[tuple[str | None, str], Snapshot] = {}
        for snapshot in applied:
            like = (snapshot.job, snapshot.extractor)
            self._by_id[snapshot.id], self._previous[snapshot] = snapshot, latest.get(like)
            latest[like] = snapshot
        self.before = cache(self._find)

    def _find(self, number: int) -> int | None:
        snapshot = self._by_id[number]
        earlier = self._previous[snapshot]
        while earlier and not (earlier.complete and earlier.ended_at is not None and earlier.counts.thorough):
            earlier = self._previous[earlier]
        self._previous[snapshot] = earlier  # later runs needn't pass the same ones again
        return earlier.started_at if earlier and earlier.end < snapshot.started_at else None


class StoreReader:
    """The `Reader` of the version rules, for one chunk."""

    def __init__(
        self, context: SettleContext, tx: Connection, confirmed: Confirmations, records: Collection[int]
    ) -> None:
        self._context = context
        self._tx = tx
        self._confirmed = confirmed
        self._records = load_records(tx, records)
        self._changed: dict[tuple[int, int], tuple[str, ...]] = {}

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {snapshot.id: snapshot.rank for snapshot in self._context.snapshots}

    def record(self, number: int) -> Record:
        if number not in self._records:
            self._records.update(load_records(self._tx, [number]))
        return self._records[number]

    def same_values(self, old_record: int, new_record: int) -> bool:
        if old_record == new_record:
            return True
        old, new = self.record(old_record), self.record(new_record)
        if old.schema == new.schema and old.fingerprint == new.fingerprint:
            return True
        if old.schema == new.schema and _compare_plainly(self._context.schemas[new.schema], old, new):
            return False
        return not self._changed_fields(old, new)

    def _changed_fields(self, old: Record, new: Record) -> tuple[str, ...]:
        if (old.id, new.id) not in self._changed:
            schema = self._context.schemas[new.schema]
            self._changed[old.id, new.id] = tuple(changed_fields(schema, old, new))
        return self._changed[old.id, new.id]

    def reveals(self, old_record: int, new_record: int) -> bool:
        if old_record == new_record:
            return False
        old, new = self.record(old_record), self.record(new_record)
        origin = load_origin(old.origin)
        if origin.format not in TABLES or old.fingerprint == new.fingerprint:
            return False
        values = codec.decode(old.data)
        filled = codec.decode(new.data)
        return not all(
            origin.knows(holder_of(name, filled) or name, values) for name in load_normal(new.normal)
        )

    def changed_beside_import(self, shown: Evidence, old: Sighting, new: Sighting) -> tuple[str, ...] | None:
        # The extractors are at hand, and the version's record would have to be fetched.
        extractors = {self._context.extractor(self._tx, process) for process in (shown.process, new.process)}
        if extractors <= _JSON_IMPORTS or not any(name.startswith(IMPORTED) for name in extractors):
            return None
        now = self.record(new.record)
        if now.origin is None and self.record(shown.record).origin is None:
            return None  # of format 1
        return self._changed_fields(self.record(old.record), now)

    def same_extractor(self, old: Sighting, new: Sighting) -> bool:
        """Other declarations count as other code: a field that was ignored has only now come into view."""
        extractors = {self._context.extractor(self._tx, sighting.process) for sighting in (old, new)}
        first, second = (self._context.schemas[self.record(s.record).schema].declared for s in (old, new))
        return len(extractors) == 1 and first == second

    def precedence(self, sighting: Sighting) -> tuple[bytes, int, bytes]:
        return precedence(self.record(sighting.record), self._ranks[sighting.snapshot])

    def confirmed_before(self, snapshot: int) -> int | None:
        return self._confirmed.before(snapshot)
