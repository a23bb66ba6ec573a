"""Starting and ending a run and its processes. When the last has ended, the run is ready to settle."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select, text, update

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.history.verdicts import RemovalPolicy, why_pages_failed
from scrapy_history.rules.terms import WHOLE_DATASET, Flag
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.counts.page_counts import keep_pages, pages_of_run
from scrapy_history.store.datasets import Cause, queue_settlement
from scrapy_history.store.interning import Page, digest, page_ids
from scrapy_history.store.recording.token_renewals import renew_start_requests
from scrapy_history.store.store import Store

FINISHED = "finished"
KILLED = "killed"
# Of the run `r`. Once all its snapshots are pruned, only the fetches that the checkpoint needs are left.
HAS_ALL_FETCHES = "COALESCE((SELECT MIN(pruned) FROM snapshots WHERE run = r.id), 0) = 0"
# Of the run `r`, and its snapshot `s` if it has one.
VERDICT = "CASE WHEN s.id IS NOT NULL THEN s.verdict WHEN r.fruitless <> '[]' THEN 'partial' END"

_PAGE_ID = text("SELECT id FROM pages WHERE identity = :identity")
_COUNT_PROCESSES = text("SELECT COUNT(*) FROM legs WHERE run = :run")
_UPDATE_RUN = update(t.runs).where(t.runs.c.id == bindparam("run"))


@dataclass(frozen=True)
class RunPlan:
    """`name` is shared by the workers of one run, or by the processes of one JOBDIR, or names an import."""

    kind: str  # "crawl", "import" or "backfill"
    spider: str | None
    started_at: int
    extractor: str
    policy: RemovalPolicy = field(default_factory=RemovalPolicy)
    scope: str | None = None
    name: str | None = None
    shared: bool = False
    scraper: str | None = None
    job_id: str | None = None
    problem: str | None = None
    expected_gap: int | None = None
    upkeep: str | None = None  # what `finish` is to archive and prune


@dataclass(frozen=True)
class Process:
    """One process's part of a run. It counts as alive until `alive` is closed or the process ends."""

    id: int
    run: int
    number: int
    plan: RunPlan
    alive: ExitStack


def scope_page(scope: str) -> Page:
    return Page(digest(f"scope {scope}"), f"scope:{scope}")


def whole_dataset_page(tx: Connection) -> int | None:
    return tx.scalars(_PAGE_ID, {"identity": scope_page(WHOLE_DATASET).identity}).first()


def process_lock(process: int) -> str:
    """Other versions of the package look for the same name."""
    return f"leg-{process}"


def begin_process(store: Store, plan: RunPlan) -> Process:
    with ExitStack() as alive:
        with store.db.write() as tx:
            run = _rejoin(tx, plan) or _add_run(tx, plan)
            process = bulk.next_id(tx, t.processes)
            number = tx.execute(_COUNT_PROCESSES, {"run": run}).scalar_one()
            row = {
                "id": process,
                "run": run,
                "started_at": plan.started_at,
                "alive_at": plan.started_at,
                "extractor": plan.extractor,
                "scraper": plan.scraper,
                "job_id": plan.job_id,
                "problem": plan.problem,
            }
            bulk.insert_row(tx, t.processes, row)
            # Taken before the row shows, or another job could take the process for crashed.
            alive.enter_context(store.locks.hold(process_lock(process), store.db.timeout, lease=False))
        return Process(process, run, number, plan, alive.pop_all())


def _named_run(tx: Connection, name: str, spider: str | None) -> Row[Any] | None:
    sql = text("SELECT id, ended_at FROM runs WHERE name = :name AND spider = :spider")
    return tx.execute(sql, {"name": name, "spider": spider}).first()


def _rejoin(tx: Connection, plan: RunPlan) -> int | None:
    if plan.kind != "crawl" or plan.name is None or not (run := _named_run(tx, plan.name, plan.spider)):
        return None
    if plan.shared and run.ended_at is not None:
        raise _finished(plan.name)
    s = t.snapshots.c
    if tx.scalar(select(s.id).where(s.run == run.id, (s.pruned == 1) | (s.superseded == 1))):
        return None
    update_run(tx, run.id, ended_at=None, fruitless=None, upkeep=plan.upkeep)
    tx.execute(update(t.snapshots).where(s.run == run.id).values(settled=0))
    return int(run.id)


