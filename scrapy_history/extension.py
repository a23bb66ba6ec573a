"""The extension, which opens a run and settles it, and the base of the components that record into it."""

import atexit
import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from uuid import uuid4

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.asyncio import run_in_thread

from scrapy_history import _compat
from scrapy_history.alerts.alert_settings import read_alerts
from scrapy_history.alerts.announcing import Announcer
from scrapy_history.errors import HistoryError, StoreError
from scrapy_history.project.code_versions import extractor_of, scraper_version
from scrapy_history.project.declarations import check_item_classes
from scrapy_history.recording.item_context import clear_for_each_item
from scrapy_history.recording.item_flow import ItemFlow
from scrapy_history.recording.pipeline_watch import PipelineWatch
from scrapy_history.recording.prober import Prober
from scrapy_history.recording.receipt import Receipt
from scrapy_history.recording.session import Session, logger
from scrapy_history.recording.summary import summarise
from scrapy_history.recording.visits import Visit
from scrapy_history.retention.upkeep import run_upkeep
from scrapy_history.retention.upkeep_settings import read_upkeep
from scrapy_history.rules.times import MINUTE, SECOND
from scrapy_history.rules.values.codec import input_hash
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.settings import Reader, open_store, read_config
from scrapy_history.store import runs
from scrapy_history.store.connections import CRAWL_CACHE
from scrapy_history.store.datasets import load_guesses, load_item_classes
from scrapy_history.store.inherited_addresses import load_inherited
from scrapy_history.store.jobs import MissedRun, clear_missed_run, note_missed_run
from scrapy_history.store.recording.earlier_crawls import extractor_name, keep_format_1_name
from scrapy_history.store.settling.settle import (
    LEASE_WAIT,
    BusyError,
    settle,
    settle_so_far,
    unsettled_datasets,
)
from scrapy_history.store.snapshots import datasets_of
from scrapy_history.store.stored_pages import has_pages

# An item can be written this long after its page was fetched; a slower one waits for the run's end.
_SETTLE_LAG = 10 * MINUTE
_LONGEST_SLEEP = 1.0


def _spare_start_up_objects() -> None:
    """They last as long as the process, yet each full collection would stop the reactor to walk them.

    Importing SQLAlchemy adds many. At exit they are the collector's again, so unclosed files are flushed.
    """
    gc.freeze()
    atexit.register(gc.unfreeze)


