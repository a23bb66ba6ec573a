"""Importing old exports. Each file is read to its end before any of it is written, and all settle at once."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from scrapy_history.errors import HistoryError, InputError, StoreError, UsageError
from scrapy_history.importing import import_runs
from scrapy_history.importing.import_warnings import import_warnings
from scrapy_history.importing.readers import Export, ExportOptions, open_export, time_from_name
from scrapy_history.importing.readers.fitting import check_fields
from scrapy_history.importing.spool import Spool, spool
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import WHOLE_DATASET, Outcome, State
from scrapy_history.rules.times import iso, to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.rules.values.origins import IMPORTED, TABLES
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.overrules import overrule
from scrapy_history.store.recording.recorder import Batch, Fetch, Recorder, Target
from scrapy_history.store.runs import RunPlan, begin_process, end_process
from scrapy_history.store.settling.settle import LEASE_WAIT, BusyError, settle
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
class ImportResult:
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
    policy: RemovalPolicy = field(default_factory=RemovalPolicy)


def import_files(
    store: Store, paths: Sequence[str | os.PathLike[str]], plan: ImportPlan, progress: Progress | None = None
) -> ImportResult:
    """Stops at the first damaged file. Those before it stay imported, and their warnings are its notes."""
    files = _dated(list(map(Path, paths)), plan)
    with store.locks.hold(f"import-{digest(plan.dataset).hex()}", LEASE_WAIT) as had:
        if not had:
            raise StoreError(f"Another job is importing into {plan.dataset}. Try again after it.")
        import_runs.discard_broken_imports(store)
        importer = _Importer(store, plan, sum(size for _, _, size in files), progress)
        for path, at, _ in files:
            if at is not None:
                importer.refuse_if_pruned(path, at)
        try:
            for path, at, _ in files:
                importer.add(path, at)
        except (InputError, UsageError) as error:
            for warning in importer.finish().warnings if importer.has_runs else ():
                error.add_note(warning)
            raise
        return importer.finish()


def _dated(paths: list[Path], plan: ImportPlan) -> list[tuple[Path, int | None, int]]:
    """Each file with its time and size, oldest first."""
    by_column = plan.options.time_field is not None
    if by_column and plan.at is not None:
        raise UsageError("--at and --time-field both give the time. Leave one out.")
    if plan.period is not None and not (by_column and plan.period):
        raise UsageError("--period rounds the times of a column. Give it a length like 1d, and --time-field.")
    if len(paths) > 1 and (plan.options.header_lines or plan.options.item_lines):
        raise UsageError("--header-line and --item-line name the lines of one file. Import it by itself.")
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
        self._before = import_runs.load_destination(store, plan.dataset)
        self._schema = (plan.schema or self._before.schema or Schema({})).declared
        if not self._schema.available:
            raise UsageError(
                f"{plan.dataset} has a normaliser that only its project can call. "
                "Import with `scrapy history import` in the project, or declare the fields with --field."
            )
        self._options = self._options_for(self._schema)
        self._runs: list[ImportedRun] = []
        self._fields = dict.fromkeys(self._before.fields)
        self._remarks: list[str] = []
        self._progress, self._done, self._total = progress, 0, 2 * size

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def _options_for(self, schema: Schema) -> ExportOptions:
        declared = [name for name in schema.fields if name != WHOLE_RECORD]
        kinds = {name: d.normaliser for name, d in schema.fields.items() if isinstance(d.normaliser, str)}
        guessed = ["url"] if schema.guesses_key else []
        conventions = {name: c for name, d in schema.fields.items() if (c := d.decimal_mark or d.date_order)}
        in_key = declared if schema.whole_record else schema.key_fields
        options = replace(self._plan.options, kinds=kinds, conventions=conventions, in_key=in_key)
        return options.knowing([*declared, *self._before.fields, *guessed])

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
                columns = self._read(export, at, records)
                if records.counts:
                    check_fields(export, self._schema, self._fields)
                self._write_runs(export, at, records, columns)
            self._options = self._options.knowing(export.fields)
            self._fields.update(dict.fromkeys(export.fields))
        self._done += 2 * export.size
        self._tell(0)

    def _is_repeated(self, export: Export, at: int) -> bool:
        earlier = self._earlier(export, at)
        if earlier is None or earlier.was_read_otherwise(self._reading(self._options.encoding)):
            return False
        self._note(earlier.run, export, at, None)
        return True

    def _reading(self, encoding: str | None) -> dict[str, str | None]:
        options = self._options
        return import_runs.reading(encoding, options.records, options.header_lines, options.item_lines)

    def _earlier(self, export: Export, at: int) -> import_runs.Imported | None:
        return import_runs.imported_run(self._store, self._plan.dataset, _run_name(export, at))

    def _note(self, run: int, export: Export, at: int, records: int | None) -> None:
        file = codec.storable(str(export.path))
        self._runs.append(
            ImportedRun(run, self._plan.dataset, file, to_datetime(at), records, records is None)
        )

    def _tell(self, done_in_file: int) -> None:
        if self._progress is not None:
            self._progress(self._done + done_in_file, self._total)

    def _read(self, export: Export, at: int | None, records: Spool) -> set[str] | None:
        """Returns, for a table, the columns that all its records have."""
        period, encode = self._plan.period or 1, self._schema.encode
        is_table, columns = export.format in TABLES, None
        timed = export.timed_records() if at is None else ((n, at, record) for n, record in export.records())
        for count, (line, time, record) in enumerate(timed, 1):
            if is_table and (columns is None or not columns <= record.keys()):
                columns = set(record) if columns is None else columns & record.keys()
            try:
                records.add(time - time % period, encode(record))
            except codec.TooLarge as error:
                raise InputError(f"{export.path}, line {line}: the record is refused, as {error}.") from None
            if not count % _TICK:
                self._tell(export.bytes_read)
                _refuse_many_times(export, records)
        records.flush()
        _refuse_many_times(export, records)
        return columns

    def _write_runs(self, export: Export, at: int | None, records: Spool, columns: set[str] | None) -> None:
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
            if self._is_repeated(export, time):
                continue
            self._remarks += [remark for remark in export.remarks if remark not in self._remarks]
            if (earlier := self._earlier(export, time)) and not earlier.rejected:
                overrule(self._store, earlier.run, "reject")
                self._remarks.append(f"Run {earlier.run} read {export.path} otherwise, and is now rejected.")
            run = self._write_run(export, time, records.counts[time], batches(time), columns)
            self._note(run, export, time, records.counts[time])

    def _write_run(
        self, export: Export, at: int, count: int, batches: Iterator[list[str]], columns: set[str] | None
    ) -> int:
        store, name = self._store, _run_name(export, at)
        plan = RunPlan("import", None, at, IMPORTED + export.format, self._plan.policy, WHOLE_DATASET, name)
        file = codec.storable(export.path.name)
        page = Page(digest(f"file {export.sha256} {file}"), file)
        target = Target(
            self._plan.dataset, self._schema, origin="json" if export.format == "jsonl" else export.format
        )
        process = begin_process(store, plan)
        try:
            if columns is not None:
                import_runs.note_columns(store, process.run, columns)
            recorder = Recorder(store, process)
            fetch = Fetch(page, recorder.next_visit(), at, outcome=Outcome.ANSWERED, items=count)
            for records in batches if count else [[]]:
                batch = Batch(fetches=[fetch])
                batch.observations[target] = [(fetch, data, State.SEEN) for data in records]
                recorder.write(batch, at)
        except BaseException:
            # Where the store itself has failed, the next import clears up.
            with suppress(HistoryError):
                end_process(store, process, at, "failed")
                import_runs.discard_broken_imports(store)
            raise
        end_process(store, process, at, arguments=self._reading(export.encoding))
        return process.run

    def finish(self) -> ImportResult:
        store, name, warnings = self._store, self._plan.dataset, list(self._remarks)
        dataset = import_runs.dataset_with_runs(store, name)
        if dataset is None:
            return ImportResult((), ("The files hold no records.",))
        try:
            settle(store, dataset, [self._schema])
        except BusyError as error:
            warnings.append(str(error))
        new = {run.run for run in self._runs if not run.repeated}
        warnings += import_warnings(store, dataset, new)
        verdicts = import_runs.verdicts(store, dataset)
        runs = []
        for run in self._runs:
            verdict, reasons = verdicts.get(run.run, (None, None))
            runs.append(replace(run, verdict=verdict, reasons=tuple(json.loads(reasons or "[]"))))
        return ImportResult(tuple(runs), tuple(warnings))


def _run_name(export: Export, at: int) -> str:
    return digest(f"{export.sha256} {at}").hex()


def _refuse_many_times(export: Export, records: Spool) -> None:
    if len(records.counts) > MAX_RUNS:
        raise InputError(
            f"The time column of {export.path} has over {MAX_RUNS} distinct times, and each would be a run. "
            "Say how far apart the crawls were with --period, like 1d."
        )
