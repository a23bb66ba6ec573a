"""What a backfill reads: the runs that it could do again, and the answers that they got."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.terms import Flag
from scrapy_history.rules.values import codec
from scrapy_history.store.bulk import batches
from scrapy_history.store.interning import Page, url_hash_of
from scrapy_history.store.legacy import Row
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
    with store.db.read() as tx:
        rows = tx.rows(
            "SELECT id, started_at, ended_at, arguments FROM runs WHERE kind = 'crawl' AND spider = ? "
            "AND started_at >= ? AND started_at <= ? ORDER BY started_at, id",
            *(spider, since, until),
        )
        return [_past_run(tx, *row) for row in rows]


def _past_run(
    tx: Connection, run: int, started_at: int, ended_at: int | None, arguments: str | None
) -> PastRun:
    manifest = tx.value("SELECT MAX(manifest) FROM snapshots WHERE run = ?", run) or run
    snapshots = tx.rows(
        "SELECT d.name, c.declarations, c.item_class, s.verdict FROM snapshots s "
        "JOIN schemas c ON c.id = s.schema JOIN datasets d ON d.id = s.dataset "
        "WHERE s.run = ? AND s.superseded = 0 ORDER BY d.name",
        run,
    )
    return PastRun(
        *(run, started_at, ended_at, json.loads(arguments or "{}"), manifest),
        extractors=frozenset(tx.column("SELECT extractor FROM legs WHERE run = ?", manifest)),
        snapshots=tuple(map(PastSnapshot._make, snapshots)),
        pruned=is_pruned(tx, run),
        fetches=tx.value("SELECT COUNT(*) FROM fetches WHERE run = ?", run),
    )


def is_pruned(tx: Connection, run: int) -> bool:
    sql = (
        "SELECT 1 FROM snapshots s JOIN datasets d ON d.id = s.dataset JOIN runs r ON r.id = s.run "
        "WHERE s.run = ? AND (s.pruned = 1 OR r.started_at < d.pruned_before) LIMIT 1"
    )
    return tx.value(sql, run) is not None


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


_SELECT = (
    "SELECT p.address, p.identity, p.url, p.method, e.identity, e.url, e.method, f.visit, f.at, f.status, "
    "f.outcome, f.flags, f.input, (SELECT text FROM texts WHERE id = f.redirects), "
    "(SELECT text FROM texts WHERE id = f.detail), (SELECT text FROM texts WHERE id = f.headers), "
    # Format 1, which has no `plain_arguments`, kept only each page's latest landing.
    "b.sha256, b.size, CASE WHEN (SELECT plain_arguments FROM runs WHERE id = f.run) IS NULL "
    "THEN COALESCE(e.landing, p.landing) ELSE (SELECT text FROM texts WHERE id = f.landing) END "
    "FROM pages p CROSS JOIN fetches f LEFT JOIN pages e ON e.id = f.final "
    "LEFT JOIN bodies b ON b.id = f.body WHERE f.run = ? AND f.page = p.id AND p.method IS NOT NULL "
    f"AND (f.flags & {Flag.FORGOTTEN}) = 0"
)


def _recorded(row: Row) -> Recorded:
    return Recorded(Page(*row[1:4]), Page(*row[4:7]) if row[4] else None, *row[7:])


class Found(NamedTuple):
    """The visits of one page, in order. `how` is "identity", "address" or "redirect"."""

    how: str
    visits: list[Recorded]


class Manifest:
    def __init__(self, store: Store, run: int) -> None:
        self._store = store
        self._run = run
        self._redirected: dict[tuple[str, int], set[bytes]] = defaultdict(set)
        with store.db.read() as tx:
            for method, address, identity in tx.rows(
                "SELECT e.method, e.address, p.identity FROM fetches f JOIN pages e ON e.id = f.final "
                "JOIN pages p ON p.id = f.page WHERE f.run = ? AND f.redirects IS NOT NULL "
                "AND f.body IS NOT NULL",
                run,
            ):
                self._redirected[method, address].add(identity)

    @cached_property
    def _parents(self) -> dict[bytes, tuple[bytes | None, ...]]:
        parents: dict[bytes, tuple[bytes | None, ...]] = {}
        with self._store.db.read() as tx:
            for page, parent in tx.rows(
                "SELECT DISTINCT p.identity, e.identity FROM fetches f JOIN pages p ON p.id = f.page "
                "LEFT JOIN pages e ON e.id = f.parent WHERE f.run = ?",
                self._run,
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
        place = (page.method or "", url_hash_of(page.url))
        sql = (
            "SELECT p.identity FROM pages p WHERE p.method = ? AND p.address = ? "
            "AND EXISTS (SELECT 1 FROM fetches f WHERE f.run = ? AND f.page = p.id) LIMIT 2"
        )
        how, identities = "address", tx.column(sql, *place, self._run)
        if not identities:
            how, identities = "redirect", list(self._redirected.get(place, ()))
        visits = self._visits(tx, identities)[identities[0]] if len(identities) == 1 else []
        return Found(how, visits) if visits else None

    def _visits(self, tx: Connection, identities: list[bytes]) -> dict[bytes, list[Recorded]]:
        found = defaultdict(list)
        for row in tx.among(f"{_SELECT} AND p.identity IN ? ORDER BY f.at, f.visit", self._run, identities):
            found[row[1]].append(_recorded(row))
        return found

    def start_urls(self) -> list[str]:
        with self._store.db.read() as tx:
            return tx.column(
                "SELECT p.url FROM fetches f JOIN pages p ON p.id = f.page WHERE f.run = ? "
                "AND f.parent IS NULL AND (f.flags & ?) = 0 AND p.method = 'GET' ORDER BY f.at",
                *(self._run, Flag.INLINE),
            )

    def newer_than(self) -> int | None:
        with self._store.db.read() as tx:
            told: int | None = tx.value("SELECT newer_than FROM runs WHERE id = ?", self._run)
        return told

    def due_pages(self) -> list[tuple[str, int, bytes | None]]:
        """The item pages of a run that asked what was due, each with the start request that it went by."""
        with self._store.db.read() as tx:
            return tx.rows(
                "SELECT p.url, p.address, s.identity FROM runs r JOIN fetches f ON f.run = r.id "
                "JOIN pages p ON p.id = f.page LEFT JOIN pages s ON s.id = f.parent "
                "WHERE r.id = ? AND (r.selective & ?) <> 0 AND p.method = 'GET' AND (f.flags & ?) = 0 "
                "AND (f.items = 1 OR f.leads = 0 AND (f.items > 0 OR f.parent IS NOT NULL)) "
                "AND (f.parent IS NULL OR f.parent = f.source) ORDER BY f.at",
                *(self._run, DUE, Flag.INLINE),
            )

    def records(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        """What the run itself observed, each with the identity of its page."""
        with self._store.db.read() as tx:
            seen = tx.rows(
                "SELECT DISTINCT p.identity, o.record FROM snapshots s "
                "JOIN observations o ON o.snapshot = s.id JOIN pages p ON p.id = o.page "
                "WHERE s.run = ? AND s.manifest = s.run",
                self._run,
            )
            for some in batches(seen, 1000):
                data = dict(tx.rows("SELECT id, data FROM records WHERE id IN ?", [row[1] for row in some]))
                yield from ((page, codec.decode(data[record])) for page, record in some)
