"""Finding what a run's responses are compared with: each page's last good one, and lists' ends."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import GONE, OUT_OF_RANGE
from scrapy_history.rules.history.doubts import Streak
from scrapy_history.rules.history.outlines import masked
from scrapy_history.rules.http.url_forms import path_of
from scrapy_history.rules.http.urls import origin_of
from scrapy_history.rules.terms import Doubt, Flag, Outcome, State
from scrapy_history.rules.times import LATEST
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.doubting.responses import Response, load_responses, visits_of
from scrapy_history.store.settling.renamed_pages import RenamedPages
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot

_ENDS_OF_A_KIND = 3
_RUNS_SEARCHED = 30

_HAD_A_BODY = ByIds("SELECT DISTINCT page FROM page_bodies WHERE since < :before AND page {ids}")
_PAGES_WITH_NEW_VALUES = text(f"""
    SELECT DISTINCT o.page FROM observations o WHERE o.snapshot = :now AND NOT EXISTS (
        SELECT 1 FROM observations e
        WHERE e.snapshot = :then AND e.item = o.item AND e.state < {State.CHALLENGED.value} AND (
            e.record = o.record OR (SELECT fingerprint FROM records WHERE id = e.record)
                = (SELECT fingerprint FROM records WHERE id = o.record)
        )
    )
""")
_FAILED_LISTINGS = text("SELECT page FROM failures WHERE snapshot = :snapshot AND listing = 1")


@dataclass
class PageHistory:
    good: Response | None = None
    streak: Streak | None = None


class EarlierResponses:
    def __init__(self, context: SettleContext, tx: Connection, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.earlier = [
            s for s in context.before(snapshot) if (s.kind, s.spider) == ("crawl", snapshot.spider)
        ]
        self._recent = [s for s in context.recent(tx, snapshot) if s.kind == "crawl"]
        self._related = [s for s in context.related(tx, snapshot) if s.kind == "crawl"]
        self.previous = next(iter(self._recent or self.earlier), None)
        self._places: dict[Snapshot, RenamedPages] = {}
        self._changed_pages: set[int] | None = None
        self._ends: dict[Snapshot, dict[tuple[int, str], list[Response]]] = {}

    def of(self, tx: Connection, pages: Collection[int]) -> dict[int, PageHistory]:
        found = {page: PageHistory() for page in pages}
        # For each page: what it was then, and the snapshot to look in if that is known.
        pending: dict[int, tuple[int, int | None]] = {page: (page, None) for page in pages}
        old = {page for (page,) in _HAD_A_BODY.rows(tx, pages, before=self._snapshot.started_at)}
        known = {snapshot.id for snapshot in self.earlier}
        for snapshot in self.earlier:
            # A page that is new can only have had another name, which is sought in the recent runs alone.
            is_recent = snapshot is self.previous or snapshot in self._recent
            due = {
                page: then
                for page, (then, where) in pending.items()
                if where in (None, snapshot.id) and (is_recent or page in old or then != page)
            }
            visits = visits_of(tx, snapshot, set(due.values()), LATEST)
            if is_recent:
                renamed = self._earlier_names(
                    tx, snapshot, [p for p, then in due.items() if then not in visits]
                )
                due |= renamed
                visits |= visits_of(tx, snapshot, set(renamed.values()), LATEST)
            for page, then in due.items():
                pending[page], responses = (then, None), visits.get(then, [])
                doubts = [c for response in responses if (c := response.conclusion) and c.in_force]
                good = [n for n in responses if n.is_sound and not (n.conclusion and n.conclusion.in_force)]
                if good:
                    found[page].good = max(reversed(good), key=lambda response: response.gave)
                elif doubts:
                    last = doubts[-1]
                    found[page].streak = found[page].streak or Streak(Doubt(last.kind), last.since, last.runs)
                    # A long block is passed in one step.
                    if last.good in known and last.good != snapshot.id and last.good_page:
                        pending[page] = last.good_page, last.good
                if good or (doubts and doubts[-1].good is None):
                    del pending[page]
            if not pending:
                break
        return found

    def _earlier_names(self, tx: Connection, earlier: Snapshot, pages: list[int]) -> dict[int, int]:
        if pages and earlier not in self._places:
            self._places[earlier] = RenamedPages(tx, self._snapshot.manifest, earlier.manifest)
        return {page: then for page in pages if (then := self._places[earlier].earlier_name(page))}

    def gives_the_same(self, tx: Connection, response: Response, good: Response) -> bool:
        """Whether its items have the tracked values that they had in the previous run."""
        if good.snapshot is not self.previous:
            return False
        if self._changed_pages is None:
            params = {"now": self._snapshot.id, "then": good.snapshot.id}
            self._changed_pages = set(tx.scalars(_PAGES_WITH_NEW_VALUES, params).all())
        return response.page not in self._changed_pages

    def ends_like(self, tx: Connection, response: Response) -> list[Response]:
        """The responses with which lists like this one's ended in the job's recent runs.

        An error is sought for longer: with its example lost in a bad spell, it would be a failure for ever.
        """
        ends = [
            end for snapshot in self._recent for end in self._ends_in(tx, snapshot).get(_kind(response), ())
        ]
        for snapshot in self._related[:_RUNS_SEARCHED] if response.status in OUT_OF_RANGE else ():
            if ends:
                break
            ends = self._ends_in(tx, snapshot).get(_kind(response), [])
        if not _is_one_of_a_series(response):
            ends = [end for end in ends if end.url == response.url]
        return sorted(ends, key=lambda end: end.sha256 != response.sha256)[:_ENDS_OF_A_KIND]

    def has_ended(self, tx: Connection, response: Response) -> bool:
        return may_end_a_list(response) and bool(self.ends_like(tx, response))

    def _ends_in(self, tx: Connection, snapshot: Snapshot) -> dict[tuple[int, str], list[Response]]:
        if snapshot not in self._ends:
            self._ends[snapshot] = defaultdict(list)
            for end in _ends(tx, snapshot):
                self._ends[snapshot][_kind(end)].append(end)
        return self._ends[snapshot]


def _kind(response: Response) -> tuple[int, str]:
    return response.status, f"{response.host} {masked(path_of(response.url))}"


def may_end_a_list(response: Response) -> bool:
    plain = response.outcome == Outcome.ANSWERED and not response.flags & (Flag.CHALLENGE | Flag.TRUNCATED)
    statuses = (200, *OUT_OF_RANGE, *(GONE if response.parent is None else ()))
    return plain and not response.gave and not response.redirects and response.status in statuses


def _is_one_of_a_series(response: Response) -> bool:
    """It was reached as a next page, or is a numbered start request that was refused in so many words."""
    if response.parent is not None:
        return response.is_sequel
    refused = response.status >= 400 or bool(response.flags & Flag.EMPTY_LIST)
    return refused and masked(rest := response.url.removeprefix(origin_of(response.url))) != rest


def _ends(tx: Connection, snapshot: Snapshot) -> Iterator[Response]:
    """A listing that has gone blank may be a failure, so it is no example."""
    blank = set(tx.scalars(_FAILED_LISTINGS, {"snapshot": snapshot.id}))
    where = "f.items = 0 AND f.leads = 0 AND f.body IS NOT NULL ORDER BY f.page"
    for response in filter(may_end_a_list, load_responses(tx, snapshot, where)):
        if (
            response.conclusion.kind == Doubt.END
            if response.conclusion
            else (_is_one_of_a_series(response) and response.page not in blank)
        ):
            yield response
