"""The components that take the place of the usual ones while one run is replayed."""

import builtins
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from scrapy import Request, exceptions, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider, IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.utils.asyncio import run_in_thread
from twisted.internet import error as network_errors

from scrapy_history import _compat
from scrapy_history.backfill.past_runs import Found, Manifest, Recorded
from scrapy_history.backfill.replacing import first_visit
from scrapy_history.downloadermiddlewares.manifest import ManifestMiddleware
from scrapy_history.errors import StoreError
from scrapy_history.extension import HistoryExtension
from scrapy_history.project.code_versions import scraper_version
from scrapy_history.recording.batched_reads import BatchedReads
from scrapy_history.recording.inputs import callback_input
from scrapy_history.recording.renderers import needs_more_than_a_body, needs_no_body
from scrapy_history.recording.replay import NOT_DUE, NOT_MODIFIED, Landing, stored_response
from scrapy_history.recording.session import Session, logger
from scrapy_history.recording.visits import Visit, calling, parent_of
from scrapy_history.rules.http.urls import has_stand_in, host_of, redact_url, with_secrets_of
from scrapy_history.rules.http.validators import replay_headers
from scrapy_history.rules.schedule.known_page import hops
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.store import runs
from scrapy_history.store.datasets import load_guesses, load_item_classes
from scrapy_history.store.interning import Page
from scrapy_history.store.recording.recorder import Fetch, Target
from scrapy_history.store.store import Store

# These tell of the callback, and are found out again.
_OF_THE_CALLBACK = Flag.CHALLENGE | Flag.EMPTY_LIST | Flag.WALLED | Flag.LOSSY | Flag.INLINE
_RESPONSE_FLAGS = (
    (Flag.NOT_MODIFIED, NOT_MODIFIED),
    (Flag.NOT_DUE, NOT_DUE),
    (Flag.CACHED, "cached"),
    (Flag.TRUNCATED, "dataloss"),
)
TRACEBACKS = 3
Bodies = dict[bytes, bytes]


@dataclass
class Replayed:
    """How the replay of one run went. With `refusal`, `failure` or `stopped` it is of no use."""

    run: int | None = None
    reason: str | None = None
    refusal: str | None = None
    failure: str | None = None
    problems: list[str] = field(default_factory=list)
    doubted: set[bytes] = field(default_factory=set)
    stopped: tuple[str, str] | None = None  # a pipeline or a middleware, and why


@dataclass
class Replay:
    """`source` has the bodies; in a dry run it isn't the store that is written."""

    source: Store
    manifest: Manifest
    advance: Callable[[], None]
    stop: Callable[[str, str], NoReturn]
    result: Replayed = field(default_factory=Replayed)
    # Lets the project's middlewares note on a request what they or the callback will look for.
    prepare: Callable[[Request], None] = lambda _: None


_replays: WeakKeyDictionary[Crawler, Replay] = WeakKeyDictionary()
attach = _replays.__setitem__
replay_of = _replays.__getitem__


class BackfillExtension(HistoryExtension):
    """Records a run of its own, and neither settles it nor tells anybody."""

    async def _spider_opened(self) -> None:
        session = self.session
        with session:
            plan = runs.RunPlan(
                kind="backfill",
                spider=session.spider.name,
                started_at=session.now(),
                extractor=session.config.extractor or "",
                scraper=session.config.scraper or scraper_version(session.spider),
            )
            with session.store.db.read() as tx:
                session.guesses = load_guesses(tx)
                session.item_classes = load_item_classes(tx)
            process = await run_in_thread(runs.begin_process, session.store, plan)
            session.begin(replace(process, number=first_visit(process.run) >> 32))

    async def _close(self, reason: str) -> None:
        session = self.session
        with session:
            self.items.decide_drops()
            session.visits.close()
        await run_in_thread(self._end_process, reason)
        result = replay_of(session.crawler).result
        result.run, result.reason, result.problems = session.process.run, reason, session.problems
        if session.counts["errors"] and not result.failure:
            result.failure = "Its recording failed, as logged above."


class _NoCallback(IgnoreRequest):
    """The request ends here, and its errback hears nothing of it."""


