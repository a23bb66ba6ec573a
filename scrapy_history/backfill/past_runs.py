"""What a backfill reads: the runs that it could do again, and the responses that they got."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, text

from scrapy_history.rules.terms import Flag
from scrapy_history.rules.values import codec
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.interning import Page, url_hash_of
from scrapy_history.store.recording.earlier_crawls import DUE
from scrapy_history.store.store import Store


class PastSnapshot(NamedTuple):
    dataset: str
    declarations: str
    item_class: str | None
    verdict: str | None


@dataclass(frozen=True)
class PastRun:
    """`manifest` and `extractors` are those of its latest backfill, if it has had one."""

    id: int
    started_at: int
    ended_at: int | None
    arguments: dict[str, str | None]
    manifest: int
    extractors: frozenset[str]
    snapshots: tuple[PastSnapshot, ...]
    pruned: bool
    fetches: int


def past_runs(store: Store, spider: str, since: int, until: int) -> list[PastRun]:
    r = t.runs.c
    query = select(r.id, r.started_at, r.ended_at, r.arguments).order_by(r.started_at, r.id)
    query = query.where(r.kind == "crawl", r.spider == spider, r.started_at.between(since, until))
    with store.db.read() as tx:
        return [_past_run(tx, *row) for row in tx.execute(query).all()]


def _past_run(
    tx: Connection, run: int, started_at: int, ended_at: int | None, arguments: str | None
) -> PastRun:
    manifest = tx.scalar(select(func.max(t.snapshots.c.manifest)).where(t.snapshots.c.run == run)) or run
    snapshots = text(
        "SELECT d.name, c.declarations, c.item_class, s.verdict FROM snapshots s "
        "JOIN schemas c ON c.id = s.schema JOIN datasets d ON d.id = s.dataset "
        "WHERE s.run = :run AND s.superseded = 0 ORDER BY d.name"
    )
    extractors = select(t.processes.c.extractor).where(t.processes.c.run == manifest)
    return PastRun(
        *(run, started_at, ended_at, json.loads(arguments or "{}"), manifest),
        extractors=frozenset(tx.scalars(extractors)),
        snapshots=tuple(map(PastSnapshot._make, tx.execute(snapshots, {"run": run}))),
        pruned=is_pruned(tx, run),
        fetches=tx.execute(select(func.count()).where(t.fetches.c.run == run)).scalar_one(),
    )


def is_pruned(tx: Connection, run: int) -> bool:
    sql = (
        "SELECT 1 FROM snapshots s JOIN datasets d ON d.id = s.dataset JOIN runs r ON r.id = s.run "
        "WHERE s.run = :run AND (s.pruned = 1 OR r.started_at < d.pruned_before) LIMIT 1"
    )
    return tx.scalar(text(sql), {"run": run}) is not None


class Recorded(NamedTuple):
    """A line of a past run's manifest."""

    page: Page
    final: Page | None
    visit: int
    at: int
    status: int | None
    outcome: int
    flags: int
    input: int | None
    redirects: str | None
    detail: str | None
    headers: str | None
    sha256: bytes | None
    size: int | None
    landing: str | None


_VISITS = bulk.text(
    "SELECT p.identity, p.url, p.method, e.identity, e.url, e.method, f.visit, f.at, f.status, "
    "f.outcome, f.flags, f.input, (SELECT text FROM texts WHERE id = f.redirects), "
    "(SELECT text FROM texts WHERE id = f.detail), (SELECT text FROM texts WHERE id = f.headers), "
    # Format 1, which has no `plain_arguments`, kept only each page's latest landing.
    "b.sha256, b.size, CASE WHEN (SELECT plain_arguments FROM runs WHERE id = f.run) IS NULL "
    "THEN COALESCE(e.landing, p.landing) ELSE (SELECT text FROM texts WHERE id = f.landing) END "
    "FROM pages p CROSS JOIN fetches f LEFT JOIN pages e ON e.id = f.final "
    "LEFT JOIN bodies b ON b.id = f.body WHERE f.run = :run AND f.page = p.id AND p.method IS NOT NULL "
    f"AND (f.flags & {Flag.FORGOTTEN}) = 0 AND p.identity IN :keys ORDER BY f.at, f.visit"
)
_AT_URL = text(
    "SELECT p.identity FROM pages p WHERE p.method = :method AND p.address = :url_hash "
    "AND EXISTS (SELECT 1 FROM fetches f WHERE f.run = :run AND f.page = p.id) LIMIT 2"
)


def _recorded(row: Any) -> Recorded:
    identity, url, method, final_identity, final_url, final_method, *fetch = row
    final = Page(final_identity, final_url, final_method) if final_identity else None
    return Recorded(Page(identity, url, method), final, *fetch)


class Found(NamedTuple):
    """The visits of one page, in order. `how` is "identity", "address" or "redirect"."""

    how: str
    visits: list[Recorded]


