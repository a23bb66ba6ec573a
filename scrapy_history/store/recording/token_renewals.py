"""Filing a start request that has only got a new token under the page that it was before.

Its run then belongs to the same job, and covers the same items. The request as it was made stays the
fetch's `final`, which is what evidence cites.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, func, select, text, update

from scrapy_history.rules.http.renewals import Start, pair_by_items, pair_the_rest
from scrapy_history.rules.terms import KEYLESS, Flag
from scrapy_history.store import bulk
from scrapy_history.store import tables as t

_RUNS_COMPARED = 5
_STARTS = f"FROM fetches f WHERE f.run = :run AND f.parent IS NULL AND (f.flags & {Flag.INLINE}) = 0"


def renew_start_requests(tx: Connection, run: int) -> None:
    sql = text("""
        SELECT r.id FROM runs r JOIN runs own ON own.id = :run WHERE r.spider = own.spider AND r.id < own.id
        AND r.kind = 'crawl' AND r.scope IS NULL AND r.job IS NOT NULL
        AND (r.plain_arguments = own.plain_arguments OR r.arguments_hash = own.arguments_hash)
        ORDER BY r.id DESC LIMIT :most
    """)
    earlier = list(tx.scalars(sql, {"run": run, "most": _RUNS_COMPARED}))
    if not earlier:
        return
    if tx.scalar(text("SELECT COUNT(*) FROM legs WHERE run = :run"), {"run": run}) > 1:
        # Requests that waited in a JOBDIR still name the page as it was made.
        _redirect_lineage(tx, run, _sent_as(tx, run))
    if (fresh := _starts(tx, run, but=earlier)) and (pairs := _pair(tx, run, earlier, fresh)):
        _refile(tx, run, pairs)
        _redirect_lineage(tx, run, pairs)


def _starts(tx: Connection, run: int, but: list[int]) -> dict[int, Start]:
    """The run's start requests, less those that the runs `but` made too."""
    sql = bulk.text(f"""
        SELECT id, method, url FROM pages WHERE method IS NOT NULL AND id IN (
            SELECT f.page {_STARTS} AND NOT EXISTS (
                SELECT 1 FROM fetches e WHERE e.run IN :but AND e.page = f.page AND e.parent IS NULL))
    """)
    return {page: Start(method, url) for page, method, url in tx.execute(sql, {"run": run, "but": but}).all()}


def _sent_as(tx: Connection, run: int) -> dict[int, int]:
    """For each start request as it was sent, the other page that it is filed under."""
    sql = text(f"SELECT f.final, f.page {_STARTS} AND f.final > 0 AND f.redirects IS NULL")
    return dict(tx.execute(sql, {"run": run}).all())


def _sent_with_other_urls(tx: Connection, runs: list[int]) -> set[int]:
    url = "(SELECT url FROM pages WHERE id = f.{})".format
    sql = text(f"SELECT f.page {_STARTS} AND f.redirects IS NULL AND {url('final')} <> {url('page')}")
    return {page for run in runs for page in tx.scalars(sql, {"run": run})}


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
    reached, expected, shared = _count_items(tx, run, fresh.keys(), lapsed.keys())
    fresh = {page: start._replace(items=reached[page]) for page, start in fresh.items()}
    url_changes = _sent_with_other_urls(tx, earlier)
    lapsed = {page: s._replace(items=expected[page], roams=page in url_changes) for page, s in lapsed.items()}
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
    expected: Counter[int] = Counter()
    shared: Counter[tuple[int, int]] = Counter()
    # LEFT makes SQLite keep the observations as the outer loop.
    observed = "observations o LEFT JOIN fetches f ON f.run = :run AND f.page = o.page AND f.visit = o.visit"
    keyed = f"o.snapshot = :snapshot AND o.item > {KEYLESS}"
    count_reached = text(
        f"SELECT f.source, COUNT(DISTINCT o.item) FROM {observed} WHERE {keyed} GROUP BY f.source"
    )
    count_expected = text(
        "SELECT source, COUNT(*) FROM claims WHERE dataset = :dataset AND until IS NULL GROUP BY source"
    )
    count_shared = text(f"""
        SELECT f.source AS new_source, c.source AS old_source, COUNT(DISTINCT o.item) FROM {observed}
        LEFT JOIN claims c ON c.dataset = :dataset AND c.item = o.item AND c.until IS NULL
        WHERE {keyed} GROUP BY f.source, c.source
    """)
    s = t.snapshots.c
    for snapshot, dataset in tx.execute(select(s.id, s.dataset).where(s.run == run)).all():
        params = {"run": run, "snapshot": snapshot, "dataset": dataset}
        for source, count in tx.execute(count_reached, params).all():
            reached[source] += count
        for source, count in tx.execute(count_expected, params).all():
            expected[source] += count
        for new, old, count in tx.execute(count_shared, params).all():
            if new in fresh and old in lapsed:
                shared[new, old] += count
    return reached, expected, shared


def _refile(tx: Connection, run: int, pairs: Mapping[int, int]) -> None:
    f, s = t.fetches.c, t.snapshots.c
    of_run = [(t.fetches, f.run == run), (t.doubts, t.doubts.c.run == run)]
    for snapshot in tx.scalars(select(s.id).where(s.run == run)).all():
        of_run.append((t.observations, t.observations.c.snapshot == snapshot))
    for pages in bulk.batches(pairs):
        keep_as_sent = update(t.fetches).values(final=func.coalesce(f.final, f.page))
        tx.execute(keep_as_sent.where(f.run == run, bulk.is_in(f.page, pages)))
        for table, is_own in of_run:
            columns = [table.c.page, *(column for column in table.c if column is not table.c.page)]
            chosen = is_own, bulk.is_in(table.c.page, pages)
            rows = tx.execute(select(*columns).where(*chosen)).all()
            tx.execute(delete(table).where(*chosen))
            bulk.insert(tx, table, columns, [(pairs[page], *rest) for page, *rest in rows])


def _redirect_lineage(tx: Connection, run: int, pairs: Mapping[int, int]) -> None:
    sql = text("""
        SELECT page, visit, parent, source FROM fetches WHERE run = :run AND (page, visit) > (:page, :visit)
        ORDER BY page, visit LIMIT 5000
    """)
    after = {"page": 0, "visit": 0}
    while pairs and (rows := tx.execute(sql, {"run": run, **after}).all()):
        after = {"page": rows[-1].page, "visit": rows[-1].visit}
        moved = [
            (pairs.get(parent, parent), pairs.get(source, source), run, page, visit)
            for page, visit, parent, source in rows
            if parent in pairs or source in pairs
        ]
        bulk.update(tx, t.fetches, ("parent", "source"), ("run", "page", "visit"), moved)
        sources = {(source, run, page) for _, source, _, page, _ in moved}
        bulk.update(tx, t.pages, ["last_source"], ("last_run", "id"), list(sources))
