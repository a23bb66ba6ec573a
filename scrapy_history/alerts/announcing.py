"""Telling of settled runs as a crawl closes: signals for the project's code, and digests for receivers."""

import logging
from contextlib import ExitStack
from itertools import islice

from scrapy.utils.asyncio import run_in_thread

from scrapy_history import _compat, signals
from scrapy_history.alerts.outbox import SIGNALS, Due, Outbox
from scrapy_history.alerts.sending import Alerts, deliver, subscribe
from scrapy_history.recording.session import Session
from scrapy_history.rules.terms import Kind
from scrapy_history.store.field_types import tracked_names
from scrapy_history.store.queries.run_list import list_runs
from scrapy_history.store.snapshots import datasets_of

_SIGNALS: dict[str, object] = {
    Kind.NEW: signals.item_new,
    Kind.CHANGED: signals.item_changed,
    Kind.UNCERTAIN: signals.item_changed,
    Kind.REMOVED: signals.item_removed,
    Kind.REAPPEARED: signals.item_reappeared,
    Kind.RETRACTED: signals.change_retracted,
}
_BATCH = 200
_LOCK_WAIT = 10.0


class Announcer:
    def __init__(self, session: Session, alerts: Alerts) -> None:
        self._session = session
        self._alerts = alerts
        self._outbox = Outbox(session.store, SIGNALS, session.spider.name)

    async def subscribe(self) -> None:
        """Before the run ends: once any job has settled it, it would count as told."""
        session = self._session
        try:
            if self._alerts.receivers:
                await run_in_thread(subscribe, session.store, self._alerts, session.spider.name)
            if self._has_handlers(signals.run_settled, *_SIGNALS.values()):
                await run_in_thread(self._outbox.subscribe)
        except Exception as error:
            session.log_failure("History couldn't turn its alerts on.", error)

    async def announce(self) -> None:
        for step in (self._send_signals, self._send_digests):
            try:
                await step()
            except Exception as error:
                self._session.log_failure("History couldn't send its alerts; the next crawl will.", error)

    def _has_handlers(self, *wanted: object) -> bool:
        return any(_compat.has_handlers(self._session.crawler, signal) for signal in wanted)

    async def _send_signals(self) -> None:
        if not self._has_handlers(signals.run_settled, *_SIGNALS.values()):
            return
        turn = ExitStack()
        try:
            had = await run_in_thread(turn.enter_context, self._outbox.turn(_LOCK_WAIT))
            while had and (queue := await run_in_thread(self._outbox.due)):
                for due in queue:
                    await self._signal_run(due)
        finally:
            await run_in_thread(turn.close)

    async def _signal_run(self, due: Due) -> None:
        session = self._session
        send, spider = session.crawler.signals.send_catch_log_async, session.spider
        await run_in_thread(self._outbox.note_attempt, due)
        news = self._outbox.news(due) if self._has_handlers(*_SIGNALS.values()) else iter(())
        while batch := await run_in_thread(lambda: list(islice(news, _BATCH))):
            for event in (each.event for each in batch):
                change, record = event.change, event.new or event.old
                if signal := _SIGNALS.get(change.kind):
                    values = record.side.values if record else {}
                    await send(signal, change=change, values=values, dataset=change.dataset, spider=spider)
        if due.verdict_is_news:
            for run in await run_in_thread(lambda: list(list_runs(session.store, ids=[due.run]))):
                await send(signals.run_settled, run=run, spider=spider)
        await run_in_thread(self._outbox.note_delivery, due)

    async def _send_digests(self) -> None:
        session, alerts = self._session, self._alerts
        if not alerts.receivers:
            if alerts.rules and session.crawler.settings.get("HISTORY_ALERTS"):
                session.log(
                    logging.WARNING,
                    "HISTORY_ALERTS has no receiver. Set HISTORY_ALERT_WEBHOOK or HISTORY_ALERT_APPRISE.",
                )
            return
        for rule in await run_in_thread(self._unmatchable_rules):
            session.log(logging.WARNING, "The alert %r can't match: this spider tracks no such field.", rule)
        for each in await run_in_thread(
            deliver, session.store, alerts, session.spider.name, "send", alerts.timeout
        ):
            session.count(f"alerts/{each.state}")
            if each.problem:
                session.log(
                    logging.WARNING,
                    "The digest of run %s for the receiver %r is pending (%s). "
                    "The next crawl sends it, and so does `scrapy history alerts`.",
                    *(each.run, each.receiver, each.problem),
                )

    def _unmatchable_rules(self) -> list[str]:
        store = self._session.store
        datasets = datasets_of(store, self._session.process.run)
        with store.db.read() as tx:
            tracked = {name for dataset in datasets for name in tracked_names(tx, dataset)}
        return [rule.text for rule in self._alerts.rules if tracked and not rule.can_match(tracked)]
