"""What keeps a run from telling about a missing item: a failure shields all that stood behind it."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import Answer, Cover, cover_on_own_page, cover_on_path
from scrapy_history.rules.http.url_forms import are_of_one_kind, is_sequel
from scrapy_history.rules.terms import KEYLESS, Outcome
from scrapy_history.store.settling.judging.answers import Answers
from scrapy_history.store.settling.judging.failed_pages import Failures, shifted_pages
from scrapy_history.store.settling.renamed_pages import Place, names_of
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot


class _Step(NamedTuple):
    """A page of an old path, with all above it. At depth 0 of its place, this run fetched it too."""

    cover: Cover
    place: Place


_START = _Step(Cover.NONE, Place(None, 0))


class Shields:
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
            if failure.parent and (failure.was_listing or not failure.ever_gave or failure.is_stranger):
                self._next[failure.parent].append(page)
                name = failure.name and failures.places(tx, failures.recent[0]).name(failure.parent)
                if name:
                    self._next[name].append(page)

    def preload(self, tx: Connection, trail: Snapshot, pages: set[int]) -> None:
        """Reads at once what will be asked about these pages and those above them."""
        if "import" in (trail.kind, self._snapshot.kind):
            return
        read: set[int] = set()
        while pages:
            read |= pages
            found = self.answers.preload(tx, trail, pages)
            for snapshot in (self._snapshot, *self._failures.recent):
                self.answers.preload(tx, snapshot, pages)
            self.answers.preload_addresses(tx, pages)
            pages = {then.parent for then in found if then.parent is not None} - read

    def cover(self, tx: Connection, trail: Snapshot, page: int) -> Cover:
        """For a missing item that `trail` last had from `page`."""
        anything = Cover.FAILURE if self._failures.pages else Cover.SILENCE if self._keyless else Cover.NONE
        then = None if "import" in (trail.kind, self._snapshot.kind) else self.answers.of(tx, trail, page)
        if then is None:
            return anything
        if self._failures.pages and not self._context.made(tx, self._snapshot, trail.scope or then.source):
            # Another job found it last, so the path that this one would take isn't known.
            return Cover.FAILURE
        covers = [self._step(tx, trail, then, self._above(tx, trail, then.parent), own=True).cover]
        if now := self.answers.of(tx, self._snapshot, page):
            other = self._context.extractor(tx, now.process) != self._context.extractor(tx, then.process)
            covers.append(cover_on_own_page(now, then, page in self._keyless, other))
        if self._next and self._may_have_shifted(tx, trail, then):
            covers.append(Cover.FAILURE)
        return max(covers)

    def _may_have_shifted(self, tx: Connection, trail: Snapshot, then: Answer) -> bool:
        """Whether a page failed that may come next after the item's last listing."""
        listing = then.page if then.is_listing else then.parent
        if listing is None:
            return False
        address, own = self.answers.address(tx, listing), self.answers.address(tx, then.page)
        for page in (page for name in (listing, *names_of(*address)) for page in self._next.get(name, ())):
            failure, url = self._failures.pages[page], self.answers.address(tx, page).url
            if failure.was_listing or failure.is_stranger:
                return True
            # One that failed beside the item before is a dead link, unless it looks like a next page.
            is_next = is_sequel(url, address.url) or not (failure.fresh or self.answers.of(tx, trail, page))
            if is_next and (then.is_listing or not are_of_one_kind(url, own.url)):
                return True
        return False

    def _above(self, tx: Connection, trail: Snapshot, page: int | None) -> _Step:
        unwalked, step = [], _START
        for then in self.answers.path(tx, trail, page):
            if (trail.id, then.page) in self._steps:
                step, page = self._steps[trail.id, then.page], None
                break
            unwalked.append(then)
            page = then.parent
        # A killed run may not have written the whole path.
        if page is not None and self._failures.pages and self.answers.of(tx, trail, page) is None:
            step = step._replace(cover=Cover.FAILURE)
        for then in reversed(unwalked):
            step = self._steps[trail.id, then.page] = self._step(tx, trail, then, step, own=False)
        return step

    def _step(self, tx: Connection, trail: Snapshot, then: Answer, above: _Step, own: bool) -> _Step:
        if now := self.answers.of(tx, self._snapshot, then.page):
            return _Step(max(above.cover, self._cover(tx, trail, now, then, own)), Place(then.page, 0))
        place = Place(above.place.anchor, above.place.depth + 1)
        failed = place.anchor in self._anchors or place in self._places
        if self._names and not failed:
            failed = not self._names.isdisjoint(names_of(*self.answers.address(tx, then.page)))
        return _Step(Cover.FAILURE if failed else above.cover, place)

    def _cover(self, tx: Connection, trail: Snapshot, now: Answer, then: Answer, own: bool) -> Cover:
        if now.outcome == Outcome.ANSWERED and now.status is None:
            return Cover.NONE  # it stands for start()
        failures = self._failures
        before = self.answers.of(tx, failures.recent[0], then.page) if failures.recent else None
        cover = cover_on_path(now, then, own, before is not None and before.seemed_empty)
        if cover and now.is_bare and trail not in self._shifted:
            self._shifted[trail] = shifted_pages(
                tx, trail, self._snapshot, failures.bare - failures.pages.keys()
            )
        return Cover.NONE if then.page in self._shifted.get(trail, ()) else cover

    def gave_no_answer(self, tx: Connection, page: int) -> bool:
        now = self.answers.of(tx, self._snapshot, page)
        if now is None:
            return self._snapshot.run in self._context.selective
        return page in self._failures.pages or now.is_silent
