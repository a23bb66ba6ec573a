"""Of several links to one page, the dupefilter must let through the one that it did in the run.

A replay is faster than the run was and goes in another order, and each link may give the callback other data.
"""

from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider, IgnoreRequest

from scrapy_history.backfill.past_runs import Manifest
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import parent_of


class Turns:
    """Another link waits until nothing else is left, since today's spider may no longer follow that one."""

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
        engine = self._session.crawler.engine
        assert engine is not None
        # One at a time, as its page may have the right link to the others.
        while self._waiting and engine.spider_is_idle():
            identity = next(iter(self._waiting))
            self._let_through.add(identity)
            engine.crawl(self._waiting.pop(identity))
        if not engine.spider_is_idle():
            raise DontCloseSpider
