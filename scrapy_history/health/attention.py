"""What `status` lists as needing attention, each with its cure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import func, select

from scrapy_history.alerts.outbox import stuck_digests
from scrapy_history.health.job_health import Jobs
from scrapy_history.health.symptoms import count_cached_pages, lacking_fields, unmet_fields
from scrapy_history.rules.history.advice import count_of
from scrapy_history.rules.history.cures import Trouble, command
from scrapy_history.rules.history.overdue import Crawl, missed_gap
from scrapy_history.rules.terms import Verdict
from scrapy_history.rules.times import describe_duration, describe_time
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store import tables as t
from scrapy_history.store.counts.neglect_lists import EXAMPLES
from scrapy_history.store.jobs import is_made_up_for, missed_runs
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.run_list import (
    Run,
    datasets_of,
    is_being_settled,
    list_runs,
    runs_without_items,
    unsettled_runs,
)
from scrapy_history.store.settling.settle import unsettled_datasets
from scrapy_history.store.store import Store

_NEGLECTS = {
    "unknown": (
        "Unknown for two runs or more",
        "`{failed}` and `{unknown}` list their pages; mend whatever hides them. "
        "If a doubted page is the real one, run `{accept}`.",
    ),
    "unlinked": (
        "No longer linked, but kept since the site doesn't say that they are gone",
        "`{probes}` has its answers; mend the spider's links. "
        "If they are gone, run `{accept}`, and the next crawl removes them.",
    ),
    "uncovered": (
        "Covered by no recent run, so never removed",
        'Crawl their start requests again. If they are gone, crawl everything with -s HISTORY_SCOPE="*".',
    ),
    "imported": (
        "Imported and seen by no crawl since, so never removed",
        'If the spider reaches all that there is, crawl with -s HISTORY_SCOPE="*" until they are removed.',
    ),
}


@dataclass(frozen=True)
class Attention:
    """A `problem` makes `status` exit with 1. `keys` are the first few, where it is about items."""

    kind: str
    problem: bool
    dataset: str | None
    run: int | None
    message: str
    fix: str
    keys: list[Key] = field(default_factory=list)


def about_unsettled(store: Store, chosen: Sequence[Dataset], until: int) -> Iterator[Attention]:
    ids, told = {each.name: each.id for each in chosen}, set()
    for run in list_runs(store, ids=[*unsettled_runs(store), *runs_without_items(store, until)]):
        if run.state == "running" or (run.dataset is not None and run.dataset not in ids):
            continue
        is_next = run.ended_at is not None and run.state != "settled"
        if not (is_next and is_being_settled(store, ids[run.dataset or ""])):
            told.add(run.dataset)
            yield _about_open_run(run)
    for each in chosen:
        behind = each.name not in told and each.id in unsettled_datasets(store)
        if behind and not is_being_settled(store, each.id):
            message = f"Deriving the history of {each.name} was interrupted."
            fix = f"Run `{command('rebuild', dataset=each.name)}`, or wait for the next crawl."
            yield Attention("unsettled", True, each.name, None, message, fix)


def _about_open_run(run: Run) -> Attention:
    name = f"Run {run.id} of {run.dataset or run.spider}"
    finish = command("finish", run.name or run.id)
    if run.state == "settled" and run.reasons:
        message = f"{name} ended with no items: {'; '.join(run.reasons)}."
        fix = f"See `{command('runs', run.id, '--pages', 'failed')}`, mend the cause, and crawl again."
        return Attention("partial", True, None, run.id, message, fix)
    if run.state == "settled":
        message = f"{name} ended with no items, as have all its runs."
        fix = f"If it should give some, see what it got with `{command('runs', run.id, '--pages', 'pages')}`."
        return Attention("empty", False, None, run.id, message, fix)
    if run.state == "waiting":
        message, fix = f"{name} has no worker running.", f"If they are all done, run `{finish}`."
        return Attention("waiting", False, run.dataset, run.id, message, fix)
    ending = "died before its end" if run.state == "dead" else "has ended but isn't settled"
    message = f"{name} {ending}."
    return Attention(run.state, True, run.dataset, run.id, message, f"Run `{finish}` to settle it.")


def about_spiders(
    store: Store, jobs: Sequence[Sequence[Crawl]], spiders: Collection[str] | None, now: int
) -> Iterator[Attention]:
    for missed in missed_runs(store):
        if (spiders is None or missed.spider in spiders) and not is_made_up_for(missed, jobs):
            message = (
                f"The crawl of {missed.spider} at {describe_time(missed.at)} recorded nothing. {missed.cause}"
            )
            yield Attention("missed", True, None, None, message, "Mend that, and crawl again.")
    for job in jobs:
        last, gap = job[-1], missed_gap(job, now)
        if gap is not None:
            message = (
                f"The job of run {last.run} of {last.spider} is overdue: it has been silent for "
                f"{describe_duration(now - last.ended_at)}, and its usual gap is {describe_duration(gap)}."
            )
            fix = (
                "Check whatever starts it, and that no crawl of it hangs. "
                f"If it has ended for good, run `{command('retire', last.run)}`. "
                "If its pace has changed, set HISTORY_EXPECTED_GAP and crawl again."
            )
            yield Attention("overdue", True, None, last.run, message, fix)
    for receiver, spider, run in stuck_digests(store):
        if spiders is None or spider in spiders:
            message = f"The digest of run {run} of {spider} is pending for the receiver {receiver!r}."
            fix = f"`{command('alerts')}` sends it, or says why it can't. With --skip it is given up."
            yield Attention("digest", True, None, run, message, fix)


def about_hosts(store: Store) -> Iterator[Attention]:
    """No problem, since crawls make up for it by themselves, and nothing that the user does would end it."""
    h = t.hosts.c
    with store.db.read() as tx:
        if not (count := tx.scalar(select(func.count()).where(h.lying == 1))):
            return
        names = tx.scalars(select(h.name).where(h.lying == 1).order_by(h.name).limit(EXAMPLES)).all()
    more = f" and others that `{command('hosts')}` lists" * (count > len(names))
    message = (
        f"The validators of {count_of(count, 'host')} lie ({', '.join(names)}{more}): a page changed while "
        "its ETag or Last-Modified didn't. So a 304 may have confirmed an old value, and dated a change late."
    )
    fix = "Later crawls make up for it: they fetch those pages in full until the validators are honest."
    yield Attention("lying", False, None, None, message, fix)


class Checkup:
    """Of one dataset."""

    def __init__(self, store: Store, dataset: Dataset, jobs: Jobs) -> None:
        self._store, self._dataset, self._jobs = store, dataset, jobs

    def findings(self, every: Mapping[str, Jobs], with_uncovered: bool) -> Iterator[Attention]:
        """`every` has the jobs of each dataset."""
        yield from self._troubled()
        yield from self._set_up()
        yield from self._fields(every)
        yield from self._neglects(with_uncovered)

    def _problem(self, kind: str, run: int, what: str, fix: str) -> Attention:
        name = self._dataset.name
        return Attention(kind, True, name, run, f"Run {run} of {name} {what}.", fix)

    def _named(self, run: int) -> str | None:
        return self._dataset.name if len(datasets_of(self._store, [run])) > 1 else None

    def _troubled(self) -> Iterator[Attention]:
        counts_by_run = {snapshot.run: snapshot.counts for snapshot in self._jobs.troubled()}
        for run in list_runs(self._store, self._dataset.id, counts_by_run):
            counts, spider = counts_by_run[run.id], run.spider if run.kind == "crawl" else None
            kind = "held" if run.verdict == Verdict.HELD else "low" if counts.low else "partial"
            cure = Trouble(run.id, run.verdict, counts, run.reasons, spider, self._named(run.id)).cure()
            yield self._problem(kind, run.id, f"is {run.verdict}: {'; '.join(run.reasons)}", cure)

    def _set_up(self) -> Iterator[Attention]:
        for s in self._jobs.future:
            what = f"is dated {describe_time(s.started_at)}, in the future, so its values hide all newer ones"
            cause = (
                "Mend the clock of its machine" if s.kind == "crawl" else "Import the file with its real date"
            )
            yield self._problem("future", s.run, what, f"{cause}, and run `{command('reject', s.run)}`.")
        for s in self._jobs.live_heads():
            if cached := count_cached_pages(self._store, s):
                what = f"got {count_of(cached, 'page')} from Scrapy's HTTP cache, which confirms no value"
                fix = "Set HTTPCACHE_ENABLED = False, and crawl again. Unchanged pages still cost only a 304."
                yield self._problem("cached", s.run, what, fix)
        for s in self._jobs.restless():
            what = "finds the known items by other start requests each time, so none can be missed or removed"
            fix = "Set HISTORY_SCOPE to a name for what the spider covers, and crawl again."
            yield self._problem("unscoped", s.run, what, fix)

    def _fields(self, every: Mapping[str, Jobs]) -> Iterator[Attention]:
        name, latest = self._dataset.name, self._jobs.latest()
        if latest is None or not (lacking := lacking_fields(self._store, latest)):
            return
        elsewhere = {each for other, jobs in every.items() if other != name for each in jobs.filled_fields}
        rebuild = command("rebuild", dataset=self._named(latest.run))
        for unmet, near in unmet_fields(self._store, latest, lacking, self._jobs.filled_fields, elsewhere):
            message = f"The field {unmet!r} is declared, but no item of {name} has it."
            if near:
                message += f" Did you mean {near!r}?"
                fix = f"Correct the declaration, run `{rebuild}`, and crawl again."
            else:
                fix = f"If it is seldom filled, declare it tracked(optional=True), and run `{rebuild}`."
                if latest.kind == "crawl":
                    fix += (
                        f" If its selector is broken, mend it and run `{command('backfill', latest.spider)}`."
                    )
            yield Attention("field", True, name, latest.run, message, fix)

    def _neglects(self, with_uncovered: bool) -> Iterator[Attention]:
        name = self._dataset.name
        for why, number, count, first in self._jobs.neglects(with_uncovered):
            run, keys = number or None, [show_key(key) for key in first]
            what, fix = _NEGLECTS[why]
            named = self._named(number)
            more = f" and others that `{command('status', '--items')}` lists" * (count > len(keys))
            message = f"{what}: {count_of(count, 'item')} of {name} ({', '.join(map(str, keys))}{more})."
            commands = {
                n: command("runs", run, "--pages", n, dataset=named) for n in ("failed", "unknown", "probes")
            }
            fix = fix.format(**commands, accept=command("accept", run, dataset=named))
            yield Attention(why, False, name, run, message, fix, keys)
