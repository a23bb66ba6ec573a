"""The items that a run covers and didn't observe: unknown, missing, or missing for good."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import RETIRED_AFTER, Absence, Cover, removal_date
from scrapy_history.rules.terms import KEYLESS, Finding, Flag, State
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.judging.expected_items import not_observed_in
from scrapy_history.store.settling.judging.unknown_items import Shields
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext, each_observed, walk_back
from scrapy_history.store.snapshots import Snapshot

_NOT_OBSERVED = [Finding.UNKNOWN.value, Finding.MISSING.value, Finding.UNLINKED.value]
_OLDEST_NOT_DUE = text(
    f"SELECT MIN(at) FROM fetches WHERE run = :run AND (flags & {Flag.NOT_DUE}) > 0 AND items > 1"
)
_EXPECTED = ByIds(
    "SELECT item, source, since FROM claims WHERE dataset = :dataset AND until IS NULL AND item {ids}"
)
_FINDINGS = ByIds(
    "SELECT item, kind, trail FROM findings WHERE snapshot = :snapshot AND kind IN :kinds AND item {ids}"
)


class Lost(NamedTuple):
    """`trail` is the snapshot that last had it, from `pages`. `removal` holds should the run be complete.

    `unlinked` says that a probe has found it on its page since, and `released` that the user has accepted
    a run that missed it.
    """

    item: int
    trail: Snapshot | None
    pages: set[int]
    cover: Cover
    removal: int | None
    unlinked: bool
    released: bool


@dataclass
class _Past:
    sources: list[int] = field(default_factory=list)
    trail: Snapshot | None = None
    pages: set[int] = field(default_factory=set)
    present_at: int = EARLIEST
    absences: list[Snapshot] = field(default_factory=list)
    unlinked: bool = False
    released: bool = False
    # A snapshot that missed it too, and the trail that it found then: none between the two observed it.
    gap: tuple[Snapshot, Snapshot] | None = None

    def may_be_in(self, snapshot: Snapshot) -> bool:
        if self.gap is None or (snapshot.complete and snapshot.started_at > self.present_at):
            return True
        later, trail = self.gap
        return snapshot.rank > later.rank or (snapshot.end, snapshot.rank) <= (trail.end, trail.rank)


def was_counted_in(snapshots: Sequence[Snapshot], item: str = "c.item") -> str:
    """The condition that one of these observed the item, or had it as unknown."""
    where = f"x.snapshot IN ({', '.join(str(s.id) for s in snapshots)}) AND x.item = {item}"
    return (
        f"(EXISTS (SELECT 1 FROM observations x WHERE {where}) "
        f"OR EXISTS (SELECT 1 FROM findings x WHERE {where} AND x.kind = {Finding.UNKNOWN.value}))"
    )


class MissingItems:
    def __init__(self, context: SettleContext, snapshot: Snapshot, shields: Shields) -> None:
        self._context = context
        self._snapshot = snapshot
        self._shields = shields
        self._earlier = context.before(snapshot)
        self._by_id = {each.id: each for each in context.snapshots}
        self._retired: dict[int, bool] = {}

    def chunks(self, only: str) -> Iterator[list[Lost]]:
        """`only` is a condition on the expected item `c`."""
        snapshot, low = self._snapshot, KEYLESS
        with self._context.db.read() as tx:
            # An item can move to a page that wasn't due, so a removal waits until those were all fetched.
            not_due_since = tx.scalar(_OLDEST_NOT_DUE, {"run": snapshot.manifest})
        unobserved = text(
            "SELECT DISTINCT c.item FROM claims c WHERE c.dataset = :dataset AND c.item > :low "
            f"AND c.until IS NULL AND {not_observed_in(snapshot)} "
            f"AND {only} AND {snapshot.covers_sql} ORDER BY c.item LIMIT :size"
        )
        while True:
            with self._context.db.read() as tx:
                items = tx.scalars(unobserved, {"dataset": snapshot.dataset, "low": low, "size": CHUNK}).all()
                pasts = self._recall(tx, items)
                self._preload(tx, pasts.values())
                found = [self._lost(tx, item, past, not_due_since) for item, past in pasts.items()]
            if found:
                yield found
            if len(items) < CHUNK:
                return
            low = items[-1]

    def _recall(self, tx: Connection, items: Sequence[int]) -> dict[int, _Past]:
        pasts: dict[int, _Past] = defaultdict(_Past)
        floors: dict[int, int] = {}
        for item, source, since in _EXPECTED.rows(tx, items, dataset=self._snapshot.dataset):
            pasts[item].sources.append(source)
            floors[item] = min(floors.get(item, LATEST), self._by_id[since].started_at)
        for earlier, pending in walk_back(self._earlier, floors):
            pending = [item for item in pending if pasts[item].may_be_in(earlier)]
            for item, observed in each_observed(tx, earlier, pending):
                past = pasts[item]
                if past.trail is None:
                    past.trail, past.pages = earlier, {o.page for o in observed}
                seen_at = max((o.at for o in observed if o.state <= State.EMPTY), default=EARLIEST)
                past.present_at, floors[item] = max(past.present_at, seen_at), max(floors[item], seen_at)
            for item, kind, trail in _FINDINGS.rows(tx, pending, snapshot=earlier.id, kinds=_NOT_OBSERVED):
                self._note_finding(pasts[item], earlier, kind, trail)
        return pasts

    def _preload(self, tx: Connection, pasts: Iterable[_Past]) -> None:
        pages: dict[Snapshot, set[int]] = defaultdict(set)
        sources: dict[Snapshot, set[int]] = defaultdict(set)
        for past in pasts:
            if past.trail is not None:
                pages[past.trail] |= past.pages
            for snapshot in (*past.absences, self._snapshot):
                sources[snapshot].update(past.sources)
        for snapshot, wanted in pages.items():
            self._shields.preload(tx, snapshot, wanted)
        for snapshot, wanted in sources.items():
            self._context.preload_start_requests(tx, snapshot, wanted)

    def _note_finding(self, past: _Past, earlier: Snapshot, kind: int, trail: int | None) -> None:
        if past.gap is None and trail in self._by_id:
            past.gap = earlier, self._by_id[trail]
        if earlier.complete and kind == Finding.MISSING:
            past.absences.append(earlier)
            past.released |= earlier.overrule == "accept" and earlier.started_at > past.present_at
        elif earlier.complete and kind == Finding.UNLINKED and earlier.started_at > past.present_at:
            past.present_at, past.unlinked = earlier.started_at, True

    def _lost(self, tx: Connection, item: int, past: _Past, not_due_since: int | None) -> Lost:
        snapshot, trail = self._snapshot, past.trail
        covers = (self._shields.cover(tx, trail, page) for page in past.pages) if trail else ()
        if cover := max(covers, default=Cover.NONE):
            return Lost(item, trail, past.pages, cover, None, past.unlinked, past.released)
        absences = [
            Absence(s.started_at, s.end, partial(self._context.made, tx, s))
            for s in (*past.absences, snapshot)
        ]
        sources = [source for source in past.sources if not self._is_retired(tx, source)]
        removal = removal_date(absences, past.present_at, sources, snapshot.policy.remove_after or LATEST)
        if removal is not None and not_due_since is not None and not_due_since < removal:
            removal = None
        return Lost(item, trail, past.pages, cover, removal, past.unlinked, past.released)

    def _is_retired(self, tx: Connection, source: int) -> bool:
        """Whether no run makes it any more. An import's scope counts so for a crawl of its dataset."""
        if source not in self._retired:
            snapshot, made = self._snapshot, partial(self._context.made, tx, source=source)
            recent = (s for s in self._earlier if s.started_at > snapshot.started_at - RETIRED_AFTER)
            self._retired[source] = not made(snapshot) and (
                source == self._context.whole_dataset
                or not any(made(s) for s in recent if not s.covers_everything)
            )
        return self._retired[source]
