"""When a page is due, and what a check of it teaches.

Pages that are always asked for (new, failed, listings) are the caller's business: it asks `decide` only
about the others, and tells `learn` of every check that got an answer. An error teaches nothing.
"""

import hashlib
import heapq
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

from scrapy_history.errors import UsageError
from scrapy_history.rules.schedule.bursts import NO_BURSTS, Bursts
from scrapy_history.rules.schedule.change_rate import RECENT, STEADY, Calibration, HostRate, chance_of_change
from scrapy_history.rules.schedule.decision import Cause, Decision
from scrapy_history.rules.schedule.feed_trust import FeedTrust, believable, feed_check, is_flagged
from scrapy_history.rules.schedule.policies import Freshness, PageStats, Policy
from scrapy_history.rules.times import DAY, HOUR, describe_duration

Key = TypeVar("Key")
_UNSCALED = Freshness()


@dataclass(frozen=True, slots=True)
class PageSchedule:
    """All that is kept for a page. It is the same under every policy, so switching loses nothing."""

    checked_at: int
    lastmod: int | None = None  # as the feed gave it before the last check
    checks: int = 0  # the first visit isn't one
    changed_checks: int = 0
    changes: float = 0.0
    days: float = 0.0
    recent_changes: float = 0.0
    recent_days: float = 0.0
    backoff: int = DAY
    in_step: bool = True  # last fetched with all the others: a first visit, a burst, or scheduling was off


class Learned(NamedTuple):
    page: PageSchedule
    host: HostRate  # an increment
    feed: FeedTrust  # an increment


