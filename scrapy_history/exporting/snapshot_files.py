"""Snapshots, as one table or as a folder of partitions that each export brings up to date."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from scrapy_history.errors import UsageError
from scrapy_history.exporting.export_rows import snapshot_rows
from scrapy_history.exporting.history_tables import Table
from scrapy_history.exporting.shape import ExportedFile, Namer, Shape, cells, own_columns
from scrapy_history.exporting.writers import Column, partition_folder, write_table
from scrapy_history.exporting.writers.writing import replacing
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.snapshots import Snapshot, load_snapshots
from scrapy_history.store.store import Store

# Readers of a folder skip names that start with an underscore.
STATE_FILE = "_exported"
_PARTITIONS = ("source", "date")


@dataclass
class _State:
    """What a source's folder holds. `files` has, for each run, its start and what its file was made from."""

    format: str
    types: dict[str, str] = field(default_factory=dict)
    files: dict[str, list[Any]] = field(default_factory=dict)


def snapshots_table(store: Store, dataset: Dataset, shape: Shape) -> Table:
    rows = (
        [dataset.name, to_datetime(snapshot.started_at).date(), *row]
        for snapshot in _settled(store, dataset)
        if snapshot.applied and not snapshot.pruned
        for row in _rows(store, snapshot, shape)
    )
    return [*own_columns("source date:date"), *_columns(shape)], rows


def export_partitions(
    store: Store, dataset: Dataset, out: Path, format: str, as_scraped: bool
) -> list[ExportedFile]:
    """A run has a file while its values count. That of a run pruned since then stays."""
    folder = out / partition_folder("source", dataset.name)
    # In this order, so that the columns cover every one of the snapshots.
    snapshots = [s for s in _settled(store, dataset) if not s.pruned]
    shape = Shape(store, dataset.id, as_scraped)
    columns = _columns(shape)
    state = _read_state(folder, format, snapshots)
    types = {column.name: column.type for column in columns}
    if any(state.types.get(name, kind) != kind for name, kind in types.items()):
        # Readers can merge files that lack a column, but not ones that disagree on its type.
        state.files = {run: made[:1] for run, made in state.files.items()}
    state.types |= types
    done = []
    _write_state(folder, state)
    try:
        for snapshot in snapshots:
            day = partition_folder("date", to_datetime(snapshot.started_at).date())
            run = str(snapshot.run)
            path = folder / day / f"run-{run}.{format}"
            made = [snapshot.started_at, snapshot.ended_at, snapshot.id, snapshot.schema, snapshot.verdict]
            if not snapshot.applied:
                done += _remove(path)
                state.files.pop(run, None)
            elif state.files.get(run) != made or not path.exists():
                action = "replaced" if path.exists() else "written"
                count = write_table(path, columns, _rows(store, snapshot, shape), format)
                done.append(ExportedFile(str(path), count, action))
                state.files[run] = made
    finally:
        _write_state(folder, state)
    return done


def _settled(store: Store, dataset: Dataset) -> list[Snapshot]:
    with store.db.read() as tx:
        return [s for s in load_snapshots(tx, dataset.id) if s.settled and not s.superseded]


def _columns(shape: Shape) -> list[Column]:
    namer = Namer(shape.fields, _PARTITIONS)
    own = [*own_columns("run:integer verdict"), shape.key]
    own += own_columns("state fetched_at:datetime page_url page_status:integer body_sha256")
    return [*namer.own(own), *namer.field_columns()]


def _rows(store: Store, snapshot: Snapshot, shape: Shape) -> Iterator[Sequence[Any]]:
    for facts, values, normal in snapshot_rows(store, snapshot):
        typed = shape.typed(values, load_normal(normal) if shape.computed else {})
        yield [snapshot.run, snapshot.verdict, *facts, *cells(shape.fields, typed)]


def _remove(path: Path) -> list[ExportedFile]:
    if not path.exists():
        return []
    path.unlink()
    with suppress(OSError):
        path.parent.rmdir()
    return [ExportedFile(str(path), 0, "removed")]


def _read_state(folder: Path, format: str, snapshots: list[Snapshot]) -> _State:
    path = folder / STATE_FILE
    try:
        state = _State(**json.loads(path.read_bytes()))
        foreign = any(state.files.get(str(s.run), [s.started_at])[0] != s.started_at for s in snapshots)
    except FileNotFoundError:
        return _State(format)
    except (ValueError, TypeError, AttributeError, LookupError):
        raise UsageError(
            f"{path} is damaged. Delete it, and the export will write every run again."
        ) from None
    if state.format != format:
        raise UsageError(f"{folder} holds {state.format} files. Give that --format, or another folder.")
    if foreign:
        raise UsageError(f"{folder} holds the runs of another store. Export to another folder.")
    return state


def _write_state(folder: Path, state: _State) -> None:
    path, text = folder / STATE_FILE, json.dumps(asdict(state)).encode()
    if not path.exists() or path.read_bytes() != text:
        with replacing(path) as file:
            file.write(text)
