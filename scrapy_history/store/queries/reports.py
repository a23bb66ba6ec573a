"""A run's report. Every crawl ends with one, so it reads counts and small samples, never all the values."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, text

from scrapy_history.rules.history import advice
from scrapy_history.rules.history.advice import Churn, Situation
from scrapy_history.rules.terms import Kind
from scrapy_history.rules.times import DAY
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.differences import differences, side_of
from scrapy_history.store import bulk
from scrapy_history.store.counts.page_counts import pages_of_run
from scrapy_history.store.datasets import load_guesswork
from scrapy_history.store.queries.events import NOT_RETRACTED, UNINDEXED_KIND
from scrapy_history.store.queries.run_list import Run, datasets_of, list_runs
from scrapy_history.store.records import load_records
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

_RUNS_COMPARED = 5
_LOOK_BACK = 50
_SAMPLE = 100
_UNSTABLE = "unstable/"
# In order, so that each run's last process has the last word.
_CODE_VERSIONS = bulk.text("SELECT run, extractor, scraper FROM legs WHERE run IN :keys ORDER BY id")
_COUNTED = ("seen", "empty", "unknown", "missing", "keyless", "conflicts", "pages", "failed_pages", "low")


@dataclass(frozen=True)
class RunReport(Run):
    """Items are counted by key. `stats` are the whole run's, and `empty` items are extraction errors."""

    deploy: bool = False
    low: bool = False
    seen: int = 0
    empty: int = 0
    unknown: int = 0
    missing: int = 0
    keyless: int = 0
    conflicts: int = 0
    pages: int = 0
    failed_pages: int = 0
    distinct_bodies: int = 0
    new: int = 0
    changed: int = 0
    uncertain: int = 0
    corrected: int = 0
    removed: int = 0
    reappeared: int = 0
    unchanged: int = 0
    share_changed: float = 0.0
    fill_rates: dict[str, float] = field(default_factory=dict)
    unreadable: dict[str, int] = field(default_factory=dict)
    stats: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def run_reports(store: Store, run: int) -> list[RunReport]:
    """One for each dataset, or one for a run with no snapshot. Until it is settled, its figures are 0."""
    datasets = [dataset for _, dataset in sorted(datasets_of(store, [run]))]
    reports = []
    for dataset in datasets:
        for row in list(list_runs(store, dataset, [run])):
            with store.db.read() as tx:
                reports.append(_report(tx, SettleContext(store.db, tx, dataset), row, len(datasets) > 1))
    return reports or [_report_without_snapshot(store, row) for row in list(list_runs(store, ids=[run]))]


def warnings_of_runs(store: Store, dataset: int, runs: Collection[int]) -> dict[int, list[str]]:
    """For many runs, as one import may make thousands."""
    rows = list(list_runs(store, dataset, runs))
    with store.db.read() as tx:
        context = SettleContext(store.db, tx, dataset)
        return {row.id: _report(tx, context, row, False).warnings for row in rows}


def _report_without_snapshot(store: Store, run: Run) -> RunReport:
    with store.db.read() as tx:
        counts = pages_of_run(tx, run.id)
        return replace(_basic_report(tx, run, run.id), pages=counts.pages, failed_pages=counts.errors)


def _basic_report(tx: Connection, run: Run, manifest: int) -> RunReport:
    stats: Counter[str] = Counter()
    for stored in tx.scalars(text("SELECT stats FROM legs WHERE run = :run"), {"run": run.id}):
        stats.update(json.loads(stored or "{}"))
    return RunReport(**vars(run), distinct_bodies=pages_of_run(tx, manifest).bodies, stats=dict(stats))


def _report(tx: Connection, context: SettleContext, run: Run, several: bool) -> RunReport:
    snapshot = next(s for s in context.snapshots if s.run == run.id and not s.superseded)
    report = _basic_report(tx, run, snapshot.manifest)
    if run.verdict is None:
        return report
    counts, earlier = snapshot.counts, context.related(tx, snapshot)
    kinds = context.event_counts[snapshot.id]
    churns = [_churn(s, context.event_counts[s.id]) for s in (snapshot, *earlier[:_RUNS_COMPARED])]
    situation = Situation(
        run=run.id,
        verdict=run.verdict,
        counts=counts,
        schema=context.schemas[snapshot.schema],
        reasons=run.reasons,
        dataset=run.dataset if several else None,
        spider=None if run.kind == "import" else run.spider,
        policy=snapshot.policy,
        churn=churns[0],
        earlier=churns[1:],
        deploy=bool(deploys(tx, context, [snapshot])),
        weeks_peak=_weeks_peak(snapshot, earlier),
        earlier_types=_earlier_types(context, snapshot, earlier[:_RUNS_COMPARED]),
        remarks=[each for each in load_guesswork(tx, context.dataset).remarks if each.run == run.id],
        changing_fields=_changing_fields(tx, context, [snapshot, *earlier], churns),
        columns=snapshot.columns,
        lacking=context.lacking(snapshot),
        unstable=[
            name.removeprefix(_UNSTABLE)
            for name in sorted(report.stats)
            if name.startswith(_UNSTABLE) and name.removeprefix(_UNSTABLE) in counts.filled
        ],
    )
    return replace(
        report,
        **{name: getattr(counts, name) for name in _COUNTED},
        **{kind.value: kinds[kind] for kind in Kind if kind is not Kind.RETRACTED},  # type: ignore[arg-type]
        deploy=situation.deploy,
        unchanged=churns[0].compared - churns[0].differed,
        share_changed=share_changed(snapshot, kinds) or 0.0,
        fill_rates=_fill_rates(situation),
        unreadable=dict(counts.unreadable),
        warnings=advice.warnings_for(situation),
        advice=advice.advice_for(situation),
    )


