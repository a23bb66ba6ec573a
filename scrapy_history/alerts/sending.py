"""Sending what is due, oldest first. A digest counts as delivered only once its receiver has said so."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from typing import Literal

from scrapy_history.alerts.alert_rules import Rule
from scrapy_history.alerts.digest import Digest, bodies, make_digest
from scrapy_history.alerts.outbox import Due, Outbox
from scrapy_history.alerts.receivers import Failure, Message, Receiver
from scrapy_history.store.queries.run_list import list_runs
from scrapy_history.store.store import Store

Mode = Literal["send", "list", "skip"]

_PAUSES = (0.1, 0.4)
# Whoever has the turn looks again for what came in meanwhile, so this only has to bridge its last moment.
_LOCK_WAIT = 0.5


@dataclass(frozen=True)
class Alerts:
    rules: tuple[Rule, ...]
    receivers: tuple[Receiver, ...]
    timeout: float
    most_events: int


@dataclass(frozen=True)
class Delivery:
    """`state` is "sent", "skipped" or "pending". `problem` says why sending failed."""

    receiver: str
    spider: str
    run: int
    state: str
    title: str | None
    problem: str | None = None


def subscribe(store: Store, alerts: Alerts, spider: str) -> None:
    for receiver in alerts.receivers:
        outbox = Outbox(store, receiver.name, spider)
        outbox.subscribe()
        outbox.note_rules(alerts.rules)


def deliver(
    store: Store, alerts: Alerts, spider: str, mode: Mode = "send", budget: float = inf
) -> list[Delivery]:
    """Receivers are served side by side. None is offered another digest after `budget` seconds of sending."""

    def serve(receiver: Receiver) -> list[Delivery]:
        return list(_Sender(store, alerts, receiver, spider, budget).work(mode))

    if len(alerts.receivers) == 1:
        return serve(alerts.receivers[0])
    with ThreadPoolExecutor(len(alerts.receivers) or 1, "history-alerts") as pool:
        return [delivery for served in pool.map(serve, alerts.receivers) for delivery in served]


def send_with_retries(receiver: Receiver, message: Message, timeout: float) -> Failure | None:
    """All attempts share one time-out."""
    deadline = time.monotonic() + timeout
    failure = receiver.send(message, timeout)
    for pause in _PAUSES:
        if not (failure and failure.temporary) or (left := deadline - time.monotonic() - pause) < pause:
            break
        time.sleep(pause)
        failure = receiver.send(message, left)
    return failure


class _Sender:
    def __init__(self, store: Store, alerts: Alerts, receiver: Receiver, spider: str, budget: float) -> None:
        self._store, self._alerts, self._receiver, self._budget = store, alerts, receiver, budget
        self._outbox = Outbox(store, receiver.name, spider)

    def work(self, mode: Mode) -> Iterator[Delivery]:
        outbox = self._outbox
        if mode == "list":
            yield from (self._report(due, "pending", d) for due in outbox.due() if (d := self._digest(due)))
            return
        with outbox.turn(_LOCK_WAIT) as had:
            if not had:
                yield from (
                    self._report(due, "pending", None, "another job is sending") for due in outbox.due()
                )
            elif mode == "skip":
                yield from self._skip()
            else:
                yield from self._send_all()

    def _skip(self) -> Iterator[Delivery]:
        for due in self._outbox.due():
            digest = self._digest(due)
            self._outbox.note_delivery(due)
            if digest:
                yield self._report(due, "skipped", digest)

    def _send_all(self) -> Iterator[Delivery]:
        """Whether a receiver is down or can't take one digest shows only in what it does with another.

        So one digest may be passed over, and a second failure ends the round. The least tried go next, or
        two bad ones in a row would block the rest.
        """
        passed_over = None
        while queue := [due for due in self._outbox.due() if due.run != passed_over]:
            while queue:
                due = queue[0] if passed_over is None else min(queue, key=lambda due: due.tries)
                queue.remove(due)
                if not (digest := self._digest(due)):
                    self._outbox.note_delivery(due)
                    continue
                if self._budget <= 0:
                    self._outbox.note_delay(due)
                    yield self._report(due, "pending", digest, "older digests took up the time")
                    return
                self._outbox.note_attempt(due)
                if not (failure := self._send(digest)):
                    self._outbox.note_delivery(due)
                    yield self._report(due, "sent", digest)
                    continue
                yield self._report(due, "pending", digest, failure.why)
                if passed_over is not None or (failure.temporary and not due.tries):
                    return
                passed_over = due.run

    def _digest(self, due: Due) -> Digest | None:
        runs, alerts = list(list_runs(self._store, ids=[due.run])), self._alerts
        return (
            make_digest(due, runs, self._outbox.news(due), alerts.rules, alerts.most_events) if runs else None
        )

    def _send(self, digest: Digest) -> Failure | None:
        begun = time.monotonic()
        failure = send_with_retries(self._receiver, Message(digest, bodies(digest)), self._alerts.timeout)
        if not failure:
            self._budget -= time.monotonic() - begun
        return failure

    def _report(self, due: Due, state: str, digest: Digest | None, problem: str | None = None) -> Delivery:
        title = digest["title"] if digest else None
        return Delivery(self._receiver.name, self._outbox.spider, due.run, state, title, problem)
