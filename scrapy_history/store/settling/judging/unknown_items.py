"""What keeps a run from telling about a missing item: a failure hides all that stood behind it."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import Answer, Obstacle, obstacle_on_own_page, obstacle_on_path
from scrapy_history.rules.http.url_forms import are_of_one_kind, is_sequel
from scrapy_history.rules.terms import KEYLESS, Outcome
from scrapy_history.store.settling.judging.answers import Answers
from scrapy_history.store.settling.judging.failed_pages import Failures, shifted_pages
from scrapy_history.store.settling.renamed_pages import Place, names_of
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot


class _Step(NamedTuple):
    """A page of an old path, with all above it. At depth 0 of its place, this run fetched it too."""

    obstacle: Obstacle
    place: Place


_START = _Step(Obstacle.NONE, Place(None, 0))


class Obstacles:
    def __init__(
        self, context: SettleContext, tx: Connection, snapshot: Snapshot, failures: Failures
    ) -> None:
        self._context, self._snapshot, self._failures = context, snapshot, failures
        self.answers = Answers()
        self._steps: dict[tuple[int, int], _Step] = {}
        self._shifted: dict[Snapshot, set[int]] = {}
        sql = text("SELECT DISTINCT page FROM observations WHERE snapshot = :snapshot AND item = :item")
        self._keyless = set(tx.scalars(sql, {"snapshot": snapshot.id, "item": KEYLESS}))
        # Failures at new addresses, by what of the old paths they may stand for.
        self._names: set[Hashable] = set()
        self._places: set[Place] = set()
        self._anchors: set[int | None] = set()
        # The failed pages that may be the next of a list, by the page that led to them or its names.
        self._next: dict[Hashable, list[int]] = defaultdict(list)
        for page, failure in failures.pages.items():
            if failure.name is not None:
                self._names.add(failure.name)
            elif failure.place is not None and failure.ever_gave and not failure.was_listing:
                self._places.add(failure.place)
            elif failure.place is not None:
                self._anchors.add(failure.place.anchor)
            if failure.parent and (failure.was_listing or not failure.ever_gave or failure.is_new):
                self._next[failure.parent].append(page)
                name = failure.name and failures.places(tx, failures.recent[0]).name(failure.parent)
                if name:
                    self._next[name].append(page)

    def preload(self, tx: Connection, seen_in: Snapshot, pages: set[int]) -> None:
        """Reads at once what will be asked about these pages and those above them."""
        if "import" in (seen_in.kind, self._snapshot.kind):
            return
        read: set[int] = set()
        while pages:
            read |= pages
            found = self.answers.preload(tx, seen_in, pages)
            for snapshot in (self._snapshot, *self._failures.recent):
                self.answers.preload(tx, snapshot, pages)
            self.answers.preload_addresses(tx, pages)
            pages = {then.parent for then in found if then.parent is not None} - read

    def of(self, tx: Connection, seen_in: Snapshot, page: int) -> Obstacle:
        """For a missing item that `seen_in` last had from `page`."""
        anything = (
            Obstacle.FAILURE if self._failures.pages else Obstacle.SILENCE if self._keyless else Obstacle.NONE
        )
        then = None if "import" in (seen_in.kind, self._snapshot.kind) else self.answers.of(tx, seen_in, page)
        if then is None:
            return anything
        if self._failures.pages and not self._context.covers(
            tx, self._snapshot, seen_in.scope or then.source
        ):
            # Another job found it last, so the path that this one would take isn't known.
            return Obstacle.FAILURE
        obstacles = [self._step(tx, seen_in, then, self._above(tx, seen_in, then.parent), own=True).obstacle]
        if now := self.answers.of(tx, self._snapshot, page):
            other = self._context.extractor(tx, now.process) != self._context.extractor(tx, then.process)
            obstacles.append(obstacle_on_own_page(now, then, page in self._keyless, other))
        if self._next and self._may_have_shifted(tx, seen_in, then):
            obstacles.append(Obstacle.FAILURE)
        return max(obstacles)

    def _may_have_shifted(self, tx: Connection, seen_in: Snapshot, then: Answer) -> bool:
        """Whether a page failed that may come next after the item's last listing."""
        listing = then.page if then.is_listing else then.parent
        if listing is None:
            return False
        address, own = self.answers.address(tx, listing), self.answers.address(tx, then.page)
        for page in (page for name in (listing, *names_of(*address)) for page in self._next.get(name, ())):
            failure, url = self._failures.pages[page], self.answers.address(tx, page).url
            if failure.was_listing or failure.is_new:
                return True
            # One that failed beside the item before is a dead link, unless it looks like a next page.
            is_next = is_sequel(url, address.url) or not (failure.fresh or self.answers.of(tx, seen_in, page))
            if is_next and (then.is_listing or not are_of_one_kind(url, own.url)):
                return True
        return False

    def _above(self, tx: Connection, seen_in: Snapshot, page: int | None) -> _Step:
        unwalked, step = [], _START
        for then in self.answers.path(tx, seen_in, page):
            if (seen_in.id, then.page) in self._steps:
                step, page = self._steps[seen_in.id, then.page], None
                break
            unwalked.append(then)
            page = then.parent
        # A killed run may not have written the whole path.
        if page is not None and self._failures.pages and self.answers.of(tx, seen_in, page) is None:
            step = step._replace(obstacle=Obstacle.FAILURE)
        for then in reversed(unwalked):
            step = self._steps[seen_in.id, then.page] = self._step(tx, seen_in, then, step, own=False)
        return step

    def _step(self, tx: Connection, seen_in: Snapshot, then: Answer, above: _Step, own: bool) -> _Step:
        if now := self.answers.of(tx, self._snapshot, then.page):
            return _Step(
                max(above.obstacle, self._on_fetched_page(tx, seen_in, now, then, own)), Place(then.page, 0)
            )
        place = Place(above.place.anchor, above.place.depth + 1)
        failed = place.anchor in self._anchors or place in self._places
        if self._names and not failed:
            failed = not self._names.isdisjoint(names_of(*self.answers.address(tx, then.page)))
        return _Step(Obstacle.FAILURE if failed else above.obstacle, place)

    def _on_fetched_page(
        self, tx: Connection, seen_in: Snapshot, now: Answer, then: Answer, own: bool
    ) -> Obstacle:
        if now.outcome == Outcome.ANSWERED and now.status is None:
            return Obstacle.NONE  # it stands for start()
        failures = self._failures
        before = self.answers.of(tx, failures.recent[0], then.page) if failures.recent else None
        obstacle = obstacle_on_path(now, then, own, before is not None and before.seemed_empty)
        if obstacle and now.is_bare and seen_in not in self._shifted:
            self._shifted[seen_in] = shifted_pages(
                tx, seen_in, self._snapshot, failures.bare - failures.pages.keys()
            )
        return Obstacle.NONE if then.page in self._shifted.get(seen_in, ()) else obstacle

    def gave_no_answer(self, tx: Connection, page: int) -> bool:
        now = self.answers.of(tx, self._snapshot, page)
        if now is None:
            return self._snapshot.run in self._context.selective
        return page in self._failures.pages or now.is_silent
