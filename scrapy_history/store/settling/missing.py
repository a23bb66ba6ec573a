"""The items that a run covers and didn't observe: unknown, missing, or missing for good.

A claim says that a start request or scope reaches an item. It opens with the first snapshot that shows so
and closes with the item's removal, so the open claims are what runs are expected to find.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from scrapy_history.rules.absences import RETIRED_AFTER, Absence, removal_date
from scrapy_history.rules.terms import KEYLESS, Finding, Flag, State
from scrapy_history.rules.times import EARLIEST, LATEST
from scrapy_history.store.database import Row, Tx
from scrapy_history.store.settling.failures import Failures
from scrapy_history.store.settling.ledger import CHUNK, WITH_FETCH, Ledger, each_observed, walk_back
from scrapy_history.store.snapshots import Snapshot


@dataclass
class _Past:
    sources: list[int] = field(default_factory=list)
    trail: Snapshot | None = None
    pages: set[int] = field(default_factory=set)
    present_at: int = EARLIEST
    absences: list[Snapshot] = field(default_factory=list)


def count_covered(tx: Tx, snapshot: Snapshot, limit: int = LATEST) -> int:
    return int(
        tx.value(
            "SELECT COUNT(*) FROM (SELECT DISTINCT c.item FROM claims c WHERE c.dataset = ? "
            f"AND c.until IS NULL AND {snapshot.covers_sql} LIMIT ?) covered",
            *(snapshot.dataset, limit),
        )
    )


class MissingItems:
    def __init__(self, ledger: Ledger, snapshot: Snapshot, failures: Failures) -> None:
        self._ledger = ledger
        self._snapshot = snapshot
        self._failures = failures
        self._earlier = ledger.before(snapshot)
        self._retired: dict[int, bool] = {}

    def findings(self) -> Iterator[list[Row]]:
        """Chunks of (item, finding, page, date of removal should the run be complete)."""
        snapshot, low = self._snapshot, KEYLESS
        with self._ledger.db.read() as tx:
            # An item can move to a page that wasn't due, so a removal waits until those were all fetched.
            carried_since = tx.value(
                "SELECT MIN(at) FROM fetches WHERE run = ? AND (flags & ?) > 0 AND items > 1",
                *(snapshot.manifest, Flag.CARRIED),
            )
        while True:
            with self._ledger.db.read() as tx:
                items = tx.column(
                    "SELECT DISTINCT c.item FROM claims c WHERE c.dataset = ? AND c.item > ? "
                    "AND c.until IS NULL "
                    "AND NOT EXISTS (SELECT 1 FROM observations o WHERE o.snapshot = ? AND o.item = c.item) "
                    f"AND {snapshot.covers_sql} ORDER BY c.item LIMIT ?",
                    *(snapshot.dataset, low, snapshot.id, CHUNK),
                )
                rows = [self._finding(tx, *entry, carried_since) for entry in self._recall(tx, items).items()]
            if rows:
                yield rows
            if len(items) < CHUNK:
                return
            low = items[-1]

    def _recall(self, tx: Tx, items: list[int]) -> dict[int, _Past]:
        starts = {snapshot.id: snapshot.started_at for snapshot in self._ledger.snapshots}
        pasts: dict[int, _Past] = defaultdict(_Past)
        floors: dict[int, int] = {}
        sql = "SELECT item, source, since FROM claims WHERE dataset = ? AND until IS NULL AND item IN ?"
        for item, source, since in tx.among(sql, self._snapshot.dataset, items):
            pasts[item].sources.append(source)
            floors[item] = min(floors.get(item, LATEST), starts[since])
        for earlier, pending in walk_back(self._earlier, floors):
            for item, observed in each_observed(tx, earlier, pending):
                past = pasts[item]
                if past.trail is None:
                    past.trail, past.pages = earlier, {o.page for o in observed}
                past.present_at = max([past.present_at, *(o.at for o in observed if o.state <= State.EMPTY)])
                floors[item] = max(floors[item], past.present_at)
            if earlier.complete:
                sql = "SELECT item FROM findings WHERE snapshot = ? AND kind = ? AND item IN ?"
                for (item,) in tx.among(sql, earlier.id, Finding.MISSING.value, pending):
                    pasts[item].absences.append(earlier)
        return pasts

    def _finding(self, tx: Tx, item: int, past: _Past, carried_since: int | None) -> Row:
        snapshot, trail = self._snapshot, past.trail
        page = min(past.pages, default=None)
        if trail is not None and any(self._failures.hide(tx, trail, each) for each in past.pages):
            return item, Finding.UNKNOWN.value, page, None
        absences = [
            Absence(s.started_at, s.end, partial(self._ledger.made, tx, s))
            for s in (*past.absences, snapshot)
        ]
        sources = [source for source in past.sources if not self._is_retired(tx, source)]
        removal = removal_date(absences, past.present_at, sources, snapshot.policy.remove_after or LATEST)
        if removal is not None and carried_since is not None and carried_since < removal:
            removal = None
        return item, Finding.MISSING.value, page, removal

    def _is_retired(self, tx: Tx, source: int) -> bool:
        """An import's claim is too, for a crawl that carries its dataset on."""
        if source not in self._retired:
            snapshot, made = self._snapshot, partial(self._ledger.made, tx, source=source)
            recent = (s for s in self._earlier if s.started_at > snapshot.started_at - RETIRED_AFTER)
            self._retired[source] = not made(snapshot) and (
                source == self._ledger.whole_dataset
                or not any(made(s) for s in recent if not s.covers_everything)
            )
        return self._retired[source]


