"""Asking the site what became of the missing items' pages, once the spider is done."""

import logging
from typing import Any

from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import DeferredLock

from scrapy_history import _compat
from scrapy_history.recording.item_flow import ItemFlow
from scrapy_history.recording.own_requests import AT_ONCE, download, together
from scrapy_history.recording.replay import OWN_CONDITIONS
from scrapy_history.recording.session import Session
from scrapy_history.rules.history.absences import MOVED_FOR_GOOD
from scrapy_history.rules.history.advice import count_of
from scrapy_history.rules.history.drops import MOST_PROBES
from scrapy_history.rules.http.urls import redact_url, site_of, with_secrets_of
from scrapy_history.store.bulk import batches
from scrapy_history.store.probes.page_choice import Probe, choose_probes
from scrapy_history.store.probes.replies import Answered, keep_answers
from scrapy_history.store.runs import FINISHED

# A meta key. Its list of statuses is shared by a probe's redirects.
_STATUSES = "_history_probe"
_TEMPORARY_REDIRECTS = (302, 303, 307)
# The meta keys that say how the spider reaches a site, and the headers that belong to one request alone.
_ROUTE = {
    *("proxy", _compat.AUTH_PROXY, "bindaddress", "cookiejar", "dont_merge_cookies", "download_slot"),
    *("http_user", "http_pass", "http_auth_domain"),
    *("impersonate", "playwright", "playwright_context", "zyte_api", "zyte_api_automap"),
}
_OWN_HEADERS = (b"Content-Type", b"Content-Length", *OWN_CONDITIONS)
_RAISED = (
    "History asked the site for {}, and got {}. If a downloader middleware of yours raised that, "
    "let it pass requests that lack the spider's own meta."
)


class Prober:
    def __init__(self, session: Session, items: ItemFlow) -> None:
        self._session, self._items = session, items
        self._asking = DeferredLock()
        self._asked = self._stopped = False
        self._catch_all_targets: dict[str, str | None] = {}

    def attach(self) -> None:
        session = self._session
        if session.knows_pages and session.config.policy.confirm_removals is not False:
            _compat.before_closing(session.crawler, self._before_closing)

    async def _before_closing(self, reason: str) -> str | None:
        crawler = self._session.crawler
        if self._asking.locked:
            if reason == FINISHED:
                return None
            # The spider had finished, and whoever stops it now expects to wait for the closing.
            self._stopped = True
            await maybe_deferred_to_future(self._asking.run(lambda: None))
            return FINISHED
        if reason == FINISHED and not self._asked and _compat.is_idle(crawler):
            self._asked = True
            assert crawler.engine is not None
            crawler.engine.pause()
            await self._ask_under_lock()
            if self._stopped:
                return None
        return reason

    async def _ask_under_lock(self) -> None:
        self._asking.acquire()
        try:
            await self._ask()
        except Exception as error:
            self._session.log_failure("History couldn't ask the site about this run's missing items.", error)
        finally:
            self._asking.release()

    async def _ask(self) -> None:
        session = self._session
        if not session.recording or session.problems:
            return
        self._items.decide_drops()
        session.visits.close()
        await run_in_thread(session.writer.flush)
        # A sample may show that a low run is complete, and only then are its removals due.
        for _ in range(2 if session.config.policy.confirm_removals else 1):
            if not session.recording or self._stopped:
                return
            probes = await run_in_thread(choose_probes, session.store, session.process.run, session.now())
            if not probes:
                return
            if asked := sum(probe.askable for probe in probes):
                pages = count_of(asked, "page")
                session.log(logging.INFO, "History: asking the site for %s that held missing items.", pages)
            session.crawler.signals.connect(_note_status, signals.response_downloaded)
            for batch in batches(probes, MOST_PROBES):
                await self._ask_for(batch)

    async def _ask_for(self, probes: list[Probe]) -> None:
        session = self._session
        answers = {probe: Answered(session.now(), probe.url) for probe in probes if not probe.askable}
        redirected: list[Probe] = []

        async def ask(probe: Probe) -> None:
            statuses: list[int] = []
            answers[probe] = await self._download(probe.url, statuses)
            if any(status in _TEMPORARY_REDIRECTS for status in statuses):
                redirected.append(probe)

        for batch in batches((probe for probe in probes if probe.askable), AT_ONCE):
            if not self._stopped:
                await together(map(ask, batch))
        for probe in redirected:
            if await self._catch_all_target(probe.url) == answers[probe].url:
                answers[probe] = Answered(answers[probe].at, probe.url, 302)
        if answers:
            largest = session.config.max_body_size
            await run_in_thread(keep_answers, session.store, session.process.run, answers, largest)

    async def _catch_all_target(self, url: str) -> str | None:
        """Where a page that gave the crawl items redirects now, as all do once a session has ended."""
        origin = site_of(url)
        template = self._session.templates.get(origin)
        if origin not in self._catch_all_targets and template is not None and template.method == "GET":
            landing = (await self._download(template.url, [])).url
            self._catch_all_targets[origin] = None if landing == template.url else landing
        return self._catch_all_targets.get(origin)

    async def _download(self, url: str, statuses: list[int]) -> Answered:
        session = self._session
        template = session.templates.get(site_of(url))
        if (unredacted := with_secrets_of(url, template.url if template else "")) is None:
            return Answered(session.now(), url)
        session.count("probes")
        meta, options = _from_template(template)
        try:
            response = await download(
                session.crawler, unredacted, meta | {"dont_cache": True, _STATUSES: statuses}, **options
            )
        except IgnoreRequest:
            # A redirect may lead where the project doesn't go. A longer chain may be a loop.
            moved = len(statuses) == 1 and statuses[0] in MOVED_FOR_GOOD
            return Answered(session.now(), url, statuses[0] if moved else None)
        except Exception as error:
            # Its text is left out: it may quote a proxy with its password.
            kind = type(error).__name__
            session.warn_once(f"probe {kind}", _RAISED.format(redact_url(url), kind))
            return Answered(session.now(), url)
        content_type = (response.headers.get(b"Content-Type") or b"").decode("latin-1")
        return Answered(session.now(), response.url, response.status, response.body, content_type)


def _from_template(template: Request | None) -> tuple[dict[str, Any], dict[str, Any]]:
    if template is None:
        return {}, {}
    headers = {name: values for name, values in template.headers.items() if name not in _OWN_HEADERS}
    meta = {name: value for name, value in template.meta.items() if name in _ROUTE}
    return meta, {"headers": headers, "cookies": template.cookies}


def _note_status(response: Response, request: Request) -> None:
    if _STATUSES in request.meta:
        request.meta[_STATUSES].append(response.status)
