"""Importing old exports. Each file is read to its end before any of it is written, and all settle at once."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from scrapy_history.errors import HistoryError, InputError, StoreError, UsageError
from scrapy_history.formats.exports import Export, ExportOptions, open_export, time_from_name
from scrapy_history.rules import codec
from scrapy_history.rules.fields import WHOLE_RECORD, Schema
from scrapy_history.rules.terms import WHOLE_DATASET, Outcome, State
from scrapy_history.rules.times import iso, to_datetime
from scrapy_history.rules.verdicts import Policy
from scrapy_history.store import imports
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.recorder import Batch, Fetch, Recorder, Target
from scrapy_history.store.runs import RunPlan, begin_leg, end_leg
from scrapy_history.store.settling.settle import LEASE_WAIT, BusyError, settle
from scrapy_history.store.spool import Spool, spool
from scrapy_history.store.store import Store

# A column with more times than this stamps each record, not each crawl.
MAX_RUNS = 5000
_TICK = 5000

# Given the work done and the whole of it. A file's bytes count once as read and once as written.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class ImportedRun:
    """`repeated` says that this file had been imported for this time, so nothing changed."""

    run: int
    dataset: str
    file: str
    at: datetime
    records: int | None
    repeated: bool = False
    verdict: str | None = None
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class ImportReport:
    runs: tuple[ImportedRun, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ImportPlan:
    """With no `schema`, the dataset's latest holds. `period` rounds the times of a time column down."""

    dataset: str
    schema: Schema | None = None
    at: int | None = None
    period: int | None = None
    options: ExportOptions = field(default_factory=ExportOptions)
    policy: Policy = field(default_factory=Policy)


def import_files(
    store: Store, paths: Sequence[str | os.PathLike[str]], plan: ImportPlan, progress: Progress | None = None
) -> ImportReport:
    """Stops at the first damaged file. Those before it stay imported."""
    files = _dated(list(map(Path, paths)), plan)
    with store.locks.hold(f"import-{digest(plan.dataset).hex()}", LEASE_WAIT) as had:
        if not had:
            raise StoreError(f"Another job is importing into {plan.dataset}. Try again after it.")
        imports.discard_broken_imports(store)
        importer = _Importer(store, plan, sum(size for _, _, size in files), progress)
        for path, at, _ in files:
            if at is not None:
                importer.refuse_if_pruned(path, at)
        try:
            for path, at, _ in files:
                importer.add(path, at)
        except (InputError, UsageError):
            importer.finish()
            raise
        return importer.finish()


def _dated(paths: list[Path], plan: ImportPlan) -> list[tuple[Path, int | None, int]]:
    """Each file with its time and size, oldest first."""
    by_column = plan.options.time_field is not None
    if by_column and plan.at is not None:
        raise UsageError("--at and --time-field both give the time. Leave one out.")
    if plan.period is not None and not (by_column and plan.period):
        raise UsageError("--period rounds the times of a column. Give it a length like 1d, and --time-field.")
    files = []
    for path in paths:
        size, at = open_export(path, plan.options).size, plan.at
        if at is None and not by_column and (at := time_from_name(path, plan.options.day_first)) is None:
            raise UsageError(
                f"The name of {path} holds no time. Give one with --at, or name its column with --time-field."
            )
        files.append((path, at, size))
    return sorted(files, key=lambda file: file[1] or 0)


