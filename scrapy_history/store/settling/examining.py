"""Asking of each answer that differs from its page's last good one whether it is the page at all.

This comes before a snapshot is judged. Where a body that it needs is gone, the earlier conclusion stands.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from scrapy_history.rules import doubts
from scrapy_history.rules.absences import SEVERAL
from scrapy_history.rules.doubts import Look, Streak
from scrapy_history.rules.likeness import says_the_same
from scrapy_history.rules.terms import Doubt, Flag
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store.bodies import BodyStore, BodyUnavailable
from scrapy_history.store.database import Tx, batches
from scrapy_history.store.doubts import Conclusion, Key, keep_conclusions, load_conclusions
from scrapy_history.store.interning import address_number
from scrapy_history.store.known_pages import page_chunks
from scrapy_history.store.settling.ledger import CHUNK, Ledger, by_visits
from scrapy_history.store.settling.looks import Line, Looks, load_lines, visits_of
from scrapy_history.store.settling.precedents import Precedent, Precedents, may_end_a_list
from scrapy_history.store.snapshots import Snapshot

_NOT_FRESH = Flag.CARRIED | Flag.CACHED | Flag.UNTRACKED | Flag.INLINE
_NEEDS_OTHERS = (Doubt.STRANGE, Doubt.ODD, Doubt.WALL)
_TWINS = 3
_SIZES_COMPARED = 100


@dataclass(slots=True, eq=False)
class _Case:
    """`shown` is the line, with the body of its redirect's target if it got none itself."""

    line: Line
    shown: Line
    good: Line | None
    streak: Streak | None
    doubt: Doubt | None = None
    undecided: bool = False

    @property
    def is_newcomer(self) -> bool:
        return self.good is None or (self.line.gave and not self.good.gave)


def examine(ledger: Ledger, bodies: BodyStore, snapshot: Snapshot, since: int = EARLIEST) -> None:
    """The caller holds the lease. Of an open run, only the answers from `since` on need a look."""
    if snapshot.kind == "crawl":
        _Examination(ledger, bodies, snapshot, since).run()


