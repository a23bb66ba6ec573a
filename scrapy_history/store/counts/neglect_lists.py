"""The items that each watch finds, kept as lists with their lengths.

Settling withdraws the lists, and afterwards looks again at only the items that it touched, or that a job
began or ceased to cover. Readers count afresh whatever isn't kept: so a kill makes them slow, and not wrong.
"""

import json
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.watches import (
    SEEN_LATELY,
    Head,
    Neglect,
    Watch,
    covered_sql,
    listed,
    live_jobs,
    watches,
)
from scrapy_history.store.datasets import dataset_value, update_dataset
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.snapshots import Snapshot, load_snapshots

EXAMPLES = 5
# In `datasets.neglects`, while settling has the lists.
_WITHDRAWN = "null"
_OF_LIST = "n.dataset = :dataset AND n.run = :run AND n.why = :why"
_FIRST_KEYS = text(f"SELECT n.key FROM neglected n WHERE {_OF_LIST} ORDER BY n.key LIMIT {EXAMPLES}")
_MEMBERS = text(
    f"SELECT i.id FROM neglected n CROSS JOIN items i WHERE {_OF_LIST} "
    "AND i.dataset = n.dataset AND i.key = n.key"
)
_DROP = bulk.text(f"DELETE FROM neglected AS n WHERE {_OF_LIST} AND n.key IN :keys")
_DROP_SOME = text(
    f"DELETE FROM neglected AS n WHERE {_OF_LIST} AND n.key <= (SELECT MAX(key) FROM "
    f"(SELECT n.key FROM neglected n WHERE {_OF_LIST} ORDER BY n.key LIMIT 20000) some_keys)"
)
_LENGTHS = text("SELECT run, why, COUNT(*) FROM neglected WHERE dataset = :dataset GROUP BY run, why")

Transaction = Callable[[], AbstractContextManager[Connection]]


class Neglected(NamedTuple):
    """`keys` are the first few, as stored."""

    why: Neglect
    run: int
    items: int
    keys: list[str]


class _Move(NamedTuple):
    key: str
    old: str | None
    new: str | None


@dataclass
class Lists:
    """What is kept of a dataset. `lengths` are by run and why."""

    dataset: int
    watches: list[Watch] = field(default_factory=list)
    lengths: Counter[tuple[int, str]] = field(default_factory=Counter)

    @classmethod
    def load(cls, tx: Connection, dataset: int) -> "Lists | None":
        if not (kept := json.loads(dataset_value(tx, dataset, "neglects") or _WITHDRAWN)):
            return None
        return cls(
            dataset,
            [Watch(kind, run, at, tuple(map(Head._make, heads))) for kind, run, at, heads in kept["watches"]],
            Counter({(run, why): length for run, why, length in kept["lengths"]}),
        )

    def save(self, tx: Connection) -> None:
        lengths = [(*name, length) for name, length in self.lengths.items() if length]
        update_dataset(tx, self.dataset, neglects=json.dumps({"watches": self.watches, "lengths": lengths}))

    def in_use(self, watch: Watch) -> list[str]:
        """Which of its lists have any items."""
        lately = [SEEN_LATELY] if watch.kind == "uncovered" else []
        return [why for why in (*watch.answers, *lately) if self.lengths[watch.run, why]]

    def moves(self, tx: Connection, watch: Watch, items: Collection[int]) -> list[_Move]:
        whys = ", ".join(f"'{why}'" for why in self.in_use(watch))
        kept = (
            f"(SELECT n.why FROM neglected n WHERE n.dataset = i.dataset AND n.run = {watch.run} "
            f"AND n.why IN ({whys}) AND n.key = i.key)"
            if whys
            else "NULL"
        )
        differing = ByIds(
            f"SELECT i.key, {kept}, {watch.why_sql} FROM items i "
            f"WHERE i.id {{ids}} AND COALESCE({kept}, '') <> COALESCE({watch.why_sql}, '')"
        )
        return [_Move(*row) for row in differing.rows(tx, items)]

    def write(self, tx: Connection, watch: Watch, moves: Sequence[_Move]) -> None:
        for why in {move.old for move in moves if move.old}:
            for keys in bulk.batches(move.key for move in moves if move.old == why):
                tx.execute(_DROP, self.params(watch.run, why) | {"keys": keys})
                self.lengths[watch.run, why] -= len(keys)
        rows = sorted((self.dataset, watch.run, move.new, move.key) for move in moves if move.new)
        bulk.insert(tx, t.neglected, t.neglected.c, rows, "ignore")
        self.lengths.update((run, why) for _, run, why, _ in rows)

    def params(self, run: int, why: str) -> dict[str, object]:
        return {"dataset": self.dataset, "run": run, "why": why}


