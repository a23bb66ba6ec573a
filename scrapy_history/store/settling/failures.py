"""Which pages of a run failed, and which missing items they hide."""

from collections.abc import Collection

from scrapy_history.rules.absences import Answer, hides, own_page_hides, why_failed
from scrapy_history.rules.terms import KEYLESS, Flag, Outcome
from scrapy_history.store.database import Tx, batches
from scrapy_history.store.settling.ledger import Ledger, by_weight
from scrapy_history.store.settling.shifts import shifted_pages
from scrapy_history.store.snapshots import Snapshot

_ANSWER = ", ".join(Answer._fields)
_VISITS = "SELECT page, COUNT(*) FROM fetches WHERE run = ? AND page IN ? GROUP BY page"
_CACHE = 200_000


def load_answers(tx: Tx, manifest: int, pages: Collection[int]) -> dict[int, Answer]:
    """A page fetched several times has its last answer, and the parent that led to it first."""
    answers: dict[int, Answer] = {}
    sql = f"SELECT {_ANSWER} FROM fetches WHERE run = ? AND page IN ? ORDER BY page, at, visit"
    batched = [pages] if len(pages) == 1 else by_weight(pages, dict(tx.among(_VISITS, manifest, pages)))
    for answer in (Answer._make(row) for batch in batched for row in tx.among(sql, manifest, batch)):
        if first := answers.get(answer.page):
            answer = answer._replace(parent=first.parent, source=first.source)
            # A link back to a start page hands it to another callback, which has no use for it.
            if not (answer.items or answer.leads):
                answer = answer._replace(items=first.items, leads=first.leads)
        answers[answer.page] = answer
    return answers


