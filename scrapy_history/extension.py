"""Opening a run when the spider opens, and settling it when the spider closes."""

import logging
import os
from typing import Any, Self

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.alerts.alert_settings import read_alerts
from scrapy_history.alerts.announcing import Announcer
from scrapy_history.errors import StoreError
from scrapy_history.project.code_versions import extractor_of, scraper_version
from scrapy_history.project.declarations import check_item_classes
from scrapy_history.recording.emitting import Emitter
from scrapy_history.recording.interim import Interim
from scrapy_history.recording.item_flow import Items
from scrapy_history.recording.jobdir import JobDir
from scrapy_history.recording.pipeline_watch import PipelineWatch
from scrapy_history.recording.prober import Prober
from scrapy_history.recording.session import Session
from scrapy_history.recording.summary import summarise
from scrapy_history.refusals import told_plainly
from scrapy_history.retention.upkeep import look_after, read_upkeep
from scrapy_history.rules.values.codec import input_hash
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.settings import Reader, open_store, read_config
from scrapy_history.store import runs
from scrapy_history.store.datasets import load_guesses
from scrapy_history.store.inherited_addresses import load_inherited
from scrapy_history.store.missed_runs import MissedRun, clear_missed_run, note_missed_run
from scrapy_history.store.recording.extractors import carry_name_over, extractor_name
from scrapy_history.store.settling.settle import LEASE_WAIT, BusyError, settle, unsettled_datasets
from scrapy_history.store.snapshots import datasets_of
from scrapy_history.store.stored_pages import has_pages


class HistoryExtension:
    def __init__(self, crawler: Crawler) -> None:
        """Whatever is wrong with the settings, the declarations or the store stops the crawl here."""
        settings = crawler.settings
        if not Reader(settings).flag("HISTORY_ENABLED") or crawler.spider is None:
            raise NotConfigured
        config = read_config(settings)
        alerts = read_alerts(settings)
        self._upkeep = read_upkeep(settings)
        check_item_classes(type(crawler.spider), settings)
        store = open_store(settings, create=True)
        if config.run_id:
            runs.check_joinable(store, crawler.spider.name, config.run_id)
        self._session = Session(crawler, config, store)
        self._items = Items(self._session)
        self._emitter = Emitter(self._session)
        self._watch = PipelineWatch(self._session)
        self._interim = Interim(self._session)
        self._prober = Prober(self._session, self._items)
        self._announcer = Announcer(self._session, alerts)
        self._scheduling = Scheduling(self._session)
        self._jobdir = JobDir(settings["JOBDIR"]) if settings.get("JOBDIR") and not config.run_id else None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        crawler.signals.connect(self._request_dropped, signals.request_dropped)
        crawler.signals.connect(self._item_lost, signals.item_dropped)
        crawler.signals.connect(self._item_lost, signals.item_error)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with told_plainly():
            return cls(crawler)

    async def _spider_opened(self) -> None:
        session = self._session
        with session:
            session.begin(await run_in_thread(self._begin_or_leave_a_note))
            session.log(
                logging.INFO, "History: run %s, in the store %s", session.process.run, session.store.shown
            )
            if self._jobdir and (problem := self._jobdir.begin(first_process=session.process.number == 0)):
                session.problems.append(problem)
            await self._scheduling.open()
            self._interim.start()
            self._prober.attach()
            self._watch.attach()
            self._emitter.attach()

    def _begin_or_leave_a_note(self) -> runs.Process:
        session = self._session
        arguments = input_hash(session.plain_arguments)
        crawl = MissedRun(session.spider.name, session.config.scope, arguments, session.now())
        try:
            process = self._begin_process()
            self._emitter.begin(process.id)
        except Exception as error:
            self._emitter.go_unrecorded()
            note_missed_run(
                session.store,
                crawl._replace(cause=str(error) if isinstance(error, StoreError) else type(error).__name__),
            )
            raise
        clear_missed_run(session.store, crawl)
        return process

    def _begin_process(self) -> runs.Process:
        session = self._session
        config, spider, store = session.config, session.spider, session.store
        runs.close_crashed_runs(store)
        with store.db.read() as tx:
            session.knows_pages = has_pages(tx, spider.name)
            session.identities.inherited = load_inherited(tx)
            session.guesses = load_guesses(tx)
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
        )
        return runs.begin_process(store, plan)

    def _extractor(self) -> str:
        session = self._session
        extractor = extractor_of(type(session.spider), session.crawler.settings)
        if extractor.version == extractor.as_in_format_1:
            return extractor.version
        with session.store.db.write() as tx:
            carry_name_over(tx, session.spider.name, *extractor)
            return extractor_name(tx, extractor.version)

    def _request_dropped(self, request: Request) -> None:
        if self._session.recording:
            with self._session:
                self._session.visits.drop(request)

    def _item_lost(self, item: Any) -> None:
        if self._session.recording:
            with self._session:
                self._items.lose(item)

    async def _spider_closed(self, reason: str) -> None:
        session = self._session
        try:
            if session.begun:
                await self._close(str(reason))
            else:
                await run_in_thread(self._emitter.go_unrecorded)
        except Exception as error:
            session.log_failure("History couldn't settle this run; the next crawl will.", error)
        finally:
            await run_in_thread(session.store.close)

    async def _close(self, reason: str) -> None:
        session = self._session
        await self._interim.stop()
        with session:
            self._items.decide_drops()
            session.visits.close()
        if self._jobdir and reason == runs.FINISHED:
            self._jobdir.finish()
        await self._announcer.subscribe()
        with session:
            await run_in_thread(self._watch.keep)
        await run_in_thread(self._end_process, reason)
        if not session.process.plan.shared:
            await run_in_thread(self._settle)
            await self._scheduling.close()
        await summarise(session)
        await self._announcer.announce()
        if not session.process.plan.shared and not session.counts["errors"]:
            await run_in_thread(look_after, session, self._upkeep)

    def _end_process(self, reason: str) -> None:
        session = self._session
        session.stop_writing()
        self._emitter.end()
        problem = "; ".join(session.problems) or None
        runs.end_process(
            session.store, session.process, session.now(), reason, problem, session.stored_arguments()
        )

    def _settle(self) -> None:
        """Its own datasets, then whatever dead or interrupted jobs have left."""
        session, store = self._session, self._session.store
        schemas = [target.schema for target in self._items.targets.values()]
        runs.close_crashed_runs(store)
        own = datasets_of(store, session.process.run)
        for dataset in dict.fromkeys([*own, *unsettled_datasets(store)]):
            try:
                settle(store, dataset, schemas, LEASE_WAIT if dataset in own else 0)
            except BusyError as error:
                if dataset in own:
                    session.log(logging.WARNING, "%s", error)
