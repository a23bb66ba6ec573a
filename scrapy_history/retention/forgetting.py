"""The `forget` command: erasing one item's rows and bodies, and what the files still hold of them."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from scrapy_history.errors import NotFoundError
from scrapy_history.retention import compacting, erasing
from scrapy_history.retention.pruning import exclusively, settled
from scrapy_history.retention.traces import Traces, find_traces
from scrapy_history.retention.unused_rows import delete_unused_texts
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.queries.lookups import Dataset, GivenKey, Key, find_item
from scrapy_history.store.search import upkeep
from scrapy_history.store.store import Store

_SHOWN = 5
_ALWAYS_LEFT = (
    "Exports, feeds, logs, backups and alerts that were sent are as they were.",
    "A crawl that finds the item again will record it again.",
)


@dataclass(frozen=True)
class ForgetResult:
    """`keys` are all that the item has had; none where only an interrupted `forget` was left to finish."""

    dataset: str
    keys: list[Key]
    versions: int = 0
    records: int = 0
    pages: int = 0
    bodies: int = 0
    remains: tuple[str, ...] = _ALWAYS_LEFT


def forget(store: Store, dataset: Dataset, key: GivenKey, dry_run: bool = False) -> ForgetResult:
    if dry_run:
        item = _find(store, dataset, key)
        with store.db.read() as tx:
            return _describe(tx, dataset, find_traces(tx, dataset.id, item) if item else None)
    with exclusively(store):
        with settled(store, dataset.id):
            item = _find(store, dataset, key)
            with compacting.long_write(store.db) as tx:
                traces = find_traces(tx, dataset.id, item) if item else None
                done = _describe(tx, dataset, traces)
                if traces:
                    erasing.erase(store.db, tx, traces)
        return replace(done, remains=(*done.remains, *_finish(store)))


def _find(store: Store, dataset: Dataset, key: GivenKey) -> int | None:
    try:
        return find_item(store, dataset, key)
    except NotFoundError:
        with store.db.read() as tx:
            if erasing.unfinished_forget(tx) is None:
                raise
    return None


def _finish(store: Store) -> list[str]:
    with store.db.read() as tx:
        bodies = erasing.unfinished_forget(tx) or []
    delete_unused_texts(store.db)
    upkeep.catch_up(store.db)
    with compacting.long_write(store.db) as tx:
        upkeep.purge(tx)
    # The rows first, so that a cold store that can't be reached holds up nothing else.
    remains = compacting.rewrite_files(store.db)
    remains += store.bodies.forget(bodies).remains
    with store.db.write() as tx:
        erasing.finish_forget(tx)
    return remains


def _describe(tx: Connection, dataset: Dataset, traces: Traces | None) -> ForgetResult:
    if traces is None:
        return ForgetResult(dataset.name, [], bodies=len(erasing.unfinished_forget(tx) or ()))
    left = {
        "The pages that led to it stay, and may name it": erasing.urls(tx, traces.listings),
        "Pages that gave other items too stay": erasing.urls(tx, traces.shared_pages),
        "Bodies that gave other items too stay, with its values in them, until they are pruned": [
            sha256.hex() for sha256 in erasing.body_hashes(tx, traces.shared_bodies)
        ],
        "Other datasets' items from its pages stay, with the addresses": erasing.urls(tx, traces.named_pages),
    }
    return ForgetResult(
        dataset.name,
        [show_key(key) for key in erasing.keys(tx, traces.items)],
        erasing.count_versions(tx, traces.items),
        records=len(traces.records),
        pages=len(traces.own_pages),
        bodies=len(traces.bodies),
        remains=(*(f"{what}: {_some(names)}" for what, names in left.items() if names), *_ALWAYS_LEFT),
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more
