"""Choosing the pages that a run asks the site about before it ends."""

from dataclasses import dataclass, field

from sqlalchemy import text

from scrapy_history.rules.history.drops import MOST_PROBES
from scrapy_history.rules.history.verdicts import RENUMBERED_SHARE
from scrapy_history.rules.terms import Verdict, Whereabouts
from scrapy_history.store.interning import digest
from scrapy_history.store.runs import find_job
from scrapy_history.store.settling.doubting.block_pages import examine
from scrapy_history.store.settling.judging.baselines import Baselines
from scrapy_history.store.settling.judging.expected_items import count_covered
from scrapy_history.store.settling.judging.judge import Assessment
from scrapy_history.store.settling.judging.missing_items import MissingItem
from scrapy_history.store.settling.judging.whereabouts import Located
from scrapy_history.store.settling.settle import lease
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot, datasets_of
from scrapy_history.store.store import Store


@dataclass(eq=False)
class Probe:
    """A page, and the missing items that it last held in `seen_in`.

    `needed` says that a removal waits for its answer. `may_expire` is for an address such as that of a list's
    page behind a cursor. One that isn't `askable` is judged by its list's other pages.
    """

    page: int
    snapshot: Snapshot
    seen_in: Snapshot
    askable: bool
    url: str = ""
    items: list[int] = field(default_factory=list)
    listed: bool = False
    may_expire: bool = False
    needed: bool = False


def choose_probes(store: Store, run: int, now: int) -> list[Probe]:
    """Judges the open run as if it ended now, and writes none of the verdict."""
    with store.db.write() as tx:
        job = find_job(tx, run)
    probes: dict[int, Probe] = {}
    for dataset in datasets_of(store, run):
        with store.db.read() as tx:
            context = SettleContext(store.db, tx, dataset)
        snapshot = next(s for s in context.snapshots if s.run == run)
        snapshot.job, snapshot.ended_at, snapshot.problems_json = job, now, None
        if _may_need_probes(context, snapshot):
            with lease(store, dataset):
                examine(context, store.bodies, snapshot)
                _add_probes(context, snapshot, probes)
    with store.db.read() as tx:
        # Workers share a run, and one may have asked for what another has fetched since.
        sql = text(
            "SELECT COUNT(DISTINCT page) FROM probes p WHERE run = :run AND asked = 1 "
            "AND NOT EXISTS (SELECT 1 FROM fetches f WHERE f.run = p.run AND f.page = p.page)"
        )
        spent = tx.scalar(sql, {"run": run})
    certain = [p for p in probes.values() if p.needed or not p.askable]
    # Another sample in each run, so that a few odd pages don't decide night after night.
    others = [p for p in probes.values() if p.askable and not p.needed]
    return certain + sorted(others, key=lambda p: digest(f"{run} {p.url}"))[: max(0, MOST_PROBES - spent)]


def _may_need_probes(context: SettleContext, snapshot: Snapshot) -> bool:
    """One count spares most runs a second assessment."""
    policy, baselines = snapshot.policy, Baselines(context, snapshot)
    if policy.remove_after is None:
        return False
    with context.db.read() as tx:
        unobserved = count_covered(tx, snapshot, unobserved=True)
    if not unobserved or policy.confirm_removals or any(s.counts.unlinked for s in baselines.lately()):
        return bool(unobserved)
    return unobserved >= int(min(1 - policy.min_count_ratio, RENUMBERED_SHARE) * baselines.baseline().count)


def _add_probes(context: SettleContext, snapshot: Snapshot, probes: dict[int, Probe]) -> None:
    found: dict[int, Probe] = {}

    def ask(missing: MissingItem, located: Located, needed: bool) -> None:
        if located.page is not None and missing.seen_in is not None:
            askable = located.where is Whereabouts.UNASKED
            probe = found.setdefault(located.page, Probe(located.page, snapshot, missing.seen_in, askable))
            probe.items.append(missing.item)
            probe.needed |= needed

    assessment = Assessment(context, snapshot, lambda findings: None, ask)
    judgement = assessment.run()
    complete, answers = judgement.verdict is Verdict.COMPLETE, assessment.answers
    with context.db.read() as tx:
        for page, probe in found.items():
            if not (judgement.low or (complete and probe.needed)):
                continue
            then = answers.of(tx, probe.seen_in, page)
            probe.url, probe.listed = answers.address(tx, page).url, then is not None and then.items > 1
            probe.needed &= complete and bool(snapshot.policy.confirm_removals)
            if probe.listed and probe.seen_in is not context.snapshots[0]:
                sql = text("SELECT 1 FROM page_bodies WHERE page = :page AND since < :before LIMIT 1")
                probe.may_expire = not tx.scalar(sql, {"page": page, "before": probe.seen_in.started_at})
            if (other := probes.setdefault(page, probe)) is not probe:  # for another dataset
                other.items += probe.items
                other.needed |= probe.needed
