"""A dataset's snapshots, in the order in which history takes them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import Connection, select, text, update

from scrapy_history.rules.history.verdicts import Counts, RemovalPolicy
from scrapy_history.rules.terms import Verdict
from scrapy_history.rules.times import LATEST
from scrapy_history.store import tables as t
from scrapy_history.store.runs import covers_sql, whole_dataset_page
from scrapy_history.store.store import Store

# Observations with the fetches that gave them. LEFT makes SQLite keep the observations as the outer loop.
OBSERVATIONS_WITH_FETCH = (
    "observations o LEFT JOIN fetches f ON f.run = :manifest AND f.page = o.page AND f.visit = o.visit"
)
# In the order of `Snapshot`'s fields, since every settling and every overview loads years of these.
_SNAPSHOTS = text("""
    SELECT s.id, s.dataset, s.run, s.manifest, s.schema, s.overrule, s.superseded, s.pruned, s.reread,
        s.judged, s.applied, s.settled, s.verdict, s.tally, r.kind, r.spider, r.started_at,
        r.ended_at, r.scope, r.job, r.problems,
        (SELECT extractor FROM legs WHERE run = s.manifest ORDER BY id DESC LIMIT 1), r.column_names,
        r.remove_after, r.min_count_ratio, r.accept_low_after, r.confirm_removals
    FROM snapshots s JOIN runs r ON r.id = s.run WHERE s.dataset = :dataset
    ORDER BY r.started_at, COALESCE(r.ended_at, :latest),
        CASE WHEN r.kind = 'import' THEN COALESCE(r.name, '') ELSE '' END, r.id, s.id
""")


@dataclass(eq=False)
class Snapshot:
    """`manifest` is the run whose fetches it cites: its own, or that of the backfill that made it."""

    id: int
    dataset: int
    run: int
    manifest: int
    schema: int
    overrule: str | None
    superseded: int
    pruned: int
    reread: int
    judged: int
    applied: int
    settled: int
    verdict: str | None
    counts_json: str | None
    kind: str
    spider: str | None
    started_at: int
    ended_at: int | None
    scope: int | None
    job: str | None
    problems_json: str | None
    extractor: str
    columns_json: str | None
    policy: RemovalPolicy
    covers_everything: bool
    rank: int

    @classmethod
    def from_row(cls, row: Sequence[Any], rank: int, whole_dataset: int | None) -> "Snapshot":
        values: tuple[Any, ...] = (*row[:-4], _policy(*row[-4:]), False, rank)
        snapshot = cls(*values)
        snapshot.covers_everything = whole_dataset is not None and snapshot.scope == whole_dataset
        return snapshot

    @cached_property
    def counts(self) -> Counts:
        return Counts.from_json(self.counts_json)

    @cached_property
    def columns(self) -> list[str] | None:
        """Of an imported table, those that all its records have."""
        return None if self.columns_json is None else list(json.loads(self.columns_json))

    @property
    def problems(self) -> list[str]:
        return list(json.loads(self.problems_json or "[]"))

    @property
    def end(self) -> int:
        return LATEST if self.ended_at is None else self.ended_at

    @property
    def complete(self) -> bool:
        return bool(self.applied) and self.verdict == Verdict.COMPLETE

    @property
    def covers_sql(self) -> str:
        return covers_sql(self.manifest, self.scope, self.covers_everything)


@lru_cache
def _policy(
    remove_after: int | None, min_count_ratio: float, accept_low_after: int | None, confirm: int | None
) -> RemovalPolicy:
    return RemovalPolicy(
        remove_after, min_count_ratio, accept_low_after, None if confirm is None else bool(confirm)
    )


def datasets_of(store: Store, run: int) -> list[int]:
    with store.db.read() as tx:
        s = t.snapshots.c
        return list(tx.scalars(select(s.dataset).where(s.run == run).order_by(s.id)))


def load_snapshots(tx: Connection, dataset: int) -> list[Snapshot]:
    """Superseded ones too. Imports of one instant are ordered by their content, not by their arrival."""
    whole_dataset = whole_dataset_page(tx)
    rows = tx.execute(_SNAPSHOTS, {"dataset": dataset, "latest": LATEST}).all()
    return [Snapshot.from_row(row, rank, whole_dataset) for rank, row in enumerate(rows)]


def update_snapshot(tx: Connection, snapshot: int, **values: object) -> None:
    tx.execute(update(t.snapshots).where(t.snapshots.c.id == snapshot).values(values))
