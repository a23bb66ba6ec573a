"""Having the last word on runs."""

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.history.base import Area
from scrapy_history.store.jobs import retire_jobs
from scrapy_history.store.overrules import overrule
from scrapy_history.store.queries.lookups import find_runs, shared_runs
from scrapy_history.store.queries.run_list import Run, datasets_of, list_runs
from scrapy_history.store.runs import close_crashed_runs, finish_shared_run
from scrapy_history.store.settling.settle import settle, unsettled_datasets


class Overrules(Area):
    """Each method returns the run as it stands afterwards."""

    def accept(self, run: int | str, *, dataset: str | None = None) -> list[Run]:
        """Lift a hold, a low count or a rejection; with none, believe its doubted pages. Errors stay."""
        return self._overrule(run, "accept", dataset)

    def reject(self, run: int | str, *, dataset: str | None = None) -> list[Run]:
        """Undo all that a run did to the history. Its snapshot stays."""
        return self._overrule(run, "reject", dataset)

    def retire(self, run: int | str) -> list[Run]:
        """Keep the run's job out of `status` until it runs again. Its items stay as they are."""
        runs = find_runs(self._store, run)
        if not retire_jobs(self._store, runs):
            raise UsageError(f"Run {run} is no crawl, so it has no job to retire.")
        return list(list_runs(self._store, ids=runs))

    def finish(self, run: int | str) -> list[Run]:
        """End and settle a run that workers share, or one whose process died before it could."""
        if shared_runs(self._store, str(run)):
            runs = finish_shared_run(self._store, str(run))
        else:
            runs = find_runs(self._store, run)
            found = next(list_runs(self._store, ids=runs))
            if found.name is not None:
                runs = finish_shared_run(self._store, found.name)
            elif found.state == "running":
                raise UsageError(f"Run {run} is still running, and will settle itself when it ends.")
            else:
                close_crashed_runs(self._store)
        self._settle_all()
        return list(list_runs(self._store, ids=runs))

    def _overrule(self, run: int | str, word: str, dataset: str | None) -> list[Run]:
        chosen = None if dataset is None else self._dataset(dataset).id
        named = find_runs(self._store, run)
        buried = close_crashed_runs(self._store)
        runs = {number for number, owner in datasets_of(self._store, named) if chosen in (None, owner)}
        if not runs:
            raise NotFoundError(f"Run {run} has no items to {word}. `runs` lists each run's datasets.")
        for number in sorted(runs):
            overrule(self._store, number, word, chosen)
        if buried:
            self._settle_all()
        return list(list_runs(self._store, chosen, runs))

    def _settle_all(self) -> None:
        for dataset in unsettled_datasets(self._store):
            settle(self._store, dataset)
