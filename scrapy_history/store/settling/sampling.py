"""Reading a sample of a snapshot, to guess from."""

from collections.abc import Iterable

from sqlalchemy import Connection, text

from scrapy_history.rules.guessing.samples import Sample, Sampled
from scrapy_history.rules.terms import KEYLESS, Flag, State
from scrapy_history.rules.times import DAY
from scrapy_history.rules.values import codec
from scrapy_history.store import bulk
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot

SIZE = 1000
_MOST_TEXT = 8_000_000
_MOST_CLASHES = 80
_WHOLE = [State.SEEN.value, State.EMPTY.value, State.CARRIED.value, State.CACHED.value]
# A page that was fetched again counts with its last visit. What `start()` yields has a visit for each item.
_LAST_VISIT = (
    f"((f.flags & {Flag.INLINE}) > 0 OR NOT EXISTS (SELECT 1 FROM fetches e WHERE e.run = f.run "
    "AND e.page = f.page AND e.visit > f.visit AND e.items > 0))"
)
_SELECT = (
    f"SELECT o.page, o.item, o.record, f.at, f.flags, f.body, f.input FROM {OBSERVATIONS_WITH_FETCH} "
    f"WHERE o.snapshot = :snapshot AND o.state IN :states AND {_LAST_VISIT}"
)
_REQUESTED_URLS = ByIds("SELECT id, url FROM pages WHERE method IS NOT NULL AND id {ids}")
_DATA = ByIds("SELECT id, data FROM records WHERE id {ids}")


def load_sample(tx: Connection, snapshot: Snapshot, for_a_key: bool) -> Sample:
    """Its oldest pages, so that two runs' samples overlap. To choose a key, also some whose keys clash."""
    params = {"manifest": snapshot.manifest, "snapshot": snapshot.id, "states": _WHOLE}
    # An import has one page. Without it in the order, the primary key finds the first rows.
    by_page = "" if snapshot.kind == "import" else "o.page, "
    oldest = bulk.text(f"{_SELECT} ORDER BY {by_page}o.item, o.record LIMIT {SIZE}")
    rows = tx.execute(oldest, params).all()
    if for_a_key and len(rows) == SIZE and (items := _clashing(tx, snapshot)):
        clashes = bulk.text(f"{_SELECT} AND o.item IN :items ORDER BY o.item, o.page LIMIT {_MOST_CLASHES}")
        rows = list(dict.fromkeys([*tx.execute(clashes, params | {"items": items}), *rows]))
    if snapshot.kind == "import":
        # A file may have a keyed record twice, which is no clash.
        rows = list({row if row.item != KEYLESS else n: row for n, row in enumerate(rows)}.values())
    addresses = _REQUESTED_URLS.values(tx, {row.page for row in rows})
    data = _load_data(tx, (row.record for row in rows))
    records = [
        Sampled(
            values=codec.decode(data[record]),
            page=page,
            address=addresses.get(page),
            at=None if flags & (Flag.NOT_DUE | Flag.CACHED) or snapshot.kind == "import" else at,
            input=None if body is None or given is None else (body, given, snapshot.extractor),
            replayed=bool(flags & (Flag.NOT_DUE | Flag.CACHED | Flag.NOT_MODIFIED)),
        )
        for page, _, record, at, flags, body, given in rows
        if record in data
    ]
    last = snapshot.ended_at or max((row.at for row in rows), default=snapshot.started_at)
    duration = DAY if snapshot.kind == "import" else last - snapshot.started_at
    backfilled = snapshot.manifest != snapshot.run
    return Sample(snapshot.run, records, snapshot.started_at, duration, snapshot.extractor, backfilled)


def _clashing(tx: Connection, snapshot: Snapshot) -> list[int]:
    seen = State.SEEN.value
    sql = text(f"""
        SELECT item FROM (
            SELECT item FROM observations WHERE snapshot = :snapshot AND item > :keyless AND state = {seen}
            GROUP BY item HAVING MIN(record) < MAX(record)
        ) twice WHERE (
            SELECT COUNT(DISTINCT r.fingerprint) FROM observations o JOIN records r ON r.id = o.record
            WHERE o.snapshot = :snapshot AND o.item = twice.item AND o.state = {seen}
        ) > 1 ORDER BY item LIMIT :most
    """)
    return list(tx.scalars(sql, {"snapshot": snapshot.id, "keyless": KEYLESS, "most": _MOST_CLASHES // 2}))


def _load_data(tx: Connection, records: Iterable[int]) -> dict[int, str]:
    data: dict[int, str] = {}
    size = 0
    for some in bulk.batches(records, 20):
        found = _DATA.values(tx, some)
        data |= found
        if (size := size + sum(map(len, found.values()))) > _MOST_TEXT:
            break
    return data
