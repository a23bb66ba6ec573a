"""Comparing suspect answers with their hosts' other pages in the same run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import Connection

from scrapy_history.rules.history import doubts
from scrapy_history.rules.history.absences import SEVERAL
from scrapy_history.rules.history.doubts import Look
from scrapy_history.rules.terms import Doubt
from scrapy_history.store.bodies import BodyUnavailable
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.known_pages import page_chunks
from scrapy_history.store.runs import count_pages
from scrapy_history.store.settling.doubting.responses import (
    Case,
    Line,
    Looks,
    is_as_whole,
    load_lines,
    visits_of,
)
from scrapy_history.store.settling.settle_context import CHUNK
from scrapy_history.store.snapshots import Snapshot

_NEEDS_OTHERS = (Doubt.STRANGE, Doubt.ODD, Doubt.WALL)
_SIZES_COMPARED = 100
_ITEM_PAGES = (
    "f.page BETWEEN :first AND :last AND f.items > 0 AND f.body IS NOT NULL ORDER BY f.page, f.visit"
)


class Neighbours:
    """`suspects` are the cases that their pages' own past has left open. It changes and adds to them."""

    def __init__(
        self,
        db: Database,
        snapshot: Snapshot,
        looks: Callable[[Connection, Iterable[Line]], Looks],
        suspects: list[Case],
    ) -> None:
        self._db, self._snapshot, self._looks, self._open = db, snapshot, looks, suspects
        self._wordings: dict[tuple[str, int], list[Case]] = defaultdict(list)

    def compare(self) -> None:
        self._compare_with_others([c for c in self._open if c.is_newcomer or c.doubt in _NEEDS_OTHERS])
        for group in self._wordings.values():
            if len({case.line.page for case in group}) >= SEVERAL:
                self._find_twins(group)
        self._weigh_crowds()

    def _weigh_crowds(self) -> None:
        crowds: dict[tuple[str, bool], list[Case]] = defaultdict(list)
        for case in self._open:
            if case.doubt in doubts.BY_THEIR_NUMBER:
                crowds[case.line.host, case.doubt is Doubt.STRANGE].append(case)
        if not crowds:
            return
        believed = self._peers({host for host, _ in crowds}, set())[0]
        with self._db.read() as tx:
            pages = count_pages(tx, self._snapshot.manifest)
        for (host, _), cases in crowds.items():
            crowd = doubts.Crowd(len({case.line.page for case in cases}), pages, host in believed)
            for case in cases:
                case.doubt = case.doubt and crowd.weigh(case.doubt, case.line.gave)

    def note_wording(self, case: Case, now: Look, then: Look) -> None:
        emptied = case.doubt is None and not case.line.redirects and doubts.may_be_a_twin(now, then)
        if emptied or case.doubt is Doubt.HOLLOW:
            self._wordings[case.line.host, hash(now.outline.wording)].append(case)

    def _compare_with_others(self, cases: list[Case]) -> None:
        cases = [
            case for case in cases if case.doubt not in (Doubt.END, Doubt.RELOADED) and case.shown.sha256
        ]
        suspects = {case.line.page for case in cases}
        believed, typical = self._peers({case.line.host for case in cases}, suspects)
        peers = typical | believed
        for some in batches(cases, CHUNK):
            some = [case for case in some if not _is_like(case, peers.get(case.line.host))]
            with self._db.read() as tx:
                visits = visits_of(tx, self._snapshot, {c.line.parent or 0 for c in some} - suspects)
                parents = {page: max(lines, key=lambda line: line.gave) for page, lines in visits.items()}
                lines = [line for case in some for line in (case.shown, case.good) if line]
                looks = self._looks(tx, [*lines, *parents.values(), *peers.values()])
            look = lru_cache(8)(looks.look)
            for case in some:
                # What is typical tonight may be a wall, so it vouches for no page that has a past.
                peer = (peers if case.is_newcomer else believed).get(case.line.host)
                others = (parents.get(case.line.parent or 0), peer)
                try:
                    self._weigh(
                        case, looks, [look(n) if n and n.host == case.line.host else None for n in others]
                    )
                except BodyUnavailable:
                    case.undecided = case.line.conclusion is not None

    def _weigh(self, case: Case, looks: Looks, others: Sequence[Look | None]) -> None:
        now = looks.look(case.shown)
        if case.is_newcomer or case.good is None:
            case.doubt = doubts.doubt_of_newcomer(now, *others)
        else:
            then = looks.look(case.good)
            case.doubt = doubts.doubt_of(now, then, [each.outline for each in others if each])
            self.note_wording(case, now, then)

    def _peers(self, hosts: set[str], suspects: set[int]) -> tuple[dict[str, Line], dict[str, Line]]:
        """For each host, the oldest item page that is above suspicion, and a suspect of middling size."""
        peers: dict[str, Line] = {}
        others: dict[str, list[Line]] = defaultdict(list)
        suspects = suspects | {case.line.page for case in self._open if case.doubt}
        for pages in page_chunks(self._db, self._snapshot.manifest) if hosts else ():
            with self._db.read() as tx:
                for line in load_lines(tx, self._snapshot, _ITEM_PAGES, first=pages[0], last=pages[-1]):
                    if line.host not in hosts or not line.is_sound:
                        continue
                    if line.page not in suspects:
                        peers.setdefault(line.host, line)
                    elif len(others[line.host]) < _SIZES_COMPARED:
                        others[line.host].append(line)
            if len(peers) == len(hosts):
                break
        by_size = {host: sorted(lines, key=lambda line: line.size or 0) for host, lines in others.items()}
        return peers, {host: lines[len(lines) // 2] for host, lines in by_size.items()}

    def _find_twins(self, group: list[Case]) -> None:
        with self._db.read() as tx:
            lines = [line._replace(items=0) for case in group for line in (case.shown, case.good) if line]
            outline = lru_cache(8)(self._looks(tx, lines).outline)
        twins = []
        for case in group:
            other = next(each for each in group if each.line.page != case.line.page)
            with suppress(BodyUnavailable):
                pairs = [(outline(c.shown), outline(c.good)) for c in (case, other) if c.good]
                twins += [case] * doubts.are_twins(*pairs)
        for case in twins if len({case.line.page for case in twins}) >= SEVERAL else ():
            if case.doubt is None:
                self._open.append(case)
            case.doubt = Doubt.TWIN


def _is_like(case: Case, peer: Line | None) -> bool:
    return case.is_newcomer and case.line.gave and peer is not None and is_as_whole(case.line, peer)
