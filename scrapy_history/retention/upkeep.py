"""Archiving and pruning after a crawl, as its settings ask."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from scrapy.settings import BaseSettings

from scrapy_history.errors import UsageError
from scrapy_history.retention.pruning import LOCK, Ages, prune
from scrapy_history.rules.history.archiving import ArchiveRules
from scrapy_history.rules.times import HOUR
from scrapy_history.settings import Reader
from scrapy_history.store import meta
from scrapy_history.store.archive import archive
from scrapy_history.store.database import Database
from scrapy_history.store.queries.lookups import all_datasets
from scrapy_history.store.snapshots import datasets_of

if TYPE_CHECKING:
    from scrapy_history.recording.session import Session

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


def read_upkeep(settings: BaseSettings) -> Upkeep:
    read = Reader(settings)
    names = ("HISTORY_COLD_AFTER", "HISTORY_PRUNE_BODIES_AFTER", "HISTORY_PRUNE_SNAPSHOTS_AFTER")
    ages = Ages(*map(read.duration_or_never, names))
    if ages.cold is not None and not settings.get("HISTORY_COLD_STORE"):
        raise UsageError(
            "HISTORY_COLD_AFTER needs HISTORY_COLD_STORE. Set that to a directory or s3://BUCKET."
        )
    return Upkeep(
        _by_dataset(read, "HISTORY_ARCHIVE_OLDER_THAN", Reader.duration_or_never),
        _by_dataset(read, "HISTORY_ARCHIVE_UNSEEN_FOR", Reader.duration_or_never),
        _by_dataset(read, "HISTORY_ARCHIVE_DATE_FIELD", Reader.text),
        _by_dataset(
            read, "HISTORY_ARCHIVE_DAY_FIRST", lambda r, name: None if r.raw(name) is None else r.flag(name)
        ),
        ages,
    )


def _by_dataset(read: Reader, name: str, parse: Callable[[Reader, str], T]) -> dict[str, T]:
    given = read.raw(name)
    if isinstance(given, str) and given.startswith("{"):
        try:
            given = json.loads(given)
        except ValueError:
            raise read.wrong(name, "one value, or a dict of them by dataset") from None
    values = given if isinstance(given, dict | BaseSettings) else {OTHER_DATASETS: given}
    return {str(dataset): parse(Reader(BaseSettings({name: values[dataset]})), name) for dataset in values}


def run_upkeep(session: "Session", upkeep: Upkeep) -> None:
    """The run is settled by now, so a failure here is only logged."""
    for step, failure in ((_archive, "History couldn't archive."), (_prune, "History couldn't prune.")):
        try:
            step(session, upkeep)
        except Exception as error:
            session.log_failure(failure, error)


def _archive(session: "Session", upkeep: Upkeep) -> None:
    own = datasets_of(session.store, session.process.run)
    for dataset in all_datasets(session.store):
        if dataset.id in own and (rules := upkeep.rules(dataset.name)):
            done = archive(session.store, dataset, rules, session.now())
            session.count("archived", done.archived)
            if done.archived:
                session.log(logging.INFO, "History: archived %d items of %s.", done.archived, dataset.name)
            if done.unreadable:
                session.count("unreadable_dates", done.unreadable)
            if done.warning:
                session.log(logging.WARNING, "%s", done.warning)


def _prune(session: "Session", upkeep: Upkeep) -> None:
    store, now = session.store, session.now()
    # Beside a backup or another prune, it is left to the next crawl.
    if upkeep.ages and not store.locks.is_held(LOCK) and _take_daily_turn(store.db, now):
        for done in prune(store, upkeep.ages, all_datasets(store), now):
            session.count(_STATS[done.what], done.count)
            if done.count or done.held_back_by:
                session.log(logging.INFO, "History: %s", done.sentence())


def _take_daily_turn(db: Database, now: int) -> bool:
    """True for one crawl a day. A prune that then fails isn't repeated by every crawl of that day."""
    with db.write() as tx:
        last = meta.read(tx, _LAST_PRUNE)
        if last is not None and abs(now - int(last)) < _PRUNE_EVERY:
            return False
        meta.write(tx, _LAST_PRUNE, str(now))
    return True
