"""All the counts together: keeping them outside settling, and counting afresh to check or mend them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

from sqlalchemy import Connection, select, text

from scrapy_history.store import tables as t
from scrapy_history.store.counts.event_counts import add_events, counting_events, miscounted_events
from scrapy_history.store.counts.item_counts import add_items, counting_items, miscounted_items
from scrapy_history.store.counts.neglect_lists import (
    Revision,
    Transaction,
    are_miscounted,
    look_again,
    strike_off,
)
from scrapy_history.store.counts.page_counts import PageCounts, keep_pages, kept_pages, tally_pages
from scrapy_history.store.database import Database

_MANIFESTS = text(
    "SELECT id FROM runs WHERE ended_at IS NOT NULL AND (id IN "
    "(SELECT manifest FROM snapshots WHERE dataset = :dataset AND superseded = 0) "
    "OR kind = 'crawl' AND id NOT IN (SELECT run FROM snapshots WHERE superseded = 0)) ORDER BY id"
)
_OF_PRUNED = text("SELECT manifest FROM snapshots GROUP BY manifest HAVING MIN(pruned) = 1")


@contextmanager
def changing_items(tx: Connection, dataset: int, items: Collection[int]) -> Iterator[None]:
    """Around a change to these items' own rows, for which no lease is needed."""
    with counting_items(tx, dataset, items):
        yield
    look_again(tx, dataset, items)


@contextmanager
def erasing_items(
    tx: Connection, dataset: int, items: Collection[int], keys: Collection[str]
) -> Iterator[None]:
    """Around deleting these items' histories. The `keys` go too."""
    strike_off(tx, dataset, keys)
    with counting_items(tx, dataset, items), counting_events(tx, dataset, items):
        yield


def miscounts(db: Database) -> Iterator[str]:
    """Each count is compared within one transaction, so this holds while crawls settle."""
    with db.read() as tx:
        datasets = tx.execute(select(t.datasets.c.id, t.datasets.c.name).order_by(t.datasets.c.name)).all()
    runs: set[int] = set()
    for dataset, name in datasets:
        with db.read() as tx:
            wrong = {
                "items": any(miscounted_items(tx, dataset)),
                "events": any(miscounted_events(tx, dataset).values()),
                "neglected items": are_miscounted(tx, dataset),
            }
        for what in filter(wrong.get, wrong):
            yield f"the {what} of {name} are miscounted; `rebuild` mends that"
        runs |= _miscounted_pages(db.read, dataset).keys()
    yield from (f"the pages of run {run} are miscounted; `rebuild` mends that" for run in sorted(runs))


def recount(read: Transaction, write: Transaction, dataset: int) -> None:
    """The caller holds the lease. Differences are added, so others may write while this reads."""
    with read() as tx:
        items, events = miscounted_items(tx, dataset), miscounted_events(tx, dataset)
    wrong = _miscounted_pages(read, dataset)
    with write() as tx:
        add_items(tx, dataset, items)
        add_events(tx, dataset, events)
        for run, kept in wrong.items():
            if kept_pages(tx, run) == kept:
                keep_pages(tx, run)


def count_for_the_first_time(tx: Connection) -> None:
    def same() -> nullcontext[Connection]:
        return nullcontext(tx)

    for dataset in tx.scalars(select(t.datasets.c.id)).all():
        recount(same, same, dataset)
        Revision(same, same, dataset).finish()
    for run in tx.scalars(_OF_PRUNED).all():
        if kept := kept_pages(tx, run):
            keep_pages(tx, run, kept._replace(pruned=True))


def _miscounted_pages(read: Transaction, dataset: int) -> dict[int, PageCounts | None]:
    """What is kept, for those of its runs and of the runs with no dataset where that is wrong."""
    with read() as tx:
        runs = tx.scalars(_MANIFESTS, {"dataset": dataset}).all()
    wrong = {}
    for run in runs:
        with read() as tx:
            kept = kept_pages(tx, run)
            if not (kept and kept.pruned) and kept != tally_pages(tx, run) and _has_ended(tx, run):
                wrong[run] = kept
    return wrong


def _has_ended(tx: Connection, run: int) -> bool:
    """A JOBDIR may have been resumed since the runs were listed."""
    return tx.scalar(select(t.runs.c.ended_at).where(t.runs.c.id == run)) is not None
