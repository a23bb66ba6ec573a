"""The items that a run covers and didn't observe: unknown, missing, or missing for good."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import RETIRED_AFTER, Absence, Obstacle, removal_date
from scrapy_history.rules.terms import KEYLESS, Finding, Flag, State
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.judging.expected_items import not_observed_in
from scrapy_history.store.settling.judging.unknown_items import Obstacles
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


class MissingItem(NamedTuple):
    """`seen_in` is the snapshot that last had it, from `pages`. `removal` holds should the run be complete.

    `unlinked` says that a probe has found it on its page since, and `released` that the user has accepted
    a run that missed it.
    """

    item: int
    seen_in: Snapshot | None
    pages: set[int]
    obstacle: Obstacle
    removal: int | None
    unlinked: bool
    released: bool


@dataclass
class _ItemHistory:
    sources: list[int] = field(default_factory=list)
    seen_in: Snapshot | None = None
    pages: set[int] = field(default_factory=set)
    present_at: int = EARLIEST
    absences: list[Snapshot] = field(default_factory=list)
    unlinked: bool = False
    released: bool = False
    # A snapshot that missed it too, and the one that had last seen it then: none between them did.
    gap: tuple[Snapshot, Snapshot] | None = None

    def may_be_in(self, snapshot: Snapshot) -> bool:
        if self.gap is None or (snapshot.complete and snapshot.started_at > self.present_at):
            return True
        later, seen_in = self.gap
        return snapshot.rank > later.rank or (snapshot.end, snapshot.rank) <= (seen_in.end, seen_in.rank)


def was_counted_in(snapshots: Sequence[Snapshot], item: str = "c.item") -> str:
    """The condition that one of these observed the item, or had it as unknown."""
    where = f"x.snapshot IN ({', '.join(str(s.id) for s in snapshots)}) AND x.item = {item}"
    return (
        f"(EXISTS (SELECT 1 FROM observations x WHERE {where}) "
        f"OR EXISTS (SELECT 1 FROM findings x WHERE {where} AND x.kind = {Finding.UNKNOWN.value}))"
    )


class MissingItems:
    def __init__(self, context: SettleContext, snapshot: Snapshot, obstacles: Obstacles) -> None:
        self._context = context
        self._snapshot = snapshot
        self._obstacles = obstacles
        self._earlier = context.before(snapshot)
        self._by_id = {each.id: each for each in context.snapshots}
        self._retired: dict[int, bool] = {}

    def chunks(self, only: str) -> Iterator[list[MissingItem]]:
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
                found = [self._describe(tx, item, past, not_due_since) for item, past in pasts.items()]
            if found:
                yield found
            if len(items) < CHUNK:
                return
            low = items[-1]

    def _recall(self, tx: Connection, items: Sequence[int]) -> dict[int, _ItemHistory]:
        pasts: dict[int, _ItemHistory] = defaultdict(_ItemHistory)
        floors: dict[int, int] = {}
        for item, source, since in _EXPECTED.rows(tx, items, dataset=self._snapshot.dataset):
            pasts[item].sources.append(source)
            floors[item] = min(floors.get(item, LATEST), self._by_id[since].started_at)
        for earlier, pending in walk_back(self._earlier, floors):
            pending = [item for item in pending if pasts[item].may_be_in(earlier)]
            for item, observed in each_observed(tx, earlier, pending):
                past = pasts[item]
                if past.seen_in is None:
                    past.seen_in, past.pages = earlier, {o.page for o in observed}
                seen_at = max((o.at for o in observed if o.state <= State.EMPTY), default=EARLIEST)
                past.present_at, floors[item] = max(past.present_at, seen_at), max(floors[item], seen_at)
            for item, kind, seen_in in _FINDINGS.rows(tx, pending, snapshot=earlier.id, kinds=_NOT_OBSERVED):
                self._note_finding(pasts[item], earlier, kind, seen_in)
        return pasts

    def _preload(self, tx: Connection, pasts: Iterable[_ItemHistory]) -> None:
        pages: dict[Snapshot, set[int]] = defaultdict(set)
        sources: dict[Snapshot, set[int]] = defaultdict(set)
        for past in pasts:
            if past.seen_in is not None:
                pages[past.seen_in] |= past.pages
            for snapshot in (*past.absences, self._snapshot):
                sources[snapshot].update(past.sources)
        for snapshot, wanted in pages.items():
            self._obstacles.preload(tx, snapshot, wanted)
        for snapshot, wanted in sources.items():
            self._context.preload_start_requests(tx, snapshot, wanted)

    def _note_finding(self, past: _ItemHistory, earlier: Snapshot, kind: int, seen_in: int | None) -> None:
        if past.gap is None and seen_in in self._by_id:
            past.gap = earlier, self._by_id[seen_in]
        if earlier.complete and kind == Finding.MISSING:
            past.absences.append(earlier)
            past.released |= earlier.overrule == "accept" and earlier.started_at > past.present_at
        elif earlier.complete and kind == Finding.UNLINKED and earlier.started_at > past.present_at:
            past.present_at, past.unlinked = earlier.started_at, True

    def _describe(
        self, tx: Connection, item: int, past: _ItemHistory, not_due_since: int | None
    ) -> MissingItem:
        snapshot, seen_in = self._snapshot, past.seen_in
        obstacles = (self._obstacles.of(tx, seen_in, page) for page in past.pages) if seen_in else ()
        if obstacle := max(obstacles, default=Obstacle.NONE):
            return MissingItem(item, seen_in, past.pages, obstacle, None, past.unlinked, past.released)
        absences = [
            Absence(s.started_at, s.end, partial(self._context.covers, tx, s))
            for s in (*past.absences, snapshot)
        ]
        sources = [source for source in past.sources if not self._is_retired(tx, source)]
        removal = removal_date(absences, past.present_at, sources, snapshot.policy.remove_after or LATEST)
        if removal is not None and not_due_since is not None and not_due_since < removal:
            removal = None
        return MissingItem(item, seen_in, past.pages, obstacle, removal, past.unlinked, past.released)

    def _is_retired(self, tx: Connection, source: int) -> bool:
        """Whether no run makes it any more. An import's scope counts so for a crawl of its dataset."""
        if source not in self._retired:
            snapshot, covers = self._snapshot, partial(self._context.covers, tx, source=source)
            recent = (s for s in self._earlier if s.started_at > snapshot.started_at - RETIRED_AFTER)
            self._retired[source] = not covers(snapshot) and (
                source == self._context.whole_dataset
                or not any(covers(s) for s in recent if not s.covers_everything)
            )
        return self._retired[source]
