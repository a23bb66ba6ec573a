"""Keeping each page's decoded body."""

import sys
from dataclasses import replace
from hashlib import sha256

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.extension import Component
from scrapy_history.recording.replay import landing_of, lowered
from scrapy_history.recording.visits import Visit, calling
from scrapy_history.rules.history.outlines import flags_of
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.http.validators import (
    hands_on_state,
    has_secret_address,
    keep_headers,
    secret_names,
    validators_of,
)
from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.store.bodies import NewBody
from scrapy_history.store.stored_pages import StoredResponse

_HASH_ON_REACTOR = 2_000_000
_NOT_WHOLE_OR_FRESH = frozenset({"cached", "dataloss", "download_stopped", "partial"})


class CaptureMiddleware(Component):
    """Takes each response's decoded body, hash, headers and validators, before the project's middlewares.

    The body reaches the store only if this answer turns out to be the final one, which ManifestMiddleware
    sees: that of a retried 503 is not kept. Switched off, items are still recorded, but no body is stored and
    so no request is conditional.
    """

    PLACE = 584

    async def process_response(self, request: Request, response: Response) -> Response:
        visit = self._visit(request)
        if visit is not None and not visit.fetch.flags & Flag.UNTRACKED:
            with self._session.isolating(visit.fetch):
                await self._capture(visit, request, response)
                if "scrapy_poet" in sys.modules and response.status == 200:
                    # Page objects run in a middleware. If one raises, nothing of ours sees the page again.
                    self._session.write_body(visit)
                    self._session.write_fetch(visit.fetch)
                calling.set(visit)
        return response

    async def _capture(self, visit: Visit, request: Request, response: Response) -> None:
        session, fetch, body, page = self._session, visit.fetch, response.body, visit.page
        replayed = visit.to_store if body is visit.stored_body else None
        if replayed:
            digest = replayed.sha256
        elif len(body) > _HASH_ON_REACTOR:
            digest = (await run_in_thread(sha256, body)).digest()
        else:
            digest = sha256(body).digest()
        now, fits = session.now(), len(body) <= session.config.max_body_size
        if not fits:
            session.count("bodies_too_large")
        if not fetch.flags & Flag.NOT_DUE:
            fetch.at = now
        headers = lowered(response.headers)
        fetch.headers = replayed.headers if replayed else keep_headers(headers)
        # This is all that will be known of the page if a middleware refuses the answer.
        fetch.status, fetch.outcome = response.status, Outcome.IGNORED
        fetch.flags |= flags_of(body)
        visit.body = NewBody(digest, len(body), body if fits else None, page.url, host_of(page.url), now)
        visit.hands_on_state, visit.stored_body = hands_on_state(headers), None
        visit.secret_headers = secret_names(headers)
        fetch.landing = landing_of(request, response, visit)
        if replayed:
            visit.to_store = replace(replayed, landing=fetch.landing)
        elif response.status == 200 and _NOT_WHOLE_OR_FRESH.isdisjoint(response.flags):
            validators = validators_of(headers, request.headers.getlist)
            personal = has_secret_address(headers)
            visit.to_store = StoredResponse(
                page,
                digest,
                len(body),
                fetch.headers,
                validators,
                now,
                now,
                visit.wire_size,
                personal,
                fetch.landing,
            )