# Reading


def neglected(tx: Connection, dataset: int, wanted: Sequence[Watch]) -> list[Neglected]:
    lists, found = Lists.load(tx, dataset), []
    for watch in wanted:
        own = _kept(tx, lists, watch) if lists and watch in lists.watches else _fresh(tx, dataset, watch)
        found += sorted(own, key=lambda each: each.keys)
    return found


def _kept(tx: Connection, lists: Lists, watch: Watch) -> Iterator[Neglected]:
    for why in watch.answers:
        if length := lists.lengths[watch.run, why]:
            keys = list(tx.scalars(_FIRST_KEYS, lists.params(watch.run, why)))
            yield Neglected(why, watch.run, length, keys)


def _fresh(tx: Connection, dataset: int, watch: Watch) -> Iterator[Neglected]:
    suspects = f"FROM items i WHERE {watch.suspects_sql(dataset)}"
    counts = tx.execute(text(f"SELECT {watch.why_sql} AS why, COUNT(*) AS n {suspects} GROUP BY 1"))
    lengths = {row.why: row.n for row in counts}
    first = text(f"SELECT i.key {suspects} AND {watch.why_sql} = :why ORDER BY i.key LIMIT {EXAMPLES}")
    for why in watch.answers:
        if why in lengths:
            yield Neglected(why, watch.run, lengths[why], list(tx.scalars(first, {"why": why})))


def are_miscounted(tx: Connection, dataset: int) -> bool:
    """It reads every item."""
    if (lists := Lists.load(tx, dataset)) is None:
        return False
    lengths = Counter({(run, why): n for run, why, n in tx.execute(_LENGTHS, {"dataset": dataset})})
    return lengths != lists.lengths or any(
        list(_kept(tx, lists, watch)) != list(_fresh(tx, dataset, watch))
        for watch in _worth_keeping(load_snapshots(tx, dataset))
        if watch in lists.watches
    )


# Keeping


def look_again(tx: Connection, dataset: int, items: Collection[int]) -> None:
    """After a change to these items that settling didn't make, in its transaction."""
    if (lists := Lists.load(tx, dataset)) is None:
        # Whoever has withdrawn the lists doesn't know of it, and so must not put them back.
        update_dataset(tx, dataset, neglects=None)
        return
    for watch in lists.watches:
        lists.write(tx, watch, lists.moves(tx, watch, items))
    lists.save(tx)


def strike_off(tx: Connection, dataset: int, keys: Collection[str]) -> None:
    """For items that are erased. Lists that a kill left behind have keys too."""
    lists = Lists.load(tx, dataset)
    erase = bulk.text("DELETE FROM neglected WHERE dataset = :dataset AND key IN :keys RETURNING run, why")
    erased = bulk.among(tx, erase, keys, dataset=dataset)
    if lists is not None:
        lists.lengths.subtract((run, why) for run, why in erased)
        lists.save(tx)


