"""Comparing what a run's checks found with what the rates had foretold."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from scrapy_history.rules.schedule.bursts import Bursts, Surprise
from scrapy_history.rules.schedule.change_rate import STEADY, Calibration, chance_of_change
from scrapy_history.rules.schedule.feed_trust import believable, is_flagged
from scrapy_history.rules.schedule.known_page import HostTrust
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler


class RunReview:
    def __init__(self, scheduler: Scheduler, started_at: int) -> None:
        self._scheduler = scheduler
        self._started_at = started_at
        self._surprises: dict[str, Surprise] = defaultdict(Surprise)
        self._calibrations: dict[str, Calibration] = defaultdict(Calibration)

    @property
    def hosts(self) -> Collection[str]:
        return self._surprises.keys()

    def see(
        self, host: str, trust: HostTrust, page: PageSchedule, now: int, changed: bool, lastmod: int | None
    ) -> None:
        """`page` is as it was before the check."""
        scheduler, elapsed, lastmod = self._scheduler, now - page.checked_at, believable(lastmod, now)
        announced = lastmod is not None and is_flagged(lastmod, page.lastmod, page.checked_at)
        if elapsed <= 0 or trust.bursts.outdates(page.checked_at, now) or (announced and trust.feed.follows):
            return
        rate = STEADY.rate(page.changes, page.days, trust.rate.rate)
        rate *= 1.0 if lastmod is None else trust.feed.unannounced
        # A page that every run checks is never left stale, so it says nothing of those that are.
        if (left := 1 - scheduler.run_gap / elapsed) > 0:
            expected = chance_of_change(rate, elapsed)
            self._calibrations[host] += Calibration(left * changed, left * expected, self._started_at)
        # New pages and those that have just changed may do so at every check, as with a rotating token.
        if page.checks and page.recent_changes < 1:
            chance = chance_of_change(rate * scheduler.calibration.factor, elapsed)
            self._surprises[host] += Surprise(1, changed, chance, chance * (1 - chance))

    def conclude(self, trust: Mapping[str, HostTrust]) -> tuple[dict[str, Bursts], Calibration]:
        """Takes the trust of its `hosts`. Returns the bursts that are to be kept, and the new calibration."""
        news, calibration = {}, self._scheduler.calibration
        for host, seen in self._surprises.items():
            before = trust[host].bursts
            after = before.after_run(seen, self._started_at)
            if (after.at, after.signs) != (before.at, before.signs):
                news[host] = after
        for host, increment in self._calibrations.items():
            if host not in news or news[host].at != self._started_at:
                calibration += increment
        return news, calibration
