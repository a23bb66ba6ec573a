"""`runs.schedule`: what a run was scheduled by, and once it was learned from, how that went."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection, select

from scrapy_history.rules.schedule.change_rate import Calibration
from scrapy_history.rules.schedule.policies import POLICIES, Freshness, PageStats, Policy
from scrapy_history.rules.schedule.scheduler import Scheduler
from scrapy_history.rules.schedule.target import Estimate
from scrapy_history.store import tables as t
from scrapy_history.store.recording import earlier_crawls
from scrapy_history.store.runs import update_run


@dataclass(frozen=True)
class StoredSchedule:
    name: str
    scheduler: Scheduler
    budget: int | None
    target: float | None


class _OwnPolicy(Policy):
    """Stands for a project's own policy, which only its crawls can call."""

    def interval_days(self, page: PageStats) -> float:
        return Freshness().interval_days(page)


def load_schedule(tx: Connection, run: int) -> StoredSchedule:
    stored = _load(tx, run)
    name = stored["policy"]
    policy = None if name == "off" else POLICIES.get(name, _OwnPolicy)()
    scheduler = Scheduler(
        Freshness(stored["scale"]) if "scale" in stored else policy,
        run_gap=earlier_crawls.previous_run(tx, run).gap,
        calibration=Calibration(**stored.get("calibration", {})),
        **{n: stored[n] for n in ("floor", "ceiling", "full_refetch") if n in stored},
    )
    return StoredSchedule(name, scheduler, stored.get("budget"), stored.get("target"))


def load_target(tx: Connection, run: int) -> tuple[float | None, Estimate | None]:
    stored = _load(tx, run)
    return stored.get("target"), Estimate(*stored["estimate"]) if stored.get("estimate") else None


def last_learned_run(tx: Connection, spider: str) -> int | None:
    r = t.runs.c
    learned = select(r.id).where(r.spider == spider, r.kind == "crawl", r.learned_to.is_not(None))
    run: int | None = tx.scalar(learned.order_by(r.id.desc()).limit(1))
    return run


def calibrated(tx: Connection, spider: str, scheduler: Scheduler) -> Scheduler:
    """Each run that is learned from hands the calibration on to the next."""
    run = last_learned_run(tx, spider)
    stored = {} if run is None else _load(tx, run).get("calibration", {})
    return replace(scheduler, calibration=Calibration(**stored))


def keep_scale(tx: Connection, run: int, scale: float) -> None:
    _add(tx, run, scale=scale)


def keep_calibration(tx: Connection, run: int, calibration: Calibration) -> None:
    _add(tx, run, calibration=asdict(calibration))


def keep_estimate(tx: Connection, run: int, estimate: Estimate | None) -> None:
    _add(tx, run, estimate=estimate)


def _load(tx: Connection, run: int) -> dict[str, Any]:
    return dict(json.loads(tx.scalar(select(t.runs.c.schedule).filter_by(id=run)) or '{"policy": "off"}'))


def _add(tx: Connection, run: int, **values: object) -> None:
    update_run(tx, run, schedule=json.dumps(_load(tx, run) | values))
