"""The pages behind each figure of a run's report."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sqlalchemy import text

from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import KEYLESS, Finding, Kind, Outcome, State, Whereabouts
from scrapy_history.rules.values.keys import show_key
from scrapy_history.store.counts.event_counts import kept_events
from scrapy_history.store.counts.page_counts import GAVE_AN_ERROR
from scrapy_history.store.counts.watches import listed
from scrapy_history.store.queries.events import NOT_RETRACTED, UNINDEXED_KIND
from scrapy_history.store.queries.lookups import Key
from scrapy_history.store.queries.paging import BY_OBSERVATION, paged
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot
from scrapy_history.store.store import Store

_SIGHTED = (Kind.NEW, Kind.CHANGED, Kind.UNCERTAIN, Kind.CORRECTED, Kind.REAPPEARED)
_BY_FIELD = ("unfilled", "unreadable", "unmatched")
# `+ 0` keeps SQLite from searching all of a snapshot's events for each item.
_EVENT = f"SELECT 1 FROM events e WHERE e.item = o.item AND e.snapshot + 0 = o.snapshot AND {NOT_RETRACTED}"
_CONFLICTS = f"SELECT item FROM findings WHERE snapshot = :snapshot AND kind = {Finding.CONFLICT.value}"
# With no more than this many, it is quicker to go from them to their observations than the other way.
_FEW = 20_000
# The distinct shapes of a dataset's records, by one look into the index for each.
_SHAPES = text("""
    WITH RECURSIVE found (schema, shape) AS (
        SELECT id, CAST(0 AS BIGINT) FROM schemas WHERE dataset = :dataset
        UNION ALL
        SELECT schema, (
            SELECT MIN(r.shape) FROM records r WHERE r.schema = found.schema AND r.shape > found.shape
        )
        FROM found WHERE shape IS NOT NULL
    )
    SELECT found.schema, t.id, t.text FROM found JOIN texts t ON t.id = found.shape
""")
_BEST = (
    f"o.item > {KEYLESS} AND NOT EXISTS (SELECT 1 FROM observations better "
    "WHERE better.snapshot = o.snapshot AND better.item = o.item AND better.state < o.state)"
)
_DOUBTED = (
    "EXISTS (SELECT 1 FROM findings g WHERE g.snapshot = o.snapshot AND g.item = o.item "
    f"AND g.kind = {Finding.DOUBTED.value})"
)
_UNTOLD = f"o.state > {State.EMPTY.value} AND {_BEST}"
_SEEN = f"o.item > {KEYLESS} AND o.state = {State.SEEN.value} AND NOT {_DOUBTED}"

# Conditions on an observation `o`.
_OBSERVED = {
    "items": f"o.item > {KEYLESS}",
    "seen": _SEEN,
    "empty": f"o.state = {State.EMPTY.value} AND {_BEST}",
    "keyless": f"o.item = {KEYLESS} AND o.state <= {State.EMPTY.value}",
    "conflicts": f"o.state = {State.SEEN.value} AND o.item IN ({_CONFLICTS})",
    "unknown": f"({_UNTOLD} OR {_DOUBTED})",
    "unchanged": f"{_SEEN} AND NOT EXISTS ({_EVENT})",
    **{
        kind.value: f"{_SEEN} AND EXISTS ({_EVENT} AND {UNINDEXED_KIND} = '{kind.value}')"
        for kind in _SIGHTED
    },
}
# Conditions on a finding `o`, for items that the run didn't observe. Their page is the last that had them.
_FOUND = {
    "unknown": f"o.kind = {Finding.UNKNOWN.value}",
    "missing": f"o.kind IN ({Finding.MISSING.value}, {Finding.UNLINKED.value})",
    "removed": f"EXISTS ({_EVENT} AND {UNINDEXED_KIND} = '{Kind.REMOVED.value}')",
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
    if kind in _BY_FIELD:
        return _by_field(store, snapshot, dataset, kind, name)
    if figure == "pages":
        return _fetches(store, snapshot.manifest, dataset, "1 = 1")
    if figure == "failed":
        return _failures(store, snapshot, dataset)
    if figure == "probes":
        return _probes(store, snapshot, dataset)
    pages = []
    if figure in _OBSERVED and (where := _narrowed(store, snapshot, figure)):
        pages.append(_observations(store, snapshot, dataset, where))
    if figure in _FOUND:
        pages.append(_findings(store, snapshot, dataset, _FOUND[figure]))
    return chain.from_iterable(pages)


def _narrowed(store: Store, snapshot: Snapshot, figure: str) -> str | None:
    """The figure's condition, in the form that reads least. None if the counts say that nothing meets it."""
    where, counts, own = _OBSERVED[figure], snapshot.counts, f"WHERE snapshot = {snapshot.id}"
    with store.db.read() as tx:
        kinds = kept_events(tx, snapshot.dataset)[snapshot.id]
        doubted = f"SELECT 1 FROM findings {own} AND kind = {Finding.DOUBTED.value} LIMIT 1"
        if figure == "unknown" and not tx.scalar(text(doubted)):
            return _UNTOLD
    all_new = snapshot.settled and kinds[Kind.NEW] >= counts.items > 0
    if figure == "unchanged":
        return where if snapshot.applied and not all_new else None
    if figure == Kind.NEW and all_new:
        return _SEEN
    if figure in _SIGHTED and kinds[figure] <= _FEW:
        events = f"SELECT e.item FROM events e {own} AND {UNINDEXED_KIND} = '{figure}'"
        return f"{where} AND o.item IN ({events})" if kinds[figure] else None
    return where


