"""Sending validators, and handing the callback the stored page when the server says that it still holds."""

from dataclasses import replace
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response
from scrapy.statscollectors import StatsCollector

from scrapy_history import _compat
from scrapy_history.extension import Component
from scrapy_history.recording.batched_reads import BatchedReads
from scrapy_history.recording.inputs import job_hash, may_depend_on_job
from scrapy_history.recording.renderers import is_rendered
from scrapy_history.recording.replay import NOT_MODIFIED, OWN_CONDITIONS, lowered, stored_response
from scrapy_history.recording.stored_bodies import StoredBodies
from scrapy_history.recording.visits import Visit, note_redirect
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.http.validators import replay_headers
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.terms import Flag
from scrapy_history.scheduling.disputes import Disputes
from scrapy_history.scheduling.not_due import NotDueResponder
from scrapy_history.scheduling.page_lookup import PageQuery, StoredPage, load_stored
from scrapy_history.settings import typed_settings
from scrapy_history.store.recording.page_notes import Note

_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")
# Meta keys: the request carries our validators; it is a refetch, and had this dont_filter before.
_SENT = "_history_conditional"
_REFETCH = "_history_refetch"


class ConditionalMiddleware(Component):
    """Sends validators, turns a 304 into the stored page, and answers a page that is not due from the store.

    Switched off, every page is downloaded in full, whatever HISTORY_SCHEDULE says.
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        settings = crawler.settings
        # HttpCache would keep our 304 as the page, and a page's shell says nothing of its rendering.
        self._enabled = self._session.config.conditional and not any(
            settings.getbool(name) for name in ("HTTPCACHE_ENABLED", "ZYTE_API_TRANSPARENT_MODE")
        )
        self._bodies = StoredBodies(self._session)
        self._lookups = BatchedReads(
            partial(load_stored, self._session, self._scheduling, self._bodies),
            self._session.fail,
            # The other half keeps the network busy meanwhile.
            enough=lambda: _compat.active_downloads(crawler) / 2,
        )
        self._job = job_hash(
            self._session.plain_arguments, self._session.config.scope, typed_settings(settings)
        )
        self._not_due = NotDueResponder(self._session, self._scheduling, self._bodies)
        self._disputes = Disputes(self._session, self._scheduling.plan.hosts)
        self._host_stats = HostStats(crawler.stats)

    async def process_request(self, request: Request) -> Response | None:
        _strip(request)
        refetch = request.meta.pop(_REFETCH, None)
        if refetch is not None:
            request.dont_filter = refetch
        if (visit := self._visit(request)) is None or visit.fetch.flags & Flag.UNTRACKED:
            return None
        with self._session.isolating(visit.fetch):
            self._session.visits.update_identity(visit, request)
            if self._job and may_depend_on_job(request):
                # Proxies rotate and sessions are new each night, so the job stands for their values.
                visit.job = self._job
            note = visit.fetch.note = self._scheduling.note(visit, request)
            stored = await self._stored(visit, note, refetch is None and self._may_revalidate(request))
            if self._scheduling.is_on and (
                answer := await self._not_due.answer(visit, request, note, stored)
            ):
                return answer
            if stored.revalidates:
                self._revalidate(visit, request, note, stored)
        return None

    def _revalidate(self, visit: Visit, request: Request, note: Note, stored: StoredPage) -> None:
        response, last = stored.response, stored.last
        assert response is not None
        lies, check = self._scheduling.plan.lies, stored.check
        if (why := self._scheduling.why_in_full(visit, response, stored.page)) is Why.AUDIT:
            note.why = why
            self._session.count("audits")
            lies.watch(visit, response, check)
        elif why:
            note.why = why
            self._session.count("validators_withheld")
        elif last is not None and self._disputes.follow(visit, request, note, response, last):
            self._session.count("validators_withheld")
            lies.watch(visit, response, check)
        elif conditions := response.validators.conditions(request.headers.getlist):
            request.headers.update(conditions)
            request.meta[_SENT] = True
            visit.fetch.flags |= Flag.CONDITIONAL
            visit.stored, visit.stored_body = response, stored.body
        elif response.validators.usable() != response.validators:
            self._session.count("validators_withheld")

    async def _stored(self, visit: Visit, note: Note, revalidates: bool) -> StoredPage:
        if not (self._session.knows_pages and (revalidates or self._scheduling.is_on)):
            return StoredPage()
        has_claims = note.lastmod is not None or bool(visit.inputs.meta or visit.inputs.cb_kwargs)
        query = PageQuery(visit.fetch.page.identity, visit.page, revalidates, has_claims)
        return await self._lookups.get(query) or StoredPage()

    def _may_revalidate(self, request: Request) -> bool:
        return (
            self._enabled
            and request.method == "GET"
            and not request.meta.get("history_force")
            and not any(name in request.headers for name in OWN_CONDITIONS)
            and not is_rendered(request)
        )

    async def process_response(self, request: Request, response: Response) -> Request | Response:
        asked = _strip(request)
        # Even once the recording has failed, a 304 that we asked for must not reach the spider.
        visit = self._session.visits.of(request) if self._session.begun else None
        if visit is None or visit.fetch.flags & (Flag.UNTRACKED | Flag.NOT_DUE):
            return response
        answer: Request | Response = response
        confirmed = asked and response.status == 304
        if confirmed:
            answer = await self._replay(visit, request, response) or _refetch(request)
        if self._session.recording and "cached" not in response.flags:
            with self._session.isolating(visit.fetch):
                self._note(visit, request, response, asked, confirmed and isinstance(answer, Response))
        return answer

    def process_exception(self, request: Request, exception: Exception) -> None:
        _strip(request)

    async def _replay(self, visit: Visit, request: Request, response: Response) -> Response | None:
        stored, fresh = visit.stored, lowered(response.headers)
        if stored is None or (validators := stored.validators.confirmed_by(fresh)) is None:
            return None
        body = visit.stored_body = await self._bodies.read(stored, visit.stored_body)
        if body is None:
            return None
        visit.to_store = replace(stored, validators=validators, checked_at=self._session.now())
        visit.fetch.flags |= Flag.NOT_MODIFIED
        headers = Headers(replay_headers(stored.headers, fresh))
        connection = {name: getattr(response, name) for name in ("certificate", "ip_address", "protocol")}
        flags = [*response.flags, NOT_MODIFIED]
        return stored_response(request, headers, body, stored.landing, flags, **connection)

    def _note(self, visit: Visit, request: Request, response: Response, asked: bool, saved: bool) -> None:
        visit.wire_size = len(response.body)
        host = host_of(request.url)
        if asked:
            self._host_stats.count(host, saved)
        self._session.count_traffic(
            host,
            requests=1,
            conditional=int(asked),
            not_modified=int(saved),
            bytes_received=visit.wire_size,
            bytes_saved=visit.stored.wire_size if saved and visit.stored else 0,
        )
        location = response.headers.get(b"Location") if 300 <= response.status < 400 else None
        if location is not None:
            # Should the redirect lead to a duplicate, this is all that will be known of the page.
            visit.fetch.status, chain = response.status, request.meta.get("redirect_urls", [])
            try:
                target = response.urljoin(location.decode("latin-1"))
            except ValueError:  # Scrapy can't follow it either, so the fetch stays unfinished
                return
            note_redirect(visit.fetch, str(response.status), target, [*chain, request.url])


def _strip(request: Request) -> bool:
    """Left on, our validators would follow a redirect and earn a false 304 from its target."""
    if not request.meta.pop(_SENT, False):
        return False
    for name in _CONDITIONS:
        request.headers.pop(name, None)
    return True


def _refetch(request: Request) -> Request:
    again = request.replace(dont_filter=True)
    again.meta[_REFETCH] = request.dont_filter
    return again


# A broad crawl's stats would otherwise grow without end. The `hosts` command has them all.
MOST_HOSTS = 50
OTHERS = "(others)"


class HostStats:
    def __init__(self, stats: StatsCollector | None) -> None:
        self._stats = stats
        self._counts: dict[str, tuple[int, int]] = {}

    def count(self, host: str, not_modified: bool) -> None:
        """For each answer to a conditional request."""
        if host not in self._counts and len(self._counts) >= MOST_HOSTS:
            host = OTHERS
        asked, saved = self._counts.get(host, (0, 0))
        asked, saved = self._counts[host] = asked + 1, saved + not_modified
        if self._stats is not None:
            self._stats.set_value(f"history/hosts/{host}/conditional", asked)
            self._stats.set_value(f"history/hosts/{host}/not_modified", saved)
            self._stats.set_value(f"history/hosts/{host}/not_modified_rate", round(saved / asked, 3))
