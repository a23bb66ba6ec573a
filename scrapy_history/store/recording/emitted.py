"""Whether an item's values are the settled ones, and have reached the user's feeds.

A run's process *delivered* if it was a crawl and has that receipt. It then emitted each item that it saw,
or knew that an earlier one had.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import State, Verdict
from scrapy_history.rules.values import codec
from scrapy_history.store import bulk
from scrapy_history.store.datasets import as_guessed
from scrapy_history.store.recording.recorder import Target
from scrapy_history.store.records import record_digests
from scrapy_history.store.runs import KILLED
from scrapy_history.store.store import Store

# An item that was last delivered more than this many runs ago is emitted, rather than looked for in them all.
_RUNS_BACK = 200

_DATASET = text("SELECT id FROM datasets WHERE name = :name")
_SCHEMA = text("SELECT id FROM schemas WHERE dataset = :dataset AND declarations = :declarations")
_RECORDS = bulk.text("SELECT digest, item, fingerprint FROM records WHERE digest IN :keys")
_ITEM = text("SELECT id FROM items WHERE dataset = :dataset AND key = :key")
_SETTLED = bulk.text("""
    SELECT i.id, r.fingerprint, i.leg AS last_process, i.last_seen, v.leg AS first_process, v.fetched_at
    FROM items i JOIN records r ON r.id = i.record JOIN versions v ON v.item = i.id AND v.number = i.version
    WHERE i.removed_at IS NULL AND r.schema = :schema AND i.id IN :keys
""")
_DELIVERING_PROCESSES = bulk.text("""
    SELECT l.id FROM legs l JOIN runs r ON r.id = l.run WHERE r.kind = 'crawl'
    AND r.ended_at IS NOT NULL AND l.reason <> :killed AND l.undelivered = 0 AND l.id IN :keys
""")
_LAST_DELIVERED_SNAPSHOT = text("""
    SELECT s.id, r.started_at FROM snapshots s JOIN runs r ON r.id = s.run
    WHERE s.manifest = s.run AND s.schema = :schema AND r.kind = 'crawl' AND r.ended_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM legs l WHERE l.run = r.id AND (l.reason = :killed OR l.undelivered > 0))
    ORDER BY s.id DESC LIMIT 1
""")
_IN_STATE = bulk.text(
    "SELECT item FROM observations WHERE snapshot = :snapshot AND state = :state AND item IN :keys"
)
_SNAPSHOTS_SINCE = text("""
    SELECT s.id, r.ended_at, s.pruned = 1 AND s.verdict <> :complete
    FROM snapshots s JOIN runs r ON r.id = s.run
    WHERE s.dataset = :dataset AND s.manifest = s.run AND r.kind = 'crawl'
    AND (r.ended_at IS NULL OR r.ended_at >= :since) ORDER BY s.id DESC LIMIT :most
""")
_FINGERPRINTS = bulk.text("""
    SELECT o.item, r.fingerprint FROM observations o LEFT JOIN records r ON r.id = o.record
    WHERE o.snapshot = :snapshot AND o.state <> :dropped AND o.item IN :keys
