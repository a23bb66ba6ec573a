"""Sending validators, and handing the callback the stored page when the server says that it still holds."""

from dataclasses import replace

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from scrapy_history.crawl.component import Component
from scrapy_history.crawl.headers import lowered
from scrapy_history.crawl.lookups import Lookups
from scrapy_history.crawl.visits import Visit
from scrapy_history.rules.challenges import is_challenge_address
from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.rules.urls import host_of
from scrapy_history.rules.validators import replay_headers
from scrapy_history.store.interning import Page
from scrapy_history.store.pages import Copy, load_copies

_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")
_OWN_CONDITIONS = (*_CONDITIONS, b"If-Match", b"If-Unmodified-Since", b"If-Range", b"Range")
_RENDERERS = ("playwright", "splash", "zyte_api")
# Meta keys: the request carries our validators; it is a refetch, and had this dont_filter before.
_SENT = "_history_conditional"
_REFETCH = "_history_refetch"
_LONGEST_CHAIN = 10


class ConditionalMiddleware(Component):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        settings = crawler.settings
        # HttpCache would keep our 304 as the page, and a page's shell says nothing of its rendering.
        self._enabled = self._session.config.conditional and not any(
            settings.getbool(name) for name in ("HTTPCACHE_ENABLED", "ZYTE_API_TRANSPARENT_MODE")
        )
        self._lookups = Lookups(self._load, self._session.fail)

    async def process_request(self, request: Request) -> None:
        _strip(request)
        refetch = request.meta.pop(_REFETCH, None)
        if refetch is not None:
            request.dont_filter = refetch
        if (visit := self._visit(request)) is None or visit.fetch.flags & Flag.UNTRACKED:
            return
        with self._session:
            self._session.visits.settle_identity(visit, request)
            if refetch is None and self._session.knows_pages and self._may_revalidate(request):
                visit.stored, visit.stored_body = await self._lookups.get(visit.page) or (None, None)
                if visit.stored and visit.stored_body is not None:
                    _add_conditions(visit, visit.stored, request)

    def _may_revalidate(self, request: Request) -> bool:
        meta = request.meta
        return (
            self._enabled
            and request.method == "GET"
            and not meta.get("history_force")
            and not any(name in request.headers for name in _OWN_CONDITIONS)
            and not any(str(name).startswith(_RENDERERS) and meta[name] not in (False, None) for name in meta)
        )

    def _load(self, pages: list[Page]) -> dict[Page, tuple[Copy, bytes | None]]:
        """Validators go out only with the body in hand, so a 304 can always be answered."""
        store, every, now = self._session.store, self._session.config.full_refetch, self._session.now()
        copies = load_copies(store, pages).values()
        wanted = {
            copy.sha256
            for copy in copies
            if (copy.validators.etag or copy.validators.last_modified)
            and not copy.personal
            and (every is None or now - copy.fetched_at < every)
        }
        bodies = store.bodies.get_many(wanted) if wanted else {}
        for answer in bodies.values():
            if not isinstance(answer, bytes) and answer.reason == "damaged":
                self._session.warn_once("damaged", f"{answer} Its page is fetched in full.")
        return {
            copy.page: (copy, body if isinstance(body := bodies.get(copy.sha256), bytes) else None)
            for copy in copies
        }

    def process_response(self, request: Request, response: Response) -> Request | Response:
        asked = _strip(request)
        # Even once the recording has failed, a 304 that we asked for must not reach the spider.
        visit = self._session.visits.of(request) if self._session.begun else None
        if visit is None or visit.fetch.flags & Flag.UNTRACKED:
            return response
        answer: Request | Response = response
        confirmed = asked and response.status == 304
        if confirmed:
            answer = self._replay(visit, request, response) or _refetch(request)
        if self._session.recording and "cached" not in response.flags:
            with self._session:
                self._note(visit, request, response, asked, confirmed and isinstance(answer, Response))
        return answer

    def process_exception(self, request: Request, exception: Exception) -> None:
        _strip(request)

    def _replay(self, visit: Visit, request: Request, response: Response) -> Response | None:
        stored, body, fresh = visit.stored, visit.stored_body, lowered(response.headers)
        if stored is None or body is None or (validators := stored.validators.confirmed_by(fresh)) is None:
            return None
        visit.copy = replace(stored, validators=validators, checked_at=self._session.now())
        visit.fetch.flags |= Flag.NOT_MODIFIED
        headers = Headers(replay_headers(stored.headers, fresh))
        kind = responsetypes.from_args(headers=headers, url=request.url, body=body)
        return kind(
            response.url,
            headers=headers,
            body=body,
            flags=[*response.flags, "history-304"],
            certificate=response.certificate,
            ip_address=response.ip_address,
            protocol=response.protocol,
        )

    def _note(self, visit: Visit, request: Request, response: Response, asked: bool, saved: bool) -> None:
        visit.wire_size = len(response.body)
        self._session.count_traffic(
            host_of(request.url),
            requests=1,
            conditional=int(asked),
            not_modified=int(saved),
            bytes_received=visit.wire_size,
            bytes_saved=visit.stored.wire_size if saved and visit.stored else 0,
        )
        location = response.headers.get(b"Location") if 300 <= response.status < 400 else None
        if location is not None:
            # Should the redirect lead to a duplicate, this is all that will be known of the page.
            target, chain = (
                response.urljoin(location.decode("latin-1")),
                request.meta.get("redirect_urls", []),
            )
            looping = target == request.url or target in chain or len(chain) >= _LONGEST_CHAIN
            visit.fetch.status = response.status
            visit.fetch.outcome = Outcome.UNFINISHED if looping else Outcome.ANSWERED
            if is_challenge_address(target):
                visit.fetch.flags |= Flag.CHALLENGE


def _add_conditions(visit: Visit, stored: Copy, request: Request) -> None:
    if conditions := stored.validators.conditions(request.headers.getlist):
        request.headers.update(conditions)
        request.meta[_SENT] = True
        visit.fetch.flags |= Flag.CONDITIONAL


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
