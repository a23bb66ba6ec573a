"""What a snapshot is measured against."""

from dataclasses import replace

from scrapy_history.rules.history.drops import Drop
from scrapy_history.rules.history.verdicts import Baseline, LowStreak
from scrapy_history.rules.values.nesting import holder_of
from scrapy_history.store.runs import covers_sql
from scrapy_history.store.settling.judging.counting import count_items
from scrapy_history.store.settling.judging.expected_items import count_covered
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot


class Baselines:
    def __init__(self, context: SettleContext, snapshot: Snapshot) -> None:
        self._context, self._snapshot = context, snapshot
        job = snapshot.job
        self._same_job = [s for s in context.unselective_before(snapshot) if s.job == job and job is not None]
        self._complete = [s for s in self._same_job if s.complete][:2]
        self.last_complete = next(iter(self._complete), None)

    def lately(self) -> list[Snapshot]:
        """The last complete run and the last that ran to its end, with any that were cut short since."""
        whole = next((n for n, s in enumerate(self._same_job) if not s.problems), len(self._same_job))
        return (
            list(dict.fromkeys([*self._complete[:1], *self._same_job[: whole + 1]])) if self._complete else []
        )

    def baseline(self, gone: int = 0, rekeyed: int = 0) -> Baseline:
        context, snapshot, complete = self._context, self._snapshot, self._complete
        with context.db.read() as tx:
            related = context.related(tx, snapshot)
            if complete:
                count = complete[0].counts.count
            elif related and snapshot.run in context.selective:
                count = related[0].counts.count
            else:
                count = count_covered(tx, snapshot)
        baseline = Baseline(count, gone, rekeyed=rekeyed)
        if not related or not count:
            return baseline
        model = next((s for s in related if s.complete), related[0])
        rates = model.counts.sure_fill_rates()
        other_job = model.job != snapshot.job and snapshot.run not in context.selective
        if other_job and model.scope is None and snapshot.scope is None:
            shared = covers_sql(snapshot.manifest, None, False, "f.source")
            rates = count_items(context, model, shared)[0].fill_rates()
        if snapshot.columns is not None:
            opened = set(model.counts.nested) & set(snapshot.columns)
            rates = {
                name: rate
                for name, rate in rates.items()
                if name in snapshot.columns or holder_of(name, opened)
            }
        old, new = context.schemas[model.schema], context.schemas[snapshot.schema]
        return replace(
            baseline,
            earlier_count=complete[1].counts.count if len(complete) > 1 else None,
            fill_rates=rates,
            other_extractor=model.extractor != snapshot.extractor,
            other_key=old.keying != new.keying and (gone + rekeyed > count / 2 or bool(snapshot.problems)),
        )

    def low_streak(self, baseline: Baseline) -> LowStreak:
        """A run that found the usual count, or the missing items on the site, starts it afresh."""
        since, runs = self._snapshot.started_at, 1
        usual = self._snapshot.policy.min_count_ratio * baseline.count
        for earlier in self._same_job:
            counts = earlier.counts
            if earlier.complete or counts.drop == Drop.UNLINKED or (not counts.low and counts.seen >= usual):
                break
            if counts.items and (counts.drop == Drop.UNEXPLAINED or (counts.low and counts.drop is None)):
                since, runs = earlier.started_at, runs + 1
        return LowStreak(since, self._snapshot.ended_at or self._snapshot.started_at, runs)
