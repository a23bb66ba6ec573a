"""Why pages were fetched or not, and what scheduling saves."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from sqlalchemy import Connection, func, select, text

from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.forecast import Forecast, forecast
from scrapy_history.rules.schedule.known_page import HostTrust, KnownPage
from scrapy_history.rules.schedule.policies import POLICIES, Freshness
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler
from scrapy_history.rules.times import DAY, maybe_datetime
from scrapy_history.scheduling.freshness import SAMPLE, latest_freshness
from scrapy_history.scheduling.stored_schedule import load_schedule
from scrapy_history.store import known_pages
from scrapy_history.store import tables as t
from scrapy_history.store.host_rows import load_trust
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.runs import update_run
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class Explanation:
    """One page: an address has several if spiders, methods, bodies or cookie jars differ."""

    url: str
    method: str
    spider: str
    run: int  # the last that requested it
    fetched: bool  # from the server, in that run
    cause: str
    reason: str
    policy: str
    checked_at: datetime | None
    checks: int
    changes: int
    rate: float | None  # changes a day
    changes_per_interval: float | None  # for a pinned page
    interval_days: float | None
    next_check: datetime | None  # None where every run asks for it
    outlook: str
    validators: str
    feed: str


@dataclass(frozen=True)
class ScheduleSavings:
    """What a spider's scheduling has saved, and what the freshness policy would save in each run.

    With HISTORY_FRESHNESS, the share of pages that it asks for, and that estimated at the latest run's end.
    """

    spider: str
    policy: str
    requests_saved: int
    bytes_saved: int
    callbacks_skipped: int
    pages: int | None = None
    would_save_requests: float | None = None
    would_save_bytes: float | None = None
    freshness_now: float | None = None
    freshness_scheduled: float | None = None
    freshness_asked: float | None = None
    freshness_estimated: float | None = None


def explain(store: Store, url: str) -> list[Explanation]:
    with store.db.read() as tx:
        pages = known_pages.by_url_hash(tx, None, [url_hash_of(url)])
        if not pages:
            redirected = text(
                "SELECT p.address FROM pages c JOIN pages p ON p.last_final = c.id WHERE c.address = :hash"
            )
            pages = known_pages.by_url_hash(tx, None, set(tx.scalars(redirected, {"hash": url_hash_of(url)})))
        return [_explain(tx, page) for page in sorted(pages, key=lambda page: page.id)]


def _explain(tx: Connection, page: KnownPage) -> Explanation:
    notes = t.pages.c["spider", "fetch_reason", "last_listed", "own_interval"]
    spider, code, lastmod, own_interval = tx.execute(select(*notes).filter_by(id=page.id)).one()
    known_pages.Coverage(tx, spider).mark_missed(tx, [page])
    hosts = load_trust(tx, {page.host, page.copy_host})
    stored = load_schedule(tx, page.last_run)
    policy, scheduler = stored.name, stored.scheduler
    why = None if code is None else Why(code)
    decision = _decision(page, scheduler, hosts[page.host], lastmod, policy, own_interval)
    always = Why.OFF if policy == "off" else page.must_be_asked_for()
    if always is None and page.rests_on_a_lie(hosts[page.copy_host].validators):
        always = Why.LIAR
    scheduled = decision if always is None else None
    outlook = [] if always is None else [f"The next run will ask for it: {always.clause}."]
    if scheduled and scheduled.cause == "policy" and stored.target is not None:
        outlook.append("Each run sets the intervals anew, to reach HISTORY_FRESHNESS.")
    return Explanation(
        *(page.url, page.method, spider, page.last_run),
        fetched=why is not None and not why.skips_download,
        cause="not-sent" if why is None else why.label,
        reason=_reason(page.last_run, why),
        policy=policy,
        checked_at=maybe_datetime(page.schedule.checked_at if page.schedule else None),
        checks=page.schedule.checks if page.schedule else 0,
        changes=page.schedule.changed_checks if page.schedule else 0,
        rate=decision.page.rate if decision else None,
        changes_per_interval=decision.changes_per_interval if decision else None,
        interval_days=scheduled.interval / DAY if scheduled else None,
        next_check=maybe_datetime(scheduled.due_at if scheduled else None),
        outlook=" ".join([*outlook, *([decision.grounds] if decision else [])]),
        validators=hosts[page.copy_host].validators.label,
        feed=hosts[page.host].feed.label,
    )


def _decision(
    page: KnownPage, scheduler: Scheduler, host: HostTrust, lastmod: int | None, policy: str, own: int | None
) -> Decision | None:
    if page.schedule is None:
        return None
    # As of the last check, but late enough for the feed's date and a burst to be believed.
    now = max(page.schedule.checked_at, lastmod or 0, host.bursts.at)
    decision = page.decide(scheduler, host, now, lastmod)
    if own is not None and policy not in POLICIES and decision.cause == "policy":
        decision.interval = own
        decision.due_at = page.schedule.checked_at + max(0, own - scheduler.run_gap // 2)
    return decision


def _reason(run: int, why: Why | None) -> str:
    if why is None:
        return f"In run {run} a middleware stopped or answered its request before it could be scheduled."
    return (
        f"Run {run} {'answered it from the store' if why.skips_download else 'asked for it'}: {why.clause}."
    )


def schedule_savings(store: Store) -> list[ScheduleSavings]:
    return [_saving(store, spider, run) for spider, run in _latest_crawls(store).items()]


def _latest_crawls(store: Store) -> dict[str, int]:
    with store.db.read() as tx:
        spider = t.runs.c.spider
        crawls = select(spider, func.max(t.runs.c.id)).where(t.runs.c.kind == "crawl")
        return {row[0]: row[1] for row in tx.execute(crawls.group_by(spider).order_by(spider))}


def _saving(store: Store, spider: str, run: int) -> ScheduleSavings:
    counts: Counter[str] = Counter()
    with store.db.read() as tx:
        policy = load_schedule(tx, run).name
        crawls = select(t.runs.c.id).filter_by(spider=spider, kind="crawl")
        for stats in tx.scalars(select(t.processes.c.stats).where(t.processes.c.run.in_(crawls))):
            counts.update(json.loads(stats or "{}"))
        saved = ScheduleSavings(
            spider, policy, counts["not_due"], counts["not_due_bytes"], counts["callbacks_skipped"]
        )
        if report := latest_freshness(tx, spider, run):
            return replace(saved, freshness_asked=report.asked, freshness_estimated=report.estimated)
        if policy != "off":
            return saved
        # A run that is open, or wasn't learned from, has taught nothing that would change it.
        r = t.runs.c
        kept = select(r.forecast).where(r.spider == spider, r.forecast.is_not(None)).order_by(r.id.desc())
        stored = json.loads(tx.scalar(kept.limit(1)) or "null")
        found = Forecast(**stored) if stored else _forecast(tx, run)
    if not found.pages:
        return saved
    return replace(
        saved,
        pages=found.pages,
        would_save_requests=found.requests_saved,
        would_save_bytes=found.bytes_saved,
        freshness_now=found.freshness_now,
        freshness_scheduled=found.freshness_scheduled,
    )


def keep_forecast(store: Store, run: int) -> None:
    """Once rates have been learned from it, since `status` shouldn't wait for thousands of decisions."""
    with store.db.read() as tx:
        kept = json.dumps(asdict(_forecast(tx, run))) if load_schedule(tx, run).name == "off" else "null"
    with store.db.write() as tx:
        update_run(tx, run, forecast=kept)