class _Examination:
    def __init__(self, ledger: Ledger, bodies: BodyStore, snapshot: Snapshot, since: int) -> None:
        self._db, self._snapshot, self._since = ledger.db, snapshot, since
        self._looks = partial(Looks, ledger, bodies)
        with self._db.read() as tx:
            self._precedents = Precedents(ledger, tx, snapshot)
            self._stored = load_conclusions(tx, snapshot)
        self._concluded = dict(self._stored)
        self._open: list[_Case] = []
        self._wordings: dict[tuple[str, int], list[_Case]] = defaultdict(list)

    def run(self) -> None:
        for pages in batches(self._pages_that_differ(), CHUNK):
            with self._db.read() as tx:
                batched = by_visits(tx, self._snapshot, pages)
            for some in batched:
                self._compare_with_own_past(some)
        self._compare_with_others([c for c in self._open if c.is_newcomer or c.doubt in _NEEDS_OTHERS])
        for group in self._wordings.values():
            if len({case.line.page for case in group}) >= _TWINS:
                self._find_twins(group)
        for case in self._open:
            self._conclude(case)
        keep_conclusions(self._db, self._snapshot, self._stored, self._concluded)

    def _pages_that_differ(self) -> Iterator[int]:
        """Leaves out those that were fetched once, with the very body that was believed last time."""
        differs, previous = "n.visits > 1", self._precedents.previous
        if previous is not None:
            then = f"run = {previous.manifest} AND page = n.page"
            differs += (
                f" OR n.status >= 300 OR EXISTS (SELECT 1 FROM doubts WHERE {then})"
                f" OR NOT EXISTS (SELECT 1 FROM fetches WHERE {then} AND body = n.body)"
            )
        concluded = {page for page, _ in self._stored}
        for pages in page_chunks(self._db, self._snapshot.manifest):
            with self._db.read() as tx:
                found = tx.column(
                    "SELECT n.page FROM (SELECT page, COUNT(*) AS visits, MIN(body) AS body, "
                    "MAX(status) AS status FROM fetches WHERE run = ? AND page BETWEEN ? AND ? "
                    f"AND (flags & ?) = 0 GROUP BY page HAVING MAX(at) >= ?) n WHERE {differs}",
                    *(self._snapshot.manifest, pages[0], pages[-1], _NOT_FRESH, self._since),
                )
            yield from sorted({*found, *concluded.intersection(pages)})

    def _compare_with_own_past(self, pages: list[int]) -> None:
        with self._db.read() as tx:
            visits = visits_of(tx, self._snapshot, pages)
            precedents = self._precedents.of(tx, visits.keys())
            targets = self._targets(tx, [line for lines in visits.values() for line in lines])
            for page in [p for p, lines in visits.items() if self._is_plain(tx, lines, precedents[p].good)]:
                self._concluded.pop(visits.pop(page)[0].key, None)
            lines = [line for each in visits.values() for line in each]
            ends = {n.key: self._precedents.ends_like(tx, n) for n in lines if may_end_a_list(n)}
            goods = [good for page in visits if (good := precedents[page].good)]
            examples = [end for each in ends.values() for end in each]
            looks = self._looks(tx, [*lines, *goods, *targets.values(), *examples])
        for page, lines in visits.items():
            self._follow(lines, precedents[page], looks, targets, ends)

    def _targets(self, tx: Tx, lines: Sequence[Line]) -> dict[Key, Line]:
        """For redirects that gave nothing, the fullest answer that the run has from where they led."""
        wanted = {n.key: address_number(n.hops[-1][1]) for n in lines if n.redirects and not n.gave}
        if not wanted:
            return {}
        where = (
            "f.body IS NOT NULL AND COALESCE(f.final, f.page) IN (SELECT id FROM pages WHERE address IN ?)"
        )
        found = load_lines(tx, self._snapshot, where, set(wanted.values()))
        best = {line.address: line for line in sorted(found, key=lambda line: (line.gave, line.key))}
        return {key: best[address] for key, address in wanted.items() if address in best}

    def _is_plain(self, tx: Tx, lines: Sequence[Line], good: Line | None) -> bool:
        """Whether the manifest alone shows that it is the page, which spares most a look at their bodies."""
        line = lines[0]
        if len(lines) > 1 or good is None or not _is_as_whole(line, good) or may_end_a_list(line):
            return False
        if line.items < good.items or line.leads < good.leads:
            return False
        return line.items >= SEVERAL or not line.items or self._precedents.gives_the_same(tx, line, good)

    def _follow(
        self,
        lines: Sequence[Line],
        precedent: Precedent,
        looks: Looks,
        targets: dict[Key, Line],
        ends: dict[Key, list[Line]],
    ) -> None:
        """A page that is fetched again and again is compared with its last good answer of this run."""
        good = precedent.good
        for line in lines:
            doubted = line.conclusion is not None and line.conclusion.in_force
            if line.at >= self._since and not line.flags & _NOT_FRESH:
                case = _Case(line, line, good, precedent.streak)
                try:
                    self._decide(case, looks, targets.get(line.key), ends.get(line.key, []))
                    doubted = bool(case.doubt)
                except BodyUnavailable:
                    self._do_without_bodies(case, looks)
                    doubted |= bool(case.doubt)
                if case.doubt is None and not case.undecided:
                    self._concluded.pop(line.key, None)
            if line.is_sound and not doubted and (line.gave or good is None or not good.gave):
                good = line

    def _do_without_bodies(self, case: _Case, looks: Looks) -> None:
        """A block can outlast the good body, which is pruned once no run has met it for long."""
        line, good = case.line, case.good
        case.undecided = True
        if (
            line.conclusion is None
            and case.streak
            and good
            and doubts.has_lost(looks.look(line), looks.look(good))
        ):
            case.doubt, case.undecided = case.streak.doubt, False
            self._open.append(case)

    def _decide(self, case: _Case, looks: Looks, target: Line | None, ends: Sequence[Line]) -> None:
        line, good = case.line, case.good
        if ends and _is_an_end(line, ends, looks):
            case.doubt = Doubt.END
        elif line.status >= 400 or not (line.is_sound or line.items) or (target is not None and target.gave):
            return
        elif line.is_stranded and target is None:
            lost = good is not None and good.gave and line.redirects and not line.moved_for_good
            case.doubt = Doubt.ODD if lost else None
        elif case.is_newcomer or good is None:
            if self._precedents.earlier and not line.is_stranded:
                self._open.append(case)
            return
        elif good.sha256 is not None:
            if line.is_stranded and target is not None:
                case.shown = line._replace(sha256=target.sha256, size=target.size, headers=target.headers)
            self._compare(case, good, looks)
        if case.doubt is not None:
            self._open.append(case)

    def _compare(self, case: _Case, good: Line, looks: Looks) -> None:
        if case.shown.sha256 == good.sha256:
            return
        now, then = looks.look(case.shown), looks.look(good)
        if _is_as_whole(case.shown, good) and doubts.only_numbers_moved(now, then):
            return
        case.doubt = doubts.doubt_of(now, then)
        self._note_wording(case, now, then)

    def _note_wording(self, case: _Case, now: Look, then: Look) -> None:
        emptied = case.doubt is None and not case.line.redirects and doubts.may_be_a_twin(now, then)
        if emptied or case.doubt is Doubt.HOLLOW:
            self._wordings[case.line.host, hash(now.outline.wording)].append(case)

    def _compare_with_others(self, cases: list[_Case]) -> None:
        cases = [case for case in cases if case.doubt is not Doubt.END and case.shown.sha256]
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

    def _weigh(self, case: _Case, looks: Looks, others: Sequence[Look | None]) -> None:
        now = looks.look(case.shown)
        if case.is_newcomer or case.good is None:
            case.doubt = doubts.doubt_of_newcomer(now, *others)
        else:
            then = looks.look(case.good)
            case.doubt = doubts.doubt_of(now, then, [each.outline for each in others if each])
            self._note_wording(case, now, then)

    def _peers(self, hosts: set[str], suspects: set[int]) -> tuple[dict[str, Line], dict[str, Line]]:
        """For each host, the oldest item page that is above suspicion, and a suspect of middling size."""
        peers: dict[str, Line] = {}
        others: dict[str, list[Line]] = defaultdict(list)
        suspects = suspects | {case.line.page for case in self._open}
        for pages in page_chunks(self._db, self._snapshot.manifest) if hosts else ():
            with self._db.read() as tx:
                where = (
                    "f.page BETWEEN ? AND ? AND f.items > 0 AND f.body IS NOT NULL ORDER BY f.page, f.visit"
                )
                for line in load_lines(tx, self._snapshot, where, pages[0], pages[-1]):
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

    def _find_twins(self, group: list[_Case]) -> None:
        with self._db.read() as tx:
            lines = [line._replace(items=0) for case in group for line in (case.shown, case.good) if line]
            outline = lru_cache(8)(self._looks(tx, lines).outline)
        twins = []
        for case in group:
            other = next(each for each in group if each.line.page != case.line.page)
            with suppress(BodyUnavailable):
                pairs = [(outline(c.shown), outline(c.good)) for c in (case, other) if c.good]
                twins += [case] * doubts.are_twins(*pairs)
        for case in twins if len({case.line.page for case in twins}) >= _TWINS else ():
            if case.doubt is None:
                self._open.append(case)
            case.doubt = Doubt.TWIN

    def _conclude(self, case: _Case) -> None:
        line, good = case.line, case.good
        if case.undecided:
            self._concluded |= {line.key: line.conclusion} if line.conclusion else {}
            return
        self._concluded.pop(line.key, None)
        if case.doubt is None:
            return
        streak = doubts.carry_on(case.doubt, line.at, None if case.doubt is Doubt.END else case.streak)
        if not doubts.has_expired(streak, self._snapshot.ended_at or line.at):
            lifted = line.conclusion.lifted if line.conclusion else 0
            reference = (good.snapshot.id, good.page) if good else (None, None)
            self._concluded[line.key] = Conclusion(
                streak.doubt.value, streak.since, streak.runs, reference[0], reference[1], lifted
            )


def _is_as_whole(line: Line, other: Line) -> bool:
    """As far as its size and its last bytes tell."""
    if not (line.size and other.size) or line.status >= 300 or line.redirects != other.redirects:
        return False
    return (
        not (line.flags | other.flags) & Flag.OPEN_ENDED and other.size < 1.25 * line.size < 2.5 * other.size
    )


def _is_like(case: _Case, peer: Line | None) -> bool:
    return case.is_newcomer and case.line.gave and peer is not None and _is_as_whole(case.line, peer)


def _is_an_end(line: Line, ends: Sequence[Line], looks: Looks) -> bool:
    now = looks.outline(line)
    is_error = line.status == 200 and now.form == "json" and now.barriers
    return not is_error and any(says_the_same(now, looks.outline(end)) for end in ends)
