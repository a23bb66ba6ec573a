"""Runs as the viewer lists them: each with where it came from, and what it did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from scrapy_history.rules.terms import Verdict
from scrapy_history.store import bulk
from scrapy_history.store.counts.page_counts import kept_pages
from scrapy_history.store.queries.lookups import one_dataset
from scrapy_history.store.queries.reports import came_with_deploy, share_changed
from scrapy_history.store.queries.run_list import WAS_KILLED, Run
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import Snapshot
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
    rows = []
    with store.db.read() as tx:
        origins = {row.id: row for row in bulk.among(tx, _ORIGINS, {run.id for run in runs})}
        contexts = {name: SettleContext(store.db, tx, number) for name, number in datasets.items()}
        own = {(name, s.run): s for name, c in contexts.items() for s in c.snapshots if not s.superseded}
        for run in (run for run in runs if run.id in origins):
            origin = origins[run.id]
            row = RunRow(**vars(run), file=origin.file, killed=run.state == "dead" or bool(origin.killed))
            if run.dataset and run.verdict and (snapshot := own.get((run.dataset, run.id))):
                row = _with_figures(tx, contexts[run.dataset], snapshot, row)
            elif run.dataset is None and (pages := kept_pages(tx, run.id)):
                row = replace(row, failed_pages=pages.errors, pruned=pages.pruned)
            rows.append(row)
    return rows


def _with_figures(tx: Connection, context: SettleContext, snapshot: Snapshot, row: RunRow) -> RunRow:
    kinds, applies = context.event_counts[snapshot.id], Verdict(row.verdict or "").applies
    return replace(
        row,
        pruned=bool(snapshot.pruned),
        deploy=came_with_deploy(tx, context, snapshot),
        failed_pages=None if row.kind == "import" else snapshot.counts.failed_pages,
        share_changed=share_changed(snapshot, kinds) if applies and not snapshot.counts.first else None,
        events=kinds if applies else None,
    )
