"""The life of a run: its legs begin and end, and when the last has ended it is ready to settle."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from hashlib import sha256

from sqlalchemy import Connection

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.rules.history.verdicts import RemovalPolicy, why_pages_failed
from scrapy_history.rules.terms import WHOLE_DATASET, Flag, Outcome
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
# Of the fetch `f`, in a run that has no snapshot to judge it by.
GAVE_AN_ERROR = (
    f"(f.outcome NOT IN ({Outcome.ANSWERED.value}, {Outcome.IGNORED.value}) OR f.status >= 400 "
    f"OR (f.flags & {Flag.WALLED | Flag.COMPLAINS}) > 0 AND f.items + f.leads = 0)"
)


@dataclass(frozen=True)
class RunPlan:
    """`name` is shared by the workers of one run, or by the legs of one JOBDIR, or names an import."""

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
    found: int | None = tx.value(
        "SELECT id FROM pages WHERE identity = ?", scope_page(WHOLE_DATASET).identity
    )
    return found


def begin_process(store: Store, plan: RunPlan) -> Process:
    with ExitStack() as alive:
        with store.db.write() as tx:
            run = _rejoin(tx, plan) or _add_run(tx, plan)
            process, now = tx.next_id("legs"), plan.started_at
            number = tx.value("SELECT COUNT(*) FROM legs WHERE run = ?", run)
            tx.insert(
                "legs",
                "id, run, started_at, alive_at, extractor, scraper, job_id, problem",
                [(process, run, now, now, plan.extractor, plan.scraper, plan.job_id, plan.problem)],
            )
            # Taken before the row shows, or another job could find the leg dead.
            alive.enter_context(store.locks.hold(f"leg-{process}", store.db.timeout, lease=False))
        return Process(process, run, number, plan, alive.pop_all())


def _rejoin(tx: Connection, plan: RunPlan) -> int | None:
    if plan.kind != "crawl" or plan.name is None:
        return None
    found = tx.row("SELECT id, ended_at FROM runs WHERE name = ? AND spider = ?", plan.name, plan.spider)
    if found is None:
        return None
    run, ended_at = found
    if plan.shared and ended_at is not None:
        raise _finished(plan.name)
    if tx.value("SELECT 1 FROM snapshots WHERE run = ? AND (pruned = 1 OR superseded = 1)", run):
        return None
    tx.run("UPDATE runs SET ended_at = NULL, fruitless = NULL WHERE id = ?", run)
    tx.run("UPDATE snapshots SET settled = 0 WHERE run = ?", run)
    return int(run)


def _add_run(tx: Connection, plan: RunPlan) -> int:
    scope = None
    if plan.scope is not None:
        page = scope_page(plan.scope)
        scope = page_ids(tx, None, {page.identity: page})[page.identity]
    run, policy = tx.next_id("runs"), plan.policy
    facts = (run, plan.kind, plan.spider, plan.name, int(plan.shared), plan.started_at, scope)
    confirm = None if policy.confirm_removals is None else int(policy.confirm_removals)
    rules = (policy.remove_after, policy.min_count_ratio, policy.accept_low_after, confirm, plan.expected_gap)
    tx.insert(
        "runs",
        "id, kind, spider, name, shared, started_at, scope, "
        "remove_after, min_count_ratio, accept_low_after, confirm_removals, expected_gap",
        [(*facts, *rules)],
    )
    return run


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
        tx.run(
            "UPDATE legs SET ended_at = ?, reason = ?, problem = COALESCE(problem, ?) WHERE id = ?",
            *(now, reason, problem, process.id),
        )
        if arguments:
            tx.run("UPDATE runs SET arguments = ? WHERE id = ?", json.dumps(arguments), process.run)
        if not process.plan.shared:
            _end_run(tx, process.run)
    store.locks.discard(f"leg-{process.id}")


def close_crashed_runs(store: Store) -> list[int]:
    """End the legs whose process is gone, and the unshared runs that they leave. Returns those runs."""
    with store.db.read() as tx:
        open_processes = tx.rows(
            "SELECT l.id, r.id, r.shared FROM legs l JOIN runs r ON r.id = l.run WHERE l.ended_at IS NULL"
        )
    ended = []
    for process, run, shared in open_processes:
        if store.locks.is_held(f"leg-{process}"):
            continue
        with store.db.write() as tx:
            sql = "UPDATE legs SET ended_at = alive_at, reason = ? WHERE id = ? AND ended_at IS NULL"
            if tx.run(sql, KILLED, process) and not shared and not _open_processes(tx, run):
                _end_run(tx, run)
                ended.append(run)
        store.locks.discard(f"leg-{process}")
    return ended


def finish_shared_run(store: Store, name: str) -> list[int]:
    """Returns the runs of that name, one for each spider that used it."""
    close_crashed_runs(store)
    with store.db.write() as tx:
        runs = tx.rows("SELECT id, ended_at FROM runs WHERE name = ? AND shared = 1 ORDER BY id", name)
        if not runs:
            raise NotFoundError(f"No worker has used HISTORY_RUN_ID={name!r}. `runs` lists the runs.")
        for run, ended_at in runs:
            if working := _open_processes(tx, run):
                raise UsageError(f"{working} of the workers of {name!r} still run. Finish it after them.")
            if ended_at is None:
                _end_run(tx, run)
    return [run for run, _ in runs]


def _open_processes(tx: Connection, run: int) -> int:
    return int(tx.value("SELECT COUNT(*) FROM legs WHERE run = ? AND ended_at IS NULL", run))


def _end_run(tx: Connection, run: int) -> None:
    kind, spider, shared, started_at, scope = tx.rows(
        "SELECT kind, spider, shared, started_at, scope FROM runs WHERE id = ?", run
    )[0]
    processes = tx.rows("SELECT ended_at, alive_at, reason, problem FROM legs WHERE run = ? ORDER BY id", run)
    ended_at = max(max(process[0] or process[1], process[1]) for process in processes)
    if kind == "crawl":
        started_at, ended_at = _span(tx, run, started_at, ended_at)
    problems = _problems([process[2:] for process in processes], shared)
    job = find_job(tx, run)
    tx.run(
        "UPDATE runs SET started_at = ?, ended_at = ?, job = ?, problems = ? WHERE id = ?",
        *(started_at, ended_at, job, json.dumps(problems), run),
    )
    if kind == "backfill":
        return
    if kind == "crawl":
        _note_if_fruitless(tx, run, problems)
        _add_empty_snapshots(tx, run, spider, scope, job)
    elif problems:
        return  # half a file is no fact about the world; importing it again starts afresh
    else:
        tx.run("UPDATE snapshots SET superseded = 0 WHERE run = ?", run)
    for snapshot, dataset in tx.rows("SELECT id, dataset FROM snapshots WHERE run = ?", run):
        queue_settlement(tx, dataset, started_at, Cause(kind), snapshot)


def _span(tx: Connection, run: int, started_at: int, ended_at: int) -> tuple[int, int]:
    """Settling relies on a run's sightings lying within it, but clocks step back and workers' differ."""
    sql = "SELECT MIN(at), MAX(at) FROM fetches WHERE run = ? AND (flags & ?) = 0"
    first, last = tx.rows(sql, run, Flag.NOT_DUE | Flag.CACHED)[0]
    return (started_at, ended_at) if first is None else (min(started_at, first), max(ended_at, last))


def _problems(processes: list[tuple[str | None, str | None]], shared: bool) -> list[str]:
    """Why the run is partial whatever it found. A pause that a later leg took up is no problem."""
    problems = []
    for number, (reason, problem) in enumerate(processes, 1):
        if problem:
            problems.append(problem)
        if reason in (KILLED, None):
            problems.append("a worker died" if shared else "it was killed, or lost its store")
        elif reason != FINISHED and (shared or number == len(processes)):
            problems.append(f"{'a worker' if shared else 'it'} was stopped before its end ({reason})")
    return list(dict.fromkeys(problems))


def count_pages(tx: Connection, run: int, only: str = "1 = 1") -> int:
    """`only` is a condition on the fetch `f`."""
    sql = "SELECT COUNT(DISTINCT page) FROM fetches f WHERE run = ? AND (status IS NOT NULL OR outcome > 0)"
    return int(tx.value(f"{sql} AND {only}", run))


def _note_if_fruitless(tx: Connection, run: int, problems: list[str]) -> None:
    """A run with no items may get no snapshot, and then these reasons are all its verdict."""
    reasons = None
    if not tx.value("SELECT 1 FROM snapshots WHERE run = ? AND superseded = 0 LIMIT 1", run):
        failed = why_pages_failed(count_pages(tx, run, GAVE_AN_ERROR), count_pages(tx, run))
        reasons = json.dumps([*problems, *failed])
    tx.run("UPDATE runs SET fruitless = ? WHERE id = ?", reasons, run)


def find_job(tx: Connection, run: int) -> str | None:
    """Runs that have one scope, or made the same start requests, are the same job."""
    kind, scope = tx.rows("SELECT kind, scope FROM runs WHERE id = ?", run)[0]
    if scope:
        return f"scope {scope}"
    if kind == "crawl":
        renew_start_requests(tx, run)
    job, last = sha256(), 0
    while pages := tx.column(
        "SELECT DISTINCT page FROM fetches WHERE run = ? AND page > ? AND parent IS NULL AND (flags & ?) = 0 "
        "ORDER BY page LIMIT 50000",
        *(run, last, Flag.INLINE),
    ):
        job.update(repr(pages).encode())
        last = pages[-1]
    return job.hexdigest()[:32] if last else None


def _add_empty_snapshots(tx: Connection, run: int, spider: str, scope: int | None, job: str | None) -> None:
    """Finding nothing for a dataset is a finding too, where the run should have found something."""
    earlier = tx.rows(
        "SELECT dataset, schema FROM snapshots WHERE id IN (SELECT MAX(s.id) FROM snapshots s "
        "JOIN runs r ON r.id = s.run WHERE r.spider = ? AND s.superseded = 0 GROUP BY s.dataset) "
        "AND dataset NOT IN (SELECT dataset FROM snapshots WHERE run = ?)",
        *(spider, run),
    )
    everything = scope is not None and scope == whole_dataset_page(tx)
    for dataset, schema in earlier:
        covered = covers_sql(run, scope, everything) if job else "1 = 1"
        sql = f"SELECT 1 FROM claims c WHERE c.dataset = ? AND c.until IS NULL AND {covered} LIMIT 1"
        if tx.value(sql, dataset):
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
    snapshot = tx.next_id("snapshots")
    row = (snapshot, dataset, run, run, schema, int(superseded))
    tx.insert("snapshots", "id, dataset, run, manifest, schema, superseded", [row])
    return snapshot


def check_joinable(store: Store, spider: str, name: str) -> None:
    """So that a worker stops before its first request, rather than crawl for nothing."""
    with store.db.read() as tx:
        if tx.value("SELECT ended_at FROM runs WHERE name = ? AND spider = ?", name, spider) is not None:
            raise _finished(name)


def _finished(name: str) -> UsageError:
    return UsageError(f"The run {name!r} has been finished. Give HISTORY_RUN_ID a new value.")