class HistoryExtension:
    """Opens a run when the spider opens, and settles it when the spider closes.

    It holds what the other components share, so switching it off switches them all off.
    """

    def __init__(self, crawler: Crawler) -> None:
        """Whatever is wrong with the settings, the declarations or the store stops the crawl here."""
        settings = crawler.settings
        if not Reader(settings).flag("HISTORY_ENABLED") or crawler.spider is None:
            raise NotConfigured
        config = read_config(settings)
        alerts = read_alerts(settings)
        self._upkeep = read_upkeep(settings)
        check_item_classes(type(crawler.spider), settings)
        store = open_store(settings, create=True, cache=CRAWL_CACHE)
        if config.run_id:
            runs.check_joinable(store, crawler.spider.name, config.run_id)
        self.session = Session(crawler, config, store)
        self.items = ItemFlow(self.session)
        self.receipt = Receipt(self.session)
        self._watch = PipelineWatch(self.session)
        self._settler = _PeriodicSettler(self.session)
        self._prober = Prober(self.session, self.items)
        self._announcer = Announcer(self.session, alerts)
        self.scheduling = Scheduling(self.session)
        self._jobdir = _JobDir(settings["JOBDIR"]) if settings.get("JOBDIR") and not config.run_id else None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        crawler.signals.connect(self._request_dropped, signals.request_dropped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with without_traceback():
            return cls(crawler)

    async def _spider_opened(self) -> None:
        session = self.session
        if _compat.in_crawl_command():
            _spare_start_up_objects()
        with session:
            session.begin(await run_in_thread(self._begin_or_note_missed_run))
            session.log(
                logging.INFO, "History: run %s, in the store %s", session.process.run, session.store.shown
            )
            if self._jobdir and (problem := self._jobdir.begin(first_process=session.process.number == 0)):
                session.problems.append(problem)
            await self.scheduling.open()
            self._settler.start()
            self._prober.attach()
            self._watch.attach()
            clear_for_each_item(session.crawler)
            self.receipt.attach()

    def _begin_or_note_missed_run(self) -> runs.Process:
        session = self.session
        arguments = input_hash(session.plain_arguments)
        crawl = MissedRun(session.spider.name, session.config.scope, arguments, session.now())
        try:
            process = self._begin_process()
            self.receipt.begin(process.id)
        except Exception as error:
            self.receipt.note_unrecorded()
            note_missed_run(
                session.store,
                crawl._replace(cause=str(error) if isinstance(error, StoreError) else type(error).__name__),
            )
            raise
        clear_missed_run(session.store, crawl)
        return process

    def _begin_process(self) -> runs.Process:
        session = self.session
        config, spider, store = session.config, session.spider, session.store
        runs.close_crashed_runs(store)
        with store.db.read() as tx:
            session.knows_pages = has_pages(tx, spider.name)
            session.identities.inherited = load_inherited(tx)
            session.guesses = load_guesses(tx)
            session.item_classes = load_item_classes(tx)
        job_id = getattr(spider, "_job", None) or os.environ.get("SCRAPY_JOB")
        plan = runs.RunPlan(
            kind="crawl",
            spider=spider.name,
            extractor=config.extractor or self._extractor(),
            scraper=config.scraper or scraper_version(spider),
            started_at=session.now(),
            policy=config.policy,
            scope=config.scope,
            name=self._jobdir.run_name if self._jobdir else config.run_id,
            shared=config.run_id is not None,
            job_id=str(job_id) if job_id else None,
            expected_gap=config.expected_gap,
            upkeep=self._upkeep.to_json() if config.run_id else None,
        )
        return runs.begin_process(store, plan)

    def _extractor(self) -> str:
        session = self.session
        extractor = extractor_of(type(session.spider), session.crawler.settings)
        if extractor.version == extractor.as_in_format_1:
            return extractor.version
        with session.store.db.write() as tx:
            keep_format_1_name(tx, session.spider.name, *extractor)
            return extractor_name(tx, extractor.version)

    def _request_dropped(self, request: Request) -> None:
        if self.session.recording:
            with self.session:
                self.session.visits.drop(request)

    async def _spider_closed(self, reason: str) -> None:
        session = self.session
        try:
            if session.begun:
                await self._close(str(reason))
            else:
                await run_in_thread(self.receipt.note_unrecorded)
        except Exception as error:
            session.log_failure("History couldn't settle this run; the next crawl will.", error)
        finally:
            await run_in_thread(session.store.close)

    async def _close(self, reason: str) -> None:
        session = self.session
        await self._settler.stop()
        with session:
            self.items.decide_drops()
            session.visits.close()
        if self._jobdir and reason == runs.FINISHED:
            self._jobdir.finish()
        await self._announcer.subscribe()
        with session:
            await run_in_thread(self._watch.keep)
        await run_in_thread(self._end_process, reason)
        if not session.process.plan.shared:
            await run_in_thread(self._settle)
            await self.scheduling.close()
        await summarise(session)
        await self._announcer.announce()
        if not session.process.plan.shared and not session.counts["errors"]:
            await run_in_thread(
                run_upkeep, session.store, session.process.run, self._upkeep, session.now(), session
            )

    def _end_process(self, reason: str) -> None:
        session = self.session
        session.stop_writing()
        self.receipt.end()
        problem = "; ".join(session.problems) or None
        runs.end_process(
            session.store, session.process, session.now(), reason, problem, session.stored_arguments()
        )

    def _settle(self) -> None:
        """Its own datasets, then whatever crashed or interrupted jobs have left."""
        session, store = self.session, self.session.store
        schemas = [target.schema for target in self.items.targets.values()]
        runs.close_crashed_runs(store)
        own = datasets_of(store, session.process.run)
        for dataset in dict.fromkeys([*own, *unsettled_datasets(store)]):
            try:
                settle(store, dataset, schemas, LEASE_WAIT if dataset in own else 0)
            except BusyError as error:
                if dataset in own:
                    session.log(logging.WARNING, "%s", error)


class Component:
    """The base of the middlewares and pipelines. Without the extension there is no run, and they stay off."""

    def __init__(self, crawler: Crawler) -> None:
        extension = crawler.get_extension(HistoryExtension)
        if extension is None:
            raise NotConfigured
        self._session = extension.session
        self._items = extension.items
        self._receipt = extension.receipt
        self._scheduling = extension.scheduling

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _visit(self, request: Request | None) -> Visit | None:
        return self._session.visits.of(request) if self._session.recording else None


@contextmanager
def without_traceback() -> Iterator[None]:
    """Logs a HistoryError's message once, and still raises it for a program that awaits the crawl.

    `scrapy crawl` doesn't await it, so asyncio or Twisted would log it again, with all its frames.
    """
    try:
        yield
    except HistoryError as error:
        message = str(error)
        logger.error("%s", message)

        def is_logged(other: object) -> bool:
            return isinstance(other, HistoryError) and str(other) == message

        logging.getLogger("asyncio").addFilter(
            lambda entry: not is_logged(entry.exc_info and entry.exc_info[1])
        )
        _compat.hide_unhandled_failures(is_logged)
        raise


class _JobDir:
    """One run for a paused and resumed crawl. A file names it: only a clean close saves `spider.state`."""

    def __init__(self, path: str) -> None:
        self._marker = Path(path, "history-run")
        self._used = _compat.has_seen_requests(path)
        self.run_name = (self._marker.read_text() if self._marker.exists() else "") or f"jobdir-{uuid4().hex}"

    def begin(self, first_process: bool) -> str | None:
        """Returns the problem, if the directory will hide pages from a new run."""
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        self._marker.write_text(self.run_name)
        if first_process and self._used:
            return "its JOBDIR was used before, so pages were skipped as seen; give each crawl an empty one"
        return None

    def finish(self) -> None:
        self._marker.unlink(missing_ok=True)


class _PeriodicSettler:
    """Applies a long crawl's values while it runs, every HISTORY_SETTLE_EVERY."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history-interim", daemon=True)

    def start(self) -> None:
        if self._session.config.settle_every:
            self._thread.start()

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            await run_in_thread(self._thread.join)

    def _run(self) -> None:
        session = self._session
        every = session.config.settle_every or 0
        tried_at = applied_to = session.process.plan.started_at
        # It polls the clock, because HISTORY_CLOCK need not keep pace with the system's.
        while not self._stopping.wait(min(_LONGEST_SLEEP, every / SECOND)) and session.recording:
            if (now := session.now()) - tried_at < every:
                continue
            try:
                if settle_so_far(session.store, session.process.run, applied_to - _SETTLE_LAG):
                    applied_to = now
            except Exception as error:
                session.log_failure("History couldn't apply this run's values so far.", error)
            tried_at = session.now()
