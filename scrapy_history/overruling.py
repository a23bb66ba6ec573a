"""Accepting, rejecting, retiring and finishing runs. Each returns the run as it stands afterwards."""

from collections.abc import Callable

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.scheduling.learner import learn_from_finished
from scrapy_history.store.jobs import retire_jobs
from scrapy_history.store.overrules import overrule
from scrapy_history.store.queries.lookups import dataset_filter, find_runs, shared_runs
from scrapy_history.store.queries.run_list import Run, datasets_of, list_runs
from scrapy_history.store.runs import close_crashed_runs, finish_shared_run
from scrapy_history.store.settling.settle import settle, unsettled_datasets
from scrapy_history.store.store import Store


def retire_run(store: Store, run: int | str) -> list[Run]:
    runs = find_runs(store, run)
    if not retire_jobs(store, runs):
        raise UsageError(f"Run {run} is no crawl, so it has no job to retire.")
    return list(list_runs(store, ids=runs))


def finish_run(store: Store, run: int | str, clock: Callable[[], int]) -> list[Run]:
    from scrapy_history.retention.upkeep import run_workers_upkeep

    if shared_runs(store, str(run)):
        runs = finish_shared_run(store, str(run))
    else:
        runs = find_runs(store, run)
        found = next(list_runs(store, ids=runs))
        if found.name is not None:
            runs = finish_shared_run(store, found.name)
        elif found.state == "running":
            raise UsageError(f"Run {run} is still running, and will settle itself when it ends.")
        else:
            close_crashed_runs(store)
    _settle_all(store)
    learn_from_finished(store, runs, clock)
    for number in runs:
        run_workers_upkeep(store, number, clock())
    return list(list_runs(store, ids=runs))


def overrule_run(store: Store, run: int | str, word: str, dataset: str | None, now: int) -> list[Run]:
    """`word` is "accept" or "reject"."""
    chosen = dataset_filter(store, dataset)
    named = find_runs(store, run)
    crashed = close_crashed_runs(store)
    runs = {number for number, owner in datasets_of(store, named) if chosen in (None, owner)}
    if not runs:
        raise NotFoundError(f"Run {run} has no items to {word}. `runs` lists each run's datasets.")
    for number in sorted(runs):
        overrule(store, number, word, chosen, now)
    if crashed:
        _settle_all(store)
    return list(list_runs(store, chosen, runs))


def _settle_all(store: Store) -> None:
    for dataset in unsettled_datasets(store):
        settle(store, dataset)
