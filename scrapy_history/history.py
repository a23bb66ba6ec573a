"""The Python API. A method checks its arguments and calls the feature that does the work.

A feature is imported by the method that uses it, so that each command starts quickly.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from scrapy_history import overruling, rebuilding
from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.history.archiving import ArchiveRules
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.rules.times import (
    When,
    parse_duration,
    parse_time,
    to_micros,
    without_age,
)
from scrapy_history.store.addresses import is_url
from scrapy_history.store.archive import archive, archived_items, restore
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.queries import given_runs
from scrapy_history.store.queries.current_items import current_items, items_as_of
from scrapy_history.store.queries.declared_fields import suggestions
from scrapy_history.store.queries.lookups import (
    GivenKey,
    all_datasets,
    chosen_datasets,
    dataset_filter,
    find_item,
    one_dataset,
)
from scrapy_history.store.queries.observations import observations_of
from scrapy_history.store.queries.raw_bodies import raw_body
from scrapy_history.store.queries.run_list import list_runs
from scrapy_history.store.queries.traffic import list_hosts
from scrapy_history.store.queries.version_list import versions_of_dataset, versions_of_item
from scrapy_history.store.store import Store
from scrapy_history.store.views import refresh_views

if TYPE_CHECKING:
    import pyarrow
    from scrapy.settings import BaseSettings, Settings

    from scrapy_history import models

Clock = Callable[[], datetime]
Duration = timedelta | str
File = str | os.PathLike[str]
# Given the work done, and the whole of it.
Progress = Callable[[int, int], None]


class History:
    """A store's history. Threads may share one, and crawls may write to the store meanwhile.

    A `run` is an id or a HISTORY_RUN_ID. `dataset` is needed only where there are several.
    """

    def __init__(self, store: Store, clock: Clock | None = None) -> None:
        self._store = store
        self._clock = clock
        # The settings that lead a backfill's processes to this store, if the project's own may not.
        self._store_settings: dict[str, Any] = {}

    @classmethod
    def open(
        cls,
        store: File,
        *,
        create: bool = False,
        cold_store: File | None = None,
        aws: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """`store` is a directory or a PostgreSQL URL. `aws` has Scrapy's AWS_* settings, for `cold_store`."""
        cold, settings = None, {}
        if cold_store is not None:
            is_url(address := os.fspath(cold_store))  # refuses a mistyped one
            cold, settings = (
                open_cold_store(address, aws or {}),
                {**(aws or {}), "HISTORY_COLD_STORE": address},
            )
        history = cls(Store(store, create=create, cold=cold), clock)
        history._store_settings = {**settings, "HISTORY_STORE": os.fspath(history._store.folder or store)}
        return history

    def close(self) -> None:
        """Closes the store's connections, as the end of a `with` block does."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # Reading items

    def datasets(self) -> list[str]:
        """Their names, in order."""
        return [dataset.name for dataset in all_datasets(self._store)]

    def current(
        self, *, as_of: When | None = None, dataset: str | None = None
    ) -> Iterator[models.CurrentItem]:
        """The items that are neither removed nor archived, by key."""
        at = self._time(as_of, "--as-of")
        if not chosen_datasets(self._store, dataset):
            return iter(())
        chosen = one_dataset(self._store, dataset).id
        return current_items(self._store, chosen) if at is None else items_as_of(self._store, chosen, at)

    def archived(self, *, dataset: str | None = None) -> Iterator[models.ArchivedItem]:
        """The archived items, by key."""
        if not chosen_datasets(self._store, dataset):
            return iter(())
        return archived_items(self._store, one_dataset(self._store, dataset).id)

    def log(self, key: GivenKey | None = None, *, dataset: str | None = None) -> Iterator[models.Version]:
        """The versions of one item or of all, oldest first."""
        if key is None and not chosen_datasets(self._store, dataset):
            return iter(())
        chosen = one_dataset(self._store, dataset)
        if key is None:
            return versions_of_dataset(self._store, chosen.id)
        return versions_of_item(self._store, find_item(self._store, chosen, key))

    def snapshots(self, key: GivenKey, *, dataset: str | None = None) -> Iterator[models.Observation]:
        """What each run saw of an item, whatever its verdict."""
        chosen = one_dataset(self._store, dataset)
        return observations_of(self._store, chosen.id, find_item(self._store, chosen, key))

    def changes(
        self,
        *,
        after: int | None = None,
        since: When | None = None,
        until: When | None = None,
        field: str | None = None,
        key: GivenKey | None = None,
        kind: str | Iterable[str] | None = None,
        where: str | Iterable[str] | None = None,
        sort: str | None = None,
        dataset: str | None = None,
    ) -> Iterator[models.Change]:
        """Events by cursor, of all datasets unless one is given. Pass the last cursor as `after` to go on.

        `where` is written like an alert rule. `sort` is "drop" or "rise", and leaves baselines out.
        """
        from scrapy_history.answers.change_list import Changes, Question

        period = self._time(since, "--since"), self._time(until, "--until")
        return Changes(self._store, Question(dataset, key, after, *period, field, kind, where, sort))

    def summary(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        field: str | Iterable[str] | None = None,
        limit: int = 20,
        dataset: str | None = None,
    ) -> models.Summary:
        """A period by net change: the week up to `until` or now, of all datasets unless one is given.

        `limit` bounds each list, and that of each field apart.
        """
        from scrapy_history.answers.period_summary import period_of, summarise

        period = period_of(self._time(since, "--since"), self._time(until, "--until"), self._now())
        return summarise(self._store, period, dataset, field, limit)

    def diff(
        self, old: int | str, new: int | str, *, dataset: str | None = None
    ) -> Iterator[models.Difference]:
        """Compares two runs' snapshots, by key. It shows what a held run has before that is accepted."""
        return given_runs.diff_runs(self._store, old, new, dataset)

    def raw(self, target: str, *, at: When | None = None) -> bytes:
        """A body, checked against its hash. `target` is that hash, its first digits, or a URL."""
        return raw_body(self._store, target, self._when(at))

    def compare(
        self,
        datasets: Sequence[str] = (),
        *,
        on: str,
        field: str,
        match: str | None = None,
        as_of: When | None = None,
    ) -> Iterator[models.Comparison]:
        """For each value of the field `on`, what `field` is in each dataset, and where it is lowest."""
        from scrapy_history.answers import comparing

        at = self._time(as_of, "--as-of")
        return comparing.compare(self._store, datasets, on, field, match, at, self._now())

    def compare_over_time(
        self,
        value: str | int,
        datasets: Sequence[str] = (),
        *,
        on: str,
        field: str,
        match: str | None = None,
        as_of: When | None = None,
    ) -> list[models.Comparison]:
        """The comparison of one product at each time that it changed, up to `as_of`."""
        from scrapy_history.answers import comparing

        until = self._time(as_of, "--as-of")
        return comparing.compare_over_time(self._store, value, datasets, on, field, match, until, self._now())

    # Reading runs and hosts

    def status(self, *, dataset: str | None = None) -> models.Status:
        """How things stand, for all datasets unless one is given. The savings are the whole store's."""
        from scrapy_history.health.status import status_of

        return status_of(self._store, dataset, self._now())

    def neglected_items(self, *, dataset: str | None = None) -> Iterator[models.NeglectedItem]:
        """The items that stay unknown or unlinked, or that no run covers any more."""
        from scrapy_history.health.status import neglected_items

        return neglected_items(self._store, dataset, self._now())

    def runs(self, *, dataset: str | None = None) -> Iterator[models.Run]:
        """Oldest first, one for each run and dataset."""
        return list_runs(self._store, dataset_filter(self._store, dataset))

    def report(self, run: int | str, *, dataset: str | None = None) -> list[models.RunReport]:
        """A run's figures, for each of its datasets."""
        return given_runs.reports_of(self._store, run, dataset)

    def pages_behind(
        self, run: int | str, figure: str, *, dataset: str | None = None
    ) -> Iterator[models.PageBehind]:
        """The pages behind one of the report's figures, like "failed", "changed" or "unfilled:price"."""
        return given_runs.pages_behind_figure(self._store, run, figure, dataset)

    def hosts(self) -> Iterator[models.Host]:
        """Each host's requests, and the signal of change that is relied on."""
        return list_hosts(self._store)

    def why(self, url: str) -> list[models.Explanation]:
        """Why it was fetched or not: for each page at that URL, or else for each that redirects to it."""
        from scrapy_history.scheduling.explaining import explain

        url = redact_url(url.strip())
        if "://" not in url:
            raise UsageError(
                f"{url!r} is not a URL. Give a page's whole address, like https://example.com/a."
            )
        if found := explain(self._store, url):
            return found
        raise NotFoundError(f"No crawl has requested {url}. A page is fetched once something leads to it.")

    # Deciding

    def suggest(self, *, dataset: str | None = None) -> list[models.Suggestion]:
        """A declaration for each field, of all datasets unless one is given. It changes nothing."""
        chosen = chosen_datasets(self._store, dataset)
        return [row for each in chosen for row in suggestions(self._store, each)]

    def accept(self, run: int | str, *, dataset: str | None = None) -> list[models.Run]:
        """Lifts a hold, a low count or a rejection; with none, believes its doubted pages. Errors stay."""
        return overruling.overrule_run(self._store, run, "accept", dataset, self._now())

    def reject(self, run: int | str, *, dataset: str | None = None) -> list[models.Run]:
        """Undoes all that a run did to the history. Its snapshot stays."""
        return overruling.overrule_run(self._store, run, "reject", dataset, self._now())

    def retire(self, run: int | str) -> list[models.Run]:
        """Keeps the run's job out of `status` until it runs again. Its items stay as they are."""
        return overruling.retire_run(self._store, run)

    def finish(self, run: int | str) -> list[models.Run]:
        """Ends and settles a run that workers share, or one whose process died before it could.

        It then archives and prunes as the workers' settings ask, and tells the logger `scrapy_history`.
        """
        return overruling.finish_run(self._store, run, self._now)

    def rebuild(
        self,
        *,
        fields: Mapping[str, object] | None = None,
        settings: Settings | None = None,
        dataset: str | None = None,
        accept_low_after: Duration | None = None,
    ) -> list[models.RebuildResult]:
        """Derives history again, under the declarations in a project's `settings`, else the latest stored.

        `fields` changes single fields on top. Without it and without `dataset`, all datasets are rebuilt.
        Low counts are judged by `accept_low_after`, else by the project's setting, else by each run's own.
        """
        return rebuilding.rebuild_datasets(self._store, dataset, fields, settings, accept_low_after)

    def backfill(
        self,
        spider: str,
        *,
        since: When | None = None,
        until: When | None = None,
        dry_run: bool = False,
        arguments: Mapping[str, str] | None = None,
        pipelines: Iterable[str] | str | None = None,
        force: bool = False,
        overrides: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> models.BackfillResult:
        """Runs today's spider over the stored pages of its past runs, each in a process of its own.

        Call it in the spider's project, while no other thread uses the store.
        `arguments` are the command's -a, and `overrides` its -s.
        """
        from scrapy_history.backfill.backfiller import backfill, plan_backfill

        job = plan_backfill(
            spider, arguments or {}, pipelines, force, {**(overrides or {}), **self._store_settings}
        )
        return backfill(self._store, job, self._when(since), self._when(until), dry_run, progress)

    def verify(self) -> list[models.Check]:
        """Checks every invariant and hash of the whole store. Crawls may go on meanwhile."""
        from scrapy_history.health.verify import verify

        return list(verify(self._store))

    # Moving data

    def import_files(
        self,
        files: File | Iterable[File],
        *,
        dataset: str | None = None,
        at: When | None = None,
        fields: Mapping[str, Any] | None = None,
        time_field: str | None = None,
        period: Duration | None = None,
        format: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal_mark: str | None = None,
        day_first: bool | None = None,
        records: str | None = None,
        header_lines: Iterable[int] = (),
        item_lines: Iterable[int] = (),
        settings: BaseSettings | None = None,
        progress: Progress | None = None,
    ) -> models.ImportResult:
        """A run for each file, or each time in `time_field`. `fields` is written like HISTORY_FIELDS.

        `settings` are a project's: they give the declarations and the rules to judge by, as for a crawl.
        """
        from scrapy_history.importing.import_plans import plan_import
        from scrapy_history.importing.importer import import_files
        from scrapy_history.importing.readers import ExportOptions

        lines = sorted(header_lines), sorted(item_lines)
        options = ExportOptions(
            (), {}, time_field, format, encoding, delimiter, decimal_mark, day_first, records, *lines
        )
        plan = plan_import(self._store, dataset, self._when(at), period, fields, options, settings)
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        return import_files(self._store, paths, plan, progress)

    def export(
        self,
        out: File,
        *,
        what: str = "current",
        format: str | None = None,
        as_of: When | None = None,
        as_scraped: bool = False,
        dataset: str | None = None,
    ) -> list[models.ExportedFile]:
        """Writes a table. Snapshots go to a folder of partitions, unless `out` ends like a file."""
        from scrapy_history.exporting import exporter

        return exporter.export(self._store, out, what, format, self._when(as_of), as_scraped, dataset)

    def to_arrow(
        self,
        *,
        what: str = "current",
        as_of: When | None = None,
        as_scraped: bool = False,
        dataset: str | None = None,
    ) -> pyarrow.Table:
        """The table that `export` writes, in memory. pandas, Polars and DuckDB take it as it is."""
        from scrapy_history.exporting import exporter

        return exporter.to_arrow(self._store, what, self._when(as_of), as_scraped, dataset)

    def curate(
        self,
        out: File,
        datasets: Sequence[str],
        *,
        on: str,
        match: str | None = None,
        prefer: Mapping[str, str] | None = None,
        format: str | None = None,
        as_of: When | None = None,
    ) -> models.CurateResult:
        """One record for each value of the field `on`. Each value is from the first dataset that has one."""
        from scrapy_history.exporting import exporter

        return exporter.curate(self._store, out, datasets, on, match, prefer, format, self._when(as_of))

    def refresh_views(self) -> list[models.DatasetViews]:
        """Makes the SQL views again, and says what they and their columns are called."""
        return refresh_views(self._store.db)

    def deliver_alerts(
        self, settings: BaseSettings | Mapping[str, Any], *, dry_run: bool = False, skip: bool = False
    ) -> list[models.Delivery]:
        """Sends pending digests, by the project's `settings`. `dry_run` lists them, `skip` drops them."""
        from scrapy_history.alerts.pending import deliver_pending

        return deliver_pending(self._store, settings, "list" if dry_run else "skip" if skip else "send")

    def send_summary(
        self, summary: models.Summary, settings: BaseSettings | Mapping[str, Any]
    ) -> list[models.SummaryDelivery]:
        """Sends it to each receiver in the project's `settings`. One that it didn't reach has a `problem`."""
        from scrapy_history.answers.summary_sending import send_summary

        return send_summary(summary, settings)

    def backup(self, directory: File) -> models.CopyResult:
        """Writes a SQLite store, and verifies it. Crawls may go on meanwhile."""
        from scrapy_history.retention import backups

        return backups.backup(self._store, os.fspath(directory))

    def copy(self, url: str) -> models.CopyResult:
        """Copies the store into an empty PostgreSQL database, and verifies it."""
        from scrapy_history.retention import backups

        return backups.copy(self._store, url)

    # Retiring data

    def archive(
        self,
        *,
        older_than: Duration | None = None,
        unseen_for: Duration | None = None,
        date_field: str | None = None,
        day_first: bool | None = None,
        dataset: str | None = None,
        dry_run: bool = False,
    ) -> models.ArchiveResult:
        """Archives the current items that any of the rules fits. `older_than` counts from `first_seen`."""
        ages = _duration(older_than, "--older-than"), _duration(unseen_for, "--unseen-for")
        if not (rules := ArchiveRules(*ages, date_field, day_first)):
            raise UsageError(
                "There is no rule to archive by. Give --older-than, --unseen-for or --date-field."
            )
        return archive(self._store, one_dataset(self._store, dataset), rules, self._now(), dry_run)

    def restore(self, key: GivenKey, *, dataset: str | None = None) -> bool:
        """Brings an item back to stay. False if it wasn't archived."""
        item = find_item(self._store, one_dataset(self._store, dataset), key)
        return restore(self._store.db, item, self._now())

    def compact(self, *, progress: Progress | None = None) -> models.CompactResult:
        """Packs all but each page's latest body into less space. Nothing is lost."""
        from scrapy_history.retention import old_bodies

        return old_bodies.compact(self._store, progress)

    def prune(
        self,
        *,
        cold: Duration | None = None,
        bodies: Duration | None = None,
        snapshots: Duration | None = None,
        dataset: str | None = None,
        dry_run: bool = False,
    ) -> list[models.PruneResult]:
        """Moves to the cold store, or deletes, what is older than each duration. It doesn't ask first."""
        from scrapy_history.retention import pruning

        ages = pruning.Ages(
            _duration(cold, "--cold"), _duration(bodies, "--bodies"), _duration(snapshots, "--snapshots")
        )
        if not ages:
            raise UsageError("There is nothing to prune by. Give --cold, --bodies or --snapshots, like 90d.")
        if dataset is not None and (cold, bodies) != (None, None):
            raise UsageError("All datasets share the bodies, so --dataset goes only with --snapshots.")
        return pruning.prune(self._store, ages, chosen_datasets(self._store, dataset), self._now(), dry_run)

    def forget(
        self, key: GivenKey, *, dataset: str | None = None, dry_run: bool = False
    ) -> models.ForgetResult:
        """Erases an item and the bodies that it came from. It doesn't ask first."""
        from scrapy_history.retention import forgetting

        return forgetting.forget(self._store, one_dataset(self._store, dataset), key, dry_run)

    def _when(self, value: When | None) -> When | None:
        return None if value is None else without_age(value, self._now)

    def _time(self, value: When | None, name: str) -> int | None:
        return None if value is None else parse_time(without_age(value, self._now), name)

    def _now(self) -> int:
        now = self._clock() if self._clock else datetime.now(UTC)
        if not isinstance(now, datetime) or now.tzinfo is None:
            raise UsageError(f"HISTORY_CLOCK returned {now!r}. It must return a datetime with a time zone.")
        return to_micros(now)


def _duration(value: Duration | None, name: str) -> int | None:
    return None if value is None else parse_duration(value, name)
