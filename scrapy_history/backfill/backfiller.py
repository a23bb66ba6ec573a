"""A backfill as it is asked for: in this project, on a store or a copy of it, and with what came of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from scrapy.utils.project import get_project_settings, inside_project

from scrapy_history.backfill.replacing import last_cursor
from scrapy_history.backfill.runner import Backfill, BackfilledRun
from scrapy_history.backfill.scratch import scratch_copy
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import EARLIEST, LATEST, When, parse_time
from scrapy_history.store.queries.events import Change, list_changes
from scrapy_history.store.queries.lookups import all_datasets
from scrapy_history.store.store import Store

NO_PROJECT = "`backfill` runs your spider, so run it in the spider's project."
_FIRST_CHANGES = 20


@dataclass(frozen=True)
class BackfillResult:
    """`events` counts by kind the events that it added, or would add, and `first_changes` has the first few.

    Unless it was a dry run, `changes(after=cursor)` gives them all.
    `warnings` say which pipelines ran, and which middlewares got no requests.
    """

    runs: tuple[BackfilledRun, ...]
    warnings: tuple[str, ...]
    cursor: int
    events: dict[str, int]
    first_changes: tuple[Change, ...]


def plan_backfill(
    spider: str,
    arguments: Mapping[str, str],
    pipelines: Iterable[str] | str | None,
    force: bool,
    overrides: Mapping[str, Any],
) -> Backfill:
    """The settings are loaded as each replay's process loads them, so that all see the same spider."""
    settings = get_project_settings()
    if not inside_project():
        raise UsageError(NO_PROJECT)
    settings.setdict(dict(overrides), priority="cmdline")
    if isinstance(pipelines, str):
        pipelines = filter(None, map(str.strip, pipelines.split(",")))
    return Backfill(settings, spider, arguments, None if pipelines is None else list(pipelines), force)


def backfill(
    store: Store,
    job: Backfill,
    since: When | None,
    until: When | None,
    dry_run: bool,
    progress: Callable[[int, int], None] | None,
) -> BackfillResult:
    start = EARLIEST if since is None else parse_time(since, "--since")
    end = LATEST if until is None else parse_time(until, "--until")
    with ExitStack() as stack:
        if dry_run:
            original, store = store, stack.enter_context(scratch_copy(store))
            # No SQLite connection may cross the fork that starts a replay. They reopen on their next use.
            original.db.close()
            original.bodies_db.close()
        cursor = last_cursor(store)
        runs = job.run(store, start, end, progress or (lambda done, total: None), scratch=dry_run)
        events: Counter[str] = Counter()
        first = []
        for dataset in all_datasets(store):
            for change in list_changes(store, dataset.id, cursor):
                events[change.kind] += 1
                if events.total() <= _FIRST_CHANGES:
                    first.append(change)
    return BackfillResult(tuple(runs), tuple(_warnings(job, runs)), cursor, dict(events), tuple(first))


def _warnings(job: Backfill, runs: Sequence[BackfilledRun]) -> Iterator[str]:
    if any(run.result != "skipped" for run in runs):
        for choice in job.pipelines.choices.values():
            yield f"{choice.name} {'runs' if choice.runs else 'is left out'}: {choice.why}."
    for path, why in job.silenced.items():
        yield f"{path.rpartition('.')[2]} gets no requests: {why}."
