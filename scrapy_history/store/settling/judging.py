"""Judging one snapshot, given all that precede it: its failed pages, findings, verdict and claims."""

import json
from dataclasses import asdict

from sqlalchemy import Connection

from scrapy_history.rules.history.verdicts import Counts, why_broken
from scrapy_history.rules.terms import Finding, Verdict
from scrapy_history.store.legacy import Row
from scrapy_history.store.settling.baselines import Yardsticks
from scrapy_history.store.settling.completing import complete
from scrapy_history.store.settling.expected_items import expect_items, stop_expecting
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.settling.trial import Trial, count_own
from scrapy_history.store.snapshots import Snapshot


def void_judgement(tx: Connection, snapshot: Snapshot) -> None:
    tx.run("UPDATE snapshots SET judged = 1, settled = 0 WHERE id = ?", snapshot.id)
    tx.run("UPDATE findings SET kind = ?, removal = NULL WHERE snapshot = ?", Finding.VOID.value, snapshot.id)
    tx.run("DELETE FROM failures WHERE snapshot = ?", snapshot.id)


def judge_snapshot(context: SettleContext, snapshot: Snapshot) -> None:
    def keep(rows: list[Row]) -> None:
        if rows:
            with context.db.write() as tx:
                tx.insert(
                    "findings",
                    "snapshot, item, kind, page, removal, trail",
                    [(snapshot.id, *row) for row in rows],
                    "(snapshot, item) DO UPDATE SET kind = excluded.kind, page = excluded.page, "
                    "removal = excluded.removal, trail = excluded.trail",
                )

    complete(context, snapshot)
    with context.db.write() as tx:
        void_judgement(tx, snapshot)
    trial = Trial(context, snapshot, keep)
    judgement = trial.run()
    if judgement.verdict.applies:
        expect_items(context, snapshot)
    snapshot.counts, snapshot.verdict = trial.counts, judgement.verdict.value
    snapshot.applied = int(judgement.verdict.applies)
    with context.db.write() as tx:
        rows = [(snapshot.id, page, f.reason, int(f.was_listing)) for page, f in trial.failures.pages.items()]
        tx.insert("failures", "snapshot, page, reason, listing", rows)
        if judgement.verdict is Verdict.COMPLETE:
            stop_expecting(tx, snapshot)
        counts = json.dumps(asdict(trial.counts))
        tx.run(
            "UPDATE snapshots SET verdict = ?, reasons = ?, tally = ?, applied = ? WHERE id = ?",
            *(snapshot.verdict, json.dumps(judgement.reasons), counts, snapshot.applied, snapshot.id),
        )


def looks_sound(context: SettleContext, snapshot: Snapshot, fetched_after: int) -> bool:
    """Whether what an open run has fetched lately may be applied before its end."""
    counts = count_own(context, snapshot, only=f"f.at >= {fetched_after}")
    schema = context.schemas[snapshot.schema]
    baseline = Yardsticks(context, snapshot).baseline()
    snapshot.counts = Counts(first=not baseline.count, types={**snapshot.counts.types, **counts.types})
    unsure_of_key = schema.guesses_key and counts.badly_keyed
    return not (
        snapshot.overrule == "reject" or unsure_of_key or why_broken(counts, baseline, schema.is_tracked)
    )
