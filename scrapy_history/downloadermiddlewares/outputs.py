"""Loading what `skip_unchanged` callbacks gave the last time."""

from functools import cache

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from scrapy_history.extension import Component
from scrapy_history.project.declarations import schema_for
from scrapy_history.recording.batched_reads import BatchedReads
from scrapy_history.rules.terms import Flag
from scrapy_history.skipping.packing import Packer
from scrapy_history.skipping.skipper import CallContext, call_contexts, decorated
from scrapy_history.store.recording.callback_outputs import load_outputs

_SHORTEST_SECRET = 6


class OutputsMiddleware(Component):
    """Reads a page's stored outputs before its callback, which may be a plain function that can't wait.

    It is on only where a callback has `skip_unchanged`. Switched off, such callbacks always run.
    """

    def __init__(self, crawler: Crawler) -> None:
        if not decorated:
            raise NotConfigured
        super().__init__(crawler)
        session = self._session
        self._lookups = BatchedReads(lambda pages: load_outputs(session.store, pages), session.fail)
        self._schema_of = cache(lambda kind: schema_for(kind, session.config.fields))

    async def process_response(self, request: Request, response: Response) -> Response:
        session, visit = self._session, self._visit(request)
        if visit is None or visit.fetch.flags & Flag.UNTRACKED:
            return response
        with session.isolating(visit.fetch):
            page, body, seen_as = visit.fetch.page, visit.body, response.request or request
            stored = None if request.meta.get("history_force") else await self._lookups.get(page.identity)
            unstored = [session.arguments[n] for n, value in session.stored_arguments().items() if not value]
            packer = Packer(
                session.spider, self._schema_of, [s for s in unstored if len(s) >= _SHORTEST_SECRET]
            )
            hashed = (body.data, body.sha256) if body else (None, b"")
            call_contexts[seen_as] = CallContext(session, packer, visit, stored or {}, *hashed)
        return response