def _fill_rates(s: Situation) -> dict[str, float]:
    """A field that no item fills is the one most worth showing."""
    expected = [*s.schema.declared_tracked, *s.earlier_types] if s.counts.extracted else []
    return dict(sorted((dict.fromkeys(expected, 0.0) | s.counts.fill_rates()).items()))


def share_changed(snapshot: Snapshot, kinds: Counter[str]) -> float | None:
    compared = _churn(snapshot, kinds).compared
    return min(1.0, (kinds[Kind.CHANGED] + kinds[Kind.UNCERTAIN]) / compared) if compared else None


def _churn(snapshot: Snapshot, kinds: Counter[str]) -> Churn:
    if not snapshot.applied:
        return Churn()
    compared = max(0, snapshot.counts.seen - kinds[Kind.NEW] - kinds[Kind.REAPPEARED])
    differed = kinds[Kind.CHANGED] + kinds[Kind.UNCERTAIN] + kinds[Kind.CORRECTED]
    return Churn(compared, min(compared, differed), kinds[Kind.REMOVED], kinds[Kind.REAPPEARED])


def deploys(tx: Connection, context: SettleContext, snapshots: Iterable[Snapshot]) -> set[Snapshot]:
    """Those whose code differs from that of the run before."""
    pairs = [(s, previous) for s in snapshots if (previous := _run_before(tx, context, s))]
    rows = bulk.among(tx, _CODE_VERSIONS, {s.manifest for pair in pairs for s in pair})
    code = {row.run: (row.extractor, row.scraper) for row in rows}
    return {s for s, previous in pairs if code.get(s.manifest) != code.get(previous.manifest)}


def _run_before(tx: Connection, context: SettleContext, snapshot: Snapshot) -> Snapshot | None:
    """Its job's previous crawl or, with none, a related one.

    Only its own spider's count: another spider has other code, though it may share the scope.
    """
    if snapshot.kind == "import":
        return None

    def is_own(s: Snapshot) -> bool:
        return (s.kind, s.spider) == (snapshot.kind, snapshot.spider) and not s.superseded

    earlier = reversed(context.snapshots[: snapshot.rank])
    previous = next((s for s in earlier if s.job == snapshot.job and is_own(s)), None)
    if previous is None and (snapshot.run in context.selective or not snapshot.counts.first):
        own = list(filter(is_own, context.unselective_before(snapshot)))[:_LOOK_BACK]
        selective = snapshot.run in context.selective
        previous = next((s for s in own if selective or context.overlap(tx, snapshot, s)), None)
    return previous


def _weeks_peak(snapshot: Snapshot, earlier: Sequence[Snapshot]) -> int:
    """Counts from before an accepted run, or a real drop, are no measure any more."""
    peak = 0
    for s in (snapshot, *earlier):
        if s.started_at < snapshot.started_at - 7 * DAY:
            break
        if s.complete and s.job == snapshot.job:
            peak = max(peak, s.counts.count)
            if s.overrule == "accept" or s.counts.drop:
                break
    return peak


def _earlier_types(
    context: SettleContext, snapshot: Snapshot, earlier: Sequence[Snapshot]
) -> dict[str, list[str]]:
    """Declarations change a type on purpose, and a file's format by the way, so neither counts."""

    def reader(s: Snapshot, name: str) -> object:
        schema = context.schemas[s.schema]
        is_opened = schema.nesting is not None and name in schema.nesting.branches
        return getattr(schema.fields.get(name), "normaliser", None), is_opened

    types: dict[str, list[str]] = defaultdict(list)
    for s in earlier:
        comparable = "import" not in (s.kind, snapshot.kind) or s.extractor == snapshot.extractor
        for name, kinds in s.counts.types.items():
            types[name] += kinds if comparable and reader(s, name) == reader(snapshot, name) else []
    return dict(types)


def _changing_fields(
    tx: Connection, context: SettleContext, snapshots: Sequence[Snapshot], churns: Sequence[Churn]
) -> list[dict[str, float]]:
    if not advice.may_be_restless(churns):
        return []
    sql = text(
        "SELECT old_record, new_record FROM events e "
        f"WHERE snapshot = :snapshot AND {UNINDEXED_KIND} = :kind AND {NOT_RETRACTED} "
        f"ORDER BY id LIMIT {_SAMPLE}"
    )
    shares = []
    for snapshot, churn in zip(snapshots, churns[: advice.RESTLESS_RUNS], strict=False):
        pairs = tx.execute(sql, {"snapshot": snapshot.id, "kind": Kind.CHANGED.value}).all()
        records = load_records(tx, {number for pair in pairs for number in pair})
        schema = context.schemas[snapshot.schema]
        sides = {n: side_of(codec.decode(r.data), r.normal, r.origin) for n, r in records.items()}
        names: Counter[str] = Counter()
        for old, new in pairs:
            names.update({leaf.field for leaf, _ in differences(schema, sides[old], sides[new]).values()})
        shares.append({name: churn.share * count / len(pairs) for name, count in names.items()})
    return shares