def _add_run(tx: Connection, plan: RunPlan) -> int:
    scope = None
    if plan.scope is not None:
        page = scope_page(plan.scope)
        scope = page_ids(tx, None, {page.identity: page})[page.identity]
    run, policy = bulk.next_id(tx, t.runs), plan.policy
    row = {
        "id": run,
        "kind": plan.kind,
        "spider": plan.spider,
        "name": plan.name,
        "shared": int(plan.shared),
        "started_at": plan.started_at,
        "scope": scope,
        "remove_after": policy.remove_after,
        "min_count_ratio": policy.min_count_ratio,
        "accept_low_after": policy.accept_low_after,
        "confirm_removals": None if policy.confirm_removals is None else int(policy.confirm_removals),
        "expected_gap": plan.expected_gap,
        "upkeep": plan.upkeep,
    }
    bulk.insert_row(tx, t.runs, row)
    return run


def update_run(tx: Connection, run: int, **values: int | str | None) -> None:
    tx.execute(_UPDATE_RUN, {"run": run, **values})


def end_process(
    store: Store,
    process: Process,
    now: int,
    reason: str = FINISHED,
    problem: str | None = None,
    arguments: Mapping[str, str | None] | None = None,
) -> None:
    """Ends the run too, unless workers share it. A backfill's run is never settled itself."""
    with process.alive, store.db.write() as tx:
        p = t.processes.c
        ending = {"ended_at": now, "reason": reason, "problem": func.coalesce(p.problem, problem)}
        tx.execute(update(t.processes).where(p.id == process.id).values(ending))
        if arguments:
            update_run(tx, process.run, arguments=json.dumps(arguments))
        if not process.plan.shared:
            _end_run(tx, process.run)
    store.locks.discard(process_lock(process.id))


def close_crashed_runs(store: Store) -> list[int]:
    """End the processes that have died, and the unshared runs that they leave. Returns those runs."""
    sql = text(
        "SELECT l.id, l.run, r.shared FROM legs l JOIN runs r ON r.id = l.run WHERE l.ended_at IS NULL"
    )
    with store.db.read() as tx:
        open_processes = tx.execute(sql).all()
    close = text("UPDATE legs SET ended_at = alive_at, reason = :reason WHERE id = :id AND ended_at IS NULL")
    ended = []
    for process, run, shared in open_processes:
        if store.locks.is_held(process_lock(process)):
            continue
        with store.db.write() as tx:
            was_open = tx.execute(close, {"reason": KILLED, "id": process}).rowcount
            if was_open and not shared and not _open_processes(tx, run):
                _end_run(tx, run)
                ended.append(run)
        store.locks.discard(process_lock(process))
    return ended


def finish_shared_run(store: Store, name: str) -> list[int]:
    """Returns the runs of that name, one for each spider that used it."""
    close_crashed_runs(store)
    r = t.runs.c
    with store.db.write() as tx:
        runs = tx.execute(select(r.id, r.ended_at).where(r.name == name, r.shared == 1).order_by(r.id)).all()
        if not runs:
            raise NotFoundError(f"No worker has used HISTORY_RUN_ID={name!r}. `runs` lists the runs.")
        for run in runs:
            if working := _open_processes(tx, run.id):
                raise UsageError(f"{working} of the workers of {name!r} still run. Finish it after them.")
            if run.ended_at is None:
                _end_run(tx, run.id)
    return [run.id for run in runs]


def _open_processes(tx: Connection, run: int) -> int:
    p = t.processes.c
    return tx.execute(select(func.count()).where(p.run == run, p.ended_at.is_(None))).scalar_one()


def _end_run(tx: Connection, run: int) -> None:
    sql = text("SELECT kind, spider, shared, started_at, scope FROM runs WHERE id = :run")
    kind, spider, shared, started_at, scope = tx.execute(sql, {"run": run}).one()
    sql = text("SELECT ended_at, alive_at, reason, problem FROM legs WHERE run = :run ORDER BY id")
    processes = tx.execute(sql, {"run": run}).all()
    ended_at = max(max(process.ended_at or process.alive_at, process.alive_at) for process in processes)
    if kind == "crawl":
        started_at, ended_at = _span(tx, run, started_at, ended_at)
    problems = _problems(processes, shared)
    job = find_job(tx, run)
    update_run(tx, run, started_at=started_at, ended_at=ended_at, job=job, problems=json.dumps(problems))
    if kind == "backfill":
        return
    keep_pages(tx, run)
    if kind == "crawl":
        _note_if_no_items(tx, run, problems)
        _add_empty_snapshots(tx, run, spider, scope, job)
    elif problems:
        return  # half a file is no fact about the world; importing it again starts afresh
    else:
        tx.execute(text("UPDATE snapshots SET superseded = 0 WHERE run = :run"), {"run": run})
    sql = text("SELECT id, dataset FROM snapshots WHERE run = :run")
    for snapshot, dataset in tx.execute(sql, {"run": run}).all():
        queue_settlement(tx, dataset, started_at, Cause(kind), snapshot)