def open_claims(ledger: Ledger, snapshot: Snapshot) -> None:
    source = "f.source" if snapshot.scope is None else snapshot.scope
    origin = WITH_FETCH if snapshot.scope is None else "observations o"
    manifest = [snapshot.manifest] if snapshot.scope is None else []
    for low, high in ledger.ranges(snapshot):
        with ledger.db.write() as tx:
            tx.run(
                "INSERT INTO claims (dataset, item, source, since) "
                f"SELECT DISTINCT {snapshot.dataset}, o.item, {source}, o.snapshot FROM {origin} "
                "WHERE o.snapshot = ? AND o.item > ? AND o.item <= ? AND NOT EXISTS (SELECT 1 FROM claims c "
                f"WHERE c.dataset = ? AND c.item = o.item AND c.source = {source} AND c.until IS NULL)",
                *(*manifest, snapshot.id, low, high, snapshot.dataset),
            )


def close_claims(tx: Tx, snapshot: Snapshot) -> None:
    tx.run(
        "UPDATE claims SET until = ? WHERE dataset = ? AND until IS NULL "
        "AND item IN (SELECT item FROM findings WHERE snapshot = ? AND removal IS NOT NULL)",
        *(snapshot.id, snapshot.dataset, snapshot.id),
    )


def undo_claims(ledger: Ledger, snapshots: list[int]) -> None:
    """Put the claims back as they were before these snapshots were judged."""
    low, ids = KEYLESS, ", ".join(map(str, snapshots))
    span = "dataset = ? AND item > ? AND item <= ?"
    while True:
        with ledger.db.write() as tx:
            high = tx.value(
                "SELECT MAX(item) FROM (SELECT item FROM claims WHERE dataset = ? AND item > ? "
                "ORDER BY item LIMIT ?) chunk",
                *(ledger.dataset, low, 10 * CHUNK),
            )
            if high is None:
                return
            tx.run(f"DELETE FROM claims WHERE {span} AND since IN ({ids})", ledger.dataset, low, high)
            tx.run(
                f"UPDATE claims SET until = NULL WHERE {span} AND until IN ({ids})", ledger.dataset, low, high
            )
        low = high
