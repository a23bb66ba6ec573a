"""Asking of each response that differs from its page's last good one whether it is the page at all.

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
from scrapy_history.store.settling.doubting.earlier_responses import (
    EarlierResponses,
    PageHistory,
    may_end_a_list,
)
from scrapy_history.store.settling.doubting.host_comparison import HostComparison
from scrapy_history.store.settling.doubting.item_ranges import ItemRanges
from scrapy_history.store.settling.doubting.responses import (
    Case,
    PageReader,
    Response,
    is_as_whole,
    load_responses,
    visits_of,
)
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext, by_visits
from scrapy_history.store.snapshots import Snapshot

_NOT_FRESH = Flag.NOT_DUE | Flag.CACHED | Flag.UNTRACKED | Flag.INLINE


def examine(context: SettleContext, bodies: BodyStore, snapshot: Snapshot, since: int = EARLIEST) -> None:
    """The caller holds the lease. Of an open run, only the responses from `since` on need a look."""
    if snapshot.kind == "crawl":
        _Examination(context, bodies, snapshot, since).run()


class _Examination:
    def __init__(self, context: SettleContext, bodies: BodyStore, snapshot: Snapshot, since: int) -> None:
        self._db, self._snapshot, self._since = context.db, snapshot, since
        self._reader = partial(PageReader, context, bodies, ItemRanges())
        with self._db.read() as tx:
            self._earlier = EarlierResponses(context, tx, snapshot)
            self._stored = load_conclusions(tx, snapshot)
        self._concluded = dict(self._stored)
        self._open: list[Case] = []
        self._host_comparison = HostComparison(self._db, snapshot, self._reader, self._open)

    def run(self) -> None:
        for pages in batches(self._pages_that_differ(), CHUNK):
            with self._db.read() as tx:
                batched = by_visits(tx, self._snapshot, pages, self._since)
            for some in batched:
                self._compare_with_own_past(some)
        self._host_comparison.compare()
        for case in self._open:
            self._conclude(case)
        keep_conclusions(self._db, self._snapshot, self._stored, self._concluded)

    def _pages_that_differ(self) -> Iterator[int]:
        """Leaves out those that were fetched once, with the very body that was believed last time."""
        differs, previous = "n.visits > 1", self._earlier.previous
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
            visits = visits_of(tx, self._snapshot, pages, self._since)
            histories = self._earlier.of(tx, visits.keys())
            targets = self._targets(tx, [response for responses in visits.values() for response in responses])
            for page in [
                p for p, responses in visits.items() if self._is_plain(tx, responses, histories[p].good)
            ]:
                self._concluded.pop(visits.pop(page)[0].key, None)
            responses = [response for each in visits.values() for response in each]
            ends = {
                n.key: self._earlier.ends_like(tx, n)
                for n in responses
                if _may_end(n, histories[n.page].good)
            }
            goods = [good for page in visits if (good := histories[page].good)]
            examples = [end for each in ends.values() for end in each]
            reader = self._reader(tx, [*responses, *goods, *targets.values(), *examples])
        for page, responses in visits.items():
            self._follow(responses, histories[page], reader, targets, ends)

    def _targets(self, tx: Connection, responses: Sequence[Response]) -> dict[Key, Response]:
        """For redirects that gave nothing, the fullest response that the run has from where they led."""
        wanted = {n.key: url_hash_of(n.hops[-1][1]) for n in responses if n.redirects and not n.gave}
        if not wanted:
            return {}
        final = "COALESCE(f.final, f.page)"
        where = f"f.body IS NOT NULL AND {final} IN (SELECT id FROM pages WHERE address IN :hashes)"
        found = load_responses(tx, self._snapshot, where, hashes=list(set(wanted.values())))
        best = {
            response.url_hash: response
            for response in sorted(found, key=lambda response: (response.gave, response.key))
        }
        return {key: best[url_hash] for key, url_hash in wanted.items() if url_hash in best}

    def _is_plain(self, tx: Connection, responses: Sequence[Response], good: Response | None) -> bool:
        """Whether the manifest alone shows that it is the page, which spares most a look at their bodies."""
        response = responses[0]
        if len(responses) > 1 or good is None or not is_as_whole(response, good):
            return False
        if not response.gave and (response.is_sequel or self._earlier.has_ended(tx, response)):
            return False
        if response.items < good.items or response.links < good.links:
            return False
        return (
            response.items >= SEVERAL
            or not response.items
            or self._earlier.gives_the_same(tx, response, good)
        )

    def _follow(
        self,
        responses: Sequence[Response],
        history: PageHistory,
        reader: PageReader,
        targets: dict[Key, Response],
        ends: dict[Key, list[Response]],
    ) -> None:
        """A page that is fetched again and again is compared with its last good response of this run."""
        good = history.good
        for response in responses:
            doubted = response.conclusion is not None and response.conclusion.in_force
            if response.at >= self._since and not response.flags & _NOT_FRESH:
                case = Case(response, response, good, history.streak)
                try:
                    self._decide(case, reader, targets.get(response.key), ends.get(response.key, []))
                    doubted = bool(case.doubt)
                except BodyUnavailable:
                    self._do_without_bodies(case, reader)
                    doubted |= bool(case.doubt)
                if case.doubt is None and not case.undecided:
                    self._concluded.pop(response.key, None)
            if response.is_sound and not doubted and (response.gave or good is None or not good.gave):
                good = response

    def _do_without_bodies(self, case: Case, reader: PageReader) -> None:
        """A block can outlast the good body, which is pruned once no run has met it for long."""
        response, good = case.response, case.good
        case.undecided = True
        if (
            response.conclusion is None
            and case.streak
            and good
            and doubts.has_lost(reader.scraped(response), reader.scraped(good))
        ):
            case.doubt, case.undecided = case.streak.doubt, False
            self._open.append(case)

    def _decide(
        self, case: Case, reader: PageReader, target: Response | None, ends: Sequence[Response]
    ) -> None:
        response, good = case.response, case.good
        if response.is_stranded and target is not None:
            case.shown = response._replace(sha256=target.sha256, size=target.size, headers=target.headers)
        if response.was_reloaded:
            case.doubt = Doubt.RELOADED
        elif ends and _is_an_end(response, ends, reader):
            case.doubt = Doubt.END
        elif response.status >= 400 or not (response.is_sound or response.items):
            return
        elif target is not None and target.gave and not (target.redirects and response.is_stranded):
            # The run came there by a link too, so it is one of the site's pages.
            diverted = good is not None and good.gave and good.sha256 and not response.moved_for_good
            if good and diverted and doubts.is_gate(reader.outline(target), reader.outline(good)):
                case.doubt = Doubt.WALL
        elif response.is_stranded and target is None:
            lost = good is not None and good.gave and response.redirects and not response.moved_for_good
            case.doubt = Doubt.ODD if lost else None
        elif case.is_new_page or good is None:
            if self._earlier.earlier and not response.is_stranded:
                self._host_comparison.add_new_page(case)
            return
        elif good.sha256 is not None:
            self._compare(case, good, reader)
            if (
                case.doubt is None
                and good.has_ended
                and good.status == response.status
                and may_end_a_list(response)
            ):
                case.doubt = Doubt.END  # though the rest of the page has changed since
        if case.doubt is not None:
            self._open.append(case)

    def _compare(self, case: Case, good: Response, reader: PageReader) -> None:
        if case.shown.sha256 == good.sha256:
            return
        now, then = reader.scraped(case.shown), reader.scraped(good)
        if is_as_whole(case.shown, good) and doubts.only_numbers_moved(now, then):
            return
        case.doubt = doubts.doubt_of(now, then)
        self._host_comparison.note_wording(case, now, then)

    def _conclude(self, case: Case) -> None:
        response, good = case.response, case.good
        if case.undecided:
            self._concluded |= {response.key: response.conclusion} if response.conclusion else {}
            return
        self._concluded.pop(response.key, None)
        if case.doubt is None:
            return
        streak = doubts.extend_streak(
            case.doubt, response.at, None if case.doubt is Doubt.END else case.streak
        )
        lifted = response.conclusion.lifted if response.conclusion else 0
        expired = doubts.has_expired(streak, self._snapshot.ended_at or response.at)
        kind = Doubt.END if streak.doubt in MAY_BE_EMPTY and (expired or lifted) else streak.doubt
        if kind is Doubt.END or not expired:
            then = (good.snapshot.id, good.page) if good else (None, None)
            self._concluded[response.key] = Conclusion(
                kind.value, streak.since, streak.runs, then[0], then[1], lifted
            )


def _may_end(response: Response, good: Response | None) -> bool:
    """An item's own page that is gone needs no example."""
    return may_end_a_list(response) and not (response.status in GONE and good and good.items == 1)


def _is_an_end(response: Response, ends: Sequence[Response], reader: PageReader) -> bool:
    now = reader.outline(response)
    is_error = response.status == 200 and now.form == "json" and now.barriers
    return not is_error and any(says_the_same(now, reader.outline(end)) for end in ends)
