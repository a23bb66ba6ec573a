"""What each run saw of one item, from the snapshots alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import text

from scrapy_history.rules.terms import State
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values import codec
from scrapy_history.store.bulk import batches
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store


@dataclass(frozen=True)
class Observation:
    """`state` is "seen", "empty", or why it left the item unknown, such as "carried" or "dropped"."""

    run: int
    verdict: str | None
    fetched_at: datetime
    url: str | None
    status: int | None
    body_sha256: str | None
    extractor: str
    state: str
    record: dict[str, Any]


def observations_of(store: Store, dataset: int, item: int) -> Iterator[Observation]:
    sql = text(
        "SELECT f.at, p.url, f.status, b.sha256, l.extractor, o.state, r.data FROM observations o "
        "JOIN fetches f ON f.run = :manifest AND f.page = o.page AND f.visit = o.visit "
        "JOIN records r ON r.id = o.record LEFT JOIN pages p ON p.id = o.page "
        "LEFT JOIN bodies b ON b.id = f.body LEFT JOIN legs l ON l.id = f.leg "
        "WHERE o.snapshot = :snapshot AND o.item = :item ORDER BY f.at, p.url, o.visit, o.record"
    )
    with store.db.read() as tx:
        snapshots = [s for s in load_snapshots(tx, dataset) if not (s.superseded or s.pruned)]
    for batch in batches(snapshots, 100):
        with store.db.read() as tx:
            rows = [
                (s, row)
                for s in batch
                for row in tx.execute(sql, {"manifest": s.manifest, "snapshot": s.id, "item": item}).all()
            ]
        for snapshot, (at, url, status, sha256, extractor, state, data) in rows:
            verdict = snapshot.verdict if snapshot.settled else None
            evidence = to_datetime(at), url, status, sha256 and sha256.hex(), extractor
            yield Observation(snapshot.run, verdict, *evidence, State(state).name.lower(), codec.decode(data))
