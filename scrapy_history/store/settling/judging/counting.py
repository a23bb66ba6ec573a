"""A snapshot's own figures, counted in the database."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, text

from scrapy_history.rules.history.conflicts import Choice
from scrapy_history.rules.history.verdicts import Counts
from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.settle_context import (
    IN_CHUNK,
    Observed,
    SettleContext,
    Tail,
    choose_among,
    load_observed,
    load_texts,
    pieces,
)
from scrapy_history.store.snapshots import OBSERVATIONS_WITH_FETCH, Snapshot


def _narrowed(only: str | None) -> tuple[str, str]:
    """What to select observations from, and the condition on them."""
    return (OBSERVATIONS_WITH_FETCH, only) if only else ("observations o", "1 = 1")


def _shapes_fullest_last(only: str | None) -> ByIds:
    """An item observed several times counts with its fullest record."""
    origin, only = _narrowed(only)
    return ByIds(
        f"SELECT n.item, r.shape FROM (SELECT DISTINCT o.item, o.record FROM {origin} WHERE {only} "
        f"AND o.snapshot = :snapshot AND o.state <= {State.EMPTY.value} AND o.item {{ids}}) n "
        "LEFT JOIN records r ON r.id = n.record ORDER BY r.filled, r.fingerprint, r.data"
    )


def count_items(
    context: SettleContext, snapshot: Snapshot, only: str | None = None
) -> tuple[Counts, list[int]]:
    """The counts of its observations, and the items seen more than once.

    `only` is a condition on the fetch `f`. Counting goes by chunk, so that no sort outgrows memory.
    """
    lately = f"f.at >= {snapshot.since}" if isinstance(snapshot, Tail) else None
    origin, only = _narrowed(only or lately)
    fullest = _shapes_fullest_last(lately)
    by_state_and_shape = text(
        "SELECT state, shape, COUNT(*), MAX(n) FROM (SELECT MIN(o.state) AS state, COUNT(*) AS n, "
        f"MIN(r.shape) AS shape FROM {origin} LEFT JOIN records r ON r.id = o.record "
        f"WHERE {IN_CHUNK} AND {only} GROUP BY o.item) each_item GROUP BY state, shape, n > 1"
    )
    seen_again = text(
        f"SELECT o.item FROM {origin} WHERE {IN_CHUNK} AND {only} "
        f"GROUP BY o.item HAVING COUNT(*) > 1 AND MIN(o.state) <= {State.EMPTY.value}"
    )
    count_keyless = text(
        f"SELECT COUNT(*) FROM {origin} "
        f"WHERE o.snapshot = :snapshot AND {only} AND o.item = {KEYLESS} AND o.state <= {State.EMPTY.value}"
    )
    params = {"manifest": snapshot.manifest, "snapshot": snapshot.id}
    states: Counter[int] = Counter()
    shapes: Counter[int] = Counter()
    repeated: list[int] = []
    for low, high in context.ranges(snapshot):
        chunk = params | {"low": low, "high": high}
        with context.db.read() as tx:
            for state, shape, count, many in tx.execute(by_state_and_shape, chunk).all():
                states[state] += count
                if many == 1 and state <= State.EMPTY:
                    shapes[shape] += count
                elif state <= State.EMPTY:
                    shapes[0] += count
            if shapes.pop(0, 0):
                some = tx.scalars(seen_again, chunk).all()
                shapes.update(fullest.values(tx, some, **params).values())
                repeated += some
    with context.db.read() as tx:
        keyless = tx.scalar(count_keyless, params)
        texts = load_texts(tx, shapes)
    seen, empty, items = states[State.SEEN], states[State.EMPTY], states.total()
    counts = Counts(items=items, seen=seen, empty=empty, unknown=items - seen - empty, keyless=keyless)
    return _with_fields(
        counts, [(json.loads(texts[shape]), count) for shape, count in shapes.items()]
    ), repeated


def _with_fields(counts: Counts, shapes: list[tuple[dict[str, Any], int]]) -> Counts:
    filled: Counter[str] = Counter()
    unreadable: Counter[str] = Counter()
    blank: Counter[str] = Counter()
    types: defaultdict[str, Counter[str]] = defaultdict(Counter)
    unmatched: Counter[str] = Counter()
    for shape, count in shapes:
        unmatched.update(dict.fromkeys(shape.get("unmatched", ()), count))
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
        nested=tuple(sorted({name for shape, _ in shapes for name in shape.get("nested", ())})),
        unmatched=dict(sorted(unmatched.items())),
    )


def count_seen_only_in_failures(tx: Connection, snapshot: Snapshot) -> int:
    """The known items that it has only from doubted answers, error pages and errbacks."""
    sql = text(
        "SELECT COUNT(*) FROM (SELECT item FROM observations WHERE snapshot = :snapshot GROUP BY item "
        f"HAVING MIN(state) >= {State.CHALLENGED.value}) o WHERE EXISTS (SELECT 1 FROM claims c "
        "WHERE c.dataset = :dataset AND c.item = o.item AND c.until IS NULL)"
    )
    return int(tx.scalar(sql, {"snapshot": snapshot.id, "dataset": snapshot.dataset}))


def find_conflicts(
    tx: Connection, snapshot: Snapshot, repeated: list[int]
) -> Iterator[tuple[int, Choice[Observed]]]:
    """Each item that came with differing values, and which of them won."""
    for piece in pieces(tx, snapshot, repeated):
        rivals = {
            item: seen
            for item, observed in load_observed(tx, snapshot, piece).items()
            if len(seen := [o for o in observed if o.state == State.SEEN]) > 1
        }
        for item, choice in choose_among(tx, rivals).items():
            if choice.outvoted:
                yield item, choice
