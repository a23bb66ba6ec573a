"""The run's manifest: each request that the spider made, and how it ended."""

from dataclasses import replace

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_history import _compat
from scrapy_history.extension import Component
from scrapy_history.recording.inputs import STAMP, answer_hash, with_answers
from scrapy_history.recording.renderers import needs_more_than_a_body
from scrapy_history.recording.visits import waiting_caller
from scrapy_history.rules.history.absences import is_failure
from scrapy_history.rules.terms import Flag, Outcome


class ManifestMiddleware(Component):
    """Begins a visit for each request, and notes its final answer or error.

    It is nearest the engine, so it alone knows that an answer is final: not retried, redirected or refused by
    a middleware. That is why it, and not CaptureMiddleware, queues the captured body for the store.
    """

    async def process_request(self, request: Request) -> None:
        session = self._session
        if session.recording and (request.callback is not NO_CALLBACK or _is_inline(request)):
            with session.isolating(None):
                if session.writer.is_behind:
                    await session.wait_for_writer()
                session.visits.begin(request)

    def process_response(self, request: Request, response: Response) -> Response:
        if (visit := self._visit(request)) is None:
            return response
        with self._session.isolating(visit.fetch):
            fetch = visit.fetch
            self._session.visits.arrive(visit, request, response.request)
            fetch.status, fetch.outcome = response.status, Outcome.UNFINISHED
            # A 304 that gets this far answers the project's own validators.
            if "cached" in response.flags or response.status == 304:
                fetch.flags |= Flag.CACHED
            if "dataloss" in response.flags:
                fetch.flags |= Flag.TRUNCATED
            self._session.write_body(visit)
            if needs_more_than_a_body(request, self._session.identities.zyte_defaults):
                visit.answers = None
            if (caller := visit.caller) is not None:
                answer = with_answers(answer_hash(fetch.sha256), visit.answers)
                caller.answers = with_answers(caller.answers, answer)
            if is_failure(response.status):
                self._session.visits.fail(visit)
            if fetch.flags & Flag.INLINE:
                fetch.outcome, to_store = Outcome.ANSWERED, visit.to_store
                if to_store is not None and (visit.hands_on_state or visit.secret_headers):
                    to_store = replace(to_store, personal=True)
                self._session.write_fetch(fetch, to_store)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if (visit := self._visit(request)) is None:
            return
        with self._session.isolating(visit.fetch):
            self._session.visits.arrive(visit, request)
            if visit.caller is not None:
                visit.caller.answers = None
            # The exception's text is left out: it may quote a URL or a proxy with its password.
            visit.fetch.outcome, visit.fetch.detail = _outcome(exception), type(exception).__name__
            self._session.visits.fail(visit)
            self._session.write_fetch(visit.fetch)


def _is_inline(request: Request) -> bool:
    """Whether a callback waits for it. Scrapy may fetch a robots.txt on its way."""
    if STAMP in request.meta:  # it is a retry or a redirect of one that was
        return True
    return waiting_caller() is not None and not _compat.is_robots_request(request)


def _outcome(exception: Exception) -> Outcome:
    if not isinstance(exception, IgnoreRequest):
        return Outcome.DOWNLOAD_ERROR
    return Outcome.ROBOTS if _compat.is_robots_refusal(exception) else Outcome.IGNORED