@dataclass(frozen=True, slots=True)
class Scheduler:
    policy: Policy | None  # None: scheduling is off, and rates are still learned
    floor: int = HOUR
    ceiling: int = 14 * DAY
    full_refetch: int = 30 * DAY
    run_gap: int = 0  # see usual_gap
    calibration: Calibration = Calibration()  # noqa: RUF009

    def __post_init__(self) -> None:
        if not 0 <= self.floor <= self.ceiling:
            raise UsageError(
                f"HISTORY_MIN_INTERVAL ({describe_duration(self.floor)}) is longer than "
                f"HISTORY_MAX_INTERVAL ({describe_duration(self.ceiling)}). Lower the one or raise the other."
            )

    @property
    def follows_bursts(self) -> bool:
        return isinstance(self.policy, Freshness)

    def decide(
        self,
        url: str,
        page: PageSchedule,
        host: HostRate,
        feed: FeedTrust,
        now: int,
        *,
        lastmod: int | None = None,
        weight: float = 1.0,
        pin: int | None = None,
        bursts: Bursts = NO_BURSTS,
    ) -> Decision:
        """`lastmod` is what a feed says in this run. Without one, the feed's trust stretches nothing."""
        lastmod = believable(lastmod, now)
        flagged = lastmod is not None and is_flagged(lastmod, page.lastmod, page.checked_at)
        unannounced = 1.0 if lastmod is None or flagged else feed.unannounced
        host_rate = host.rate
        stats = PageStats(
            url,
            STEADY.rate(page.changes, page.days, host_rate),
            RECENT.rate(page.recent_changes, page.recent_days, host_rate),
            weight,
            unannounced,
            page.checks,
            page.changed_checks,
            page.backoff / DAY,
        )
        ceiling = max(self.ceiling, min(self.full_refetch, round(self.ceiling / math.sqrt(unannounced))))
        elapsed = now - page.checked_at
        burst = bursts if bursts.outdates(page.checked_at, now) and self.follows_bursts else None
        # Pages that were fetched together would otherwise fall due together for ever.
        draw = uniform(f"{page.checks} {url}")
        spread = draw if page.in_step else 0.8 + 0.4 * draw
        cause: Cause
        if self.policy is None:
            cause, interval = "off", 0
        elif pin is not None:
            cause, interval = "pin", pin
        elif flagged and feed.follows:
            cause, interval = "flag", self.floor
        elif burst is not None:
            cause, interval = "burst", self.floor
        else:
            cause, interval = "policy", self._interval(self.policy, stats, spread, ceiling)
        # Cron never starts a run at quite the same second: take the run that is nearest to the due time.
        due_at = page.checked_at + max(0, interval - self.run_gap // 2)
        # A check dated after now means that a clock was wrong, and its age is unknown.
        due = now >= due_at or elapsed < 0
        return Decision(due, cause, interval, due_at, elapsed, ceiling, flagged, stats, now, spread, burst)

    def largest_scale(self, decision: Decision) -> float:
        """Of the freshness policy, at which the page is due: infinite if it is at any, and 0 if at none."""
        if decision.cause != "policy" or decision.elapsed < 0:
            return math.inf if decision.due else 0.0
        longest = decision.elapsed + self.run_gap // 2
        if longest < self.floor:
            return 0.0
        if longest >= decision.ceiling * min(1.0, decision.spread):
            return math.inf
        return longest / (_UNSCALED.interval_days(decision.page) * DAY * decision.spread)

    def _interval(self, policy: Policy, stats: PageStats, spread: float, ceiling: int) -> int:
        days = policy.interval_days(stats)
        if not isinstance(days, int | float) or math.isnan(days):
            raise UsageError(
                f"{type(policy).__name__}.interval_days returned {days!r}. Return a number of days, like 1.5."
            )
        return round(max(self.floor, min(ceiling, min(ceiling, days * DAY) * spread)))

    def first_visit(self, now: int, *, lastmod: int | None = None) -> PageSchedule:
        return PageSchedule(now, believable(lastmod, now))

    def learn(
        self,
        page: PageSchedule,
        host: HostRate,
        now: int,
        *,
        changed: bool | None,
        lastmod: int | None = None,
        bursts: Bursts = NO_BURSTS,
    ) -> Learned:
        """`changed` is about what was extracted, and None where that can't be told (another extractor)."""
        lastmod = believable(lastmod, now)
        kept_lastmod = page.lastmod if lastmod is None else lastmod
        gap = now - page.checked_at
        if changed is None or gap <= 0:
            return Learned(replace(page, checked_at=now, lastmod=kept_lastmod), HostRate(), FeedTrust())
        feed = FeedTrust()
        if lastmod is not None:
            feed = feed_check(
                flagged=is_flagged(lastmod, page.lastmod, page.checked_at),
                changed=changed,
                chance=chance_of_change(STEADY.rate(page.changes, page.days, host.rate), gap),
                now=now,
            )
        backoff = round(page.backoff * (0.5 if changed else 1.5))
        in_burst = bursts.outdates(page.checked_at, now) and self.follows_bursts
        # A lone burst says nothing of how often a page changes, but those that recur do.
        counted = 0 if in_burst and not bursts.recurs else gap
        counts = changed and counted > 0
        after = PageSchedule(
            now,
            kept_lastmod,
            page.checks + 1,
            page.changed_checks + changed,
            *STEADY.learn(page.changes, page.days, host.rate, counted, counts),
            *RECENT.learn(page.recent_changes, page.recent_days, host.rate, counted, counts),
            backoff=min(self.ceiling, max(self.floor, backoff, 1)),
            in_step=self.policy is None or in_burst,
        )
        return Learned(after, HostRate(float(counts), counted / DAY, now), feed)


def uniform(seed: str) -> float:
    """A number in [0, 1) that is the same in every process."""
    digest = hashlib.blake2b(seed.encode(errors="surrogatepass"), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32


def usual_gap(run_starts: Iterable[int]) -> int:
    """The median of the latest gaps, which one missed night or one run by hand doesn't move."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(run_starts))[-10:])]
    return statistics.median_low(gaps) if gaps else 0


def within_budget(decisions: Iterable[tuple[Key, Decision]], budget: int) -> list[Key]:
    """The due pages that a run should spend its requests on, most urgent first."""
    due = (pair for pair in decisions if pair[1].due)
    return [key for key, _ in heapq.nlargest(budget, due, key=lambda pair: pair[1].urgency)]


def parse_weight(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 1e-6 <= value <= 1e6:
        return float(value)
    raise UsageError(
        f"history_weight is {value!r}. Give a number from 0.000001 to 1000000: "
        "1 is usual, and 4 treats a page as if it changed four times as often."
    )
