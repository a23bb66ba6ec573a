"""Which items nobody confirms: the questions that a dataset's latest runs raise, as SQL."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from scrapy_history.rules.terms import Finding, State, Whereabouts
from scrapy_history.rules.times import DAY
from scrapy_history.store.counts.item_counts import IS_CURRENT
from scrapy_history.store.snapshots import Snapshot

# A job has stopped when it lags its dataset's latest crawl by this, and by two of its own intervals.
_RECENT = 7 * DAY
_IMPORTS = "SELECT s.id FROM snapshots s JOIN runs r ON r.id = s.run WHERE r.kind = 'import'"
# No run covers it, but it has been seen since the latest began. The next may make it neglected.
SEEN_LATELY = "seen lately"

Neglect = Literal["unknown", "unlinked", "uncovered", "imported"]


class Head(NamedTuple):
    """A job's latest snapshot, with all that would make its fetches other ones."""

    snapshot: int
    manifest: int
    scope: int | None
    ended_at: int | None
    pruned: int

    @classmethod
    def of(cls, s: Snapshot) -> "Head":
        return cls(s.id, s.manifest, s.scope, s.ended_at, 0 if s.scope is not None else s.pruned)


class Watch(NamedTuple):
    """The current items that one run left unknown or unlinked, or (`run` 0) that none of `heads` covers.

    An item that was seen from `since` on is neither unknown nor uncovered.
    """

    kind: Neglect
    run: int
    since: int
    heads: tuple[Head, ...]

    @property
    def answers(self) -> tuple[Neglect, ...]:
        return ("uncovered", "imported") if self.kind == "uncovered" else (self.kind,)

    @property
    def why_sql(self) -> str:
        """One of `answers` for the item `i`, or SEEN_LATELY, or null."""
        if self.kind == "uncovered":
            claimed = (
                "SELECT 1 FROM claims c WHERE c.dataset = i.dataset AND c.item = i.id AND c.until IS NULL "
                f"AND {covered_sql(self.heads, 'c.source')}"
            )
            return (
                f"CASE WHEN NOT ({IS_CURRENT}) OR EXISTS ({claimed}) THEN NULL "
                f"WHEN i.last_seen >= {self.since} THEN '{SEEN_LATELY}' "
                f"WHEN i.snapshot IN ({_IMPORTS}) THEN 'imported' ELSE 'uncovered' END"
            )
        found, other = (f"EXISTS ({each} AND item = i.id)" for each in self._suspects)
        if self.kind == "unlinked":
            return f"CASE WHEN {IS_CURRENT} AND ({found} OR {other}) THEN 'unlinked' END"
        # Items whose pages are just not due yet are left out.
        best = (
            f"SELECT MIN(state) FROM observations WHERE snapshot = {self.heads[0].snapshot} AND item = i.id"
        )
        return (
            f"CASE WHEN {IS_CURRENT} AND i.last_seen < {self.since} "
            f"AND ({found} OR ({best}) > {State.CARRIED.value}) THEN 'unknown' END"
        )

    def suspects_sql(self, dataset: int) -> str:
        """A condition on the item `i` that holds wherever `why_sql` isn't null, and that an index serves."""
        if self.kind == "uncovered":
            return f"i.dataset = {dataset}"
        return f"i.dataset + 0 = {dataset} AND i.id IN ({' UNION '.join(self._suspects)})"

    @property
    def _suspects(self) -> tuple[str, str]:
        own = f"WHERE snapshot = {self.heads[0].snapshot}"
        if self.kind == "unlinked":
            return (
                f"SELECT item FROM findings {own} AND kind = {Finding.UNLINKED.value}",
                f"SELECT item FROM probes WHERE run = {self.run} AND answer = {Whereabouts.UNANSWERED.value}",
            )
        return (
            f"SELECT item FROM findings {own} AND kind IN ({Finding.UNKNOWN.value}, {Finding.DOUBTED.value})",
            f"SELECT item FROM observations {own} AND state > {State.CARRIED.value}",
        )


def listed(ids: Iterable[int]) -> str:
    """For SQL's IN. Not as parameters, since there may be more than SQLite takes."""
    return ", ".join(map(str, sorted({0, *ids})))


def covered_sql(heads: Sequence[Head], source: str) -> str:
    """The latest is asked first and by itself: most items are its own, and there may be hundreds."""
    runs = [head.manifest for head in heads if head.scope is None]
    made = (
        f"EXISTS (SELECT 1 FROM fetches m WHERE m.run IN ({{}}) AND m.page = {source} AND m.parent IS NULL)"
    )
    scopes = f"{source} IN ({listed(head.scope for head in heads if head.scope is not None)})"
    return (
        f"({' OR '.join([scopes, *(made.format(listed(some)) for some in (runs[-1:], runs[:-1]) if some)])})"
    )


def live_jobs(settled: Iterable[Snapshot]) -> list[list[Snapshot]]:
    """The snapshots of each job that hasn't stopped crawling."""
    jobs: dict[str | None, list[Snapshot]] = defaultdict(list)
    for snapshot in settled:
        if snapshot.kind == "crawl":
            jobs[snapshot.job].append(snapshot)
    latest = max((job[-1].started_at for job in jobs.values()), default=0)
    return [
        job
        for job in jobs.values()
        if latest - job[-1].started_at <= max(_RECENT, 2 * (job[-1].started_at - job[-2:][0].started_at))
    ]


def watches(live: Sequence[Sequence[Snapshot]]) -> list[Watch]:
    found = []
    for job in live:
        applied = [s for s in job if s.applied]
        for last in applied[-1:]:
            own = (Head.of(last)._replace(pruned=last.pruned),)
            if len(applied) > 1 and last.counts.unknown and applied[-2].counts.unknown:
                found.append(Watch("unknown", last.run, applied[-2].started_at, own))
            if last.complete and last.counts.unlinked:
                found.append(Watch("unlinked", last.run, 0, own))
    heads = sorted((job[-1] for job in live), key=lambda s: s.rank)
    if any(s.policy.remove_after is not None for s in heads) and not any(s.covers_everything for s in heads):
        found.append(Watch("uncovered", 0, heads[-1].started_at, tuple(map(Head.of, heads))))
    return found
