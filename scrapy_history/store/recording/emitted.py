"""Whether an item's values are the settled ones, and have reached the user's feeds.

A leg *delivered* if it was a crawl and has that receipt. Such a leg emitted each item that it saw, or knew
that an earlier one had.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.rules.terms import State, Verdict
from scrapy_history.rules.values import codec
from scrapy_history.store.datasets import as_guessed
from scrapy_history.store.recording.recorder import Target
from scrapy_history.store.records import record_digests
from scrapy_history.store.runs import KILLED
from scrapy_history.store.store import Store

# An item that no delivering leg has seen in this many runs is emitted rather than looked for in all of them.
_RUNS_BACK = 200


class Scraped(NamedTuple):
    target: Target
    data: str
    address: str | None


class Compared(NamedTuple):
    item: int
    unchanged: bool


class _Anchor(NamedTuple):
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
    dataset = tx.value("SELECT id FROM datasets WHERE name = ?", target.dataset)
    if dataset is None:
        return {}
    schema = as_guessed(tx, dataset, target.schema)
    stored = tx.value(
        "SELECT id FROM schemas WHERE dataset = ? AND declarations = ?", dataset, schema.to_json()
    )
    if stored is None:
        return {}
    digests = record_digests(stored, schema, [(each.data, each.address) for each in scraped])
    sql = "SELECT digest, item, fingerprint FROM records WHERE digest IN ?"
    known = {row[0]: row[1:] for row in tx.among(sql, digests)}
    found = {}
    for each, digest in zip(scraped, digests, strict=True):
        if digest in known:
            found[each] = known[digest]
        else:
            reading = schema.read(codec.decode(each.data), each.address)
            item = tx.value("SELECT id FROM items WHERE dataset = ? AND key = ?", dataset, reading.key)
            found[each] = item, reading.fingerprint
    anchors = _anchors(tx, stored, {item for item, _ in found.values() if item})
    _drop_contradicted(tx, dataset, anchors, schema.whole_record)
    return {
        each: Compared(item, item in anchors and anchors[item].fingerprint == fingerprint)
        for each, (item, fingerprint) in found.items()
        if item
    }


def _anchors(tx: Connection, schema: int, items: set[int]) -> dict[int, _Anchor]:
    rows = tx.among(
        "SELECT i.id, r.fingerprint, i.leg, i.last_seen, v.leg, v.fetched_at "
        "FROM items i JOIN records r ON r.id = i.record "
        "JOIN versions v ON v.item = i.id AND v.number = i.version "
        "WHERE i.removed_at IS NULL AND r.schema = ? AND i.id IN ?",
        *(schema, items),
    )
    delivered = {
        row[0]
        for row in tx.among(
            "SELECT l.id FROM legs l JOIN runs r ON r.id = l.run WHERE r.kind = 'crawl' "
            "AND r.ended_at IS NOT NULL AND l.reason <> ? AND l.undelivered = 0 AND l.id IN ?",
            *(KILLED, {process for row in rows for process in (row[2], row[4])}),
        )
    }
    anchors = {}
    for item, fingerprint, *sightings in rows:
        for process, at in (sightings[:2], sightings[2:]):
            if process in delivered:
                anchors[item] = _Anchor(at, fingerprint)
                break
    waiting = {row[0]: _Anchor(row[3], row[1]) for row in rows if row[0] not in anchors}
    return anchors | _carried_anchors(tx, schema, waiting)


def _carried_anchors(tx: Connection, schema: int, settled: dict[int, _Anchor]) -> dict[int, _Anchor]:
    """A carried item is delivered without a sighting, and would otherwise be emitted until it was due."""
    latest = settled and tx.row(
        "SELECT s.id, r.started_at FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.manifest = s.run "
        "AND s.schema = ? AND r.kind = 'crawl' AND r.ended_at IS NOT NULL AND NOT EXISTS (SELECT 1 "
        "FROM legs l WHERE l.run = r.id AND (l.reason = ? OR l.undelivered > 0)) ORDER BY s.id DESC LIMIT 1",
        *(schema, KILLED),
    )
    if not latest:
        return {}
    snapshot, started_at = latest
    sql = "SELECT item FROM observations WHERE snapshot = ? AND state = ? AND item IN ?"
    carried = {row[0] for row in tx.among(sql, snapshot, State.CARRIED.value, set(settled))}
    return {i: settled[i]._replace(at=started_at) for i in carried if settled[i].at < started_at}


def _drop_contradicted(tx: Connection, dataset: int, anchors: dict[int, _Anchor], whole_record: bool) -> None:
    """Values that history never took may have gone out since: a held run's, or one side of a conflict."""
    if not anchors:
        return
    latest = tx.rows(
        "SELECT s.id, r.ended_at, s.pruned = 1 AND s.verdict <> ? FROM snapshots s "
        "JOIN runs r ON r.id = s.run WHERE s.dataset = ? AND s.manifest = s.run AND r.kind = 'crawl' "
        "AND (r.ended_at IS NULL OR r.ended_at >= ?) ORDER BY s.id DESC LIMIT ?",
        *(Verdict.COMPLETE.value, dataset, min(anchor.at for anchor in anchors.values()), _RUNS_BACK + 1),
    )
    sql = (
        "SELECT o.item, r.fingerprint FROM observations o LEFT JOIN records r ON r.id = o.record "
        "WHERE o.snapshot = ? AND o.state <> ? AND o.item IN ?"
    )
    for number, (snapshot, ended_at, is_gone) in enumerate(latest):
        items = [item for item, anchor in anchors.items() if (ended_at or anchor.at) >= anchor.at]
        if is_gone or number == _RUNS_BACK:
            seen = [(item, None) for item in items]
        else:
            seen = list(tx.among(sql, snapshot, State.DROPPED.value, items))
        if whole_record:
            # Other values make another item, so one that went unseen may have been overwritten.
            seen += tx.among(
                "SELECT item, NULL FROM findings WHERE snapshot = ? AND item IN ?", snapshot, items
            )
        for item, fingerprint in seen:
            if item in anchors and anchors[item].fingerprint != fingerprint:
                del anchors[item]
