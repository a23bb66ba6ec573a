"""Runs as the viewer lists them: each with where it came from, and what it did."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from scrapy_history.rules.terms import Verdict
from scrapy_history.store import bulk
from scrapy_history.store.counts.page_counts import kept_pages
from scrapy_history.store.queries.lookups import one_dataset
from scrapy_history.store.queries.reports import deploys, share_changed
from scrapy_history.store.queries.run_list import WAS_KILLED, Run
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.store import Store

# An import's one fetch is of its file.
_ORIGINS = bulk.text(
    f"SELECT r.id, {WAS_KILLED} AS killed, CASE WHEN r.kind = 'import' THEN (SELECT p.url FROM pages p "
    "WHERE p.id = (SELECT MIN(page) FROM fetches WHERE run = r.id)) END AS file "
    "FROM runs r WHERE r.id IN :keys"
)


@dataclass(frozen=True)
class RunRow(Run):
    """What a run can't tell is None, and not 0: `events` until its values are applied, and so on.

    `file` is None once an import is pruned. The share is None where nothing was compared.
    """

    file: str | None = None
    killed: bool = False
    pruned: bool = False
    deploy: bool = False
    failed_pages: int | None = None
    share_changed: float | None = None
    events: Counter[str] | None = None


def run_rows(store: Store, runs: Sequence[Run]) -> list[RunRow]:
    """It reads only kept counts."""
    datasets = {name: one_dataset(store, name).id for name in {run.dataset for run in runs} if name}
    figures: dict[tuple[int, str | None], dict[str, Any]] = {}
    with store.db.read() as tx:
        origins = {row.id: row for row in bulk.among(tx, _ORIGINS, {run.id for run in runs})}
        for name, dataset in datasets.items():
            judged = {run.id: run.verdict for run in runs if run.dataset == name and run.verdict}
            figures |= {(run, name): each for run, each in _figures(store, tx, dataset, judged)}
        for run in runs:
            if run.dataset is None and (pages := kept_pages(tx, run.id)):
                figures[run.id, None] = {"failed_pages": pages.errors, "pruned": pages.pruned}
    return [
        RunRow(
            **vars(run),
            **figures.get((run.id, run.dataset), {}),
            file=origin.file,
            killed=run.state == "dead" or bool(origin.killed),
        )
        for run in runs
        if (origin := origins.get(run.id))
    ]


def _figures(
    store: Store, tx: Connection, dataset: int, verdicts: Mapping[int, str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    context = SettleContext(store.db, tx, dataset)
    snapshots = [s for s in context.snapshots if s.run in verdicts and not s.superseded]
    deployed = deploys(tx, context, snapshots)
    for s in snapshots:
        kinds, applies = context.event_counts[s.id], Verdict(verdicts[s.run]).applies
        found = {
            "pruned": bool(s.pruned),
            "deploy": s in deployed,
            "failed_pages": None if s.kind == "import" else s.counts.failed_pages,
            "share_changed": share_changed(s, kinds) if applies and not s.counts.first else None,
            "events": kinds if applies else None,
        }
        yield s.run, found
