"""Notes of crawls that couldn't begin their run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from scrapy_history.errors import StoreError
from scrapy_history.rules.history.overdue import Crawl
from scrapy_history.store.interning import digest
from scrapy_history.store.memos import leave_memo, read_memos, remove_memo
from scrapy_history.store.store import Store

_PREFIX = "missed-"


class MissedRun(NamedTuple):
    """`arguments` is the hash of those that are no credentials."""

    spider: str
    scope: str | None
    arguments: int | None
    at: int
    cause: str = ""

    @property
    def name(self) -> str:
        return _PREFIX + digest(repr(self[:3])).hex()


def is_made_up_for(missed: MissedRun, jobs: Sequence[Sequence[Crawl]]) -> bool:
    """A note is cleared by its job's next run. For arguments that are new, any later run will do."""
    own = [job for job in jobs if job[0].spider == missed.spider]
    alike = [job for job in own if any(crawl.arguments == missed.arguments for crawl in job)]
    if alike:
        return all(job[-1].retired for job in alike)
    return any(job[-1].started_at > missed.at for job in own)


def note_missed_run(store: Store, missed: MissedRun) -> None:
    """If this fails too, the crawl's log has the first error, and in time the job is overdue."""
    with suppress(OSError, StoreError):
        leave_memo(store, missed.name, json.dumps(missed))


def clear_missed_run(store: Store, begun: MissedRun) -> None:
    with suppress(OSError, StoreError):
        remove_memo(store, begun.name)


def missed_runs(store: Store) -> list[MissedRun]:
    texts = read_memos(store, _PREFIX).values()
    return sorted((MissedRun(*json.loads(text)) for text in texts), key=lambda missed: missed.at)
