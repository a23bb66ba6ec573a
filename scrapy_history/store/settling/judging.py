"""Judging one snapshot, given all that precede it: its failed pages, findings, verdict and claims."""

import json
from dataclasses import asdict, replace

from scrapy_history.rules.terms import Finding, State, Verdict
from scrapy_history.rules.verdicts import Baseline, Judgement, Tally, judge, why_broken
from scrapy_history.store.database import Row, Tx, batches
from scrapy_history.store.runs import covers_sql
from scrapy_history.store.settling.counting import count_items, find_better_keys, find_conflicts
from scrapy_history.store.settling.failures import Failures
from scrapy_history.store.settling.ledger import CHUNK, Ledger, each_observed
from scrapy_history.store.settling.missing import MissingItems, close_claims, count_covered, open_claims
from scrapy_history.store.snapshots import Snapshot


def void_judgement(tx: Tx, snapshot: Snapshot) -> None:
    tx.run("UPDATE snapshots SET judged = 1, settled = 0 WHERE id = ?", snapshot.id)
    tx.run("UPDATE findings SET kind = ?, removal = NULL WHERE snapshot = ?", Finding.VOID.value, snapshot.id)
    tx.run("DELETE FROM failures WHERE snapshot = ?", snapshot.id)


def judge_snapshot(ledger: Ledger, snapshot: Snapshot) -> None:
    problems = snapshot.problems
    if ledger.is_behind_checkpoint(snapshot):
        problems.append("runs that started after it were pruned before it ended")
    with ledger.db.write() as tx:
        void_judgement(tx, snapshot)
    with ledger.db.read() as tx:
        failures = Failures(ledger, tx, snapshot)
    tally = tally_own(ledger, snapshot, keep_findings=True)
    tally = replace(tally, pages=failures.total, failed_pages=len(failures.pages))
    tally = _doubt(ledger, snapshot, failures, tally)
    # A run that was cut short says nothing of what it didn't reach, and a rolling window removes nothing.
    if not problems and snapshot.policy.remove_after is not None:
        for rows in MissingItems(ledger, snapshot, failures).findings():
            _keep(ledger, snapshot, rows)
            unknown = sum(row[1] == Finding.UNKNOWN for row in rows)
            tally = replace(
                tally, unknown=tally.unknown + unknown, missing=tally.missing + len(rows) - unknown
            )
    baseline = _baseline(ledger, snapshot, tally)
    tracked = ledger.schemas[snapshot.schema].declared_tracked
    judgement = judge(tally, baseline, snapshot.policy, tracked, problems, snapshot.overrule)
    if judgement.verdict.applies:
        open_claims(ledger, snapshot)
    _pronounce(
        ledger, snapshot, replace(tally, low=judgement.low, first=not baseline.count), judgement, failures
    )


def looks_sound(ledger: Ledger, snapshot: Snapshot, fetched_after: int) -> bool:
    """Whether what an open run has fetched lately may be applied before its end."""
    tally = tally_own(ledger, snapshot, only=f"f.at >= {fetched_after}")
    schema = ledger.schemas[snapshot.schema]
    baseline = _baseline(ledger, snapshot, tally)
    snapshot.tally = Tally(first=not baseline.count, types={**snapshot.tally.types, **tally.types})
    unsure_of_key = schema.guesses_key and tally.badly_keyed
    return not (
        snapshot.overrule == "reject" or unsure_of_key or why_broken(tally, baseline, schema.declared_tracked)
    )


def tally_own(
    ledger: Ledger, snapshot: Snapshot, only: str | None = None, keep_findings: bool = False
) -> Tally:
    """All that can be counted without a look at other runs."""
    tally, repeated = count_items(ledger, snapshot, only)
    for items in batches(repeated, CHUNK):
        with ledger.db.read() as tx:
            conflicts = list(find_conflicts(tx, snapshot, items))
        if keep_findings:
            _keep(ledger, snapshot, [row for row, _ in conflicts])
        outvoted = tally.outvoted + sum(count for _, count in conflicts)
        tally = replace(tally, conflicts=tally.conflicts + len(conflicts), outvoted=outvoted)
    if tally.badly_keyed:
        with ledger.db.read() as tx:
            tally = replace(tally, better_keys=find_better_keys(tx, snapshot))
    return tally