def _forecast(tx: Connection, run: int) -> Forecast:
    """It has no pages while there is nothing to go by."""
    step = tx.scalars(select(func.count()).where(t.fetches.c.run == run)).one() // SAMPLE + 1
    scheduler = replace(load_schedule(tx, run).scheduler, policy=Freshness())
    found = forecast(scheduler, _schedulable(tx, run, step))
    if found is None:
        return Forecast(0, 0, 0, 0, 0)
    requests, size = found.requests_saved * step, found.bytes_saved * step
    return replace(found, pages=found.pages * step, requests_saved=requests, bytes_saved=size)


def _schedulable(tx: Connection, run: int, step: int) -> Iterator[tuple[str, PageSchedule, HostRate, int]]:
    """A check costs no body where it was last answered with a 304."""
    sql = text(
        "SELECT p.identity, CASE WHEN c.checked_at > c.fetched_at THEN 0 ELSE c.wire_size END AS size "
        "FROM fetches f JOIN pages p ON p.id = f.page JOIN pages c ON c.id = COALESCE(f.final, f.page) "
        "WHERE f.run = :run AND f.page % :step = 0 AND p.learned IS NOT NULL"
    )
    sizes = {row.identity: row.size for row in tx.execute(sql, {"run": run, "step": step})}
    pages = known_pages.by_identity(tx, sizes)
    hosts = load_trust(tx, {page.host for page in pages})
    for page in pages:
        if page.schedule is not None and page.must_be_asked_for() is None:
            yield page.url, page.schedule, hosts[page.host].rate, sizes[page.identity] or 0