class Revision:
    """Withdraws a dataset's lists until `finish`. The caller holds the lease, and notes what is `touched`."""

    def __init__(self, read: Transaction, write: Transaction, dataset: int, afresh: bool = False) -> None:
        self._read, self._write, self._dataset = read, write, dataset
        self.touched = array("q")
        with write() as tx:
            self._old = None if afresh else Lists.load(tx, dataset)
            update_dataset(tx, dataset, neglects=_WITHDRAWN)

    def finish(self) -> None:
        with self._read() as tx:
            snapshots = load_snapshots(tx, self._dataset)
            left = [] if self._old else tx.execute(_LENGTHS, {"dataset": self._dataset}).all()
        old = self._old or Lists(self._dataset, [], Counter({(run, why): n for run, why, n in left}))
        lists, heads = Lists(self._dataset, _worth_keeping(snapshots)), set(map(Head.of, snapshots))
        before = {watch: _forerunner(watch, old.watches, heads) for watch in lists.watches}
        for watch in filter(None, before.values()):
            lists.lengths.update({(watch.run, why): old.lengths[watch.run, why] for why in old.in_use(watch)})
        for run, why in +old.lengths - lists.lengths:
            self._drop(old.params(run, why))
        for watch, forerunner in before.items():
            for items in bulk.batches(self._suspects(lists, watch, forerunner)):
                with self._read() as tx:
                    moves = lists.moves(tx, watch, items)
                if moves:
                    with self._write() as tx:
                        lists.write(tx, watch, moves)
        with self._write() as tx:
            if dataset_value(tx, self._dataset, "neglects") == _WITHDRAWN:
                lists.save(tx)

    def _drop(self, params: dict[str, object]) -> None:
        while True:
            with self._write() as tx:
                if not tx.execute(_DROP_SOME, params).rowcount:
                    return

    def _suspects(self, lists: Lists, watch: Watch, before: Watch | None) -> Iterable[int]:
        """The items that may belong in another list than they are in."""
        if before == watch:
            return self.touched
        with self._read() as tx:
            if before is None:
                sql = f"SELECT i.id FROM items i WHERE {watch.suspects_sql(self._dataset)} ORDER BY i.id + 0"
                return array("q", tx.scalars(text(sql)))
            found = array("q", tx.scalars(_MEMBERS, lists.params(watch.run, SEEN_LATELY)))
            found.extend(self._claimed_only_by(tx, before.heads, watch.heads))
            if lists.in_use(watch):
                found.extend(self._claimed_only_by(tx, watch.heads, before.heads))
        return chain(self.touched, found)

    def _claimed_only_by(self, tx: Connection, heads: Sequence[Head], rest: Sequence[Head]) -> Iterable[int]:
        """The items of the start requests and scopes that `heads` have and the `rest` don't."""
        own = set(heads) - set(rest)
        scopes = {head.scope for head in own if head.scope is not None} - {head.scope for head in rest}
        runs = listed(head.manifest for head in own if head.scope is None)
        starts = (
            f"SELECT f.page FROM fetches f WHERE f.run IN ({runs}) AND f.parent IS NULL "
            f"AND NOT {covered_sql(rest, 'f.page')}"
        )
        if not scopes and not tx.scalar(text(f"{starts} LIMIT 1")):
            return ()
        sql = (
            "SELECT item FROM claims WHERE dataset = :dataset AND until IS NULL "
            f"AND (source IN ({listed(scopes)}) OR source IN ({starts}))"
        )
        return tx.scalars(text(sql), {"dataset": self._dataset})


def _worth_keeping(snapshots: Iterable[Snapshot]) -> list[Watch]:
    """Not those that rest on a pruned snapshot, whose rows may go at any time."""
    live = live_jobs(s for s in snapshots if s.settled and not s.superseded)
    return [watch for watch in watches(live) if not any(head.pruned for head in watch.heads)]


def _forerunner(watch: Watch, kept: Sequence[Watch], intact: set[Head]) -> Watch | None:
    """The kept one whose lists can be brought up to date for it."""
    if watch.kind != "uncovered":
        return watch if watch in kept else None
    alike = (old for old in kept if old.kind == watch.kind and old.since <= watch.since)
    return next((old for old in alike if intact.issuperset(old.heads)), None)