class ReplayMiddleware(ManifestMiddleware):
    """First in line, and answers every request, so no other middleware or handler is asked to."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._replay = replay_of(crawler)
        self._zyte_defaults = self._session.identities.zyte_defaults
        self._lookups = BatchedReads(self._load, self._fail)
        self._given: WeakKeyDictionary[Request, Recorded | None] = WeakKeyDictionary()
        self._used: defaultdict[bytes, set[int]] = defaultdict(set)
        self._taken_by: dict[bytes, tuple[bytes, str]] = {}
        self._asked: Counter[tuple[bytes, bytes | None]] = Counter()
        self._link_order = _LinkOrder(self._session, self._replay.manifest)
        self._crawler = crawler
        self._tracebacks = TRACEBACKS
        crawler.signals.connect(self._watch_other_middlewares, signals.spider_opened)
        self._session.is_backfill = True
        self._session.observers.append(self._doubt_redacted)

    def _doubt_redacted(self, target: Target, fetch: Fetch, data: str, state: State) -> None:
        """The run's callback had the real address or header, so what that one made of it stands."""
        if has_stand_in(data):
            self._replay.result.doubted.add(fetch.page.identity)

    def _watch_other_middlewares(self) -> None:
        """No middleware hears of it when another raises on a response, as a broken page object does."""
        _compat.on_download_error(self._crawler, self._note_error)

    def _note_error(self, request: Request, error: Exception) -> None:
        if (adopted := self._adopt(request)) is None:
            return
        fetch = adopted[0].fetch
        if fetch.page.identity in self._replay.result.doubted:
            fetch.outcome = Outcome.UNSTORED
        elif isinstance(error, IgnoreRequest):
            fetch.outcome = Outcome.IGNORED
        else:
            fetch.outcome, fetch.detail = Outcome.EXCEPTION, type(error).__name__
            self._tracebacks -= 1
            if self._tracebacks >= 0:
                logger.error(
                    "A page object or a middleware raised on %s", redact_url(fetch.page.url), exc_info=error
                )
        self._session.visits.fail(adopted[0])
        self._session.write_fetch(fetch)

    def _fail(self, error: Exception) -> None:
        self._replay.result.failure = str(error)

    def _load(self, pages: list[Page]) -> dict[Page, tuple[Found, Bodies]]:
        found = self._replay.manifest.find(pages)
        # A page that was polled may have had thousands of bodies, so those are read one by one.
        single = {each.visits[0].sha256 for each in found.values() if len(each.visits) == 1}
        bodies = self._bodies({sha256 for sha256 in single if sha256})
        return {page: (each, bodies) for page, each in found.items()}

    def _bodies(self, shas: set[bytes]) -> Bodies:
        bodies = {}
        for sha256, answer in self._replay.source.bodies.get_many(shas, cold=True).items():
            if isinstance(answer, bytes):
                bodies[sha256] = answer
            elif answer.reason == "cold":
                self._fail(StoreError(f"{answer} Check HISTORY_COLD_STORE."))
        return bodies

    async def process_request(self, request: Request) -> Response:  # type: ignore[override]
        await super().process_request(request)
        if (visit := self._visit(request)) is None or self._replay.result.failure:
            raise _end(request)
        found, bodies = await self._lookups.get(visit.fetch.page) or (None, {})
        self._replay.advance()
        if found is not None and self._is_duplicate(visit, found):
            self._session.visits.arrive(visit, request)
            raise _end(request)
        recorded = self._given[request] = found and self._choose(visit, request, found)
        if found is None or recorded is None:
            raise _end(request)
        if recorded.sha256 is None:
            raise _failure(request, recorded)
        if len(found.visits) > 1:
            bodies = await run_in_thread(self._bodies, {recorded.sha256})
        if recorded.sha256 not in bodies or not self._is_enough(request, recorded):
            raise _end(request)
        self._replay.prepare(request)
        calling.set(visit)
        return _response(request, recorded, bodies[recorded.sha256], found.how == "redirect")

    def _is_enough(self, request: Request, recorded: Recorded) -> bool:
        if needs_more_than_a_body(request, self._zyte_defaults):
            return False
        return not Landing.read(recorded.landing).bodiless or needs_no_body(request, self._crawler)

    def _is_duplicate(self, visit: Visit, found: Found) -> bool:
        """In the crawl, the dupefilter let only one of a redirect and a link to its target through."""
        asker = (visit.fetch.page.identity, found.how)
        taker = self._taken_by.setdefault(found.visits[0].page.identity, asker)
        return taker != asker and "redirect" in (taker[1], asker[1])

    def _choose(self, visit: Visit, request: Request, found: Found) -> Recorded | None:
        page = found.visits[0].page.identity
        taker, how = self._taken_by[page]
        if taker != visit.fetch.page.identity:
            # Two different requests share an address, so the address alone was a guess.
            if how != "identity":
                self._replay.result.doubted.add(page)
            return None
        # Or a spider that polls, or retries until it likes the answer, would never end.
        self._asked[page, visit.fetch.parent] += 1
        if self._asked[page, visit.fetch.parent] > len(found.visits):
            return None
        unused = [recorded for recorded in found.visits if recorded.visit not in self._used[page]]
        if not unused:
            return found.visits[-1]._replace(visit=visit.fetch.visit)
        unused = [each for each in unused if Landing.read(each.landing).route == visit.inputs.route] or unused
        given = callback_input(request, visit.inputs) if len(unused) > 1 else None
        chosen = next((recorded for recorded in unused if recorded.input == given), unused[0])
        self._used[page].add(chosen.visit)
        return chosen

    def _adopt(self, request: Request) -> tuple[Visit, Recorded | None] | None:
        """Make the fetch the one that the run made, with its number and its time."""
        if (visit := self._visit(request)) is None or request not in self._given:
            return None
        self._session.visits.arrive(visit, request)
        if recorded := self._given.pop(request):
            fetch, doubted = visit.fetch, self._replay.result.doubted
            if fetch.page.identity in doubted:
                doubted.add(recorded.page.identity)
            fetch.page, fetch.final, fetch.redirects = recorded.page, recorded.final, recorded.redirects
            fetch.visit, fetch.at, fetch.status = recorded.visit, recorded.at, recorded.status
            fetch.sha256, fetch.size, fetch.headers = recorded.sha256, recorded.size or 0, recorded.headers
            fetch.landing = recorded.landing
            fetch.flags |= recorded.flags & ~(_OF_THE_CALLBACK if recorded.sha256 else Flag.INLINE)
        return visit, recorded

    def process_response(self, request: Request, response: Response) -> Response:
        self._adopt(request)
        return super().process_response(request, response)

    def process_exception(self, request: Request, exception: Exception) -> None:
        if (adopted := self._adopt(request)) is None:
            return
        (visit, recorded), unstored = adopted, Outcome.UNSTORED
        if recorded is None or recorded.sha256 or recorded.flags & Flag.UNTRACKED:
            visit.fetch.outcome = unstored
        else:
            visit.fetch.outcome, visit.fetch.detail = Outcome(recorded.outcome), recorded.detail
        if visit.caller is not None:
            visit.caller.answers = None
            # Whatever the caller makes of a failure that the run never had is not what the run saw.
            if visit.fetch.outcome == unstored:
                self._replay.result.doubted.add(visit.caller.fetch.page.identity)
        self._session.visits.fail(visit)
        self._session.write_fetch(visit.fetch)


