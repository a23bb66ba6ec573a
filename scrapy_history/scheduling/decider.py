"""Deciding, request by request, whether a page is asked for or answered from the store."""

from collections import OrderedDict
from dataclasses import replace

from scrapy import Request, signals
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.errors import UsageError
from scrapy_history.recording.inputs import callback_input
from scrapy_history.recording.renderers import needs_more_than_a_body
from scrapy_history.recording.replay import OWN_CONDITIONS, can_replay
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import START, TAG, Visit, is_new
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.feed_trust import believable, feed_check
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import KnownPage
from scrapy_history.rules.schedule.scheduler import parse_weight
from scrapy_history.rules.terms import State
from scrapy_history.rules.times import parse_duration
from scrapy_history.scheduling.feeds import read_lastmod
from scrapy_history.scheduling.plan import Plan
from scrapy_history.scheduling.rechecks import Recheck
from scrapy_history.scheduling.schedule_settings import read_schedule
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.recording.page_notes import Note
from scrapy_history.store.recording.recorder import Fetch, Target
from scrapy_history.store.stored_pages import StoredResponse

# Replays take no time, so they needn't wait for delayed requests.
_NOT_DUE_PRIORITY = 50
_DUE = {"flag": Why.FLAGGED, "pin": Why.PINNED, "burst": Why.BURST}
# Far more than can be on their way to the store, which tells of earlier ones.
_REMEMBERED = 20_000


