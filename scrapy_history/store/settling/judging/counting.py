"""A snapshot's own figures, counted in the database."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import Connection

from scrapy_history.rules.history.verdicts import Counts
from scrapy_history.rules.terms import KEYLESS, Finding, State
from scrapy_history.store.joins import WITH_FETCH
from scrapy_history.store.legacy import Row
from scrapy_history.store.settling.settle_context import SettleContext, choose_among, load_observed, pieces
from scrapy_history.store.snapshots import Snapshot


def count_items(
    context: SettleContext, snapshot: Snapshot, only: str | None = None
) -> tuple[Counts, list[int]]:
    """The tally of its observations, and the items seen more than once.

    `only` is a condition on the fetch `f`. Counting goes by chunk, so that no sort outgrows memory.
    """
    origin = f"{WITH_FETCH.replace('?', str(snapshot.manifest))}" if only else "observations o"
    where = f"o.snapshot = {snapshot.id} AND {only or '1 = 1'}"
    states: Counter[int] = Counter()
    shapes: Counter[int] = Counter()
    repeated: list[int] = []
    for low, high in context.ranges(snapshot):
        span = f"{where} AND o.item > {low} AND o.item <= {high}"
        with context.db.read() as tx:
            for state, shape, count, many in tx.rows(
                "SELECT state, shape, COUNT(*), MAX(n) FROM (SELECT MIN(o.state) AS state, COUNT(*) AS n, "
                f"MIN(r.shape) AS shape FROM {origin} LEFT JOIN records r ON r.id = o.record "
                f"WHERE {span} GROUP BY o.item) each_item GROUP BY state, shape, n > 1"
            ):
                states[state] += count
                if many == 1 and state <= State.EMPTY:
                    shapes[shape] += count
                elif state <= State.EMPTY:
                    shapes[0] += count
            if shapes.pop(0, 0):
                repeated += _count_repeated(tx, snapshot, origin, span, shapes)
    with context.db.read() as tx:
        keyless = tx.value(
            f"SELECT COUNT(*) FROM {origin} WHERE {where} AND o.item = {KEYLESS} AND o.state <= 1"
        )
        texts = dict(tx.among("SELECT id, text FROM texts WHERE id IN ?", shapes))
    seen, empty, items = states[State.SEEN], states[State.EMPTY], states.total()
    counts = Counts(items=items, seen=seen, empty=empty, unknown=items - seen - empty, keyless=keyless)
    return _with_fields(
        counts, [(json.loads(texts[shape]), count) for shape, count in shapes.items()]
    ), repeated


def _count_repeated(
    tx: Connection, snapshot: Snapshot, origin: str, span: str, shapes: Counter[int]
) -> list[int]:
    """An item observed several times counts with its fullest record."""
    items = tx.column(
        f"SELECT o.item FROM {origin} WHERE {span} GROUP BY o.item HAVING COUNT(*) > 1 AND MIN(o.state) <= 1"
    )
    rows = tx.among(
        "SELECT o.item, r.shape FROM observations o LEFT JOIN records r ON r.id = o.record "
        "WHERE o.snapshot = ? AND o.state <= 1 AND o.item IN ? "
        "ORDER BY r.filled, r.fingerprint, r.data",
        *(snapshot.id, items),
    )
    shapes.update(dict(rows).values())
    return items


def _with_fields(counts: Counts, shapes: list[Row]) -> Counts:
    filled: Counter[str] = Counter()
    unreadable: Counter[str] = Counter()
    blank: Counter[str] = Counter()
    types: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for shape, count in shapes:
        for name, kind in shape["types"].items():
            filled[name] += count
            if name in shape.get("blank", ()):
                blank[name] += count
            if name in shape["unreadable"]:
                unreadable[name] += count
            else:
                types[name][kind] += count
    # The commonest first: it decides the type of the field's column.
    named = {name: sorted(sorted(n), key=n.__getitem__, reverse=True) for name, n in sorted(types.items())}
    return replace(
        counts,
        filled=dict(sorted(filled.items())),
        unreadable=dict(unreadable),
        blank=dict(blank),
        types=named,
    )


def count_spoiled(tx: Connection, snapshot: Snapshot) -> int:
    """The known items that it has only from doubted answers, error pages and errbacks."""
    return int(
        tx.value(
            "SELECT COUNT(*) FROM (SELECT item FROM observations WHERE snapshot = ? GROUP BY item "
            "HAVING MIN(state) >= ?) o WHERE EXISTS (SELECT 1 FROM claims c WHERE c.dataset = ? "
            "AND c.item = o.item AND c.until IS NULL)",
            *(snapshot.id, State.CHALLENGED.value, snapshot.dataset),
        )
    )


def find_conflicts(tx: Connection, snapshot: Snapshot, repeated: list[int]) -> Iterator[tuple[Row, int]]:
    """A finding for each conflict, with the number of records that it outvoted."""
    for piece in pieces(tx, snapshot, repeated):
        rivals = {
            item: seen
            for item, observed in load_observed(tx, snapshot, piece).items()
            if len(seen := [o for o in observed if o.state == State.SEEN]) > 1
        }
        for item, choice in choose_among(tx, rivals).items():
            if choice.outvoted:
                yield (item, Finding.CONFLICT.value, choice.page, None, None), choice.outvoted
