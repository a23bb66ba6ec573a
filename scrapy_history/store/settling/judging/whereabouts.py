"""What became of the pages that last held a run's missing items, by the run itself and by its probes."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.history.absences import Answer
from scrapy_history.rules.history.drops import Evidence
from scrapy_history.rules.terms import Flag, Whereabouts
from scrapy_history.store.settling.judging.answers import Answers
from scrapy_history.store.settling.judging.failed_pages import Failures
from scrapy_history.store.settling.judging.missing_items import MissingItem
from scrapy_history.store.snapshots import Snapshot


class Located(NamedTuple):
    """`by_its_list` says that the page is one of a list, whose other pages alone can tell more."""

    where: Whereabouts
    page: int | None = None
    probed: bool = False
    by_its_list: bool = False


class Locator:
    def __init__(self, tx: Connection, snapshot: Snapshot, failures: Failures, answers: Answers) -> None:
        self._snapshot, self._failures, self._answers = snapshot, failures, answers
        sql = text("SELECT item, answer, page, asked FROM probes WHERE run = :run ORDER BY item")
        self._by_item = {
            item: Located(Whereabouts(answer), page, bool(asked))
            for item, answer, page, asked in tx.execute(sql, {"run": snapshot.run})
        }
        # For items that have got other keys since.
        in_order = sorted(self._by_item.values(), key=lambda each: each.where is Whereabouts.THERE)
        self._by_page = {each.page: each for each in in_order}
        self._evidence = Evidence()
        self._off_their_page: Counter[int | None] = Counter()
        self._shortened: set[int] = set()

    def locate(self, tx: Connection, missing: MissingItem) -> Located:
        seen_in = missing.seen_in
        if seen_in is None or "import" in (seen_in.kind, self._snapshot.kind):
            return Located(Whereabouts.NOT_SHOWN)
        if missing.item in self._by_item:
            return self._by_item[missing.item]
        found = [self._locate(tx, seen_in, page) for page in sorted(missing.pages)]
        return max(found, key=lambda each: (each.probed, each.where))

    def _locate(self, tx: Connection, seen_in: Snapshot, page: int) -> Located:
        if page in self._by_page:
            return self._by_page[page]
        then = self._answers.of(tx, seen_in, page)
        if now := self._answers.of(tx, self._snapshot, page) or self._under_another_name(tx, page):
            moved = now.redirects is not None and now.redirects != (then and then.redirects)
            if now.lists_nothing or moved:
                return Located(Whereabouts.GONE, page)
            return Located(Whereabouts.NOT_SHOWN, page, by_its_list=now.items > 1)
        method, url = self._answers.address(tx, page)
        if then is None or then.flags & Flag.UNTRACKED:
            return Located(Whereabouts.NOT_SHOWN, page)
        if method == "GET" and url.startswith(("http://", "https://")):
            return Located(Whereabouts.UNASKED, page)
        return Located(Whereabouts.NOT_SHOWN, page, by_its_list=bool(method) and then.items > 1)

    def _under_another_name(self, tx: Connection, page: int) -> Answer | None:
        """With another token, that is."""
        baseline = next((s for s in self._failures.recent if self._answers.of(tx, s, page)), None)
        later_name = baseline and self._failures.places(tx, baseline).later_name(page)
        return self._answers.of(tx, self._snapshot, later_name) if later_name else None

    def count(self, tx: Connection, missing: MissingItem, located: Located) -> None:
        if located.where is Whereabouts.NOT_SHOWN and not located.probed:
            self._off_their_page[located.page] += 1
        else:
            (self._evidence.probed if located.probed else self._evidence.found)[located.where] += 1
        if located.where is Whereabouts.GONE and missing.seen_in and located.page not in self._shortened:
            path = list(self._answers.path(tx, missing.seen_in, located.page))
            if path and path[0].is_listing:
                self._shortened.update(answer.page for answer in path)

    def evidence(self) -> Evidence:
        """Where a list's last pages are gone, what its first ones lack hasn't moved to them."""
        found = Counter(self._evidence.found)
        for page, count in self._off_their_page.items():
            found[Whereabouts.GONE if page in self._shortened else Whereabouts.NOT_SHOWN] += count
        return Evidence(self._evidence.probed, found)
