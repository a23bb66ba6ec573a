"""Leaving the validators off where a feed or a listing says that the page has changed."""

from collections import Counter, deque

from scrapy import Request

from scrapy_history.recording.inputs import callback_input
from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import Visit
from scrapy_history.rules.http.disputes import LastRequest, date_claim, input_claim
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.store.recording.page_notes import Note
from scrapy_history.store.recording.recorder import Fetch
from scrapy_history.store.stored_pages import StoredResponse

_MOST_IN_VAIN = 10
_MOST_WAITING = 256


class Disputes:
    """A host's are followed until ten in the run have brought the very body that was stored."""

    def __init__(self, session: Session, hosts: dict[str, HostTrust]) -> None:
        self._session = session
        self._hosts = hosts
        self._waiting: deque[tuple[Fetch, str, bytes]] = deque(maxlen=_MOST_WAITING)
        self._in_vain: Counter[str] = Counter()

    def follow(
        self, visit: Visit, request: Request, note: Note, stored: StoredResponse, last: LastRequest
    ) -> bool:
        """Whether to fetch in full. The note keeps what moved, for the page's next request to go by."""
        host = host_of(stored.page.url)
        trust = self._hosts[host]
        contradicted = trust.validators.was_contradicted(self._session.now())
        by_date = by_input = input_moved = False
        if note.lastmod is not None and trust.feed.follows:
            claim = date_claim(note.lastmod, last, stored.fetched_at)
            by_date = claim.disputes(host_contradicted=contradicted)
        if given := callback_input(request, visit.inputs):
            claim = input_claim(given, last, last_was_304=stored.checked_at > stored.fetched_at)
            by_input, input_moved = claim.disputes(host_contradicted=contradicted), claim.moved
        followed = (by_date or by_input) and self._is_worth_following(host)
        if followed:
            self._waiting.append((visit.fetch, host, stored.sha256))
        if input_moved:
            note.why = Why.OTHER_INPUT
        elif followed and by_date:
            note.why = Why.FLAGGED
        return followed

    def _is_worth_following(self, host: str) -> bool:
        for _ in range(len(self._waiting)):
            fetch, its_host, stored = entry = self._waiting.popleft()
            if fetch.sha256 is None:
                self._waiting.append(entry)
            elif fetch.sha256 == stored:
                self._in_vain[its_host] += 1
        return self._in_vain[host] < _MOST_IN_VAIN
