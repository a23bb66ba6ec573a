"""What a spider can ask in order to crawl less than everything. A run that does so removes nothing."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime

from scrapy import Spider
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.backfill.replayer import replay_of
from scrapy_history.extension import HistoryExtension
from scrapy_history.recording.session import Session
from scrapy_history.rules.http.urls import with_secrets_of
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import Ending, KnownPage
from scrapy_history.rules.schedule.scheduler import within_budget
from scrapy_history.rules.times import maybe_datetime
from scrapy_history.scheduling.plan import Plan
from scrapy_history.store import known_pages
from scrapy_history.store.recording import earlier_crawls

_LEFT_OUT = "due_urls leaves out addresses stored without a secret, such as {}. Only a full crawl gets those."
_Address = tuple[str, int, int | None]  # in full, as a number, and the page that led to it


async def due_urls(spider: Spider) -> list[str]:
    """The spider's known item pages that are due, most urgent first. No listings, no POSTs."""
    if (extension := _recording(spider)) is None:
        return []
    session, scheduling = extension.session, extension.scheduling
    due = await run_in_thread(_due, session, scheduling.plan)
    scheduling.due_urls.update((url_hash, source) for _, url_hash, source in due)
    scheduling.watch_requests()
    return list(dict.fromkeys(url for url, _, _ in due))


async def last_complete_run(spider: Spider) -> datetime | None:
    """When the last complete run with the same scope or arguments started, or None if there is none."""
    if (extension := _recording(spider)) is None:
        return None
    return maybe_datetime(await run_in_thread(_last_complete_start, extension.session))


def _recording(spider: Spider) -> HistoryExtension | None:
    extension = spider.crawler.get_extension(HistoryExtension)
    return extension if extension is not None and extension.session.recording else None


def _make_selective(session: Session, kind: int, asked_for: str) -> None:
    with session.store.db.write() as tx:
        earlier_crawls.make_selective(tx, session.process.run, kind)
    session.log(logging.INFO, "History: the spider asked for %s, so this run removes nothing.", asked_for)


def _last_complete_start(session: Session) -> int | None:
    if session.process.plan.kind == "backfill":
        return replay_of(session.crawler).manifest.newer_than()
    with session.store.db.read() as tx:
        started_at = earlier_crawls.last_complete_start(tx, session.process.run)
    if started_at is not None:
        _make_selective(session, earlier_crawls.NEWER, "the time of its last complete run")
        with session.store.db.write() as tx:
            earlier_crawls.note_newer_than(tx, session.process.run, started_at)
    return started_at


def _due(session: Session, plan: Plan) -> Sequence[tuple[str, int, bytes | None]]:
    if session.process.plan.kind == "backfill":
        return replay_of(session.crawler).manifest.due_pages()
    if session.knows_pages:
        _make_selective(session, earlier_crawls.DUE, "the addresses that are due")
    plan.aim(whole_spider=True)
    always: list[_Address] = []
    budget = 2**30 if plan.config.budget is None else plan.config.budget
    scheduled = within_budget(_decisions(session, plan, always), budget + 1)[:budget]
    due = always + scheduled
    with session.store.db.read() as tx:
        sources = earlier_crawls.identities(tx, {source for _, _, source in due if source})
    return [(url, url_hash, sources.get(source or 0)) for url, url_hash, source in due]


def _decisions(session: Session, plan: Plan, always: list[_Address]) -> Iterator[tuple[_Address, Decision]]:
    now = session.now()
    for page in _item_pages(session, plan):
        key = (
            with_secrets_of(page.url, "") or page.url,
            page.url_hash,
            None if page.source == page.id else page.source,
        )
        doubted = page.rests_on_a_lie(plan.hosts[page.copy_host].validators)
        if (
            doubted
            or page.must_be_asked_for() not in (None, Why.PERSONAL)
            or (decision := plan.decide(page, now, plan.lastmods.get(page.url_hash))) is None
        ):
            always.append(key)
        elif decision.due:
            yield key, decision


def _item_pages(session: Session, plan: Plan) -> Iterator[KnownPage]:
    """Not those that a full crawl no longer finds: fetching one would bring its item back."""
    db, spider = session.store.db, session.spider.name
    with db.read() as tx:
        coverage = known_pages.Coverage(tx, spider, whole_runs_only=True)
    for pages in known_pages.of_spider(db, spider):
        with db.read() as tx:
            coverage.mark_missed(tx, pages)
            plan.load_hosts(tx, {host for page in pages for host in (page.host, page.copy_host)})
        for page in pages:
            reachable = page.method == "GET" and page.ending != Ending.GONE
            if reachable and not page.missed and page.check is not None and page.check.schedulable:
                if with_secrets_of(page.url, ""):
                    yield page
                else:
                    session.warn_once("due secrets", _LEFT_OUT.format(page.url))