def pages_without_snapshot(store: Store, run: int, figure: str) -> Iterator[PageBehind]:
    """With no snapshot nothing was judged, so a page failed if it gave an error."""
    return _fetches(store, run, None, {"pages": "1 = 1", "failed": GAVE_AN_ERROR}.get(figure, "1 = 0"))


def _page(
    dataset: str | None,
    url: str,
    key: str | None,
    status: int | None,
    sha256: bytes | None,
    detail: str | None,
) -> PageBehind:
    return PageBehind(dataset, url, key and show_key(key), status, sha256.hex() if sha256 else None, detail)


def _joined(*parts: str | None) -> str | None:
    return ": ".join(filter(None, parts)) or None


def _last_fetch(page: str) -> str:
    return (
        f"LEFT JOIN fetches f ON f.run = :manifest AND f.page = {page} "
        f"AND f.visit = (SELECT MAX(visit) FROM fetches WHERE run = :manifest AND page = {page}) "
        f"LEFT JOIN pages p ON p.id = {page} LEFT JOIN bodies b ON b.id = f.body"
    )


def _fetches(store: Store, run: int, dataset: str | None, where: str) -> Iterator[PageBehind]:
    sql = (
        "SELECT f.page, f.visit, p.url, f.status, b.sha256, f.outcome, t.text FROM fetches f "
        "LEFT JOIN pages p ON p.id = f.page LEFT JOIN bodies b ON b.id = f.body "
        f"LEFT JOIN texts t ON t.id = f.detail WHERE f.run = :run AND {where} "
        "AND (f.status IS NOT NULL OR f.outcome > 0)"
    )
    for _, _, url, status, sha256, outcome, detail in paged(store, sql, {"f.page": 0, "f.visit": 0}, run=run):
        ending = Outcome(outcome).name.lower().replace("_", " ") if outcome else None
        yield _page(dataset, url, None, status, sha256, _joined(ending, detail))


def _failures(store: Store, snapshot: Snapshot, dataset: str) -> Iterator[PageBehind]:
    sql = (
        "SELECT x.page, p.url, f.status, b.sha256, x.reason, t.text FROM failures x "
        f"{_last_fetch('x.page')} LEFT JOIN texts t ON t.id = f.detail WHERE x.snapshot = :snapshot"
    )
    rows = paged(store, sql, {"x.page": 0}, manifest=snapshot.manifest, snapshot=snapshot.id)
    for _, url, status, sha256, reason, detail in rows:
        yield _page(dataset, url, None, status, sha256, _joined(reason, detail))


def _probes(store: Store, snapshot: Snapshot, dataset: str) -> Iterator[PageBehind]:
    sql = (
        "SELECT x.item, p.url, i.key, x.status, b.sha256, x.answer FROM probes x "
        "LEFT JOIN items i ON i.id = x.item LEFT JOIN pages p ON p.id = x.page "
        "LEFT JOIN bodies b ON b.id = x.body WHERE x.run = :run AND i.dataset = :dataset"
    )
    rows = paged(store, sql, {"x.item": 0}, run=snapshot.run, dataset=snapshot.dataset)
    for _, url, key, status, sha256, answer in rows:
        yield _page(dataset, url, key, status, sha256, _PROBED[answer])


def _observations(store: Store, snapshot: Snapshot, dataset: str, where: str) -> Iterator[PageBehind]:
    sql = (
        f"SELECT {', '.join(BY_OBSERVATION)}, p.url, i.key, f.status, b.sha256 "
        f"FROM {OBSERVATIONS_WITH_FETCH} LEFT JOIN pages p ON p.id = o.page "
        "LEFT JOIN bodies b ON b.id = f.body LEFT JOIN items i ON i.id = o.item "
        f"WHERE o.snapshot = :snapshot AND {where}"
    )
    rows = paged(store, sql, BY_OBSERVATION, manifest=snapshot.manifest, snapshot=snapshot.id)
    for _, _, _, _, state, _, url, key, status, sha256 in rows:
        yield _page(dataset, url, key, status, sha256, State(state).name.lower())


def _by_field(store: Store, snapshot: Snapshot, dataset: str, kind: str, name: str) -> Iterator[PageBehind]:
    def is_wanted(shape: dict[str, Any]) -> bool:
        return name not in shape["types"] if kind == "unfilled" else name in shape.get(kind, ())

    with store.db.read() as tx:
        shapes = tx.execute(_SHAPES, {"dataset": snapshot.dataset}).all()
        wanted = listed(row.id for row in shapes if is_wanted(json.loads(row.text)))
        schemas = listed(row.schema for row in shapes)
        having = f"SELECT item FROM records WHERE schema IN ({schemas}) AND shape IN ({wanted})"
        few = tx.scalar(text(f"{having} LIMIT 1 OFFSET {_FEW}")) is None
    where = (
        f"o.item > {KEYLESS} AND o.state <= {State.EMPTY.value} "
        f"AND (SELECT shape FROM records WHERE id = o.record) IN ({wanted})"
    )
    return _observations(store, snapshot, dataset, f"{where} AND o.item IN ({having})" if few else where)


def _findings(store: Store, snapshot: Snapshot, dataset: str, where: str) -> Iterator[PageBehind]:
    sql = (
        f"SELECT o.item, p.url, i.key, f.status, b.sha256 FROM findings o {_last_fetch('o.page')} "
        f"LEFT JOIN items i ON i.id = o.item WHERE o.snapshot = :snapshot AND {where}"
    )
    rows = paged(store, sql, {"o.item": 0}, manifest=snapshot.manifest, snapshot=snapshot.id)
    for _, url, key, status, sha256 in rows:
        yield _page(dataset, url, key, status, sha256, "not observed")
