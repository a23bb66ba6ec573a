"""The pages behind each figure of a run's report."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import KEYLESS, Finding, Kind, Outcome, State, Whereabouts
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.legacy import Row
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import paged
from scrapy_history.store.queries.reports import STANDING
from scrapy_history.store.runs import GAVE_AN_ERROR
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

_SIGHTED = (Kind.NEW, Kind.CHANGED, Kind.UNCERTAIN, Kind.CORRECTED, Kind.REAPPEARED)
_BY_FIELD = ("unfilled", "unreadable")
_OBSERVATION = "o.item, o.page, o.visit, o.record, o.state, o.n"
# `+ 0` keeps SQLite from searching all of a snapshot's events for each item.
_EVENT = f"SELECT 1 FROM events e WHERE e.item = o.item AND e.snapshot + 0 = o.snapshot AND {STANDING}"
_FINDING = "SELECT 1 FROM findings g WHERE g.snapshot = o.snapshot AND g.item = o.item AND g.kind = {}".format
_BEST = (
    f"o.item > {KEYLESS} AND NOT EXISTS (SELECT 1 FROM observations better "
    "WHERE better.snapshot = o.snapshot AND better.item = o.item AND better.state < o.state)"
)
_DOUBTED = f"EXISTS ({_FINDING(Finding.DOUBTED.value)})"
_SEEN = f"o.item > {KEYLESS} AND o.state = {State.SEEN.value} AND NOT {_DOUBTED}"

# Conditions on an observation `o`.
_OBSERVED = {
    "items": f"o.item > {KEYLESS}",
    "seen": _SEEN,
    "empty": f"o.state = {State.EMPTY.value} AND {_BEST}",
    "keyless": f"o.item = {KEYLESS} AND o.state <= {State.EMPTY.value}",
    "conflicts": f"o.state = {State.SEEN.value} AND EXISTS ({_FINDING(Finding.CONFLICT.value)})",
    "unknown": f"(o.state > {State.EMPTY.value} AND {_BEST} OR {_DOUBTED})",
    "unchanged": f"{_SEEN} AND NOT EXISTS ({_EVENT})",
    **{kind.value: f"{_SEEN} AND EXISTS ({_EVENT} AND e.kind = '{kind.value}')" for kind in _SIGHTED},
}
# Conditions on a finding `o`, for items that the run didn't observe. Their page is the last that had them.
_FOUND = {
    "unknown": f"o.kind = {Finding.UNKNOWN.value}",
    "missing": f"o.kind IN ({Finding.MISSING.value}, {Finding.UNLINKED.value})",
    "removed": f"EXISTS ({_EVENT} AND e.kind = '{Kind.REMOVED.value}')",
}
FIGURES = ("pages", "failed", "probes", *(_OBSERVED | _FOUND), *(f"{name}:FIELD" for name in _BY_FIELD))
_PROBED = {
    Whereabouts.GONE: "its page is gone",
    Whereabouts.THERE: "still on the site",
    Whereabouts.NOT_SHOWN: "its page no longer shows it",
    Whereabouts.FURTHER_ON: "its list goes on past where the run stopped",
    Whereabouts.UNANSWERED: "no answer that tells",
}
_AS_IN_THE_REPORT = {"failed_pages": "failed", "distinct_bodies": "pages", "share_changed": "changed"}


@dataclass(frozen=True)
class PageBehind:
    """`status` and `body_sha256` are of this run's fetch, if it made one."""

    dataset: str | None
    url: str | None
    key: Key | None
    status: int | None
    body_sha256: str | None
    detail: str | None


def check_figure(figure: str) -> str:
    figure = _AS_IN_THE_REPORT.get(figure, figure)
    kind, _, name = figure.partition(":")
    if figure not in FIGURES and not (kind in _BY_FIELD and name):
        raise UsageError(f"There is no figure {figure!r}. Use one of: {', '.join(FIGURES)}.")
    return figure


def pages_behind(store: Store, snapshot: Snapshot, dataset: str, figure: str) -> Iterator[PageBehind]:
    if snapshot.pruned:
        raise UsageError(f"Run {snapshot.run} has been pruned: its figures are kept, but not its pages.")
    kind, _, name = figure.partition(":")
    rows: list[Iterator[Row]] = []
    if figure == "pages":
        rows.append(_fetches(store, snapshot.manifest, "1 = 1"))
    if figure == "failed":
        rows.append(_failures(store, snapshot))
    if figure == "probes":
        rows.append(_probes(store, snapshot))
    if kind in _BY_FIELD:
        rows.append(_by_field(store, snapshot, kind, name))
    if figure in _OBSERVED and (snapshot.applied or figure != "unchanged"):
        rows.append(row[:-1] for row in _observations(store, snapshot, _OBSERVED[figure]))
    if figure in _FOUND:
        rows.append(_findings(store, snapshot, _FOUND[figure]))
    return (_page(dataset, *row) for source in rows for row in source)