class _Importer:
    def __init__(self, store: Store, plan: ImportPlan, size: int, progress: Progress | None) -> None:
        self._store = store
        self._plan = plan
        self._before = imports.load_destination(store, plan.dataset)
        self._schema = (plan.schema or self._before.schema or Schema({})).declared
        if not self._schema.available:
            raise UsageError(
                f"{plan.dataset} has a normaliser that only its project can call. "
                "Import with `scrapy history import` in the project, or declare the fields with --field."
            )
        self._options = self._options_for(self._schema)
        self._runs: list[ImportedRun] = []
        self._progress, self._done, self._total = progress, 0, 2 * size

    def _options_for(self, schema: Schema) -> ExportOptions:
        declared = [name for name in schema.fields if name != WHOLE_RECORD]
        kinds = {name: d.normaliser for name, d in schema.fields.items() if isinstance(d.normaliser, str)}
        guessed = ["url"] if schema.guesses_key else []
        return replace(self._plan.options, kinds=kinds).knowing([*declared, *self._before.fields, *guessed])

    def refuse_if_pruned(self, path: Path, at: int) -> None:
        checkpoint = self._before.pruned_before
        if checkpoint is not None and at < checkpoint:
            raise UsageError(
                f"{path} is dated {iso(to_datetime(at))}, but the snapshots of {self._plan.dataset} before "
                f"{iso(to_datetime(checkpoint))} have been pruned. Import it into another --dataset."
            )

    def add(self, path: Path, at: int | None) -> None:
        export = open_export(path, self._options)
        if at is None or not self._is_repeated(export, at):
            with spool() as records:
                self._read(export, at, records)
                self._check_key(export, records)
                self._write_runs(export, at, records)
            self._options = self._options.knowing(export.fields)
        self._done += 2 * export.size
        self._tell(0)

    def _is_repeated(self, export: Export, at: int) -> bool:
        run = imports.imported_run(self._store, self._plan.dataset, _run_name(export, at))
        if run is not None:
            self._note(run, export, at, None)
        return run is not None

    def _note(self, run: int, export: Export, at: int, records: int | None) -> None:
        file = codec.storable(str(export.path))
        self._runs.append(
            ImportedRun(run, self._plan.dataset, file, to_datetime(at), records, records is None)
        )

    def _tell(self, done_in_file: int) -> None:
        if self._progress is not None:
            self._progress(self._done + done_in_file, self._total)

    def _read(self, export: Export, at: int | None, records: Spool) -> None:
        period, encode = self._plan.period or 1, self._schema.encode
        timed = export.timed_records() if at is None else ((n, at, record) for n, record in export.records())
        for count, (line, time, record) in enumerate(timed, 1):
            try:
                records.add(time - time % period, encode(record))
            except codec.TooLarge as error:
                raise InputError(f"{export.path}, line {line}: the record is refused, as {error}.") from None
            if not count % _TICK:
                self._tell(export.bytes_read)
                _refuse_many_times(export, records)
        records.flush()
        _refuse_many_times(export, records)

    def _check_key(self, export: Export, records: Spool) -> None:
        if not records.counts:
            return
        if absent := [name for name in self._schema.key_fields if name not in export.fields]:
            raise InputError(
                f"{export.path} has no field {absent[0]!r}, which is declared as a key. Its fields are "
                f"{', '.join(map(repr, export.fields[:30]))}. Declare the right one with --field NAME=key."
            )

    def _write_runs(self, export: Export, at: int | None, records: Spool) -> None:
        times = sorted(records.counts) if at is None else [at]
        if times:
            self.refuse_if_pruned(export.path, times[0])
        written, total = 0, records.counts.total()

        def batches(time: int) -> Iterator[list[str]]:
            nonlocal written
            for batch in records.batches(time):
                yield batch
                written += len(batch)
                self._tell(export.size + export.size * written // total)

        for time in times:
            if not self._is_repeated(export, time):
                run = self._write_run(export, time, records.counts[time], batches(time))
                self._note(run, export, time, records.counts[time])

    def _write_run(self, export: Export, at: int, count: int, batches: Iterator[list[str]]) -> int:
        store, name = self._store, _run_name(export, at)
        plan = RunPlan("import", None, at, f"import:{export.format}", self._plan.policy, WHOLE_DATASET, name)
        page = Page(digest(f"file {export.sha256}"), codec.storable(export.path.name))
        target = Target(self._plan.dataset, self._schema)
        leg = begin_leg(store, plan)
        try:
            recorder = Recorder(store, leg)
            fetch = Fetch(page, recorder.next_visit(), at, outcome=Outcome.ANSWERED, items=count)
            for records in batches if count else [[]]:
                batch = Batch(fetches=[fetch])
                batch.observations[target] = [(fetch, data, State.SEEN) for data in records]
                recorder.write(batch, at)
        except BaseException:
            # Where the store itself has failed, the next import clears up.
            with suppress(HistoryError):
                end_leg(store, leg, at, "failed")
                imports.discard_broken_imports(store)
            raise
        end_leg(store, leg, at)
        return leg.run

    def finish(self) -> ImportReport:
        store, name, warnings = self._store, self._plan.dataset, []
        dataset = imports.load_destination(store, name).id
        if dataset is None:
            return ImportReport((), ("The files hold no records.",))
        try:
            settle(store, dataset, [self._schema])
        except BusyError as error:
            warnings.append(str(error))
        new = {run.run for run in self._runs if not run.repeated}
        warnings += [remark.text for remark in imports.remarks(store, dataset) if remark.run in new]
        verdicts = imports.verdicts(store, dataset)
        runs = []
        for run in self._runs:
            verdict, reasons = verdicts.get(run.run, (None, None))
            runs.append(replace(run, verdict=verdict, reasons=tuple(json.loads(reasons or "[]"))))
        return ImportReport(tuple(runs), tuple(warnings))


def _run_name(export: Export, at: int) -> str:
    return digest(f"{export.sha256} {at}").hex()


def _refuse_many_times(export: Export, records: Spool) -> None:
    if len(records.counts) > MAX_RUNS:
        raise InputError(
            f"The time column of {export.path} has over {MAX_RUNS} distinct times, and each would be a run. "
            "Say how far apart the crawls were with --period, like 1d."
        )
