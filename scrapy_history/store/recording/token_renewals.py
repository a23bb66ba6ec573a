"""Filing a start request that has only got a new token under the page that it was before.

Its run then belongs to the same job, and covers the same items. The request as it was made stays the
fetch's `final`, which is what evidence cites.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from scrapy_history.rules.http.renewals import Start, pair_by_items, pair_the_rest
from scrapy_history.rules.terms import KEYLESS, Flag
from scrapy_history.store.bulk import batches
from scrapy_history.store.joins import WITH_FETCH
from scrapy_history.store.legacy import Row

_RUNS_COMPARED = 5
_STARTS = f"FROM fetches f WHERE f.run = ? AND f.parent IS NULL AND (f.flags & {Flag.INLINE}) = 0"
_NOT_MADE_IN = (
    "NOT EXISTS (SELECT 1 FROM fetches e WHERE e.run IN ? AND e.page = f.page AND e.parent IS NULL)"
)


def renew_start_requests(tx: Connection, run: int) -> None:
    earlier = tx.column(
        "SELECT r.id FROM runs r JOIN runs own ON own.id = ? WHERE r.spider = own.spider AND r.id < own.id "
        "AND r.kind = 'crawl' AND r.scope IS NULL AND r.job IS NOT NULL "
        "AND (r.plain_arguments = own.plain_arguments OR r.arguments_hash = own.arguments_hash) "
        "ORDER BY r.id DESC LIMIT ?",
        *(run, _RUNS_COMPARED),
    )
    if not earlier:
        return
    if tx.value("SELECT COUNT(*) FROM legs WHERE run = ?", run) > 1:
        # Requests that waited in a JOBDIR still name the page as it was made.
        _redirect_lineage(tx, run, _sent_as(tx, run))
    if (fresh := _starts(tx, run, but=earlier)) and (pairs := _pair(tx, run, earlier, fresh)):
        _refile(tx, run, pairs)
        _redirect_lineage(tx, run, pairs)


def _starts(tx: Connection, run: int, but: list[int]) -> dict[int, Start]:
    sql = "SELECT id, method, url FROM pages WHERE method IS NOT NULL AND id IN"
    rows = tx.rows(f"{sql} (SELECT f.page {_STARTS} AND {_NOT_MADE_IN})", run, but)
    return {page: Start(method, url) for page, method, url in rows}


def _sent_as(tx: Connection, run: int) -> dict[int, int]:
    return dict(tx.rows(f"SELECT f.final, f.page {_STARTS} AND f.final > 0 AND f.redirects IS NULL", run))


def _roaming(tx: Connection, runs: list[int]) -> set[int]:
    url = "(SELECT url FROM pages WHERE id = f.{})".format
    sql = f"SELECT f.page {_STARTS} AND f.redirects IS NULL AND {url('final')} <> {url('page')}"
    return {page for run in runs for page in tx.column(sql, run)}


def _pair(tx: Connection, run: int, earlier: list[int], fresh: dict[int, Start]) -> dict[int, int]:
    by_run = [_starts(tx, each, but=[run]) for each in earlier]
    # A credential that comes back after another is an account of its own.
    returned = {page for each in earlier[1:] for page in _sent_as(tx, each)} - _sent_as(tx, earlier[0]).keys()
    forms = {start.form for starts in by_run for start in starts.values()}
    unchanged = {start.form for page, start in _starts(tx, run, but=[0]).items() if page not in fresh}
    fresh = {page: start for page, start in fresh.items() if start.form in forms and page not in returned}
    if not fresh:
        return {}
    lapsed = {page: start for starts in by_run for page, start in starts.items()}
    reached, claimed, shared = _count_items(tx, run, fresh.keys(), lapsed.keys())
    fresh = {page: start._replace(items=reached[page]) for page, start in fresh.items()}
    roaming = _roaming(tx, earlier)
    lapsed = {page: s._replace(items=claimed[page], roams=page in roaming) for page, s in lapsed.items()}
    pairs = pair_by_items(fresh, lapsed, shared)
    pairs |= pair_the_rest(
        {page: fresh[page] for page in fresh.keys() - pairs.keys()},
        {page: lapsed[page] for page in by_run[0].keys() - pairs.values()},
        unchanged,
        renewed=bool(pairs),
    )
    return pairs


def _count_items(
    tx: Connection, run: int, fresh: Collection[int], lapsed: Collection[int]
) -> tuple[Counter[int], Counter[int], Counter[tuple[int, int]]]:
    reached: Counter[int] = Counter()
    claimed: Counter[int] = Counter()
    shared: Counter[tuple[int, int]] = Counter()
    for snapshot, dataset in tx.rows("SELECT id, dataset FROM snapshots WHERE run = ?", run):
        where = f"WHERE o.snapshot = ? AND o.item > {KEYLESS}"
        sql = f"SELECT f.source, COUNT(DISTINCT o.item) FROM {WITH_FETCH} {where} GROUP BY f.source"
        reached.update(dict(tx.rows(sql, run, snapshot)))
        sql = "SELECT source, COUNT(*) FROM claims WHERE dataset = ? AND until IS NULL GROUP BY source"
        claimed.update(dict(tx.rows(sql, dataset)))
        for new, old, count in tx.rows(
            f"SELECT f.source, c.source, COUNT(DISTINCT o.item) FROM {WITH_FETCH} LEFT JOIN claims c "
            f"ON c.dataset = ? AND c.item = o.item AND c.until IS NULL {where} GROUP BY f.source, c.source",
            *(run, dataset, snapshot),
        ):
            if new in fresh and old in lapsed:
                shared[new, old] += count
    return reached, claimed, shared


def _refile(tx: Connection, run: int, pairs: Mapping[int, int]) -> None:
    from scrapy_history.store.tables import metadata

    owners = [("fetches", "run", run), ("doubts", "run", run)]
    owners += [
        ("observations", "snapshot", n) for n in tx.column("SELECT id FROM snapshots WHERE run = ?", run)
    ]
    for pages in batches(pairs):
        tx.run("UPDATE fetches SET final = COALESCE(final, page) WHERE run = ? AND page IN ?", run, pages)
        for table, column, owner in owners:
            rest = ", ".join(each.name for each in metadata.tables[table].columns if each.name != "page")
            rows = f"FROM {table} WHERE {column} = ? AND page IN ?"
            moved = [
                (pairs[row[0]], *row[1:]) for row in tx.rows(f"SELECT page, {rest} {rows}", owner, pages)
            ]
            tx.run(f"DELETE {rows}", owner, pages)
            tx.insert(table, f"page, {rest}", moved)


def _redirect_lineage(tx: Connection, run: int, pairs: Mapping[int, int]) -> None:
    sql = "SELECT page, visit, parent, source FROM fetches WHERE run = ? AND (page, visit) > (?, ?)"
    after: Row = (0, 0)
    while pairs and (rows := tx.rows(f"{sql} ORDER BY page, visit LIMIT 5000", run, *after)):
        after, rows = rows[-1][:2], [row for row in rows if row[2] in pairs or row[3] in pairs]
        moved = [(pairs.get(p, p), pairs.get(s, s), run, page, visit) for page, visit, p, s in rows]
        tx.update("fetches", "parent, source", "run, page, visit", moved)
        tx.update("pages", "last_source", "last_run, id", list({row[1:4] for row in moved}))
