"""What a run works out when it opens and when it reads a feed: which pages go first.

The methods that read the store run in threads.
"""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from scrapy_history.full_commands import commands_for
from scrapy_history.recording.session import Session
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.feed_trust import believable, is_flagged
from scrapy_history.rules.schedule.known_page import HostTrust, KnownPage
from scrapy_history.rules.schedule.policies import POLICIES, Freshness
from scrapy_history.rules.schedule.scheduler import within_budget
from scrapy_history.rules.values.codec import input_hash
from scrapy_history.scheduling.audits import Audits
from scrapy_history.scheduling.feeds import Entry
from scrapy_history.scheduling.freshness import find_scale, latest_freshness
from scrapy_history.scheduling.learner import learn
from scrapy_history.scheduling.rechecks import LieWatch
from scrapy_history.scheduling.schedule_settings import ScheduleConfig
from scrapy_history.scheduling.stored_schedule import calibrated, keep_scale
from scrapy_history.store import audit_rows, known_pages
from scrapy_history.store.bulk import batches
from scrapy_history.store.host_rows import load_trust
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.recording import earlier_crawls

# In seconds. Another process may be learning from the very run that this one must decide by.
_LEARNING_WAIT = 3600


class Plan:
    """Pages are named by their address's number, which can be had from a request before it is scheduled."""

    def __init__(self, session: Session, config: ScheduleConfig) -> None:
        self._session = session
        self.config = config
        self.scheduler = config.scheduler
        self.hosts: dict[str, HostTrust] = {}
        self.lastmods: dict[int, int] = {}
        self.changed: set[int] = set()
        self.not_due: set[int] = set()  # expected to be answered from the store
        self.budget: Budget | None = None
        self.audits = Audits(session)
        self.lies = LieWatch(session, self.hosts)
        self._coverage: known_pages.Coverage | None = None
        self._previous_run: int | None = None

    def open(self) -> None:
        session, db = self._session, self._session.store.db
        hashes = input_hash(session.arguments), input_hash(session.plain_arguments)
        with db.write() as tx:
            earlier_crawls.describe_run(tx, session.process.run, *hashes, self.config.stored())
        if not session.knows_pages:
            return
        self._learn()
        with db.read() as tx:
            before = earlier_crawls.previous_run(tx, session.process.run)
            self._coverage = known_pages.Coverage(tx, session.spider.name)
            self.scheduler = calibrated(tx, session.spider.name, replace(self.scheduler, run_gap=before.gap))
            self.lies.declarations = audit_rows.declarations(tx, before.run or 0)
        self._previous_run = before.run
        self.aim()
        if before.run is not None and self.scheduler.policy is not None:
            self._rank(before.run)
        if before.run is not None and session.config.conditional and session.config.full_refetch is not None:
            self.audits.open(before.run, self.not_due)

    def _learn(self) -> None:
        session = self._session
        wait = 0 if self.scheduler.policy is None else _LEARNING_WAIT
        learn(session.store, session.spider.name, session.now, wait)

    def aim(self, *, whole_spider: bool = False) -> None:
        """Sets the scale that reaches HISTORY_FRESHNESS, if there is one to reach."""
        session, db, target = self._session, self._session.store.db, self.config.target
        if target is None or self._previous_run is None:
            return
        scale = find_scale(
            db, target, self.scheduler, self._previous_run, session.now(), whole_spider=whole_spider
        )
        self.scheduler = replace(self.scheduler, policy=Freshness(scale))
        with db.write() as tx:
            keep_scale(tx, session.process.run, scale)

    def _log_freshness(self) -> None:
        session = self._session
        with session.store.db.read() as tx:
            found = latest_freshness(tx, session.spider.name, session.process.run)
        if found is not None and found.run == session.process.run:
            said = commands_for(session.crawler.settings).within(f"{found.message} {found.fix}".strip())
            session.log(logging.WARNING if found.shortfall else logging.INFO, "History: %s", said)

    def close(self) -> None:
        self._learn()
        if self.lastmods and self._session.counts["not_modified"]:
            audit_rows.note_late_dates(self._session.store.db, self._session.process.run, self.lastmods)
        if self.config.target is not None:
            self._log_freshness()
        if self.scheduler.policy is not None and self.config.name not in POLICIES:
            self.hosts.clear()
            for pages in known_pages.of_run(self._session.store.db, self._session.process.run):
                self._keep_intervals([page for page in pages if page.schedule is not None])

    def _keep_intervals(self, pages: list[KnownPage]) -> None:
        db, now = self._session.store.db, self._session.now()
        with db.read() as tx:
            self.prepare(tx, pages)
        decided = [(self.decide(page, now, self.lastmods.get(page.url_hash)), page.id) for page in pages]
        with db.write() as tx:
            known_pages.keep_own_intervals(tx, [(each.interval, page) for each, page in decided if each])

    def prepare(self, tx: Connection, pages: list[KnownPage]) -> list[KnownPage]:
        """Readies pages for a decision."""
        if self._coverage is not None:
            self._coverage.mark_missed(tx, pages)
        self.load_hosts(tx, {host for page in pages for host in (page.host, page.copy_host)})
        return pages

    def load_hosts(self, tx: Connection, hosts: Collection[str]) -> None:
        for host, trust in load_trust(tx, [host for host in hosts if host not in self.hosts]).items():
            self.hosts.setdefault(host, trust)

    def decide(self, page: KnownPage, now: int, lastmod: int | None) -> Decision | None:
        """None if the project's own policy fails, which costs requests and nothing else."""
        try:
            decision = page.decide(self.scheduler, self.hosts[page.host], now, lastmod)
        except Exception as error:
            message = f"HISTORY_SCHEDULE failed, so pages are fetched: {type(error).__name__}: {error}"
            self._session.warn_once("policy", message)
            return None
        if decision.cause == "burst" and decision.burst is not None:
            news = f"History: {page.host} had a burst of changes, so its other pages are due"
            self._session.warn_once(f"burst {page.host}", f"{news}: {decision.burst.reason}.", logging.INFO)
        return decision

    def _decisions(self, run: int) -> Iterator[tuple[int, Decision]]:
        db, now = self._session.store.db, self._session.now()
        for pages in known_pages.of_run(db, run):
            with db.read() as tx:
                self.prepare(tx, pages)
            for page in pages:
                if page.must_be_asked_for() is None and (decision := self.decide(page, now, None)):
                    if not decision.due or self.config.budget is not None:
                        self.not_due.add(page.url_hash)
                    yield page.id, decision

    def _rank(self, run: int) -> None:
        budget = Budget(self.config.budget or 0, self._decisions(run))
        if self.config.budget is not None:
            self.budget = budget
            with self._session.store.db.read() as tx:
                self.not_due.difference_update(known_pages.url_hashes(tx, budget.reserved))

    def add_entries(self, entries: Iterable[Entry]) -> list[tuple[int, str]]:
        """Returns each entry's address as a number and in full."""
        now, listed = self._session.now(), []
        for batch in batches(entries):
            dates = {}
            for url, lastmod in batch:
                listed.append((url_hash := url_hash_of(url), url))
                if (lastmod := believable(lastmod, now)) is not None:
                    self.lastmods[url_hash] = max(lastmod, self.lastmods.get(url_hash, lastmod))
                dates[url_hash] = self.lastmods.get(url_hash)
            if self._session.knows_pages:
                self._reconsider(dates, now)
        return listed

    def _reconsider(self, dates: dict[int, int | None], now: int) -> None:
        pages = self.pages_at(dates)
        self.changed.update(dates.keys() - {page.url_hash for page in pages})
        for page in pages:
            if self.is_new_or_changed(page, lastmod := dates[page.url_hash]):
                self.changed.add(page.url_hash)
            elif lastmod is not None and self.scheduler.policy and page.must_be_asked_for() is None:
                decision = self.decide(page, now, lastmod)
                if decision is not None and not decision.due:
                    self._mark_not_due(page)

    def _mark_not_due(self, page: KnownPage) -> None:
        self.not_due.add(page.url_hash)
        if self.budget is not None:
            self.budget.release(page.id)
        self.audits.pass_on(page)

    def pages_at(self, addresses: Collection[int]) -> list[KnownPage]:
        with self._session.store.db.read() as tx:
            return self.prepare(tx, known_pages.by_url_hash(tx, self._session.spider.name, addresses))

    def is_new_or_changed(self, page: KnownPage, lastmod: int | None) -> bool:
        schedule = page.schedule
        if schedule is None or lastmod is None:
            return schedule is None
        return self.hosts[page.host].feed.follows and is_flagged(
            lastmod, schedule.lastmod, schedule.checked_at
        )


class Budget:
    """Spends HISTORY_BUDGET on the most urgent pages, although they are requested in any order.

    Requests are reserved when the run opens. A page that a feed flags later can take one over.
    """

    def __init__(self, limit: int, decisions: Iterable[tuple[int, Decision]]) -> None:
        # One more than needed, so that a limit of 0 runs through the decisions too.
        chosen = within_budget((((page, each.urgency), each) for page, each in decisions), limit + 1)[:limit]
        self._lock = threading.Lock()
        self._reserved = dict(chosen)  # most urgent first
        self._free = limit - len(chosen)

    @property
    def reserved(self) -> set[int]:
        return set(self._reserved)

    def release(self, page: int) -> None:
        with self._lock:
            if self._reserved.pop(page, None) is not None:
                self._free += 1

    def spend(self, page: int, decision: Decision) -> bool:
        with self._lock:
            if self._reserved.pop(page, None) is not None:
                return True
            if self._free:
                self._free -= 1
                return True
            least = next(reversed(self._reserved.values()), None)
            if least is not None and decision.urgency[:2] > least[:2]:
                self._reserved.popitem()
                return True
            return False
