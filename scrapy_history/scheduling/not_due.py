"""Answering a request that is not due from the store, redirect by redirect."""

from scrapy import Request
from scrapy.http import Headers, Response

from scrapy_history import _compat
from scrapy_history.recording.replay import NOT_DUE, stored_redirect, stored_response
from scrapy_history.recording.session import Session
from scrapy_history.recording.stored_bodies import StoredBodies
from scrapy_history.recording.visits import Visit
from scrapy_history.rules.http.validators import replay_headers
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import hops
from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.scheduling.decider import Scheduling
from scrapy_history.scheduling.page_lookup import StoredPage
from scrapy_history.store.recording.page_notes import Note

# A meta key: the request follows a stored redirect, for this reason.
_STORED_REDIRECT = "_history_carrying"
# A session cookie or a rotating user agent doesn't make it another page, whatever Vary says.
_NEW_EACH_NIGHT = {"", "cookie", "user-agent", "accept-encoding"}


class NotDueResponder:
    def __init__(self, session: Session, scheduling: Scheduling, bodies: StoredBodies) -> None:
        self._bodies = bodies
        self._session = session
        self._scheduling = scheduling
        self._has_cache = session.crawler.settings.getbool("HTTPCACHE_ENABLED")

    async def answer(self, visit: Visit, request: Request, note: Note, stored: StoredPage) -> Response | None:
        """None if the server is to be asked. Either way the note says why."""
        fetch, page = visit.fetch, stored.page
        ahead = hops(page.redirects)[len(hops(fetch.redirects)) :] if page else []
        replayable = bool(ahead) or _fits(visit, request, stored)
        earlier_reason = request.meta.pop(_STORED_REDIRECT, None)
        if earlier_reason is not None and fetch.redirects is not None:
            note.why = Why(earlier_reason) if replayable else Why.NO_COPY
        else:
            note.why = self._scheduling.decide(visit, request, note, page, replayable)
        if not note.why.skips_download or page is None or page.schedule is None:
            return None
        if ahead:
            request.meta[_STORED_REDIRECT] = int(note.why)
            response = stored_redirect(request, *ahead[0])
            # Should it lead to a duplicate, this is all that will be known of the page.
            fetch.status, fetch.outcome = response.status, Outcome.ANSWERED
        else:
            assert stored.response is not None
            if (body := await self._bodies.read(stored.response, stored.body)) is None:
                note.why = Why.NO_COPY
                return None
            headers = Headers(replay_headers(stored.response.headers))
            response = stored_response(request, headers, body, stored.response.landing, [NOT_DUE])
            visit.to_store, visit.stored_body = stored.response, body
            self._count(note.why, stored.response.wire_size)
        fetch.flags |= Flag.NOT_DUE
        fetch.at = page.schedule.checked_at
        request.meta.setdefault("download_latency", 0.0)
        if self._has_cache:
            request.meta[_compat.DONT_CACHE_RESPONSE] = True
        return response

    def _count(self, why: Why, size: int) -> None:
        self._session.count("not_due")
        self._session.count("not_due_bytes", size)
        if why is Why.OVER_BUDGET:
            self._session.count("over_budget")


def _fits(visit: Visit, request: Request, stored: StoredPage) -> bool:
    page, response = stored.page, stored.response
    if page is None or response is None or page.copy_identity != visit.page.identity:
        return False
    varies = set((response.validators.vary or "").partition(" ")[0].split(",")) - _NEW_EACH_NIGHT
    return not varies or response.validators.matches(request.headers.getlist)
