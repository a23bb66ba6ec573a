"""Which pages of a run failed."""

from collections import Counter
from collections.abc import Collection, Hashable
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.history.absences import IS_LISTING_SQL, SEVERAL, Answer, why_failed
from scrapy_history.rules.terms import Doubt, Flag, Outcome
from scrapy_history.store.bulk import batches
from scrapy_history.store.doubt_rows import is_doubted
from scrapy_history.store.runs import count_pages
from scrapy_history.store.settling.judging.answers import load_answers
from scrapy_history.store.settling.renamed_pages import Place, Places
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot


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
    def is_stranger(self) -> bool:
        """No recent run had it, under this address or another."""
        return self.fresh and self.name is None


class _Was(NamedTuple):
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
        self._places: dict[Snapshot, Places] = {}
        self.pages: dict[int, Failure] = {}
        self.bare: set[int] = set()
        self.total = count_pages(tx, snapshot.manifest)
        self.doubted = 0  # those that the user may take for the real pages
        self.barred = 0
        suspects = tx.column(
            "SELECT DISTINCT page FROM fetches f WHERE run = ? AND (outcome > 0 OR status >= 400 "
            f"OR (flags & ?) > 0 OR items = 0 AND leads = 0 OR {is_doubted('f')})",
            *(snapshot.manifest, Flag.CHALLENGE | Flag.TRUNCATED),
        )
        for pages in batches(suspects):
            self._examine(tx, pages)

    def places(self, tx: Connection, earlier: Snapshot) -> Places:
        if earlier not in self._places:
            self._places[earlier] = Places(tx, self._snapshot.manifest, earlier.manifest)
        return self._places[earlier]

    def _examine(self, tx: Connection, pages: list[int]) -> None:
        answers = load_answers(tx, self._snapshot, pages)
        past: dict[int, _Was] = {}
        for earlier in self.recent:
            past |= _recall(tx, earlier, {page: page for page in answers.keys() - past.keys()})
        bare = {page for page, now in answers.items() if now.is_bare}
        self.bare |= bare
        emptied = {page for page in bare if page in past and past[page].answer.is_listing}
        shifted = shifted_pages(tx, self.recent[0], self._snapshot, emptied) if emptied else set()
        fresh = answers.keys() - past.keys()
        for earlier in self.recent:
            if lost := fresh - past.keys():
                past |= self._stand_ins(tx, earlier, lost)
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

    def _stand_ins(self, tx: Connection, earlier: Snapshot, pages: set[int]) -> dict[int, _Was]:
        places = self.places(tx, earlier)
        found = _recall(tx, earlier, {page: old for page in pages if (old := places.stand_in(page))})
        return {page: was._replace(name=places.name(page)) for page, was in found.items()}


def _recall(tx: Connection, earlier: Snapshot, pages: dict[int, int]) -> dict[int, _Was]:
    """`pages` maps each page to the one that it was in the earlier run."""
    then = set(pages.values())
    answers = load_answers(tx, earlier, then)
    failed = dict(
        tx.among("SELECT page, listing FROM failures WHERE snapshot = ? AND page IN ?", earlier.id, then)
    )
    return {page: _Was(answers[old], failed.get(old)) for page, old in pages.items() if old in answers}


_PARENT = "(SELECT MIN(p.parent) FROM fetches p WHERE p.run = ? AND p.page = {})"
_ITEMS = (
    "SELECT o.page, EXISTS (SELECT 1 FROM observations n WHERE n.snapshot = ? AND n.item = o.item "
    f"AND n.page = {_PARENT.format('o.page')}) FROM observations o "
    "WHERE o.snapshot = ? AND o.item > 0 AND o.page IN ?"
)
_LINKS = (
    "SELECT c.parent, EXISTS (SELECT 1 FROM fetches n WHERE n.run = ? AND n.page = c.page "
    f"AND n.parent = {_PARENT.format('c.parent')}) FROM fetches c "
    "WHERE c.run = ? AND c.items > 0 AND c.parent IN ?"
)
_FOLLOWED_BY_A_LISTING = f"SELECT parent FROM fetches WHERE run = ? AND {IS_LISTING_SQL} AND parent IN ?"


def shifted_pages(tx: Connection, then: Snapshot, now: Snapshot, pages: Collection[int]) -> set[int]:
    """The last pages of lists, among `pages`, whose items and item pages have moved to their parent.

    One or two may be gone instead, if no more than have moved.
    """
    last = set(pages) - {page for (page,) in tx.among(_FOLLOWED_BY_A_LISTING, then.manifest, pages)}
    found = tx.among(_ITEMS, now.id, then.manifest, then.id, last)
    found += tx.among(_LINKS, now.manifest, then.manifest, then.manifest, last)
    moved = Counter(page for page, on_parent in found if on_parent)
    gone = Counter(page for page, on_parent in found if not on_parent)
    return {page for page in moved if gone[page] <= min(moved[page], SEVERAL - 1)}
