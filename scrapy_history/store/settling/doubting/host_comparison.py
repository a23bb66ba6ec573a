"""Comparing suspect responses with their hosts' other pages in the same run."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import Connection

from scrapy_history.rules.history import doubts
from scrapy_history.rules.history.absences import SEVERAL
from scrapy_history.rules.history.doubts import ScrapedPage
from scrapy_history.rules.terms import Doubt
from scrapy_history.rules.times import LATEST
from scrapy_history.store.bodies import BodyUnavailable
from scrapy_history.store.bulk import batches
from scrapy_history.store.counts.page_counts import count_pages
from scrapy_history.store.database import Database
from scrapy_history.store.known_pages import page_chunks
from scrapy_history.store.settling.doubting.responses import (
    Case,
    PageReader,
    Response,
    is_as_whole,
    load_responses,
    visits_of,
)
from scrapy_history.store.settling.settle_context import CHUNK
from scrapy_history.store.snapshots import Snapshot

_NEEDS_OTHERS = (Doubt.STRANGE, Doubt.ODD, Doubt.WALL)
_SIZES_COMPARED = 100
# `+ 0` keeps the planner from seeking each page with each visit.
_AMONG = "f.page IN :pages AND f.visit + 0 IN :visits"
_ITEM_PAGES = (
    "f.page BETWEEN :first AND :last AND f.items > 0 AND f.body IS NOT NULL ORDER BY f.page, f.visit"
)


class HostComparison:
    """`suspects` are the cases that their pages' own past has left open. It changes and adds to them."""

    def __init__(
        self,
        db: Database,
        snapshot: Snapshot,
        reader: Callable[[Connection, Iterable[Response]], PageReader],
        suspects: list[Case],
    ) -> None:
        self._db, self._snapshot, self._reader, self._open = db, snapshot, reader, suspects
        self._wordings: dict[tuple[str, int], list[Case]] = defaultdict(list)
        self._new_pages, self._new_visits = array("q"), array("q")
        self._new_hosts: set[str] = set()

    def add_new_page(self, case: Case) -> None:
        """A run may have millions, so one with no past at all is only noted, and read again in its turn."""
        response = case.response
        if case.good or case.streak or response.conclusion or not response.sha256:
            self._open.append(case)
        else:
            self._new_pages.append(response.page)
            self._new_visits.append(response.visit)
            self._new_hosts.add(response.host)

    def compare(self) -> None:
        self._compare_with_others([c for c in self._open if c.is_new_page or c.doubt in _NEEDS_OTHERS])
        for group in self._wordings.values():
            if len({case.response.page for case in group}) >= SEVERAL:
                self._find_twins(group)
        self._weigh_groups()

    def _weigh_groups(self) -> None:
        groups: dict[tuple[str, bool], list[Case]] = defaultdict(list)
        for case in self._open:
            if case.doubt in doubts.BY_THEIR_NUMBER:
                groups[case.response.host, case.doubt is Doubt.STRANGE].append(case)
        if not groups:
            return
        believed = self._peers({host for host, _ in groups}, set())[0]
        with self._db.read() as tx:
            pages = count_pages(tx, self._snapshot.manifest)
        for (host, _), cases in groups.items():
            group = doubts.DoubtedGroup(len({case.response.page for case in cases}), pages, host in believed)
            for case in cases:
                case.doubt = case.doubt and group.weigh(case.doubt, case.response.gave)

    def note_wording(self, case: Case, now: ScrapedPage, then: ScrapedPage) -> None:
        emptied = case.doubt is None and not case.response.redirects and doubts.may_be_a_twin(now, then)
        if emptied or case.doubt is Doubt.HOLLOW:
            self._wordings[case.response.host, hash(now.outline.wording)].append(case)

    def _compare_with_others(self, cases: list[Case]) -> None:
        cases = [
            case for case in cases if case.doubt not in (Doubt.END, Doubt.RELOADED) and case.shown.sha256
        ]
        suspects = {*self._new_pages, *(case.response.page for case in cases)}
        believed, typical = self._peers(self._new_hosts | {case.response.host for case in cases}, suspects)
        peers = typical | believed
        for some in batches(cases, CHUNK):
            self._weigh_all(some, suspects, peers, believed)
        for some in self._cases_of_new_pages():
            self._weigh_all(some, suspects, peers, believed)
            self._open += [case for case in some if case.doubt]

    def _cases_of_new_pages(self) -> Iterator[list[Case]]:
        for keys in batches(zip(self._new_pages, self._new_visits, strict=True), CHUNK):
            wanted, pages, visits = set(keys), [page for page, _ in keys], [visit for _, visit in keys]
            with self._db.read() as tx:
                found = load_responses(tx, self._snapshot, _AMONG, pages=pages, visits=visits)
            yield [Case(response, response, None, None) for response in found if response.key in wanted]

    def _weigh_all(
        self, cases: list[Case], suspects: set[int], peers: dict[str, Response], believed: dict[str, Response]
    ) -> None:
        cases = [case for case in cases if not _is_like(case, peers.get(case.response.host))]
        with self._db.read() as tx:
            wanted = {case.response.parent or 0 for case in cases} - suspects
            parents = {
                page: max(responses, key=lambda response: response.gave)
                for page, responses in visits_of(tx, self._snapshot, wanted, LATEST, "MIN").items()
            }
            responses = [response for case in cases for response in (case.shown, case.good) if response]
            reader = self._reader(tx, [*responses, *parents.values(), *peers.values()])
        scraped = lru_cache(8)(reader.scraped)
        for case in cases:
            # What is typical tonight may be a wall, so it vouches for no page that has a past.
            peer = (peers if case.is_new_page else believed).get(case.response.host)
            others = (parents.get(case.response.parent or 0), peer)
            try:
                self._weigh(
                    case, reader, [scraped(n) if n and n.host == case.response.host else None for n in others]
                )
            except BodyUnavailable:
                case.undecided = case.response.conclusion is not None

    def _weigh(self, case: Case, reader: PageReader, others: Sequence[ScrapedPage | None]) -> None:
        now = reader.scraped(case.shown)
        if case.is_new_page or case.good is None:
            case.doubt = doubts.doubt_of_new_page(now, *others)
        else:
            then = reader.scraped(case.good)
            case.doubt = doubts.doubt_of(now, then, [each.outline for each in others if each])
            self.note_wording(case, now, then)

    def _peers(self, hosts: set[str], suspects: set[int]) -> tuple[dict[str, Response], dict[str, Response]]:
        """For each host, the oldest item page that is above suspicion, and a suspect of middling size."""
        peers: dict[str, Response] = {}
        others: dict[str, list[Response]] = defaultdict(list)
        suspects = suspects | {case.response.page for case in self._open if case.doubt}
        for pages in page_chunks(self._db, self._snapshot.manifest) if hosts else ():
            with self._db.read() as tx:
                for response in load_responses(
                    tx, self._snapshot, _ITEM_PAGES, first=pages[0], last=pages[-1]
                ):
                    if response.host not in hosts or not response.is_sound:
                        continue
                    if response.page not in suspects:
                        peers.setdefault(response.host, response)
                    elif len(others[response.host]) < _SIZES_COMPARED:
                        others[response.host].append(response)
            if len(peers) == len(hosts):
                break
        by_size = {
            host: sorted(responses, key=lambda response: response.size or 0)
            for host, responses in others.items()
        }
        return peers, {host: responses[len(responses) // 2] for host, responses in by_size.items()}

    def _find_twins(self, group: list[Case]) -> None:
        with self._db.read() as tx:
            responses = [
                response._replace(items=0)
                for case in group
                for response in (case.shown, case.good)
                if response
            ]
            outline = lru_cache(8)(self._reader(tx, responses).outline)
        twins = []
        for case in group:
            other = next(each for each in group if each.response.page != case.response.page)
            with suppress(BodyUnavailable):
                pairs = [(outline(c.shown), outline(c.good)) for c in (case, other) if c.good]
                twins += [case] * doubts.are_twins(*pairs)
        for case in twins if len({case.response.page for case in twins}) >= SEVERAL else ():
            if case.doubt is None:
                self._open.append(case)
            case.doubt = Doubt.TWIN


def _is_like(case: Case, peer: Response | None) -> bool:
    return case.is_new_page and case.response.gave and peer is not None and is_as_whole(case.response, peer)