def _end(request: Request) -> Exception:
    request.errback = None
    return _NoCallback(f"{redact_url(request.url)} has no stored answer")


def _failure(request: Request, recorded: Recorded) -> Exception:
    """An exception of the type that the errback got then, as far as that can be had."""
    if recorded.outcome in (Outcome.ROBOTS, Outcome.IGNORED):
        return IgnoreRequest(_compat.FORBIDDEN_BY_ROBOTS if recorded.outcome == Outcome.ROBOTS else "")
    if recorded.outcome != Outcome.DOWNLOAD_ERROR:
        return _end(request)
    for module in (exceptions, network_errors, builtins):
        kind: Any = getattr(module, recorded.detail or "", None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            try:
                return kind()
            except TypeError:
                break
    return OSError(recorded.detail)


def _response(request: Request, recorded: Recorded, body: bytes, is_target: bool) -> Response:
    request.meta.update(download_latency=0.0, download_slot=host_of(request.url))
    final = recorded.final
    if final is not None and not is_target and (recorded.redirects or final.url != recorded.page.url):
        if chain := hops(recorded.redirects):
            request.meta["redirect_urls"] = [request.url, *(url for _, url in chain[:-1])]
            request.meta["redirect_reasons"] = [int(why) if why.isdigit() else why for why, _ in chain]
            request.meta["redirect_times"] = len(chain)
        # Not a copy: middlewares get this request, and scrapy-poet reads its address and fills it in.
        _compat.set_url(request, with_secrets_of(final.url, request.url) or final.url)
        request.method = final.method or request.method
    headers = Headers(replay_headers(recorded.headers or "{}"))
    flags = [name for flag, name in _RESPONSE_FLAGS if recorded.flags & flag]
    status = recorded.status or 200
    return stored_response(request, headers, body, recorded.landing, flags, status=status, request=request)


class _LinkOrder:
    """Of several links to one page, the dupefilter must let through the one that it did in the run.

    A replay goes in another order, and each link may give the callback other data. Another link waits until
    nothing else is left, since today's spider may no longer follow the first.
    """

    def __init__(self, session: Session, manifest: Manifest) -> None:
        self._session, self._manifest = session, manifest
        self._waiting: dict[bytes, Request] = {}
        self._let_through: set[bytes] = set()
        session.crawler.signals.connect(self._request_scheduled, signals.request_scheduled)
        session.crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def _request_scheduled(self, request: Request) -> None:
        if (
            request.dont_filter
            or (page := self._session.identities.page(request)).identity in self._let_through
        ):
            return
        if self._manifest.came_another_way(page, parent_of(request)):
            self._waiting.setdefault(page.identity, request)
            raise IgnoreRequest
        self._let_through.add(page.identity)
        self._waiting.pop(page.identity, None)

    def _spider_idle(self) -> None:
        crawler = self._session.crawler
        assert crawler.engine is not None
        # One at a time, as its page may have the right link to the others.
        while self._waiting and _compat.is_idle(crawler):
            identity = next(iter(self._waiting))
            self._let_through.add(identity)
            crawler.engine.crawl(self._waiting.pop(identity))
        if not _compat.is_idle(crawler):
            raise DontCloseSpider
