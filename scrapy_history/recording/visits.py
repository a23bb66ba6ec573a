"""Following each of the spider's requests through retries and redirects to its callback.

All that must outlive a trip through the scheduler is one string in the request's meta, which survives
JOBDIR and scrapy-redis. It has two forms:

    parent source                                     the request is new; both are empty for a start request
    parent source page visit redirects method url     a retry or a redirect of a fetch that has begun
"""

import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from scrapy import Request

from scrapy_history.recording.identity import Identities
from scrapy_history.recording.inputs import STAMP, SpiderInputs, inputs_of
from scrapy_history.rules.history.absences import REFRESH
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.rules.schedule.known_page import hops
from scrapy_history.rules.terms import Flag, Outcome
from scrapy_history.store.bodies import NewBody
from scrapy_history.store.interning import Page
from scrapy_history.store.recording.recorder import Fetch, Recorder
from scrapy_history.store.stored_pages import StoredResponse

TAG = "_history"
START = " "
# Redirects that the dupefilter drops never come back, so only this many wait for their end.
_MOST_WAITING = 10_000
_LONGEST_CHAIN = 10


@dataclass(slots=True, weakref_slot=True, eq=False)
class Visit:
    """One pass of a fetch through the downloader."""

    fetch: Fetch
    page: Page  # the one that is asked for now, after any redirects
    identity_headers: tuple[object, ...]
    inputs: SpiderInputs
    job: int = 0  # a hash of the job, where its request may depend on it
    own_hops: int = 0
    stored: StoredResponse | None = None  # what the store had of it
    stored_body: bytes | None = None
    to_store: StoredResponse | None = None
    body: NewBody | None = None
    wire_size: int = 0
    caller: "Visit | None" = None
    answers: int | None = 0  # to the downloads that it waited for, as a hash
    added_meta: dict[Any, Any] = field(default_factory=dict)  # by middlewares and download handlers
    hands_on_state: bool = False
    secret_headers: frozenset[bytes] = frozenset()
    asked_headers: set[bytes] = field(default_factory=set)  # by its callback
    has_links: bool = False
    submits_form: bool = False

    @property
    def is_running(self) -> bool:
        """IGNORED is what a captured page is until it has passed the project's middlewares."""
        return self.fetch.outcome in (Outcome.UNFINISHED, Outcome.IGNORED)

    @property
    def link_tag(self) -> str:
        fetch = self.fetch
        return f"{fetch.page.identity.hex()} {(fetch.source or fetch.page.identity).hex()}"


# The page whose callback or page object is running, for the downloads that it makes itself.
calling: ContextVar[Visit | None] = ContextVar("history_calling", default=None)


