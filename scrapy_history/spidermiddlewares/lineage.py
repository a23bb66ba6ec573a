"""Spider middlewares that note what each page led to and gave."""

import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response, TextResponse
from scrapy.spidermiddlewares.httperror import HttpError

from scrapy_history import _compat
from scrapy_history.extension import Component
from scrapy_history.recording.inputs import callback_input, middleware_meta, stamp, with_answers
from scrapy_history.recording.replay import NOT_DUE, NOT_MODIFIED
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import START, TAG, Visit, calling
from scrapy_history.rules.history.challenges import is_empty_list, wall_markup
from scrapy_history.rules.http.validators import may_be_left_out
from scrapy_history.rules.schedule.learning import lead_hash
from scrapy_history.rules.terms import Flag, Outcome

_LARGEST_WALL = 65_536
_NOT_STORED = (
    "A callback asked a stored page for the header {}, which History may have left out. An item that "
    "depends on it will seem to change. If one does, give its request history_force, and don't backfill it."
)


class CallbackMiddleware(Component):
    """Notes what the spider gave each request, what each callback was given, and whether it raised.

    It is nearest the spider, where no other middleware has changed the input or swallowed an exception.
    """

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for output in start:
            if isinstance(output, Request):
                self._stamp(output, None)
            yield output

    def process_spider_input(self, response: Response) -> None:
        if response.request is not None and (visit := self._visit(response.request)):
            with self._session.isolating(visit.fetch):
                visit.fetch.input = callback_input(response.request, visit.inputs)
                visit.added_meta = middleware_meta(response.request, visit.inputs)
                if visit.secret_headers or _is_replay(self._session, response):
                    response.headers = _compat.WatchedHeaders.of(response.headers, visit.asked_headers)
                calling.set(visit)

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        visit = self._visit(response.request)
        async for output in result:
            if isinstance(output, Request):
                self._stamp(output, visit)
            yield output

    def _stamp(self, request: Request, parent: Visit | None) -> None:
        if self._session.recording:
            with self._session.isolating(None):
                stamp(request, *((parent.inputs, parent.added_meta) if parent else ()))

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        if (visit := self._visit(response.request)) and not isinstance(exception, HttpError):
            _note_exception(visit, exception)


class LineageMiddleware(Component):
    """Notes each page's items and links, and queues its fetch for the store once its callback has ended.

    It is nearest the engine, where it sees just what will be scheduled and scraped.
    """

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        session = self._session
        try:
            async for output in start:
                if isinstance(output, Request):
                    output.meta[TAG] = START
                    session.note_start_request(output)
                elif output is not None and session.recording:
                    with session:
                        page = session.identities.start_page(session.arguments)
                        self._items.add(output, session.visits.placeholder(page))
                yield output
        except Exception as error:
            if not isinstance(error, CloseSpider):
                session.problems.append(f"its start() raised {type(error).__name__}")
            raise

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        visit = self._visit(response.request)
        if visit is None:
            async for output in result:
                yield output
            return
        fetch, tag, url = visit.fetch, visit.link_tag, response.url
        fetch.flags &= ~Flag.INLINE
        try:
            calling.set(visit)
            async for output in result:
                if isinstance(output, Request):
                    output.meta[TAG] = tag
                    visit.has_links = True
                    if output.method != "GET":
                        visit.submits_form = True
                    # A page that only asks for itself again has led nowhere.
                    if output.url != url or output.method != "GET":
                        fetch.links += 1
                        fetch.link_hashes += lead_hash(output.url)
                elif output is not None:
                    fetch.items += 1
                    if isinstance(output, dict) and TAG in output:
                        del output[TAG]  # it was made of the request's meta
                    self._items.add(output, fetch)
                calling.set(None)  # what pipelines download is no input of the callback
                yield output
                calling.set(visit)  # Scrapy resumes a generator in whatever context is at hand
        except Exception as error:
            _note_exception(visit, error)
            raise
        finally:
            self._finish(visit, response)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        if visit := self._visit(response.request):
            visit.fetch.flags &= ~Flag.INLINE
            if not isinstance(exception, HttpError):
                _note_exception(visit, exception)
            self._finish(visit, response)

    def _finish(self, visit: Visit, response: Response) -> None:
        if not self._session.recording:
            return
        with self._session.isolating(visit.fetch):
            fetch, to_store = visit.fetch, visit.to_store
            fetch.input, visit.answers = with_answers(fetch.input, visit.answers), 0
            if fetch.outcome == Outcome.UNFINISHED:
                fetch.outcome = Outcome.ANSWERED
            if not (fetch.items or fetch.links) and 200 <= response.status < 300:
                # The spider itself took the last answer for a bad one, and this one gave no more.
                if fetch.parent == fetch.page.identity and "retry_times" in response.meta:
                    fetch.flags |= Flag.CHALLENGE
                elif is_empty_list(response.body):
                    fetch.flags |= Flag.EMPTY_LIST
                if isinstance(response, TextResponse) and wall_markup(response.body[:_LARGEST_WALL]):
                    fetch.flags |= Flag.WALLED
                # A block page's date is later than the real page's, and would earn 304s for the wrong body.
                if (
                    to_store is not None
                    and to_store.validators.last_modified
                    and not to_store.validators.etag
                ):
                    to_store = None if fetch.flags & (Flag.CHALLENGE | Flag.WALLED) else to_store
            elif response.request is not None and not fetch.flags & (Flag.UNTRACKED | Flag.NOT_DUE):
                self._session.note_template(response.request, gave_items=fetch.items > 0)
            # A stored CSRF token or session cookie would be stale.
            goes_stale = visit.submits_form or (visit.hands_on_state and visit.has_links)
            if to_store is not None and (goes_stale or visit.asked_headers & visit.secret_headers):
                to_store = replace(to_store, personal=True)
            if _is_replay(self._session, response):
                self._warn_of_lacking_headers(visit, response)
            self._session.write_fetch(fetch, to_store)

    def _warn_of_lacking_headers(self, visit: Visit, response: Response) -> None:
        # A backfill shows only errors.
        level = logging.ERROR if self._session.is_backfill else logging.WARNING
        for name in list(visit.asked_headers):
            if may_be_left_out(name) and name not in response.headers:
                shown = name.decode("latin-1").title()
                self._session.warn_once(f"header {shown}", _NOT_STORED.format(shown), level)


def _is_replay(session: Session, response: Response) -> bool:
    return session.is_backfill or NOT_MODIFIED in response.flags or NOT_DUE in response.flags


def _note_exception(visit: Visit, exception: Exception) -> None:
    visit.fetch.outcome, visit.fetch.detail = Outcome.EXCEPTION, type(exception).__name__