def _span(tx: Connection, run: int, started_at: int, ended_at: int) -> tuple[int, int]:
    """Settling relies on a run's observations lying within it, but clocks step back and workers' differ."""
    sql = text("SELECT MIN(at), MAX(at) FROM fetches WHERE run = :run AND (flags & :replayed) = 0")
    first, last = tx.execute(sql, {"run": run, "replayed": Flag.NOT_DUE | Flag.CACHED}).one()
    return (started_at, ended_at) if first is None else (min(started_at, first), max(ended_at, last))


def _problems(processes: Sequence[Row[Any]], shared: bool) -> list[str]:
    """Why the run is partial whatever it found. A pause that a later process took up is no problem."""
    problems = []
    for number, process in enumerate(processes, 1):
        reason = process.reason
        if process.problem:
            problems.append(process.problem)
        if reason in (KILLED, None):
            problems.append("a worker died" if shared else "it was killed, or lost its store")
        elif reason != FINISHED and (shared or number == len(processes)):
            problems.append(f"{'a worker' if shared else 'it'} was stopped before its end ({reason})")
    return list(dict.fromkeys(problems))


def _note_if_no_items(tx: Connection, run: int, problems: list[str]) -> None:
    """A run with no items may get no snapshot, and then these reasons are all its verdict."""
    reasons = None
    if not tx.scalar(
        text("SELECT 1 FROM snapshots WHERE run = :run AND superseded = 0 LIMIT 1"), {"run": run}
    ):
        counts = pages_of_run(tx, run)
        failed = why_pages_failed(counts.errors, counts.pages)
        reasons = json.dumps([*problems, *failed])
    update_run(tx, run, fruitless=reasons)


def find_job(tx: Connection, run: int) -> str | None:
    """Runs that have one scope, or made the same start requests, are the same job."""
    kind, scope = tx.execute(text("SELECT kind, scope FROM runs WHERE id = :run"), {"run": run}).one()
    if scope:
        return f"scope {scope}"
    if kind == "crawl":
        renew_start_requests(tx, run)
    starts = text(
        "SELECT DISTINCT page FROM fetches WHERE run = :run AND page > :last AND parent IS NULL "
        "AND (flags & :inline) = 0 ORDER BY page LIMIT 50000"
    )
    job, last = sha256(), 0
    while pages := list(tx.scalars(starts, {"run": run, "last": last, "inline": Flag.INLINE}).all()):
        job.update(repr(pages).encode())
        last = pages[-1]
    return job.hexdigest()[:32] if last else None


def _add_empty_snapshots(tx: Connection, run: int, spider: str, scope: int | None, job: str | None) -> None:
    """Finding nothing for a dataset is a finding too, where the run should have found something."""
    earlier = text(
        "SELECT dataset, schema FROM snapshots WHERE id IN (SELECT MAX(s.id) FROM snapshots s "
        "JOIN runs r ON r.id = s.run WHERE r.spider = :spider AND s.superseded = 0 GROUP BY s.dataset) "
        "AND dataset NOT IN (SELECT dataset FROM snapshots WHERE run = :run)"
    )
    everything = scope is not None and scope == whole_dataset_page(tx)
    covered = covers_sql(run, scope, everything) if job else "1 = 1"
    expected = text(
        f"SELECT 1 FROM claims c WHERE c.dataset = :dataset AND c.until IS NULL AND {covered} LIMIT 1"
    )
    for dataset, schema in tx.execute(earlier, {"spider": spider, "run": run}).all():
        if tx.scalar(expected, {"dataset": dataset}):
            add_snapshot(tx, dataset, run, schema)


def covers_sql(manifest: int, scope: int | None, everything: bool, source: str = "c.source") -> str:
    """The condition under which a run covers what the column `source` reaches."""
    if everything:
        return "1 = 1"
    if scope is not None:
        return f"{source} = {scope}"
    made = f"m.run = {manifest} AND m.page = {source} AND m.parent IS NULL"
    return f"EXISTS (SELECT 1 FROM fetches m WHERE {made})"


def add_snapshot(tx: Connection, dataset: int, run: int, schema: int, superseded: bool = False) -> int:
    snapshot = bulk.next_id(tx, t.snapshots)
    row = {"id": snapshot, "dataset": dataset, "run": run, "manifest": run, "schema": schema}
    bulk.insert_row(tx, t.snapshots, row | {"superseded": int(superseded)})
    return snapshot


def check_joinable(store: Store, spider: str, name: str) -> None:
    """So that a worker stops before its first request, rather than crawl for nothing."""
    with store.db.read() as tx:
        if (run := _named_run(tx, name, spider)) and run.ended_at is not None:
            raise _finished(name)


def _finished(name: str) -> UsageError:
    return UsageError(f"The run {name!r} has been finished. Give HISTORY_RUN_ID a new value.")