def pages_of_bare_run(store: Store, run: int, figure: str) -> Iterator[PageBehind]:
    """With no snapshot nothing was judged, so a page failed if it gave an error."""
    where = {"pages": "1 = 1", "failed": GAVE_AN_ERROR}.get(figure, "1 = 0")
    return (_page(None, *row) for row in _fetches(store, run, where))


def _page(
    dataset: str | None,
    url: str,
    key: str | None,
    status: int | None,
    sha256: bytes | None,
    detail: str | None,
) -> PageBehind:
    return PageBehind(dataset, url, key and show_key(key), status, sha256.hex() if sha256 else None, detail)


def _last_fetch(manifest: int, page: str) -> str:
    return (
        f"LEFT JOIN fetches f ON f.run = {manifest} AND f.page = {page} "
        f"AND f.visit = (SELECT MAX(visit) FROM fetches WHERE run = {manifest} AND page = {page}) "
        f"LEFT JOIN pages p ON p.id = {page} LEFT JOIN bodies b ON b.id = f.body"
    )


def _fetches(store: Store, run: int, where: str) -> Iterator[Row]:
    sql = (
        "SELECT f.page, f.visit, p.url, f.status, b.sha256, f.outcome, t.text FROM fetches f "
        "LEFT JOIN pages p ON p.id = f.page LEFT JOIN bodies b ON b.id = f.body "
        f"LEFT JOIN texts t ON t.id = f.detail WHERE f.run = ? AND {where} "
        "AND (f.status IS NOT NULL OR f.outcome > 0) AND (f.page, f.visit) > (?, ?) ORDER BY f.page, f.visit"
    )
    for _, _, url, status, sha256, outcome, detail in paged(store, sql, [run], (0, 0)):
        ending = Outcome(outcome).name.lower().replace("_", " ") if outcome else None
        yield url, None, status, sha256, _joined(ending, detail)


def _failures(store: Store, snapshot: Snapshot) -> Iterator[Row]:
    sql = (
        "SELECT x.page, p.url, f.status, b.sha256, x.reason, t.text FROM failures x "
        f"{_last_fetch(snapshot.manifest, 'x.page')} LEFT JOIN texts t ON t.id = f.detail "
        "WHERE x.snapshot = ? AND x.page > ? ORDER BY x.page"
    )
    for _, url, status, sha256, reason, detail in paged(store, sql, [snapshot.id], (0,)):
        yield url, None, status, sha256, _joined(reason, detail)


def _probes(store: Store, snapshot: Snapshot) -> Iterator[Row]:
    sql = (
        "SELECT x.item, p.url, i.key, x.status, b.sha256, x.answer FROM probes x "
        "LEFT JOIN items i ON i.id = x.item LEFT JOIN pages p ON p.id = x.page "
        "LEFT JOIN bodies b ON b.id = x.body WHERE x.run = ? AND i.dataset = ? AND x.item > ? ORDER BY x.item"
    )
    for _, *row, answer in paged(store, sql, [snapshot.run, snapshot.dataset], (0,)):
        yield *row, _PROBED[answer]


def _joined(*parts: str | None) -> str | None:
    return ": ".join(filter(None, parts)) or None


def _observations(store: Store, snapshot: Snapshot, where: str) -> Iterator[Row]:
    """Each row ends with the shape of its record."""
    sql = (
        f"SELECT {_OBSERVATION}, p.url, i.key, f.status, b.sha256, t.text FROM observations o "
        "LEFT JOIN fetches f ON f.run = ? AND f.page = o.page AND f.visit = o.visit "
        "LEFT JOIN pages p ON p.id = o.page LEFT JOIN bodies b ON b.id = f.body "
        "LEFT JOIN items i ON i.id = o.item LEFT JOIN records r ON r.id = o.record "
        f"LEFT JOIN texts t ON t.id = r.shape WHERE o.snapshot = ? AND {where} "
        f"AND ({_OBSERVATION}) > (?, ?, ?, ?, ?, ?) ORDER BY {_OBSERVATION}"
    )
    for row in paged(store, sql, [snapshot.manifest, snapshot.id], (-1, 0, 0, 0, 0, 0)):
        yield *row[6:10], State(row[4]).name.lower(), row[10]


def _by_field(store: Store, snapshot: Snapshot, kind: str, name: str) -> Iterator[Row]:
    for *row, text in _observations(
        store, snapshot, f"o.item > {KEYLESS} AND o.state <= {State.EMPTY.value}"
    ):
        shape = json.loads(text)
        if name in shape["unreadable"] if kind == "unreadable" else name not in shape["types"]:
            yield tuple(row)


def _findings(store: Store, snapshot: Snapshot, where: str) -> Iterator[Row]:
    sql = (
        "SELECT o.item, p.url, i.key, f.status, b.sha256 FROM findings o "
        f"{_last_fetch(snapshot.manifest, 'o.page')} LEFT JOIN items i ON i.id = o.item "
        f"WHERE o.snapshot = ? AND {where} AND o.item > ? ORDER BY o.item"
    )
    return ((*row[1:], "not observed") for row in paged(store, sql, [snapshot.id], (0,)))