class Visits:
    def __init__(
        self,
        identities: Identities,
        recorder: Recorder,
        now: Callable[[], int],
        write_unfinished: Callable[[Fetch], None],
    ) -> None:
        self._identities = identities
        self._recorder = recorder
        self._now = now
        self._write_unfinished = write_unfinished
        self._visits: WeakKeyDictionary[Request, Visit] = WeakKeyDictionary()
        self._waiting: dict[int, Fetch] = {}
        self._callers: WeakValueDictionary[int, Visit] = WeakValueDictionary()
        self._failed: dict[bytes, tuple[str, str]] = {}

    def of(self, request: Request | None) -> Visit | None:
        return None if request is None else self._visits.get(request)

    def begin(self, request: Request) -> Visit:
        parent, source, *begun = str(request.meta.get(TAG, START)).split(" ", 6)
        redirected = request.meta.get("redirect_urls", ())
        if begun:
            visit = self._resume(request, parent, source, begun)
        else:
            # What a callback yields has been stamped, so this is one that it waits for.
            caller = None if STAMP in request.meta else waiting_caller()
            page = self._identities.page(request)
            if TAG not in request.meta:
                # Asked for again by an errback or when the spider is idle, it is no start request.
                parent, source = self._failed.get(page.identity, ("", ""))
            fetch = Fetch(page, self._recorder.next_visit(), self._now(), *_identities(parent, source))
            # Until a callback gets it, a request from nowhere is taken for an inline download.
            fetch.flags = 0 if TAG in request.meta else Flag.INLINE
            visit = Visit(fetch, page, self._identities.identity_headers(request), inputs_of(request))
            if caller is not None:
                self._callers[fetch.visit] = caller
            parts = (parent, source, page.identity.hex(), fetch.visit, len(redirected), page.method, page.url)
            request.meta[TAG] = " ".join(map(str, parts))
        visit.own_hops = len(redirected)
        visit.caller = self._callers.get(visit.fetch.visit)
        calling.set(None)
        if request.meta.get("dont_history"):
            visit.fetch.flags |= Flag.UNTRACKED
        self._visits[request] = visit
        self._waiting[visit.fetch.visit] = visit.fetch
        if len(self._waiting) > _MOST_WAITING:
            self._write_unfinished(self._waiting.pop(next(iter(self._waiting))))
        return visit

    def _resume(self, request: Request, parent: str, source: str, begun: list[str]) -> Visit:
        identity, number, earlier, method, url = begun
        page = Page(bytes.fromhex(identity), url, method)
        before = self._waiting.pop(int(number), None)
        # The number may be another process's, or another run's.
        if before is not None and before.page != page:
            self._waiting[before.visit], before = before, None
        visit = before.visit if before else self._recorder.next_visit()
        fetch = Fetch(page, visit, self._now(), *_identities(parent, source))
        fetch.flags = before.flags & Flag.INLINE if before else 0
        left = request.meta.get("redirect_urls", [])[int(earlier) :]
        asked = self._identities.page(request, page.identity if left else b"")
        if left and not request.meta.get("dont_history"):
            reasons = request.meta.get("redirect_reasons", [])[-len(left) :]
            targets = map(redact_url, [*left[1:], request.url])
            fetch.redirects = json.dumps(list(zip(map(str, reasons), targets, strict=False)))
        fetch.final = None if asked.identity == page.identity else asked
        return Visit(fetch, asked, self._identities.identity_headers(request), inputs_of(request))

    def update_identity(self, visit: Visit, request: Request) -> None:
        """Middlewares may have set the language, the account or the place, which makes it another page."""
        if self._identities.identity_headers(request) != visit.identity_headers:
            visit.page = visit.fetch.final = self._identities.page(request, visit.fetch.page.identity)

    def arrive(self, visit: Visit, request: Request, seen_as: Request | None = None) -> None:
        """The download is over. From now on, a request that copies its meta is a child of its page."""
        self._waiting.pop(visit.fetch.visit, None)
        self._callers.pop(visit.fetch.visit, None)
        calling.set(visit.caller)
        for each in {request, seen_as or request}:
            each.meta[TAG] = visit.link_tag
            each.meta.pop(STAMP, None)
            self._visits[each] = visit

    def drop(self, request: Request) -> None:
        """The dupefilter has dropped it. A queueing page refreshes to itself, and a dead page to another."""
        if request.meta.get("redirect_reasons", [None])[-1] == REFRESH:
            begun = str(request.meta.get(TAG, START)).split(" ", 6)[2:]
            fetch = self._waiting.get(int(begun[1])) if begun else None
            if fetch and fetch.page.identity.hex() == begun[0] and not fetch.flags & Flag.UNTRACKED:
                note_redirect(fetch, REFRESH, request.url, request.meta["redirect_urls"])

    def fail(self, visit: Visit) -> None:
        fetch, caller = visit.fetch, visit.caller
        if caller is not None and caller.is_running:
            caller.fetch.flags |= Flag.INLINE_FAILED
        if fetch.parent and fetch.source:
            self._failed[fetch.page.identity] = fetch.parent.hex(), fetch.source.hex()
            if len(self._failed) > _MOST_WAITING:
                del self._failed[next(iter(self._failed))]

    def close(self) -> None:
        while self._waiting:
            self._write_unfinished(self._waiting.popitem()[1])

    def placeholder(self, page: Page) -> Fetch:
        """A fetch for items that no page gave."""
        visit, now = self._recorder.next_visit(), self._now()
        return Fetch(page, visit, now, outcome=Outcome.ANSWERED, flags=Flag.INLINE, input=None)


def is_new(request: Request) -> bool:
    """Whether it is neither a retry nor a redirect, which have their priority already, nor `dont_history`."""
    return str(request.meta.get(TAG, START)).count(" ") <= 1 and not request.meta.get("dont_history")


def parent_of(request: Request) -> bytes | None:
    """The identity of the page that led to it."""
    return bytes.fromhex(str(request.meta.get(TAG, START)).partition(" ")[0]) or None


def waiting_caller() -> Visit | None:
    caller = calling.get()
    return caller if caller is not None and caller.is_running else None


def note_redirect(fetch: Fetch, reason: str, target: str, chain: list[str]) -> None:
    looping = target in chain or len(chain) > _LONGEST_CHAIN
    fetch.outcome = Outcome.UNFINISHED if looping else Outcome.ANSWERED
    fetch.redirects = json.dumps([*hops(fetch.redirects), [reason, redact_url(target)]])


def _identities(parent: str, source: str) -> tuple[bytes | None, bytes | None]:
    return bytes.fromhex(parent) or None, bytes.fromhex(source) or None