class Scheduling:
    def __init__(self, session: Session) -> None:
        self._session = session
        settings = session.crawler.settings
        self.plan = Plan(session, read_schedule(settings, session.spider))
        self.is_on = self.plan.scheduler.policy is not None
        # The addresses that `due_urls` gave, each with the start request that first led to it.
        self.due_urls: dict[int, bytes | None] = {}
        self._decided: OrderedDict[bytes, Why] = OrderedDict()
        # Checks that only a feed's flag caused, which show at once what their host's feed is worth.
        self._flag_checks: dict[bytes, tuple[str, Recheck]] = {}
        self._watching = False
        # Replays count towards these limits, and would use them up before any page that is due.
        limits = ("CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_ITEMCOUNT")
        self._not_due_priority = _NOT_DUE_PRIORITY * (-1 if any(map(settings.getint, limits)) else 1)
        if self.is_on:
            self.watch_requests()
            session.observers.append(self._observe)

    async def open(self) -> None:
        if not self.is_on and self._session.crawler.settings.get("HISTORY_BUDGET") not in (None, ""):
            self._session.warn_once("budget", 'HISTORY_BUDGET has no effect while HISTORY_SCHEDULE is "off".')
        await run_in_thread(self.plan.open)

    async def close(self) -> None:
        try:
            await run_in_thread(self.plan.close)
        except Exception as error:
            self._session.log_failure(
                "History couldn't learn change rates from this run; the next will.", error
            )

    def watch_requests(self) -> None:
        if not self._watching:
            self._watching = True
            self._session.crawler.signals.connect(self._request_scheduled, signals.request_scheduled)

    def _request_scheduled(self, request: Request) -> None:
        if not is_new(request):
            return
        url_hash = url_hash_of(request.url)
        if request.meta.get(TAG, START) == START and (source := self.due_urls.get(url_hash)):
            # As a start request of its own it would cover its items, and no full crawl could remove them.
            request.meta[TAG] = f"{source.hex()} {source.hex()}"
        if url_hash in self.plan.not_due and url_hash not in self.plan.changed:
            request.priority += self._not_due_priority

    def listed_date(self, request: Request) -> int | None:
        if (given := request.meta.get("history_lastmod")) in (None, ""):
            return None
        if (lastmod := read_lastmod(given)) is None:
            message = f"history_lastmod is {str(given)[:80]!r}, which is not a date, so it is left aside."
            self._session.warn_once(
                "lastmod", f"{message} Give a datetime, or text like 2024-05-15T08:30:00Z."
            )
        return believable(lastmod, self._session.now())

    def note(self, visit: Visit, request: Request) -> Note:
        meta = request.meta
        note = Note(Why.FORCED if meta.get("history_force") else Why.OFF, self.listed_date(request))
        if note.lastmod is None and self.plan.lastmods:
            note.lastmod = self.plan.lastmods.get(url_hash_of(visit.fetch.page.url))
        try:
            if meta.get("history_weight") is not None:
                note.weight = parse_weight(meta["history_weight"])
            if meta.get("history_interval") is not None:
                note.pin = min(parse_duration(meta["history_interval"], "history_interval"), 2**61)
        except UsageError as error:
            self._session.warn_once("meta", f"{error} Until then such pages are fetched in every run.")
            note.why = Why.MISTAKE
        return note

    def decide(
        self, visit: Visit, request: Request, note: Note, page: KnownPage | None, replayable: bool
    ) -> Why:
        """Each page is decided once a run, so a retry or a poll always reaches the server."""
        identity = visit.fetch.page.identity
        is_retry_or_redirect = visit.fetch.redirects is not None or bool(request.meta.get("retry_times"))
        if (earlier := self._decided.get(identity)) is not None:
            return earlier if is_retry_or_redirect and not earlier.skips_download else Why.AGAIN
        if page is not None and (is_retry_or_redirect or page.last_run == self._session.process.run):
            return Why.AGAIN
        why = self._decided[identity] = note.why or self._why(visit, request, note, page, replayable)
        if len(self._decided) > _REMEMBERED:
            self._decided.popitem(last=False)
        return why

    def _why(
        self, visit: Visit, request: Request, note: Note, page: KnownPage | None, replayable: bool
    ) -> Why:
        if page is None:
            return Why.NEW
        if why := page.must_be_asked_for():
            return why
        if needs_more_than_a_body(request, self._session.identities.zyte_defaults) or any(
            name in request.headers for name in OWN_CONDITIONS
        ):
            return Why.LIVE
        known = page.check and page.check.input
        if known is None or known != callback_input(request, visit.inputs):
            return Why.OTHER_INPUT
        if not (replayable and can_replay(page, request, visit)):
            return Why.NO_COPY
        if page.url_hash in self.due_urls:
            return Why.DUE
        page.weight, page.pin = note.weight, note.pin
        decision = self.plan.decide(page, self._session.now(), note.lastmod)
        return Why.MISTAKE if decision is None else self._spend(page, decision)

    def _spend(self, page: KnownPage, decision: Decision) -> Why:
        budget = self.plan.budget
        if not decision.due and not page.rests_on_a_lie(self.plan.hosts[page.copy_host].validators):
            if budget is not None:
                budget.release(page.id)
            return Why.NOT_DUE
        if budget is not None and not budget.spend(page.id, decision):
            return Why.OVER_BUDGET
        if decision.cause == "flag" and page.check is not None:
            self._flag_checks[page.identity] = page.host, Recheck(page.check)
        return _DUE.get(decision.cause, Why.DUE) if decision.due else Why.LIAR

    def why_in_full(self, visit: Visit, stored: StoredResponse, page: KnownPage | None) -> Why | None:
        plan, host = self.plan, host_of(stored.page.url)
        if (trust := plan.hosts.get(host)) and trust.validators.lying:
            return Why.LIAR
        scheduled = visit.fetch.note is not None and visit.fetch.note.why in (Why.DUE, *_DUE.values())
        if plan.audits.take(visit.fetch.page.identity, host, stored.fetched_at, scheduled=scheduled):
            return Why.AUDIT
        if trust and plan.audits.take_unsurveyed(stored, page, trust.validators):
            return Why.AUDIT
        return None

    def _observe(self, target: Target, fetch: Fetch, data: str, state: State) -> None:
        """So that a feed which has begun to stamp every page is dropped now, and not after a whole sweep."""
        flag_check = self._flag_checks.get(fetch.page.identity) if self._flag_checks else None
        if flag_check is None or state is State.FAILED:
            return
        host, recheck = flag_check
        if (extracted := recheck.add(target.schema, data, fetch.page.url)) is not None:
            del self._flag_checks[fetch.page.identity]
            changed = extracted != recheck.before.extracted
            trust = self.plan.hosts[host]
            found = feed_check(flagged=True, changed=changed, chance=0.0, now=self._session.now())
            self.plan.hosts[host] = replace(trust, feed=trust.feed + found)
