"""HISTORY_FRESHNESS: how few pages a run must check to leave a share of them right, and what share it left.

Each run works from the pages' ages as they are, so the gaps between runs needn't be even.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from scrapy_history.rules.schedule.change_rate import chance_of_change
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.scheduler import Scheduler

Shortfall = Literal["burst", "budget", "floor", "pin", "duration", "unchecked", "lie", "unforeseen"]


class Estimate(NamedTuple):
    share: float
    shortfall: Shortfall | None  # the chief cause, if it is clearly under the target


def scale_for(
    target: float, scheduler: Scheduler, pages: Iterable[tuple[Decision, bool]], duration: int
) -> float:
    """The largest scale of the freshness policy that reaches the target, or 0 if none does.

    Each page comes with a decision as of the run's start, and whether it will be asked for in any case.
    """
    spare, choices, allowed = 0.0, [], (1 - target) / scheduler.calibration.caution
    # The ceiling costs this many checks a run on average. A run that made none could notice no burst.
    least = 0.0
    for decision, certain in pages:
        if_checked = _stale_by_chance(scheduler, decision, duration // 2)
        spare += allowed - if_checked
        limit = math.inf if certain else scheduler.largest_scale(decision)
        if decision.cause == "policy" and not certain:
            least += scheduler.run_gap / max(1, decision.ceiling) - (limit == math.inf)
        if limit < math.inf:
            cost = _stale(scheduler, decision, decision.elapsed + duration) - if_checked
            choices.append((limit, cost))
    limit = 0.0
    for rested, (limit, cost) in enumerate(sorted(choices)):
        spare -= cost
        if spare < 0 or (limit > 0 and len(choices) - rested <= least):
            return limit
    # All may rest. Any larger scale would do, but says nothing of pages that weren't foreseen.
    return 2 * limit


def estimate(
    target: float,
    scheduler: Scheduler,
    pages: Iterable[tuple[Decision, Why | None] | None],
    duration: int,
    *,
    budgeted: bool,
) -> Estimate | None:
    """The share that was right when a run ended.

    Each page comes with a decision as of the run's start that knows of the run's checks, and with what the
    run did about it, which is None if the spider didn't request it. A page that only a liar's 304 vouches for
    comes as None and counts as wrong, since those 304s taught its rate too.
    """
    count, stale = 0, 0.0
    forced: dict[Shortfall, float] = defaultdict(float)
    for page in pages:
        count += 1
        if page is None:
            stale += 1
            forced["lie"] += 1
            continue
        decision, why = page
        chance = _stale(scheduler, decision, max(0, decision.elapsed + duration))
        stale += chance
        if cause := _why_stale(scheduler, decision, why, budgeted):
            forced[cause] += chance
    if not count:
        return None
    share = 1 - stale / count
    # Rates are learned from the run before it is judged, which moves the figure a little either way.
    if 1 - share > 1.25 * (1 - target) + 0.001 and sum(forced.values()) / count > (target - share) / 2:
        return Estimate(share, max(forced, key=forced.__getitem__))
    return Estimate(share, "unforeseen" if 1 - share > 2 * (1 - target) + 0.001 else None)


def _why_stale(scheduler: Scheduler, decision: Decision, why: Why | None, budgeted: bool) -> Shortfall | None:
    """None for a page that was left alone by choice."""
    if decision.elapsed <= 0:
        return "duration"
    if decision.burst is not None and decision.burst.at == decision.now:
        return "burst"
    if why is Why.OVER_BUDGET or (why is None and decision.due and budgeted):
        return "budget"
    if decision.due if why is None else why is not Why.NOT_DUE:
        return "unchecked"
    if decision.cause == "pin":
        return "pin"
    return None if scheduler.largest_scale(decision) else "floor"


def _stale(scheduler: Scheduler, decision: Decision, age: int) -> float:
    if decision.cause == "flag" and decision.elapsed > 0:
        return 1.0
    in_burst = decision.burst.found.share if decision.burst else 0.0
    return 1 - (1 - in_burst) * (1 - _stale_by_chance(scheduler, decision, age))


def _stale_by_chance(scheduler: Scheduler, decision: Decision, age: int) -> float:
    page = decision.page
    return chance_of_change(page.rate * page.unannounced * scheduler.calibration.factor, age)
