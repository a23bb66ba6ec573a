"""Asking of each answer that differs from its page's last good one whether it is the page at all.

This comes before a snapshot is judged. Where a body that it needs is gone, the earlier conclusion stands.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import Connection, text

from scrapy_history.rules.history import doubts
from scrapy_history.rules.history.absences import GONE, MAY_BE_EMPTY, SEVERAL
from scrapy_history.rules.history.likeness import says_the_same
from scrapy_history.rules.terms import Doubt, Flag
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store.bodies import BodyStore, BodyUnavailable
from scrapy_history.store.bulk import batches
from scrapy_history.store.doubt_rows import Conclusion, Key, keep_conclusions, load_conclusions
from scrapy_history.store.interning import url_hash_of
from scrapy_history.store.known_pages import page_chunks
from scrapy_history.store.settling.doubting.earlier_responses import Precedent, Precedents, may_end_a_list
from scrapy_history.store.settling.doubting.host_comparison import Neighbours
from scrapy_history.store.settling.doubting.responses import (
    Case,
    Line,
    Looks,
    is_as_whole,
    load_lines,
    visits_of,
)
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext, by_visits
from scrapy_history.store.snapshots import Snapshot

_NOT_FRESH = Flag.NOT_DUE | Flag.CACHED | Flag.UNTRACKED | Flag.INLINE


def examine(context: SettleContext, bodies: BodyStore, snapshot: Snapshot, since: int = EARLIEST) -> None:
    """The caller holds the lease. Of an open run, only the answers from `since` on need a look."""
    if snapshot.kind == "crawl":
        _Examination(context, bodies, snapshot, since).run()


class _Examination:
    def __init__(self, context: SettleContext, bodies: BodyStore, snapshot: Snapshot, since: int) -> None:
        self._db, self._snapshot, self._since = context.db, snapshot, since
        self._looks = partial(Looks, context, bodies)
        with self._db.read() as tx:
            self._precedents = Precedents(context, tx, snapshot)
            self._stored = load_conclusions(tx, snapshot)
        self._concluded = dict(self._stored)
        self._open: list[Case] = []
        self._neighbours = Neighbours(self._db, snapshot, self._looks, self._open)

    def run(self) -> None:
        for pages in batches(self._pages_that_differ(), CHUNK):
            with self._db.read() as tx:
                batched = by_visits(tx, self._snapshot, pages)
            for some in batched:
                self._compare_with_own_past(some)
        self._neighbours.compare()
        for case in self._open:
            self._conclude(case)
        keep_conclusions(self._db, self._snapshot, self._stored, self._concluded)

    def _pages_that_differ(self) -> Iterator[int]:
        """Leaves out those that were fetched once, with the very body that was believed last time."""
        differs, previous = "n.visits > 1", self._precedents.previous
        if previous is not None:
            then = "run = :previous AND page = n.page"
            differs += (
                f" OR n.status >= 300 OR EXISTS (SELECT 1 FROM doubts WHERE {then})"
                f" OR NOT EXISTS (SELECT 1 FROM fetches WHERE {then} AND body = n.body)"
            )
        sql = text(
            "SELECT n.page FROM (SELECT page, COUNT(*) AS visits, MIN(body) AS body, MAX(status) AS status "
            f"FROM fetches WHERE run = :run AND page BETWEEN :first AND :last AND (flags & {_NOT_FRESH}) = 0 "
            f"GROUP BY page HAVING MAX(at) >= :since) n WHERE {differs}"
        )
        params = {
            "run": self._snapshot.manifest,
            "previous": previous and previous.manifest,
            "since": self._since,
        }
        concluded = {page for page, _ in self._stored}
        for pages in page_chunks(self._db, self._snapshot.manifest):
            with self._db.read() as tx:
                found = tx.scalars(sql, params | {"first": pages[0], "last": pages[-1]}).all()
            yield from sorted({*found, *concluded.intersection(pages)})

    def _compare_with_own_past(self, pages: list[int]) -> None:
        with self._db.read() as tx:
            visits = visits_of(tx, self._snapshot, pages)
            precedents = self._precedents.of(tx, visits.keys())
            targets = self._targets(tx, [line for lines in visits.values() for line in lines])
            for page in [p for p, lines in visits.items() if self._is_plain(tx, lines, precedents[p].good)]:
                self._concluded.pop(visits.pop(page)[0].key, None)
            lines = [line for each in visits.values() for line in each]
            ends = {
                n.key: self._precedents.ends_like(tx, n)
                for n in lines
                if _may_end(n, precedents[n.page].good)
            }
            goods = [good for page in visits if (good := precedents[page].good)]
            examples = [end for each in ends.values() for end in each]
            looks = self._looks(tx, [*lines, *goods, *targets.values(), *examples])
        for page, lines in visits.items():
            self._follow(lines, precedents[page], looks, targets, ends)

    def _targets(self, tx: Connection, lines: Sequence[Line]) -> dict[Key, Line]:
        """For redirects that gave nothing, the fullest answer that the run has from where they led."""
        wanted = {n.key: url_hash_of(n.hops[-1][1]) for n in lines if n.redirects and not n.gave}
        if not wanted:
            return {}
        final = "COALESCE(f.final, f.page)"
        where = f"f.body IS NOT NULL AND {final} IN (SELECT id FROM pages WHERE address IN :hashes)"
        found = load_lines(tx, self._snapshot, where, hashes=list(set(wanted.values())))
        best = {line.url_hash: line for line in sorted(found, key=lambda line: (line.gave, line.key))}
        return {key: best[url_hash] for key, url_hash in wanted.items() if url_hash in best}

    def _is_plain(self, tx: Connection, lines: Sequence[Line], good: Line | None) -> bool:
        """Whether the manifest alone shows that it is the page, which spares most a look at their bodies."""
        line = lines[0]
        if len(lines) > 1 or good is None or not is_as_whole(line, good):
            return False
        if not line.gave and (line.is_sequel or self._precedents.has_ended(tx, line)):
            return False
        if line.items < good.items or line.links < good.links:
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
                case = Case(line, line, good, precedent.streak)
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

    def _do_without_bodies(self, case: Case, looks: Looks) -> None:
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

    def _decide(self, case: Case, looks: Looks, target: Line | None, ends: Sequence[Line]) -> None:
        line, good = case.line, case.good
        if line.is_stranded and target is not None:
            case.shown = line._replace(sha256=target.sha256, size=target.size, headers=target.headers)
        if line.was_reloaded:
            case.doubt = Doubt.RELOADED
        elif ends and _is_an_end(line, ends, looks):
            case.doubt = Doubt.END
        elif line.status >= 400 or not (line.is_sound or line.items):
            return
        elif target is not None and target.gave and not (target.redirects and line.is_stranded):
            # The run came there by a link too, so it is one of the site's pages.
            diverted = good is not None and good.gave and good.sha256 and not line.moved_for_good
            if good and diverted and doubts.is_gate(looks.outline(target), looks.outline(good)):
                case.doubt = Doubt.WALL
        elif line.is_stranded and target is None:
            lost = good is not None and good.gave and line.redirects and not line.moved_for_good
            case.doubt = Doubt.ODD if lost else None
        elif case.is_newcomer or good is None:
            if self._precedents.earlier and not line.is_stranded:
                self._open.append(case)
            return
        elif good.sha256 is not None:
            self._compare(case, good, looks)
            if case.doubt is None and good.has_ended and good.status == line.status and may_end_a_list(line):
                case.doubt = Doubt.END  # though the rest of the page has changed since
        if case.doubt is not None:
            self._open.append(case)

    def _compare(self, case: Case, good: Line, looks: Looks) -> None:
        if case.shown.sha256 == good.sha256:
            return
        now, then = looks.look(case.shown), looks.look(good)
        if is_as_whole(case.shown, good) and doubts.only_numbers_moved(now, then):
            return
        case.doubt = doubts.doubt_of(now, then)
        self._neighbours.note_wording(case, now, then)

    def _conclude(self, case: Case) -> None:
        line, good = case.line, case.good
        if case.undecided:
            self._concluded |= {line.key: line.conclusion} if line.conclusion else {}
            return
        self._concluded.pop(line.key, None)
        if case.doubt is None:
            return
        streak = doubts.carry_on(case.doubt, line.at, None if case.doubt is Doubt.END else case.streak)
        lifted = line.conclusion.lifted if line.conclusion else 0
        expired = doubts.has_expired(streak, self._snapshot.ended_at or line.at)
        kind = Doubt.END if streak.doubt in MAY_BE_EMPTY and (expired or lifted) else streak.doubt
        if kind is Doubt.END or not expired:
            then = (good.snapshot.id, good.page) if good else (None, None)
            self._concluded[line.key] = Conclusion(
                kind.value, streak.since, streak.runs, then[0], then[1], lifted
            )


def _may_end(line: Line, good: Line | None) -> bool:
    """An item's own page that is gone needs no example."""
    return may_end_a_list(line) and not (line.status in GONE and good and good.items == 1)


def _is_an_end(line: Line, ends: Sequence[Line], looks: Looks) -> bool:
    now = looks.outline(line)
    is_error = line.status == 200 and now.form == "json" and now.barriers
    return not is_error and any(says_the_same(now, looks.outline(end)) for end in ends)
