"""Which pages a run fetches in full, to see whether their validators told the truth."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from scrapy_history.rules.http.validator_trust import Suspicion, ValidatorTrust
from scrapy_history.rules.http.validators import Validators
from scrapy_history.rules.schedule.scheduler import uniform
from scrapy_history.rules.times import DAY

AUDIT_AFTER = 3 * DAY
# An honest static site has one date too. Crawled twice in a row, it has had no time to lie.
_SHARED_AFTER = DAY // 2
MOST_FOR_A_HOST = 30
# One page in so many.
_USUAL, _SUSPECT, _WHOLE_RUN = 50, 10, 20
_LEAST_FOR_A_RUN = 10
_FEWEST_SHARING = 3


class Candidate(NamedTuple):
    """A page with validators. `disputed`: a feed or a listing has contradicted its last 304."""

    id: int
    identity: bytes
    validators: Validators
    body: int
    fetched_at: int
    leads_on: bool = False
    disputed: bool = False


class Wish(NamedTuple):
    """The pages that one host would have audited, most telling first, of the `size` that it has."""

    pages: list[int]
    size: int
    urgent: bool
    waiting_since: int


class _Ranked(NamedTuple):
    """Within a day the identity, a hash, draws the order, or the sample would be one corner of the site."""

    undisputed: bool
    day: int
    identity: bytes
    id: int
    fetched_at: int


def _deserves_a_closer_look(suspicion: int, trust: ValidatorTrust, fetched_at: int, now: int) -> bool:
    return trust.was_contradicted(now) or (
        suspicion == Suspicion.SHARED and now - fetched_at >= _SHARED_AFTER
    )


class HostSurvey:
    """What one host's pages show of its validators. It holds only the pages that it may choose."""

    def __init__(self) -> None:
        self._pages = self._undated = self._offered = 0
        self._first: list[_Ranked] = []
        self._hub: _Ranked | None = None
        # Boyer and Moore's vote: a validator that most pages have ends in the lead.
        self._leader: bytes | None = None
        self._leaders_body = self._leaders_address = self._lead = 0

    def add(self, page: Candidate, *, requested: bool = True, address: int | None = None) -> None:
        """One that the run won't request still says something of its host."""
        self._pages += 1
        usable = page.validators.usable()
        if (validator := usable.etag or usable.last_modified) is None:
            self._undated += 1
            return
        self._vote(validator, page.body, page.id if address is None else address)
        if requested:
            self._offer(page)

    def _vote(self, validator: bytes, body: int, address: int) -> None:
        if not self._lead:
            self._leader, self._leaders_body, self._leaders_address, self._lead = validator, body, address, 1
        elif validator != self._leader:
            self._lead -= 1
        # Copies of one body rightly have one ETag, and the languages of one address one date.
        elif body != self._leaders_body and address != self._leaders_address:
            self._lead += 1

    def _offer(self, page: Candidate) -> None:
        self._offered += 1
        ranked = _Ranked(not page.disputed, page.fetched_at // DAY, page.identity, page.id, page.fetched_at)
        insort(self._first, ranked)
        del self._first[MOST_FOR_A_HOST:]
        if page.leads_on and (self._hub is None or ranked < self._hub):
            self._hub = ranked

    @property
    def suspicion(self) -> Suspicion:
        if self._lead >= max(_FEWEST_SHARING, (self._pages - self._undated) / 3):
            return Suspicion.SHARED
        return Suspicion.UNDATED if self._undated else Suspicion.NONE

    def wish(self, trust: ValidatorTrust, now: int) -> Wish:
        oldest = min((page.fetched_at for page in self._first), default=now)
        suspect = _deserves_a_closer_look(self.suspicion, trust, oldest, now)
        share = 1 + self._offered // _SUSPECT
        disputed = [page for page in self._first[:share] if not page.undisputed]
        # Oldest first: those have had the most time to change unnoticed.
        old = [page for page in self._first if now - page.fetched_at >= AUDIT_AFTER]
        usual = old[: max(2, math.ceil(self._offered / _USUAL))]
        closer = self._closer_look(share if trust.audits else MOST_FOR_A_HOST) if suspect else []
        pages = list(dict.fromkeys(page.id for page in (*disputed, *closer, *usual)))[:MOST_FOR_A_HOST]
        return Wish(
            pages, self._offered, suspect or bool(disputed), trust.last_turn_at or self._known_since(trust)
        )

    def _known_since(self, trust: ValidatorTrust) -> int:
        """To the day, so that the order of the crawl doesn't set that of the turns."""
        times = filter(None, (trust.first_try_at, *(page.fetched_at for page in self._first)))
        return min(times, default=0) // DAY * DAY

    def _closer_look(self, count: int) -> list[_Ranked]:
        """A listing or a sitemap changes with any of its pages, so one is in each sample of several."""
        if count == 1 or self._hub is None:
            return self._first[:count]
        return list(dict.fromkeys([self._first[0], self._hub, *self._first]))[:count]


class Unsurveyed:
    """Audits one in so many of the pages that no survey has seen, which keeps any worker to the run's cap."""

    def __init__(self, run: int) -> None:
        # Each run counts from elsewhere, so that short runs have a turn too, and other pages come up.
        self._start = 7 * run
        self._seen: Counter[int] = Counter()

    def takes(self, fetched_at: int, trust: ValidatorTrust, now: int) -> bool:
        suspect = _deserves_a_closer_look(trust.suspicion, trust, fetched_at, now)
        if not suspect and now - fetched_at < AUDIT_AFTER:
            return False
        period = _WHOLE_RUN if suspect else _USUAL
        self._seen[period] += 1
        return (self._start + self._seen[period]) % period == 0


def share_out(wishes: Mapping[str, Wish]) -> dict[str, list[int]]:
    """A run audits a twentieth of its pages, or what any one host wishes if that is more.

    Hosts take turns, longest wait first, and get a little each before any gets more. Urgent ones have first
    call on half, so that they can't keep the others waiting for ever.
    """
    hosts = [host for host, wish in wishes.items() if wish.pages]
    hosts.sort(key=lambda host: (wishes[host].waiting_since, uniform(host), host))
    urgent = [host for host in hosts if wishes[host].urgent]
    size = sum(wish.size for wish in wishes.values())
    left = max(_LEAST_FOR_A_RUN, size // _WHOLE_RUN, *(len(wishes[host].pages) for host in hosts))
    given: Counter[str] = Counter()
    for queue, keep_back, in_full in (
        (urgent, left // 2, False),
        (hosts, 0, False),
        (urgent + hosts, 0, True),
    ):
        for host in queue:
            wish = wishes[host]
            wanted = min(len(wish.pages), MOST_FOR_A_HOST if in_full else math.ceil(wish.size / _USUAL))
            if (more := min(wanted - given[host], left - keep_back)) > 0:
                given[host] += more
                left -= more
    return {host: wishes[host].pages[:count] for host, count in given.items()}
