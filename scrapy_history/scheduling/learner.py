"""Learning change rates and trust from runs once they are settled, so that a held run teaches nothing.

It can be cut off and done again: a check no later than a page's last is passed over.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, select, text

from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.known_page import Check, Ending, HostTrust
from scrapy_history.rules.schedule.learning import (
    extracted_hash,
    has_changed,
    item_hash,
    short_hash,
    validator_evidence,
)
from scrapy_history.rules.schedule.run_review import RunReview
from scrapy_history.rules.terms import KEYLESS, Flag, State
from scrapy_history.scheduling.explaining import keep_forecast
from scrapy_history.scheduling.freshness import keep_freshness
from scrapy_history.scheduling.stored_schedule import calibrated, keep_calibration, load_schedule
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.connections import temporary_database
from scrapy_history.store.doubt_rows import is_doubted
from scrapy_history.store.host_rows import add_trust, load_trust
from scrapy_history.store.known_pages import CHUNK, decode_learned, encode_learned, page_chunks
from scrapy_history.store.recording.page_notes import ending
from scrapy_history.store.runs import update_run
from scrapy_history.store.store import Store

_RUNS_TO_LEARN_FROM = text(
    "SELECT r.id, r.started_at, r.ended_at FROM runs r WHERE r.spider = :spider AND r.kind = 'crawl' "
    "AND r.ended_at <> COALESCE(r.learned_to, 0) AND NOT EXISTS (SELECT 1 FROM snapshots s "
    "WHERE s.run = r.id AND s.superseded = 0 AND s.settled = 0) ORDER BY r.started_at"
)
_SNAPSHOTS = text("SELECT id, applied FROM snapshots WHERE run = :run AND manifest = run AND superseded = 0")
_EXTRACTORS = text("SELECT id, extractor FROM legs WHERE run = :run")
_CHUNK_END = text(
    "SELECT item FROM observations WHERE snapshot = :snapshot AND item > :after "
    "ORDER BY item LIMIT 1 OFFSET :size"
)
_OBSERVATIONS = text(
    "SELECT o.page, o.visit, i.key, r.fingerprint, r.schema, "
    f"CASE WHEN o.state = {State.CARRIED.value} AND i.id IS NOT NULL AND r.empty = 0 "
    "AND (i.record IS NULL OR i.removed_at IS NOT NULL OR i.missing_since IS NOT NULL "
    "OR (SELECT fingerprint FROM records WHERE id = i.record) <> r.fingerprint) THEN 1 ELSE 0 END "
    "FROM observations o LEFT JOIN records r ON r.id = o.record LEFT JOIN items i ON i.id = o.item "
    "WHERE o.snapshot = :snapshot AND o.item > :after AND o.item <= :end"
)
_VISITS = text(
    "SELECT f.page, f.visit, f.at, f.leg, f.status, f.outcome, f.flags, f.body, f.input, f.items, "
    "f.leads, p.host, p.last_run, p.last_leads, p.last_listed, p.differed, p.learned, "
    "c.host, c.body, c.etag, c.last_modified FROM fetches f "
    "LEFT JOIN pages p ON p.id = f.page LEFT JOIN pages c ON c.id = COALESCE(f.final, f.page) "
    "WHERE f.run = :run AND f.page BETWEEN :low AND :high AND f.body IS NOT NULL "
    f"AND NOT {is_doubted('f')} ORDER BY f.page, f.visit"
)


class _Visit(NamedTuple):
    page: int
    visit: int
    at: int
    process: int
    status: int | None
    outcome: int
    flags: int
    body: int | None
    input: int | None
    items: int
    links: int
    host: str
    last_run: int
    link_hashes: int
    lastmod: int | None
    differed: int
    learned: bytes | None
    stored_host: str
    stored_body: int | None
    etag: bytes | None
    last_modified: bytes | None


@dataclass(slots=True)
class _Extracted:
    hashes: int = 0
    schema: int | None = None
    differs: bool = False  # from the current state, although its page was not due


_NOTHING = _Extracted()


def learn(store: Store, spider: str, clock: Callable[[], int], wait: float = 0) -> None:
    """Waits that many seconds for another process that is learning."""
    with store.locks.hold(f"learning-{short_hash(spider.encode(errors='replace'))}", wait) as had:
        if not had:
            return  # the next crawl takes up what is left
        with store.db.read() as tx:
            runs = tx.execute(_RUNS_TO_LEARN_FROM, {"spider": spider}).all()
        for run, started_at, ended_at in runs:
            learner = _RunLearner(store, spider, run, started_at, clock())
            learner.learn()
            with store.db.write() as tx:
                learner.conclude(tx)
                update_run(tx, run, learned_to=ended_at)
        if runs:
            keep_forecast(store, runs[-1].id)
            keep_freshness(store.db, runs[-1].id)


def learn_from_finished(store: Store, runs: list[int], clock: Callable[[], int]) -> None:
    """No worker is left to do it when a shared run is settled."""
    with store.db.read() as tx:
        crawls = select(t.runs.c.spider).where(t.runs.c.id.in_(runs), t.runs.c.kind == "crawl")
        spiders = tx.scalars(crawls.distinct()).all()
    for spider in spiders:
        learn(store, spider, clock)


class _RunLearner:
    def __init__(self, store: Store, spider: str, run: int, started_at: int, now: int) -> None:
        self._now = now
        self._db = store.db
        self._run = run
        with self._db.read() as tx:
            self._scheduler = calibrated(tx, spider, load_schedule(tx, run).scheduler)
            self._snapshots = {row.id: row.applied for row in tx.execute(_SNAPSHOTS, {"run": run})}
            processes = tx.execute(_EXTRACTORS, {"run": run}).all()
        self._review = RunReview(self._scheduler, started_at)
        self._applied = all(self._snapshots.values())
        self._extractors = {process: short_hash(extractor.encode()) for process, extractor in processes}

    def learn(self) -> None:
        # Observations are stored in order of item, and are needed in order of page.
        with temporary_database("100 bytes an item") as aside:
            aside.executescript("CREATE TABLE gave (page, visit, hash, schema, differs); BEGIN")
            aside.executemany("INSERT INTO gave VALUES (?, ?, ?, ?, ?)", self._observed())
            aside.execute("CREATE INDEX pages ON gave (page)")
            for pages in page_chunks(self._db, self._run):
                gave = _extracted(aside, pages[0], pages[-1])
                with self._db.write() as tx:
                    self._learn_pages(tx, pages[0], pages[-1], gave)

    def conclude(self, tx: Connection) -> None:
        bursts, calibration = self._review.conclude(load_trust(tx, self._review.hosts))
        add_trust(tx, {host: HostTrust(bursts=each) for host, each in bursts.items()})
        if calibration.as_of:
            keep_calibration(tx, self._run, calibration)

    def _observed(self) -> Iterator[tuple[int, int, int, int, int]]:
        for snapshot in self._snapshots:
            after: int | None = KEYLESS - 1
            while after is not None:
                with self._db.read() as tx:
                    rows, after = _observations(tx, snapshot, after)
                for page, visit, key, fingerprint, schema, differs in rows:
                    if fingerprint is not None:
                        yield page, visit, item_hash(key, fingerprint), schema, differs

    def _learn_pages(
        self, tx: Connection, low: int, high: int, gave: dict[tuple[int, int], _Extracted]
    ) -> None:
        visits = _visits(tx, self._run, low, high)
        hosts = load_trust(tx, {visit.host for visit in visits})
        host_changes = _HostChanges()
        rows: dict[int, tuple[bytes | None, int, int]] = {}
        for visit in visits:
            if visit.page in rows:
                learned, differed, _ = rows[visit.page]
                visit = visit._replace(learned=learned, differed=differed)
            entry = gave.get((visit.page, visit.visit), _NOTHING)
            if visit.flags & Flag.NOT_DUE:
                learned, differed = self._not_due(visit, entry), int(entry.differs)
            elif self._applied and (checked := self._checked(visit, entry, hosts[visit.host], host_changes)):
                learned, differed = checked, 0
            else:
                continue
            if (learned, differed) != (visit.learned, visit.differed):
                rows[visit.page] = (learned, differed, visit.page)
        bulk.update(tx, t.pages, ("learned", "differed"), ("id",), list(rows.values()))
        add_trust(tx, host_changes.by_host())

    def _check(self, visit: _Visit, gave: _Extracted) -> Check:
        # A later run may have put its own notes and response on the page's row.
        told = visit.last_run == self._run or visit.items == 1 or not visit.links
        extracted = extracted_hash(visit.items, gave.hashes, visit.link_hashes if visit.links else 0)
        validator = (visit.etag or visit.last_modified) if visit.stored_body == visit.body else None
        return Check(
            extracted if told else None,
            visit.body or 0,
            short_hash(validator) if validator else None,
            *(visit.input, self._extractors[visit.process], gave.schema, visit.items, visit.links),
        )

    def _not_due(self, visit: _Visit, gave: _Extracted) -> bytes | None:
        """What new code makes of the stored response is what its next check can be compared with."""
        schedule, before = decode_learned(visit.learned)
        if schedule is None or before is None or not self._applied or visit.body != before.body:
            return visit.learned
        if (before.extractor, before.schema) == (self._extractors[visit.process], gave.schema):
            return visit.learned
        return encode_learned(schedule, self._check(visit, gave))

    def _checked(
        self, visit: _Visit, gave: _Extracted, host: HostTrust, host_changes: "_HostChanges"
    ) -> bytes | None:
        schedule, before = decode_learned(visit.learned)
        own_notes = visit.last_run == self._run
        after, lastmod = self._check(visit, gave), visit.lastmod if own_notes else None
        at = visit.at
        if schedule is None or before is None:
            return encode_learned(self._scheduler.first_visit(at, lastmod=lastmod), after)
        # A last check that is dated after now came from a wrong clock, and is replaced.
        if at <= schedule.checked_at <= self._now:
            return None
        scheduler, changed = self._scheduler, has_changed(before, after)
        learned = scheduler.learn(
            schedule, host.rate, at, changed=changed, lastmod=lastmod, bursts=host.bursts
        )
        # A page that gave nothing, then or now, may have been a block page.
        if scheduler.follows_bursts and changed is not None and after.schedulable and before.schedulable:
            self._review.see(visit.host, host, schedule, at, changed, lastmod)
        # Listings would make a host's products look livelier than they are.
        if after.schedulable or before.schedulable:
            host_changes.rates[visit.host] += learned.host
            if lastmod is not None:
                host_changes.feeds[visit.host] += learned.feed
        conditional, saved = bool(visit.flags & Flag.CONDITIONAL), bool(visit.flags & Flag.NOT_MODIFIED)
        if evidence := validator_evidence(before, after, at, conditional, saved):
            host_changes.validators[visit.stored_host] += evidence
        return encode_learned(learned.page, after)


class _HostChanges:
    def __init__(self) -> None:
        self.rates: dict[str, HostRate] = defaultdict(HostRate)
        self.feeds: dict[str, FeedTrust] = defaultdict(FeedTrust)
        self.validators: dict[str, ValidatorTrust] = defaultdict(ValidatorTrust)

    def by_host(self) -> dict[str, HostTrust]:
        hosts = {*self.rates, *self.feeds, *self.validators}
        return {host: HostTrust(self.rates[host], self.feeds[host], self.validators[host]) for host in hosts}


def _extracted(aside: sqlite3.Connection, low: int, high: int) -> dict[tuple[int, int], _Extracted]:
    gave: dict[tuple[int, int], _Extracted] = defaultdict(_Extracted)
    sql = "SELECT * FROM gave WHERE page BETWEEN ? AND ?"
    for page, visit, hashed, schema, differs in aside.execute(sql, (low, high)):
        entry = gave[page, visit]
        entry.hashes += hashed
        entry.schema = max(schema, entry.schema or 0)
        entry.differs |= bool(differs)
    return gave


def _observations(tx: Connection, snapshot: int, after: int) -> tuple[list[Any], int | None]:
    """Those of the next items, and the last of those items if there are more."""
    params = {"snapshot": snapshot, "after": after}
    end = tx.scalar(_CHUNK_END, {**params, "size": CHUNK})
    return list(tx.execute(_OBSERVATIONS, {**params, "end": 2**62 if end is None else end}).all()), end


def _visits(tx: Connection, run: int, low: int, high: int) -> list[_Visit]:
    visits = map(_Visit._make, tx.execute(_VISITS, {"run": run, "low": low, "high": high}).all())
    return [v for v in visits if v.host is not None and ending(v.outcome, v.status, v.flags) is Ending.WHOLE]
