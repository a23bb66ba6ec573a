"""Which pages of a run failed."""

from collections import Counter
from collections.abc import Collection, Hashable
from typing import NamedTuple

from sqlalchemy import Connection, select, text

from scrapy_history.rules.history.absences import SEVERAL, Answer, is_listing, why_failed
from scrapy_history.rules.terms import Doubt, Flag, Outcome
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.page_counts import count_pages
from scrapy_history.store.doubt_rows import is_doubted
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.judging.answers import load_answers
from scrapy_history.store.settling.renamed_pages import Place, RenamedPages
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot

_SUSPECTS = text(
    "SELECT DISTINCT page FROM fetches f WHERE run = :run AND (outcome > 0 OR status >= 400 "
    f"OR (flags & {Flag.CHALLENGE | Flag.TRUNCATED}) > 0 OR items = 0 AND leads = 0 OR {is_doubted('f')})"
)
_FAILED = ByIds("SELECT page, listing FROM failures WHERE snapshot = :snapshot AND page {ids}")
# For each item or item page that these pages had, whether the page's parent has it now.
_PARENT = "(SELECT MIN(p.parent) FROM fetches p WHERE p.run = :old_run AND p.page = {})"
_ITEMS = bulk.text(
    "SELECT o.page, EXISTS (SELECT 1 FROM observations n WHERE n.snapshot = :new AND n.item = o.item "
    f"AND n.page = {_PARENT.format('o.page')}) FROM observations o "
    "WHERE o.snapshot = :old AND o.item > 0 AND o.page IN :keys"
)
_LINKS = bulk.text(
    "SELECT c.parent, EXISTS (SELECT 1 FROM fetches n WHERE n.run = :new_run AND n.page = c.page "
    f"AND n.parent = {_PARENT.format('c.parent')}) FROM fetches c "
    "WHERE c.run = :old_run AND c.items > 0 AND c.parent IN :keys"
)


class Failure(NamedTuple):
    """`fresh` says that no recent run fetched this very page.

    It may then share its `name` with one of theirs, and failing that it has a `place` among them.
    """

    reason: str
    parent: int | None
    was_listing: bool
    ever_gave: bool
    fresh: bool
    name: Hashable | None
    place: Place | None

    @property
    def is_new(self) -> bool:
        """No recent run had it, under this address or another."""
        return self.fresh and self.name is None


class _EarlierPage(NamedTuple):
    """What a page was in a recent run. `failed_as` says whether it was a listing, if it failed there."""

    answer: Answer
    failed_as: int | None
    name: Hashable | None = None

    @property
    def listing(self) -> bool:
        """A page that fails night after night is judged by what it was before the first of them."""
        return bool(self.failed_as) or self.answer.is_listing


class Failures:
    def __init__(self, context: SettleContext, tx: Connection, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.recent = context.recent(tx, snapshot)
        self._places: dict[Snapshot, RenamedPages] = {}
        self.pages: dict[int, Failure] = {}
        self.bare: set[int] = set()
        self.total = count_pages(tx, snapshot.manifest)
        self.doubted = 0  # those that the user may take for the real pages
        self.barred = 0
        suspects = tx.scalars(_SUSPECTS, {"run": snapshot.manifest}).all()
        for pages in bulk.batches(suspects):
            self._examine(tx, pages)

    def places(self, tx: Connection, earlier: Snapshot) -> RenamedPages:
        if earlier not in self._places:
            self._places[earlier] = RenamedPages(tx, self._snapshot.manifest, earlier.manifest)
        return self._places[earlier]

    def _examine(self, tx: Connection, pages: list[int]) -> None:
        answers = load_answers(tx, self._snapshot, pages)
        past: dict[int, _EarlierPage] = {}
        for earlier in self.recent:
            past |= _recall(tx, earlier, {page: page for page in answers.keys() - past.keys()})
        bare = {page for page, now in answers.items() if now.is_bare}
        self.bare |= bare
        emptied = {page for page in bare if page in past and past[page].answer.is_listing}
        shifted = shifted_pages(tx, self.recent[0], self._snapshot, emptied) if emptied else set()
        fresh = answers.keys() - past.keys()
        for earlier in self.recent:
            if missing := fresh - past.keys():
                past |= self._stand_ins(tx, earlier, missing)
        for page in answers.keys() - shifted:
            now, was = answers[page], past.get(page)
            listing, gave = bool(was and was.listing), bool(was and (was.answer.gave or was.failed_as))
            gave_or_failed = gave or bool(was and was.failed_as is not None)
            if reason := why_failed(now, listing, gave_or_failed, bool(was and was.answer.seemed_empty)):
                self.doubted += now.doubt not in (None, Doubt.END, Doubt.CUT)
                self.barred += now.outcome == Outcome.ROBOTS and now.parent is not None and not gave
                place = self.places(tx, self.recent[0]).place(page) if page in fresh and self.recent else None
                self.pages[page] = Failure(
                    reason, now.parent, listing, gave, page in fresh, was and was.name, place
                )

    def _stand_ins(self, tx: Connection, earlier: Snapshot, pages: set[int]) -> dict[int, _EarlierPage]:
        places = self.places(tx, earlier)
        found = _recall(tx, earlier, {page: old for page in pages if (old := places.stand_in(page))})
        return {page: was._replace(name=places.name(page)) for page, was in found.items()}


def _recall(tx: Connection, earlier: Snapshot, pages: dict[int, int]) -> dict[int, _EarlierPage]:
    """`pages` maps each page to the one that it was in the earlier run."""
    then = set(pages.values())
    answers = load_answers(tx, earlier, then)
    failed = _FAILED.values(tx, then, snapshot=earlier.id)
    return {
        page: _EarlierPage(answers[old], failed.get(old)) for page, old in pages.items() if old in answers
    }


def shifted_pages(tx: Connection, then: Snapshot, now: Snapshot, pages: Collection[int]) -> set[int]:
    """The last pages of lists, among `pages`, whose items and item pages have moved to their parent.

    One or two may be gone instead, if no more than have moved.
    """
    f = t.fetches.c
    followed_by_a_listing = select(f.parent).where(
        f.run == then.manifest, is_listing(f.item_count, f.links), bulk.is_in(f.parent)
    )
    last = set(pages) - {page for (page,) in bulk.among(tx, followed_by_a_listing, pages)}
    found = bulk.among(tx, _ITEMS, last, new=now.id, old=then.id, old_run=then.manifest)
    found += bulk.among(tx, _LINKS, last, new_run=now.manifest, old_run=then.manifest)
    moved = Counter(page for page, on_parent in found if on_parent)
    gone = Counter(page for page, on_parent in found if not on_parent)
    return {page for page in moved if gone[page] <= min(moved[page], SEVERAL - 1)}
