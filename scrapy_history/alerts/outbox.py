"""What each receiver has yet to hear of a spider's runs.

A receiver has a cursor for each run, so a run that is still open holds up no other. Its subscription's own
cursor only says below which event there is nothing left to look for.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from sqlalchemy import Connection, select, text, update

from scrapy_history.alerts.alert_rules import Rule
from scrapy_history.rules.times import EARLIEST
from scrapy_history.rules.values.keys import digest
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.queries.events import EVENT_COLUMNS, EVENT_JOINS, NOT_RETRACTED, Event, EventReader
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.settling.deriving.history_diff import next_cursor
from scrapy_history.store.store import Store

SIGNALS = "signals"

_THIS = "receiver = :receiver AND spider = :spider"
_EVENTS = (
    f"SELECT {EVENT_COLUMNS}, COALESCE(o.kind, e.kind) AS about "
    f"FROM events e {EVENT_JOINS} "
    "LEFT JOIN events o ON o.id = e.retracts "
    f"WHERE s.run + 0 = :run AND e.quiet = 0 AND {NOT_RETRACTED} AND e.id <= :until "
    "AND (e.retracts IS NULL OR (o.quiet = 0 AND o.id > :offered_after AND o.id <= :offered_until))"
)


@dataclass(frozen=True)
class Due:
    """A settled run's events in (`after`, `until`], and perhaps its verdict.

    `mark` changes when the run is resumed or overruled. Events in `offered` may have been received already.
    Today's rules have been applied to the runs of `spider` after the time `rules_since`.
    """

    run: int
    mark: str
    verdict_is_news: bool
    after: int
    until: int
    offered: tuple[int, int]
    tries: int
    spider: str
    rules_since: int


@dataclass(frozen=True)
class News:
    """`about` is the kind of the event, or of the one that it retracts."""

    event: Event
    about: str
    reader: EventReader


def subscribed_spiders(store: Store) -> list[str]:
    with store.db.read() as tx:
        spider, receiver = t.subscriptions.c.spider, t.subscriptions.c.receiver
        return list(tx.scalars(select(spider).distinct().where(receiver != SIGNALS).order_by(spider)))


def stuck_digests(store: Store) -> list[tuple[str, str, int]]:
    """The receiver, the spider and the oldest run of each queue that is held up and not being sent."""
    with store.db.read() as tx:
        sql = text(
            "SELECT d.receiver, r.spider, MIN(r.id) FROM deliveries d JOIN runs r ON r.id = d.run "
            "WHERE d.pending = 1 AND d.receiver <> :signals GROUP BY d.receiver, r.spider ORDER BY 1, 2"
        )
        rows = tx.execute(sql, {"signals": SIGNALS}).all()
    return [
        (receiver, spider, run)
        for receiver, spider, run in rows
        if not store.locks.is_held(_turn(receiver, spider))
    ]


def give_up_digests(store: Store) -> None:
    """For receivers that the settings no longer name."""
    with store.db.write() as tx:
        tx.execute(update(t.deliveries).where(t.deliveries.c.pending == 1).values(pending=0))


def _turn(receiver: str, spider: str) -> str:
    return f"alerts-{digest(f'{receiver} {spider}')}"


class Outbox:
    """`receiver` is a name such as "webhook", never an address."""

    def __init__(self, store: Store, receiver: str, spider: str) -> None:
        self._store = store
        self.receiver = receiver
        self.spider = spider
        self._names = {"receiver": receiver, "spider": spider}

    def turn(self, wait: float) -> AbstractContextManager[bool]:
        """Held while delivering, so that two jobs don't both send one digest."""
        return self._store.locks.hold(_turn(self.receiver, self.spider), wait)

    def subscribe(self) -> None:
        """The first time, runs that have settled already count as told."""
        with self._store.db.write() as tx:
            if self._subscription(tx):
                return
            top, marks = next_cursor(tx) - 1, self._settled_runs(tx)
            first_unsettled = text(
                "SELECT (SELECT MIN(e.id + 0) FROM events e WHERE e.snapshot = s.id) FROM snapshots s "
                "JOIN runs r ON r.id = s.run WHERE r.spider = :spider AND s.settled = 0"
            )
            start = min([top, *(first - 1 for first in tx.scalars(first_unsettled, self._names) if first)])
            bulk.insert_row(tx, t.subscriptions, {**self._names, "start": start, "cursor": start})
            rows = [(self.receiver, run, top, top, mark) for run, mark in marks.items()]
            bulk.insert(tx, t.deliveries, ("receiver", "run", "tried", "cursor", "mark"), rows, "ignore")

    def note_rules(self, rules: Iterable[Rule]) -> None:
        """What was flapping under other rules, or none, has yet to be told."""
        sql = text(
            "UPDATE subscriptions SET rules = :rules, rules_since = (SELECT MAX(ended_at) FROM runs "
            f"WHERE spider = :spider) WHERE {_THIS} AND COALESCE(rules, '') <> :rules"
        )
        with self._store.db.write() as tx:
            tx.execute(sql, {**self._names, "rules": digest(repr(sorted(rule.text for rule in rules)))})

    def due(self) -> list[Due]:
        """Oldest run first."""
        with self._store.db.read() as tx:
            if not (subscription := self._subscription(tx)):
                return []
            start, floor, rules_since = subscription
            top, marks = next_cursor(tx) - 1, self._settled_runs(tx)
            sql = text("SELECT run, tried, cursor, mark, tries FROM deliveries WHERE receiver = :receiver")
            told = {run: rest for run, *rest in tx.execute(sql, self._names)}
            spans = self._untold_events(tx, floor)
        lowest = min([top, *(after for after, _ in spans.values())])
        if lowest > floor:
            with self._store.db.write() as tx:
                sql = text(f"UPDATE subscriptions SET cursor = :lowest WHERE {_THIS} AND cursor < :lowest")
                tx.execute(sql, {**self._names, "lowest": lowest})
        due = []
        for run, mark in marks.items():
            tried, cursor, old_mark, tries = told.get(run, (0, 0, "", 0))
            if mark != old_mark or run in spans:
                after, until = spans.get(run, (cursor, cursor))
                due.append(
                    Due(
                        run,
                        mark,
                        mark != old_mark,
                        after,
                        until,
                        (start, tried),
                        tries,
                        self.spider,
                        rules_since,
                    )
                )
        return due

    def news(self, due: Due) -> Iterator[News]:
        """An event that was retracted before it was ever offered is left out, and so is its retraction."""
        reader = EventReader(self._store)
        after, until = due.offered
        params = {"run": due.run, "until": due.until, "offered_after": after, "offered_until": until}
        for row in paged(self._store, _EVENTS, {"e.id": due.after}, **params):
            yield News(reader.read(row), row.about, reader)

    def note_attempt(self, due: Due) -> None:
        """Before sending: a receiver may get a digest and fail to say so."""
        self._note(due, tried=due.until, pending=1, tries=due.tries + 1)

    def note_delay(self, due: Due) -> None:
        self._note(due, pending=1)

    def note_delivery(self, due: Due) -> None:
        self._note(due, tried=due.until, cursor=due.until, mark=due.mark, pending=0, tries=0)

    def _note(self, due: Due, **changes: int | str) -> None:
        this = (t.deliveries.c.receiver == self.receiver, t.deliveries.c.run == due.run)
        blank = {"receiver": self.receiver, "run": due.run, "tried": 0, "cursor": 0, "mark": ""}
        with self._store.db.write() as tx:
            if not tx.execute(update(t.deliveries).where(*this).values(changes)).rowcount:
                bulk.insert_row(tx, t.deliveries, blank | changes)

    def _subscription(self, tx: Connection) -> tuple[int, int, int] | None:
        sql = text(f"SELECT start, cursor, rules_since FROM subscriptions WHERE {_THIS}")
        row = tx.execute(sql, self._names).first()
        return (
            (row.start, row.cursor, EARLIEST if row.rules_since is None else row.rules_since) if row else None
        )

    def _settled_runs(self, tx: Connection) -> dict[int, str]:
        """A verdict that an import or a backfill changes leaves the mark as it is: that is news to nobody."""
        marks: dict[int, set[str]] = defaultdict(set)
        unsettled = set()
        sql = text(
            "SELECT r.id, r.ended_at, s.dataset, s.settled, s.overrule FROM runs r "
            "LEFT JOIN snapshots s ON s.run = r.id AND s.superseded = 0 WHERE r.spider = :spider "
            "AND r.kind = 'crawl' AND r.ended_at IS NOT NULL ORDER BY r.started_at, r.id"
        )
        for run, ended_at, dataset, settled, overrule in tx.execute(sql, self._names):
            marks[run] |= {str(ended_at), f"{overrule}:{dataset}"} if overrule else {str(ended_at)}
            if settled == 0:
                unsettled.add(run)
        return {run: " ".join(sorted(parts)) for run, parts in marks.items() if run not in unsettled}

    def _untold_events(self, tx: Connection, floor: int) -> dict[int, tuple[int, int]]:
        sql = text(
            "SELECT r.id, MIN(e.id) - 1, MAX(e.id) FROM events e "
            "LEFT JOIN snapshots s ON s.id = e.snapshot + 0 LEFT JOIN runs r ON r.id = s.run "
            "LEFT JOIN deliveries d ON d.receiver = :receiver AND d.run = r.id WHERE e.id > :floor "
            "AND e.quiet = 0 AND r.spider = :spider AND e.id > COALESCE(d.cursor, 0) GROUP BY r.id"
        )
        rows = tx.execute(sql, {**self._names, "floor": floor})
        return {run: (after, until) for run, after, until in rows}