class Failures:
    def __init__(self, ledger: Ledger, tx: Tx, snapshot: Snapshot) -> None:
        self._ledger = ledger
        self._snapshot = snapshot
        self._earlier = ledger.related(tx, snapshot)[:3]
        self._answers: dict[tuple[int, int], Answer | None] = {}
        self._hidden: dict[tuple[int, int], bool] = {}
        # For each failed page: the reason, and whether it is or may be a listing.
        self.pages: dict[int, tuple[str, bool]] = {}
        self._failed_addresses: set[int] = set()
        self._beside_failed_listing: set[int | None] = set()
        self._bare: set[int] = set()
        self._shifted: dict[Snapshot, set[int]] = {}
        self.total: int = tx.value(
            "SELECT COUNT(DISTINCT page) FROM fetches WHERE run = ? AND (status IS NOT NULL OR outcome > 0)",
            snapshot.manifest,
        )
        self._keyless = set(
            tx.column(
                "SELECT DISTINCT page FROM observations WHERE snapshot = ? AND item = ?", snapshot.id, KEYLESS
            )
        )
        suspects = tx.column(
            "SELECT DISTINCT page FROM fetches WHERE run = ? "
            "AND (outcome > 0 OR status >= 400 OR (flags & ?) > 0 OR items = 0 AND leads = 0)",
            *(snapshot.manifest, Flag.CHALLENGE | Flag.TRUNCATED),
        )
        for pages in batches(suspects):
            self._examine(tx, pages)

    def _examine(self, tx: Tx, pages: list[int]) -> None:
        past: dict[int, Answer] = {}
        listings: dict[int, bool] = {}
        for earlier in reversed(self._earlier):
            past.update(load_answers(tx, earlier.manifest, pages))
        if self._earlier:
            # A page that fails night after night is judged by what it was before the first of them.
            sql = "SELECT page, listing FROM failures WHERE snapshot = ? AND page IN ?"
            listings = dict(tx.among(sql, self._earlier[0].id, pages))
        failed = []
        answers = load_answers(tx, self._snapshot.manifest, pages)
        bare = {page for page, now in answers.items() if now.is_bare}
        self._bare |= bare
        emptied = {page for page in bare if page in past and past[page].is_listing}
        shifted = shifted_pages(tx, self._earlier[0], self._snapshot, emptied) if emptied else set()
        for page in answers.keys() - shifted:
            now, then = answers[page], past.get(page)
            was_listing = bool(listings.get(page)) or (then is not None and then.is_listing)
            gave_anything = page in listings or (then is not None and then.items + then.leads > 0)
            reason = why_failed(now, was_listing, gave_anything, then is not None and then.lists_nothing)
            if reason:
                self.pages[page] = (reason, was_listing)
                failed.append(page)
                # A page never met before may be a listing's new last page.
                if was_listing or then is None:
                    self._beside_failed_listing.add(now.parent)
        self._failed_addresses.update(tx.column("SELECT address FROM pages WHERE id IN ?", failed))

    def hide(self, tx: Tx, trail: Snapshot, page: int) -> bool:
        """Whether this run can't tell about a missing item that `trail` last had from `page`."""
        if self._snapshot.kind == "import":
            return bool(self._keyless)
        then = self._answer(tx, trail.manifest, page)
        if then is None or trail.kind == "import":
            return bool(self.pages or self._keyless)
        if self.pages and not self._ledger.made(tx, self._snapshot, trail.scope or then.source):
            return True  # another job found it last, so the path that this one would take isn't known
        if now := self._answer(tx, self._snapshot.manifest, page):
            other = self._ledger.extractor(tx, now.leg) != self._ledger.extractor(tx, then.leg)
            if own_page_hides(now, then, page in self._keyless, other):
                return True
        last_listing = page if then.is_listing else then.parent
        if last_listing is not None and last_listing in self._beside_failed_listing:
            return True
        return self._hides(tx, trail, then, own=True) or self._path_hides(tx, trail, then.parent)

    def _path_hides(self, tx: Tx, trail: Snapshot, page: int | None) -> bool:
        manifest = trail.manifest
        walked: dict[tuple[int, int], None] = {}
        hidden = False
        while page is not None and (manifest, page) not in walked:
            if (manifest, page) in self._hidden:
                hidden = self._hidden[manifest, page]
                break
            walked[manifest, page] = None
            then = self._answer(tx, manifest, page)
            # A killed run may not have written the whole path.
            hidden = bool(self.pages) if then is None else self._hides(tx, trail, then, own=False)
            if hidden or then is None:
                break
            page = then.parent
        self._hidden.update(dict.fromkeys(walked, hidden))
        return hidden

    def _hides(self, tx: Tx, trail: Snapshot, then: Answer, own: bool) -> bool:
        now = self._answer(tx, self._snapshot.manifest, then.page)
        if now is None:
            # With a fresh token in its headers or body, the same request is another page each night.
            sql = "SELECT address FROM pages WHERE id = ?"
            return bool(self.pages) and tx.value(sql, then.page) in self._failed_addresses
        before = self._answer(tx, self._earlier[0].manifest, then.page) if self._earlier else None
        if now.outcome == Outcome.ANSWERED and now.status is None:
            return False  # it stands for start()
        if not hides(now, then, own, before is not None and before.lists_nothing):
            return False
        if now.is_bare and trail not in self._shifted:
            self._shifted[trail] = shifted_pages(tx, trail, self._snapshot, self._bare - self.pages.keys())
        return then.page not in self._shifted.get(trail, ())

    def _answer(self, tx: Tx, manifest: int, page: int) -> Answer | None:
        if (manifest, page) not in self._answers:
            if len(self._answers) > _CACHE:
                self._answers.clear()
            self._answers[manifest, page] = load_answers(tx, manifest, [page]).get(page)
        return self._answers[manifest, page]

    def gave_no_answer(self, tx: Tx, page: int) -> bool:
        now = self._answer(tx, self._snapshot.manifest, page)
        if now is None:
            return self._snapshot.run in self._ledger.selective
        return page in self.pages or now.is_silent
