"""Judging one snapshot, given all before it: its failed pages, findings, verdict and expected items."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, update

from scrapy_history.rules.history.absences import Obstacle
from scrapy_history.rules.history.verdicts import Counts, Judgement, judge, why_broken
from scrapy_history.rules.terms import Finding, State, Verdict, Whereabouts
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.settling.judging.baselines import Baselines
from scrapy_history.store.settling.judging.counting import (
    count_items,
    count_seen_only_in_failures,
    find_conflicts,
)
from scrapy_history.store.settling.judging.expected_items import expect_items, stop_expecting
from scrapy_history.store.settling.judging.failed_pages import Failures
from scrapy_history.store.settling.judging.lacking_columns import fill_lacking_columns
from scrapy_history.store.settling.judging.missing_items import MissingItem, MissingItems, was_counted_in
from scrapy_history.store.settling.judging.unknown_items import Obstacles
from scrapy_history.store.settling.judging.whereabouts import Located, Locator
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext, Tail, each_observed
from scrapy_history.store.snapshots import Snapshot, update_snapshot

_THERE = (Whereabouts.THERE, Whereabouts.FURTHER_ON)
_CONFIRMED = (Whereabouts.GONE, Whereabouts.NOT_SHOWN)


class _FindingRow(NamedTuple):
    item: int
    kind: int
    page: int | None
    removal: int | None = None
    trail: int | None = None  # the snapshot that last had the item


Keep = Callable[[list[_FindingRow]], None]
# Takes a missing item whose page is yet to be asked for, and whether its removal depends on the answer.
Ask = Callable[[MissingItem, Located, bool], None]


def void_judgement(tx: Connection, snapshot: Snapshot) -> None:
    update_snapshot(tx, snapshot.id, judged=1, settled=0)
    tx.execute(
        update(t.findings).filter_by(snapshot=snapshot.id).values(kind=Finding.VOID.value, removal=None)
    )
    tx.execute(delete(t.failures).filter_by(snapshot=snapshot.id))


def judge_snapshot(context: SettleContext, snapshot: Snapshot) -> None:
    def keep(findings: list[_FindingRow]) -> None:
        if rows := [(snapshot.id, *finding) for finding in findings]:
            with context.db.write() as tx:
                bulk.insert(tx, t.findings, ("snapshot", *_FindingRow._fields), rows, "update")

    fill_lacking_columns(context, snapshot)
    with context.db.write() as tx:
        void_judgement(tx, snapshot)
    assessment = Assessment(context, snapshot, keep)
    judgement = assessment.run()
    if judgement.verdict.applies:
        expect_items(context, snapshot)
    snapshot.counts, snapshot.verdict = assessment.counts, judgement.verdict.value
    snapshot.applied = int(judgement.verdict.applies)
    with context.db.write() as tx:
        rows = [
            (snapshot.id, page, f.reason, int(f.was_listing)) for page, f in assessment.failures.pages.items()
        ]
        bulk.insert(tx, t.failures, ("snapshot", "page", "reason", "listing"), rows)
        if judgement.verdict is Verdict.COMPLETE:
            stop_expecting(tx, snapshot)
        reasons, counts = json.dumps(judgement.reasons), json.dumps(asdict(assessment.counts))
        update_snapshot(
            tx,
            snapshot.id,
            verdict=snapshot.verdict,
            reasons=reasons,
            counts=counts,
            applied=snapshot.applied,
        )


def looks_sound(context: SettleContext, snapshot: Snapshot, fetched_after: int) -> bool:
    """Whether what an open run has fetched lately may be applied before its end."""
    counts = _count_own(context, Tail.of(snapshot, fetched_after))
    schema = context.schemas[snapshot.schema]
    baseline = Baselines(context, snapshot).baseline()
    snapshot.counts = Counts(
        first=not baseline.count,
        types={**snapshot.counts.types, **counts.types},
        nested=tuple(sorted({*snapshot.counts.nested, *counts.nested})),
    )
    unsure_of_key = schema.guesses_key and counts.badly_keyed
    return not (
        snapshot.overrule == "reject" or unsure_of_key or why_broken(counts, baseline, schema.is_compared)
    )


def _count_own(context: SettleContext, snapshot: Snapshot, keep: Keep | None = None) -> Counts:
    """All that can be counted without a look at other runs."""
    counts, repeated = count_items(context, snapshot)
    for items in bulk.batches(repeated, CHUNK):
        with context.db.read() as tx:
            conflicts = list(find_conflicts(tx, snapshot, items))
        if keep:
            keep([_FindingRow(item, Finding.CONFLICT.value, choice.page) for item, choice in conflicts])
        outvoted = counts.outvoted + sum(choice.outvoted for _, choice in conflicts)
        counts = replace(counts, conflicts=counts.conflicts + len(conflicts), outvoted=outvoted)
    return counts


class Assessment:
    """Works out a verdict. It writes only through `keep`, so a crawl can try it before it closes."""

    def __init__(
        self, context: SettleContext, snapshot: Snapshot, keep: Keep, ask: Ask | None = None
    ) -> None:
        self._context, self._snapshot, self._keep, self._ask = context, snapshot, keep, ask
        self._baselines = Baselines(context, snapshot)
        with context.db.read() as tx:
            self.failures = Failures(context, tx, snapshot)
            self._obstacles = Obstacles(context, tx, snapshot, self.failures)
            self.answers = self._obstacles.answers
            self._locator = Locator(tx, snapshot, self.failures, self.answers)
        self._missing = MissingItems(context, snapshot, self._obstacles)
        self._counts: Counter[str] = Counter()
        self._still_there: list[MissingItem] = []
        self.counts = Counts()

    def run(self) -> Judgement:
        context, snapshot, counts = self._context, self._snapshot, self._counts
        problems = snapshot.problems
        if context.is_behind_checkpoint(snapshot):
            problems.append("runs that started after it were pruned before it ended")
        own = self._doubt(_count_own(context, snapshot, keep=self._keep))
        lately = self._baselines.lately()
        removes = not problems and snapshot.policy.remove_after is not None
        # A run that was cut short says nothing of what it didn't reach.
        if not problems:
            self._count_recent_losses(own, lately, removes)
        baseline = self._baselines.baseline(counts["gone"], counts["rekeyed"])
        judgement = judge(
            self._with_findings(own),
            baseline,
            snapshot.policy,
            context.schemas[snapshot.schema].is_compared,
            problems,
            snapshot.overrule,
            self._locator.evidence(),
            self._baselines.low_streak(baseline),
        )
        if judgement.drop is not None:
            self._keep([_row(missing, Finding.UNLINKED) for missing in self._still_there])
            counts["unlinked"] += len(self._still_there)
        # Only absences need the items that went missing long ago, so low runs don't cost more and more.
        if removes and lately and judgement.verdict is Verdict.COMPLETE:
            for chunk in self._missing.chunks(f"NOT {was_counted_in(lately)}"):
                self._find(chunk, recent=False)
        self.counts = replace(
            self._with_findings(own), low=judgement.low, drop=judgement.drop, first=not baseline.count
        )
        return judgement

    def _with_findings(self, own: Counts) -> Counts:
        counts, selective = self._counts, self._snapshot.run in self._context.selective
        return replace(
            own,
            pages=self.failures.total,
            failed_pages=len(self.failures.pages),
            doubted_pages=self.failures.doubted,
            barred_pages=self.failures.barred,
            unknown=own.unknown + counts["unknown"],
            missing=counts["missing"],
            unlinked=counts["unlinked"],
            unreached=None if selective else counts["unreached"],
        )

    def _count_recent_losses(self, own: Counts, lately: list[Snapshot], removes: bool) -> None:
        snapshot, counts, last = self._snapshot, self._counts, self._baselines.last_complete
        if own.unknown:
            with self._context.db.read() as tx:
                counts["unreached"] += count_seen_only_in_failures(tx, snapshot)
        # A rolling window removes nothing, so all that matters is what its failures hid.
        if not removes and (not self.failures.pages or snapshot.run in self._context.selective):
            return
        for chunk in self._missing.chunks(was_counted_in(lately) if lately else "1 = 1"):
            counts["unreached"] += sum(missing.obstacle is Obstacle.FAILURE for missing in chunk)
            if not removes:
                continue
            known = {missing.item for missing in chunk}
            if last is not None and len(lately) > 1:
                with self._context.db.read() as tx:
                    sql = f"SELECT i.id FROM items i WHERE i.id IN :keys AND {was_counted_in([last], 'i.id')}"
                    known = {item for (item,) in bulk.among(tx, bulk.text(sql), known)}
            for missing in (missing for missing in chunk if missing.item in known):
                counts["gone"] += not missing.obstacle
                # Those that an earlier deploy lost, and that were accepted then, don't count again.
                sighted = last is None or (missing.seen_in is not None and missing.seen_in.rank >= last.rank)
                counts["rekeyed"] += missing.obstacle is Obstacle.EXTRACTOR and sighted
            self._find(chunk, recent=True)

    def _find(self, chunk: list[MissingItem], recent: bool) -> None:
        rows = [_row(missing, Finding.UNKNOWN) for missing in chunk if missing.obstacle]
        self._counts["unknown"] += len(rows)
        self._counts["missing"] += len(chunk) - len(rows)
        with self._context.db.read() as tx:
            for missing in (missing for missing in chunk if not missing.obstacle):
                located = self._locator.locate(tx, missing)
                if recent:
                    self._locator.count(tx, missing, located)
                rows.append(self._absence(missing, located, recent))
        self._keep(rows)

    def _absence(self, missing: MissingItem, located: Located, recent: bool) -> _FindingRow:
        """Once a probe has found an item on its page, only another can let it go, or the user."""
        confirm, where = self._snapshot.policy.confirm_removals, located.where
        released = missing.released or self._snapshot.overrule == "accept"
        watched = missing.unlinked and confirm is not False and not released
        needed = watched or bool(confirm and missing.removal is not None and not released)
        if self._ask and (where is Whereabouts.UNASKED or located.by_its_list) and (needed or recent):
            self._ask(missing, located, needed)
        if not (watched or (confirm and not released)):
            self._still_there += [missing] * (where in _THERE and not released)
            return _row(missing, Finding.MISSING, missing.removal)
        self._counts["unlinked"] += watched or where in (*_THERE, Whereabouts.UNANSWERED)
        if where in _THERE:
            return _row(missing, Finding.UNLINKED)
        return _row(missing, Finding.MISSING, missing.removal if where in _CONFIRMED else None)

    def _doubt(self, counts: Counts) -> Counts:
        """Keep the loser of a conflict from passing for a change when the winner's page is out."""
        if not self.failures.recent:
            return counts
        with self._context.db.read() as tx:
            f, kinds = t.findings.c, [Finding.CONFLICT.value, Finding.DOUBTED.value]
            query = select(f.item, f.page).where(f.snapshot == self.failures.recent[0].id, f.kind.in_(kinds))
            winners = tx.execute(query).all()
            self.answers.preload(tx, self._snapshot, {page for _, page in winners})
            out = {item: page for item, page in winners if self._obstacles.gave_no_answer(tx, page)}
            rows = [
                _FindingRow(item, Finding.DOUBTED.value, out[item])
                for item, observed in each_observed(tx, self._snapshot, out)
                if any(o.state == State.SEEN for o in observed)
            ]
        self._keep(rows)
        return replace(counts, seen=counts.seen - len(rows), unknown=counts.unknown + len(rows))


def _row(missing: MissingItem, kind: Finding, removal: int | None = None) -> _FindingRow:
    page, seen_in = min(missing.pages, default=None), missing.seen_in.id if missing.seen_in else None
    return _FindingRow(missing.item, kind.value, page, removal, seen_in)