class Manifest:
    def __init__(self, store: Store, run: int) -> None:
        self._store = store
        self._run = run
        self._redirected: dict[tuple[str, int], set[bytes]] = defaultdict(set)
        for method, url_hash, identity in self._rows(
            "SELECT e.method, e.address, p.identity FROM fetches f JOIN pages e ON e.id = f.final "
            "JOIN pages p ON p.id = f.page WHERE f.run = :run AND f.redirects IS NOT NULL "
            "AND f.body IS NOT NULL"
        ):
            self._redirected[method, url_hash].add(identity)

    def _rows(self, sql: str, **params: int) -> Sequence[Any]:
        with self._store.db.read() as tx:
            return tx.execute(text(sql), {"run": self._run, **params}).all()

    @cached_property
    def _parents(self) -> dict[bytes, tuple[bytes | None, ...]]:
        parents: dict[bytes, tuple[bytes | None, ...]] = {}
        for page, parent in self._rows(
            "SELECT DISTINCT p.identity, e.identity FROM fetches f JOIN pages p ON p.id = f.page "
            "LEFT JOIN pages e ON e.id = f.parent WHERE f.run = :run"
        ):
            parents[page] = (*parents.get(page, ()), parent)
        return parents

    def came_another_way(self, page: Page, parent: bytes | None) -> bool:
        """Whether the run got this page, but by a link on another page or by a redirect."""
        if page.identity in self._parents:
            return parent not in self._parents[page.identity]
        return (page.method or "", url_hash_of(page.url)) in self._redirected

    def find(self, pages: Collection[Page]) -> dict[Page, Found]:
        with self._store.db.read() as tx:
            exact = self._visits(tx, [page.identity for page in pages])
            found = {
                page: Found("identity", exact[page.identity]) for page in pages if page.identity in exact
            }
            for page in pages:
                if page not in found and (near := self._near(tx, page)):
                    found[page] = near
        return found

    def _near(self, tx: Connection, page: Page) -> Found | None:
        """A fresh token makes a request another page, and a redirect's target has no line of its own."""
        method, url_hash = page.method or "", url_hash_of(page.url)
        params = {"method": method, "url_hash": url_hash, "run": self._run}
        how, identities = "address", list(tx.scalars(_AT_URL, params))
        if not identities:
            how, identities = "redirect", list(self._redirected.get((method, url_hash), ()))
        visits = self._visits(tx, identities)[identities[0]] if len(identities) == 1 else []
        return Found(how, visits) if visits else None

    def _visits(self, tx: Connection, identities: list[bytes]) -> dict[bytes, list[Recorded]]:
        found = defaultdict(list)
        for recorded in map(_recorded, bulk.among(tx, _VISITS, identities, run=self._run)):
            found[recorded.page.identity].append(recorded)
        return found

    def start_urls(self) -> list[str]:
        rows = self._rows(
            "SELECT p.url FROM fetches f JOIN pages p ON p.id = f.page WHERE f.run = :run "
            "AND f.parent IS NULL AND (f.flags & :inline) = 0 AND p.method = 'GET' ORDER BY f.at",
            inline=Flag.INLINE,
        )
        return [row.url for row in rows]

    def newer_than(self) -> int | None:
        with self._store.db.read() as tx:
            told: int | None = tx.scalar(select(t.runs.c.newer_than).where(t.runs.c.id == self._run))
        return told

    def due_pages(self) -> Sequence[tuple[str, int, bytes | None]]:
        """The item pages of a run that asked what was due, each with the start request that it went by."""
        return self._rows(
            "SELECT p.url, p.address, s.identity FROM runs r JOIN fetches f ON f.run = r.id "
            "JOIN pages p ON p.id = f.page LEFT JOIN pages s ON s.id = f.parent "
            "WHERE r.id = :run AND (r.selective & :due) <> 0 "
            "AND p.method = 'GET' AND (f.flags & :inline) = 0 "
            "AND (f.items = 1 OR f.leads = 0 AND (f.items > 0 OR f.parent IS NOT NULL)) "
            "AND (f.parent IS NULL OR f.parent = f.source) ORDER BY f.at",
            due=DUE,
            inline=Flag.INLINE,
        )

    def records(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        """What the run itself observed, each with the identity of its page."""
        observed = text(
            "SELECT DISTINCT p.identity, o.record FROM snapshots s "
            "JOIN observations o ON o.snapshot = s.id JOIN pages p ON p.id = o.page "
            "WHERE s.run = :run AND s.manifest = s.run"
        )
        values = select(t.records.c.id, t.records.c.data).where(bulk.is_in(t.records.c.id))
        with self._store.db.read() as tx:
            for some in bulk.batches(tx.execute(observed, {"run": self._run}).all(), 1000):
                data = dict(bulk.among(tx, values, [record for _, record in some]))
                yield from ((page, codec.decode(data[record])) for page, record in some)