def _keep(ledger: Ledger, snapshot: Snapshot, rows: list[Row]) -> None:
    if rows:
        with ledger.db.write() as tx:
            tx.insert(
                "findings",
                "snapshot, item, kind, page, removal",
                [(snapshot.id, *row) for row in rows],
                "(snapshot, item) DO UPDATE SET kind = excluded.kind, page = excluded.page, "
                "removal = excluded.removal",
            )


def _doubt(ledger: Ledger, snapshot: Snapshot, failures: Failures, tally: Tally) -> Tally:
    """Keep the loser of a conflict from passing for a change when the winner's page is out."""
    with ledger.db.read() as tx:
        related = ledger.related(tx, snapshot)
        if not related:
            return tally
        sql = "SELECT item, page FROM findings WHERE snapshot = ? AND kind IN ?"
        winners = tx.rows(sql, related[0].id, [Finding.CONFLICT.value, Finding.DOUBTED.value])
        out = {item: page for item, page in winners if failures.gave_no_answer(tx, page)}
        rows = [
            (item, Finding.DOUBTED.value, out[item], None)
            for item, observed in each_observed(tx, snapshot, out)
            if any(o.state == State.SEEN for o in observed)
        ]
    _keep(ledger, snapshot, rows)
    return replace(tally, seen=tally.seen - len(rows), unknown=tally.unknown + len(rows))


def _baseline(ledger: Ledger, snapshot: Snapshot, tally: Tally) -> Baseline:
    same_job = [s for s in ledger.yardsticks(snapshot) if s.job == snapshot.job and s.job is not None]
    complete = [s for s in same_job if s.complete][:2]
    with ledger.db.read() as tx:
        related = ledger.related(tx, snapshot)
        if complete:
            count, gone = complete[0].tally.count, _count_gone(tx, snapshot, complete[0])
        elif related and snapshot.run in ledger.selective:
            count, gone = related[0].tally.count, 0
        else:
            count, gone = count_covered(tx, snapshot), tally.missing
    low_since = snapshot.started_at
    for earlier in same_job:
        if earlier.complete:
            break
        if earlier.tally.low:
            low_since = earlier.started_at
    baseline = Baseline(count, gone, low_for=snapshot.started_at - low_since)
    if not related or not count:
        return baseline
    model = next((s for s in related if s.complete), related[0])
    rates = model.tally.fill_rates()
    other_job = model.job != snapshot.job and snapshot.run not in ledger.selective
    if other_job and model.scope is None and snapshot.scope is None:
        shared = covers_sql(snapshot.manifest, None, False, "f.source")
        rates = count_items(ledger, model, shared)[0].fill_rates()
    old, new = ledger.schemas[model.schema], ledger.schemas[snapshot.schema]
    return replace(
        baseline,
        earlier_count=complete[1].tally.count if len(complete) > 1 else None,
        fill_rates=rates,
        other_extractor=model.extractor != snapshot.extractor,
        other_key=(old.key_fields, old.whole_record) != (new.key_fields, new.whole_record)
        and (gone > count / 2 or bool(snapshot.problems)),
    )


def _count_gone(tx: Tx, snapshot: Snapshot, baseline: Snapshot) -> int:
    return int(
        tx.value(
            "SELECT COUNT(*) FROM findings m WHERE m.snapshot = ? AND m.kind = ? AND ("
            "EXISTS (SELECT 1 FROM observations o WHERE o.snapshot = ? AND o.item = m.item) OR "
            "EXISTS (SELECT 1 FROM findings u WHERE u.snapshot = ? AND u.item = m.item AND u.kind = ?))",
            *(snapshot.id, Finding.MISSING.value, baseline.id, baseline.id, Finding.UNKNOWN.value),
        )
    )


def _pronounce(
    ledger: Ledger, snapshot: Snapshot, tally: Tally, judgement: Judgement, failures: Failures
) -> None:
    snapshot.tally, snapshot.verdict = tally, judgement.verdict.value
    snapshot.applied = int(judgement.verdict.applies)
    with ledger.db.write() as tx:
        rows = [(snapshot.id, page, why, int(listing)) for page, (why, listing) in failures.pages.items()]
        tx.insert("failures", "snapshot, page, reason, listing", rows)
        if judgement.verdict is Verdict.COMPLETE:
            close_claims(tx, snapshot)
        tx.run(
            "UPDATE snapshots SET verdict = ?, reasons = ?, tally = ?, applied = ? WHERE id = ?",
            *(snapshot.verdict, json.dumps(judgement.reasons), json.dumps(asdict(tally)), snapshot.applied),
            snapshot.id,
        )
