"""Archiving, pruning and compacting once a run is settled: by the crawl, or for workers by `finish`."""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Protocol, Self, TypeVar

from sqlalchemy import select

from scrapy_history.errors import HistoryError, StoreError, UsageError
from scrapy_history.retention.old_bodies import compact_a_share
from scrapy_history.retention.pruning import LOCK, Ages, prune
from scrapy_history.rules.history.archiving import ArchiveRules
from scrapy_history.rules.times import HOUR
from scrapy_history.store import meta
from scrapy_history.store import tables as t
from scrapy_history.store.archive import archive
from scrapy_history.store.database import Database
from scrapy_history.store.queries.lookups import all_datasets
from scrapy_history.store.snapshots import datasets_of
from scrapy_history.store.store import Store

logger = logging.getLogger("scrapy_history")

T = TypeVar("T")
OTHER_DATASETS = "*"
# Under a day, or a nightly crawl that ended a minute earlier than the last would skip its turn.
_PRUNE_EVERY = 23 * HOUR
_LAST_PRUNE = "retention_at"
_STATS = {"cold": "moved_to_cold", "bodies": "pruned_bodies", "snapshots": "pruned_snapshots"}


@dataclass(frozen=True)
class Upkeep:
    """The settings, checked. Each part of the archive rules is by dataset."""

    older_than: dict[str, int | None]
    unseen_for: dict[str, int | None]
    date_field: dict[str, str | None]
    day_first: dict[str, bool | None]
    ages: Ages

    def rules(self, dataset: str) -> ArchiveRules:
        def of(values: dict[str, T | None]) -> T | None:
            return values.get(dataset, values.get(OTHER_DATASETS))

        return ArchiveRules(of(self.older_than), of(self.unseen_for), of(self.date_field), of(self.day_first))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        given = json.loads(text)
        return cls(**given | {"ages": Ages(**given["ages"])})


class Listener(Protocol):
    def count(self, name: str, amount: int = 1) -> None: ...
    def log(self, level: int, message: str, *args: object) -> None: ...
    def log_failure(self, message: str, error: Exception) -> None: ...


class _Logged:
    """Outside a crawl, where there are no stats."""

    failed = False

    def count(self, name: str, amount: int = 1) -> None:
        pass

    def log(self, level: int, message: str, *args: object) -> None:
        logger.log(level, message, *args)

    def log_failure(self, message: str, error: Exception) -> None:
        self.failed = True
        logger.error("%s %s", message, error, exc_info=None if isinstance(error, HistoryError) else error)


def run_upkeep(store: Store, run: int, upkeep: Upkeep, now: int, listener: Listener) -> None:
    """The run is settled by now, so a failure here is only logged."""
    for step, verb in ((_archive, "archive"), (_prune, "prune"), (_compact, "compact")):
        try:
            step(store, run, upkeep, now, listener)
        except Exception as error:
            listener.log_failure(f"History couldn't {verb}.", error)


def run_workers_upkeep(store: Store, run: int, now: int) -> None:
    """By the settings of the spider's latest crawl, so finishing an old run can't bring old ages back."""
    r = t.runs.c
    spider = select(r.spider).where(r.id == run).scalar_subquery()
    latest = select(r.upkeep).where(r.spider == spider, r.kind == "crawl").order_by(r.id.desc()).limit(1)
    with store.db.read() as tx:
        stored = tx.scalar(latest)
    if stored is None:
        return
    upkeep, listener = Upkeep.from_json(stored), _Logged()
    if upkeep.ages.cold is not None and store.cold is None:
        upkeep = replace(upkeep, ages=replace(upkeep.ages, cold=None))
        cause = "The workers have HISTORY_COLD_AFTER. Give `finish` their HISTORY_COLD_STORE too."
        listener.log_failure("History couldn't move bodies to the cold store.", UsageError(cause))
    run_upkeep(store, run, upkeep, now, listener)
    if listener.failed:
        _give_turn_back(store.db)


def _archive(store: Store, run: int, upkeep: Upkeep, now: int, listener: Listener) -> None:
    own = datasets_of(store, run)
    for dataset in all_datasets(store):
        if dataset.id in own and (rules := upkeep.rules(dataset.name)):
            done = archive(store, dataset, rules, now)
            listener.count("archived", done.archived)
            if done.archived:
                listener.log(logging.INFO, "History: archived %d items of %s.", done.archived, dataset.name)
            if done.unreadable:
                listener.count("unreadable_dates", done.unreadable)
            if done.warning:
                listener.log(logging.WARNING, "%s", done.warning)


def _prune(store: Store, run: int, upkeep: Upkeep, now: int, listener: Listener) -> None:
    # Beside a backup or another prune, it is left to the next crawl.
    if upkeep.ages and not store.locks.is_held(LOCK) and _take_daily_turn(store.db, now):
        for done in prune(store, upkeep.ages, all_datasets(store), now):
            listener.count(_STATS[done.what], done.count)
            if done.count or done.held_back_by:
                listener.log(logging.INFO, "History: %s", done.sentence())


def _compact(store: Store, run: int, upkeep: Upkeep, now: int, listener: Listener) -> None:
    if packed := compact_a_share(store, now):
        listener.log(logging.INFO, "History: packed %d old bodies.", packed)


def _take_daily_turn(db: Database, now: int) -> bool:
    """True for one crawl a day. A prune that then fails isn't repeated by every crawl of that day."""
    with db.write() as tx:
        last = meta.read(tx, _LAST_PRUNE)
        if last is not None and abs(now - int(last)) < _PRUNE_EVERY:
            return False
        meta.write(tx, _LAST_PRUNE, str(now))
    return True


def _give_turn_back(db: Database) -> None:
    """Or a `finish` that is run again, with the cause mended, would do nothing and call that success."""
    with suppress(StoreError), db.write() as tx:
        meta.delete(tx, _LAST_PRUNE)
