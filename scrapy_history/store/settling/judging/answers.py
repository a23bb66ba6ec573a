"""What snapshots' runs got from their pages."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.history.absences import Answer
from scrapy_history.rules.terms import Doubt
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.settle_context import by_visits
from scrapy_history.store.snapshots import Snapshot

_ANSWERS = ByIds(f"""
    SELECT page, parent, source, status, outcome, flags, items, leads, body, input, leg, redirects, (
        SELECT kind FROM doubts d WHERE d.run = f.run AND d.page = f.page AND d.visit = f.visit
        AND d.snapshot = :snapshot AND (d.lifted = 0 OR d.kind = {Doubt.END.value})
    ) FROM fetches f WHERE run = :manifest AND page {{ids}} ORDER BY page, at, visit
""")
_ADDRESSES = ByIds("SELECT id, method, url FROM pages WHERE id {ids} AND method IS NOT NULL")
_CACHE = 200_000


class Address(NamedTuple):
    """Both are empty for a made-up or a forgotten page."""

    method: str
    url: str


def load_answers(tx: Connection, snapshot: Snapshot, pages: Collection[int]) -> dict[int, Answer]:
    """A page fetched several times has its last answer, and the parent that led to it first."""
    answers: dict[int, Answer] = {}
    for batch in [pages] if len(pages) == 1 else by_visits(tx, snapshot, pages):
        rows = _ANSWERS.rows(tx, batch, snapshot=snapshot.id, manifest=snapshot.manifest)
        for answer in map(Answer._make, rows):
            if first := answers.get(answer.page):
                answer = answer._replace(parent=first.parent, source=first.source)
                # A link back to a start page hands it to another callback, which has no use for it.
                if first.gave and not answer.gave:
                    doubt = None if answer.doubt == Doubt.END else answer.doubt
                    answer = answer._replace(items=first.items, links=first.links, doubt=doubt)
            answers[answer.page] = answer
    return answers


class Answers:
    """Looks pages up, and remembers them. Preloading spares a query for each."""

    def __init__(self) -> None:
        self._answers: dict[tuple[int, int], Answer | None] = {}
        self._addresses: dict[int, Address] = {}

    def of(self, tx: Connection, snapshot: Snapshot, page: int) -> Answer | None:
        if (snapshot.id, page) not in self._answers:
            self.preload(tx, snapshot, [page])
        return self._answers[snapshot.id, page]

    def preload(self, tx: Connection, snapshot: Snapshot, pages: Iterable[int]) -> Collection[Answer]:
        """Returns those that it didn't have yet."""
        if len(self._answers) > _CACHE:
            self._answers.clear()
        wanted = {page for page in pages if (snapshot.id, page) not in self._answers}
        found = load_answers(tx, snapshot, wanted)
        self._answers |= {(snapshot.id, page): found.get(page) for page in wanted}
        return found.values()

    def address(self, tx: Connection, page: int) -> Address:
        if page not in self._addresses:
            self.preload_addresses(tx, [page])
        return self._addresses[page]

    def preload_addresses(self, tx: Connection, pages: Iterable[int]) -> None:
        if len(self._addresses) > _CACHE:
            self._addresses.clear()
        wanted = {page for page in pages if page not in self._addresses}
        self._addresses |= dict.fromkeys(wanted, Address("", ""))
        self._addresses |= {page: Address(method, url) for page, method, url in _ADDRESSES.rows(tx, wanted)}

    def path(self, tx: Connection, snapshot: Snapshot, page: int | None) -> Iterator[Answer]:
        """From the page up to its start request, as far as the run wrote it."""
        seen = set()
        while page is not None and page not in seen and (answer := self.of(tx, snapshot, page)):
            seen.add(page)
            yield answer
            page = answer.parent