""")
_WITH_FINDINGS = bulk.text("SELECT item FROM findings WHERE snapshot = :snapshot AND item IN :keys")


class Scraped(NamedTuple):
    target: Target
    data: str
    url: str | None


class Compared(NamedTuple):
    item: int
    unchanged: bool


class _Delivery(NamedTuple):
    """When the feeds were last known to hold the settled values."""

    at: int
    fingerprint: bytes


def compare(store: Store, scraped: Collection[Scraped]) -> dict[Scraped, Compared]:
    """Leaves out what the store has nothing to compare with."""
    groups = defaultdict(list)
    for each in scraped:
        groups[each.target].append(each)
    with store.db.read() as tx:
        return {key: value for entry in groups.items() for key, value in _compare(tx, *entry).items()}


def _compare(tx: Connection, target: Target, scraped: list[Scraped]) -> dict[Scraped, Compared]:
    dataset = tx.scalar(_DATASET, {"name": target.dataset})
    if dataset is None:
        return {}
    schema = as_guessed(tx, dataset, target.schema)
    stored = tx.scalar(_SCHEMA, {"dataset": dataset, "declarations": schema.to_json()})
    if stored is None:
        return {}
    digests = record_digests(stored, schema, [(each.data, each.url) for each in scraped])
    known = {digest: (item, fingerprint) for digest, item, fingerprint in bulk.among(tx, _RECORDS, digests)}
    found = {}
    for each, digest in zip(scraped, digests, strict=True):
        if digest in known:
            found[each] = known[digest]
        else:
            reading = schema.read(codec.decode(each.data), each.url)
            found[each] = tx.scalar(_ITEM, {"dataset": dataset, "key": reading.key}), reading.fingerprint
    deliveries = _deliveries(tx, stored, {item for item, _ in found.values() if item})
    _drop_contradicted(tx, dataset, deliveries, schema.whole_record)
    return {
        each: Compared(item, item in deliveries and deliveries[item].fingerprint == fingerprint)
        for each, (item, fingerprint) in found.items()
        if item
    }


def _deliveries(tx: Connection, schema: int, items: set[int]) -> dict[int, _Delivery]:
    rows = bulk.among(tx, _SETTLED, items, schema=schema)
    processes = {process for _, _, last, _, first, _ in rows for process in (last, first)}
    delivering = {row.id for row in bulk.among(tx, _DELIVERING_PROCESSES, processes, killed=KILLED)}
    delivered, unproven = {}, {}
    for item, fingerprint, last_process, last_seen, first_process, fetched_at in rows:
        if last_process in delivering:
            delivered[item] = _Delivery(last_seen, fingerprint)
        elif first_process in delivering:
            delivered[item] = _Delivery(fetched_at, fingerprint)
        else:
            unproven[item] = _Delivery(last_seen, fingerprint)
    return delivered | _delivered_while_not_due(tx, schema, unproven)


def _delivered_while_not_due(
    tx: Connection, schema: int, settled: dict[int, _Delivery]
) -> dict[int, _Delivery]:
    """Such an item is delivered without a sighting, and would otherwise be emitted until it was due."""
    latest = settled and tx.execute(_LAST_DELIVERED_SNAPSHOT, {"schema": schema, "killed": KILLED}).first()
    if not latest:
        return {}
    snapshot, started_at = latest
    not_due = bulk.among(tx, _IN_STATE, settled, snapshot=snapshot, state=State.CARRIED.value)
    return {
        item: settled[item]._replace(at=started_at) for (item,) in not_due if settled[item].at < started_at
    }


def _drop_contradicted(
    tx: Connection, dataset: int, deliveries: dict[int, _Delivery], whole_record: bool
) -> None:
    """Values that history never took may have gone out since: a held run's, or one side of a conflict."""
    if not deliveries:
        return
    since = min(delivery.at for delivery in deliveries.values())
    params = {"complete": Verdict.COMPLETE.value, "dataset": dataset, "since": since, "most": _RUNS_BACK + 1}
    for number, (snapshot, ended_at, is_gone) in enumerate(tx.execute(_SNAPSHOTS_SINCE, params).all()):
        items = [item for item, delivery in deliveries.items() if (ended_at or delivery.at) >= delivery.at]
        if is_gone or number == _RUNS_BACK:
            contradicted = set(items)
        else:
            seen = bulk.among(tx, _FINGERPRINTS, items, snapshot=snapshot, dropped=State.DROPPED.value)
            contradicted = {item for item, fingerprint in seen if fingerprint != deliveries[item].fingerprint}
            if whole_record:
                # Other values make another item, so one that went unseen may have been overwritten.
                contradicted.update(
                    row.item for row in bulk.among(tx, _WITH_FINDINGS, items, snapshot=snapshot)
                )
        for item in contradicted:
            del deliveries[item]
