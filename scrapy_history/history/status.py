"""How things stand, and what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from scrapy_history.history.base import Area
from scrapy_history.rules.advice import command, count_of, ways_out
from scrapy_history.rules.terms import Verdict
from scrapy_history.store.queries import status as queries
from scrapy_history.store.queries.lookups import Dataset, Key
from scrapy_history.store.queries.runs import Run, datasets_of, list_runs
from scrapy_history.store.queries.schedule import ScheduleSavings, schedule_savings
from scrapy_history.store.queries.status import Jobs, NeglectedItem, Savings
from scrapy_history.store.settling.settle import unsettled_datasets

_EXAMPLES = 5
_NEGLECTS = {
    "unknown": ("Unknown for two runs or more", "`{pages}` lists their pages; mend whatever hides them."),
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
class DatasetStatus:
    """`items` are the current ones, and `missing` those of them that have a `missing_since`."""

    dataset: str
    items: int
    removed: int
    missing: int
    versions: int
    last_run: Run | None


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


@dataclass(frozen=True)
class Status:
    store: str
    ok: bool
    datasets: list[DatasetStatus]
    attention: list[Attention]
    savings: Savings
    scheduling: list[ScheduleSavings]


class Overview(Area):
    def status(self, *, dataset: str | None = None) -> Status:
        """Of all datasets unless one is given. The savings are always the whole store's."""
        chosen = self._datasets(dataset)
        rows, attention = [], list(self._unsettled(chosen, dataset is None))
        for each in chosen:
            jobs = Jobs(self._store, each)
            last = next(list_runs(self._store, each.id, [jobs.last_run or 0]), None)
            rows.append(DatasetStatus(each.name, *queries.count_items(self._store, each.id), last))
            attention += [*self._troubled(each, jobs), *_neglects(each, jobs)]
        ok = not any(matter.problem for matter in attention)
        saved = queries.savings(self._store), schedule_savings(self._store)
        return Status(self._store.shown, ok, rows, attention, *saved)

    def neglected_items(self, *, dataset: str | None = None) -> Iterator[NeglectedItem]:
        """The items that stay unknown, or that no run covers any more."""
        chosen = self._datasets(dataset)
        return (item for each in chosen for item in Jobs(self._store, each).neglected_items())

    def _unsettled(self, chosen: list[Dataset], with_bare_runs: bool) -> Iterator[Attention]:
        store, ids = self._store, {each.name: each.id for each in chosen}
        told = set()
        for run in list_runs(store, ids=[*queries.unsettled_runs(store), *queries.barren_runs(store)]):
            wanted = with_bare_runs if run.dataset is None else run.dataset in ids
            busy = (
                wanted
                and run.state == "unsettled"
                and queries.is_being_settled(store, ids[run.dataset or ""])
            )
            if wanted and not busy and run.state != "running":
                told.add(run.dataset)
                yield _about_open_run(run)
        for each in chosen:
            behind = each.name not in told and each.id in unsettled_datasets(store)
            if behind and not queries.is_being_settled(store, each.id):
                message = f"Deriving the history of {each.name} was interrupted."
                fix = f"Run `{command('rebuild', dataset=each.name)}`, or wait for the next crawl."
                yield Attention("unsettled", True, each.name, None, message, fix)

    def _troubled(self, dataset: Dataset, jobs: Jobs) -> Iterator[Attention]:
        low = {snapshot.run: snapshot.tally.low for snapshot in jobs.troubled()}
        for run in list_runs(self._store, dataset.id, low):
            named = dataset.name if len(datasets_of(self._store, [run.id])) > 1 else None
            held = run.verdict == Verdict.HELD
            fix = f"See `{command('runs', run.id, dataset=named)}`, mend the cause, and crawl again."
            yield Attention(
                kind="held" if held else "low" if low[run.id] else "partial",
                problem=True,
                dataset=dataset.name,
                run=run.id,
                message=f"Run {run.id} of {dataset.name} is {run.verdict}: {'; '.join(run.reasons)}.",
                fix=ways_out(run.id, held, named) if held or low[run.id] else fix,
            )


def _about_open_run(run: Run) -> Attention:
    name = f"Run {run.id} of {run.dataset or run.spider}"
    finish = command("finish", run.name or run.id)
    if run.state == "settled":
        message = f"{name} ended with no items: {'; '.join(run.reasons)}."
        fix = f"See `{command('runs', run.id)}`, mend the cause, and crawl again."
        return Attention("partial", True, None, run.id, message, fix)
    if run.state == "waiting":
        message, fix = f"{name} has no worker running.", f"If they are all done, run `{finish}`."
        return Attention("waiting", False, run.dataset, run.id, message, fix)
    message = (
        f"{name} died before its end." if run.state == "dead" else f"{name} has ended but isn't settled."
    )
    return Attention(run.state, True, run.dataset, run.id, message, f"Run `{finish}` to settle it.")


def _neglects(dataset: Dataset, jobs: Jobs) -> Iterator[Attention]:
    counts: Counter[tuple[str, int | None]] = Counter()
    examples = defaultdict(list)
    for item in jobs.neglected_items():
        counts[item.why, item.run] += 1
        if counts[item.why, item.run] <= _EXAMPLES:
            examples[item.why, item.run].append(item.key)
    for (why, run), keys in examples.items():
        what, fix = _NEGLECTS[why]
        count = counts[why, run]
        more = f" and others that `{command('status', '--items')}` lists" * (count > len(keys))
        message = f"{what}: {count_of(count, 'item')} of {dataset.name} ({', '.join(map(str, keys))}{more})."
        pages = command("runs", run, "--pages", "unknown")
        yield Attention(why, False, dataset.name, run, message, fix.format(pages=pages), keys)
