"""Checking a store. What can't be checked just now is said to be so, and never taken for a fault."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from scrapy_history.errors import StoreError
from scrapy_history.health import row_checks
from scrapy_history.store.bulk import batches
from scrapy_history.store.counts.recounting import miscounts
from scrapy_history.store.search.upkeep import IS_INDEXED
from scrapy_history.store.settling.settle import BusyError, lease
from scrapy_history.store.store import Store

SOUND_BODIES = "bodies match their hashes"
_DETAILS = 20
# What deriving trips over in rows that were damaged by hand or by the disk.
_DAMAGE = (LookupError, ValueError, TypeError)


@dataclass(frozen=True)
class Check:
    """`details` name the first faults, or say what was left unchecked and why."""

    name: str
    result: Literal["passed", "failed", "unchecked"]
    details: tuple[str, ...] = ()


class _Unchecked(str):
    pass


def verify(store: Store) -> Iterator[Check]:
    db = store.db
    steps: dict[str, Callable[[], Iterable[str]]] = {
        "database": lambda: _database(store),
        "references": lambda: row_checks.dangling_references(db),
        "records": lambda: chain(row_checks.record_faults(store), row_checks.address_digest_faults(store)),
        "one open version": lambda: row_checks.item_faults(db, row_checks.ONE_OPEN_VERSION),
        "versions join up": lambda: row_checks.item_faults(db, row_checks.VERSIONS_JOIN_UP),
        "versions last": lambda: row_checks.item_faults(db, row_checks.VERSIONS_LAST),
        "settling again changes nothing": lambda: _settled(store),
        "kept counts": lambda: miscounts(db),
        "search index": lambda: row_checks.item_faults(db, IS_INDEXED),
        "cited bodies are kept": lambda: _cited_bodies(store),
        SOUND_BODIES: lambda: _sound_bodies(store),
    }
    for name, step in steps.items():
        yield _run(name, step)


def _run(name: str, step: Callable[[], Iterable[str]]) -> Check:
    faults: list[str] = []
    notes: list[str] = []
    count = 0
    for finding in _guarded(step):
        count += 1
        if len(kind := notes if isinstance(finding, _Unchecked) else faults) < _DETAILS:
            kind.append(str.__str__(finding))
    details = [*faults, *notes][:_DETAILS]
    if more := count - len(details):
        details.append(f"and at least {more} more")
    return Check(name, "failed" if faults else "unchecked" if notes else "passed", tuple(details))


def _guarded(step: Callable[[], Iterable[str]]) -> Iterator[str]:
    try:
        yield from step()
    except StoreError as error:
        yield str(error)
    except _DAMAGE as error:
        yield f"damaged rows stopped the check ({error!r})"


def _database(store: Store) -> Iterator[str]:
    if store.db.postgres:
        return row_checks.invalid_indexes(store.db)
    return chain(row_checks.database_faults(store.db), row_checks.database_faults(store.bodies_db))


def _settled(store: Store) -> Iterator[str]:
    for dataset, name in row_checks.datasets(store.db):
        try:
            with lease(store, dataset, wait=0):
                yield from _settled_dataset(store, dataset, name)
        except BusyError:
            yield _Unchecked(f"{name}: another job is settling it")


def _settled_dataset(store: Store, dataset: int, name: str) -> Iterator[str]:
    if reason := row_checks.why_in_flux(store.db, dataset):
        yield _Unchecked(f"{name}: {reason}")
        return
    for key in row_checks.unsettled_items(store.db, dataset):
        # A JOBDIR can be resumed without the lease.
        if reason := row_checks.why_in_flux(store.db, dataset):
            yield _Unchecked(f"{name}: {reason}")
            return
        yield f"the history of {key!r} in {name} doesn't follow from its snapshots; `rebuild` mends that"


def _cited_bodies(store: Store) -> Iterator[str]:
    states = (store.bodies.states(shas).items() for shas in row_checks.cited_bodies(store))
    missing = (sha256 for sha256, state in chain.from_iterable(states) if state == "missing")
    return _harmed(store, missing, "is neither stored nor marked as pruned")


def _sound_bodies(store: Store) -> Iterator[str]:
    out_of_reach = 0

    def damaged() -> Iterator[bytes]:
        nonlocal out_of_reach
        for sha256, state in store.bodies.check():
            out_of_reach += state == "cold"
            if state == "damaged":
                yield sha256

    troubles = dict.fromkeys(store.bodies.survey_packs())
    yield from (trouble.sentence for trouble in troubles if trouble.is_fault)
    yield from _harmed(store, damaged(), "is damaged")
    if out_of_reach:
        yield _Unchecked(f"{out_of_reach} bodies are in a cold store that can't be reached or read")
    yield from (_Unchecked(trouble.sentence) for trouble in troubles if not trouble.is_fault)


def _harmed(store: Store, shas: Iterable[bytes], fault: str) -> Iterator[str]:
    for batch in batches(shas):
        pages = row_checks.urls_of(store.db, batch)
        yield from (f"the body {sha.hex()}, of {pages.get(sha, 'no known page')}, {fault}" for sha in batch)
