"""What the scheduler decided about a page, and why in plain words."""

from dataclasses import dataclass
from typing import Literal

from scrapy_history.rules.schedule.bursts import Bursts
from scrapy_history.rules.schedule.change_rate import changes_per_interval
from scrapy_history.rules.schedule.policies import PageStats
from scrapy_history.rules.times import DAY, describe_duration

Cause = Literal["off", "pin", "flag", "burst", "policy"]


@dataclass(slots=True)
class Decision:
    due: bool
    cause: Cause  # what set the interval
    interval: int
    due_at: int  # the first run from this time on checks the page
    elapsed: int
    ceiling: int  # with what a trusted feed adds
    flagged: bool  # whether or not the feed is followed
    page: PageStats
    now: int
    spread: float  # by which the policy's interval was multiplied
    burst: Bursts | None  # its host's, if there was one since the page was checked

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """Greater is sooner: pages past the ceiling, then flagged ones, then by how late they are."""
        overdue = self.cause != "pin" and self.elapsed >= self.ceiling
        if overdue:
            # The longest wait goes first, or a tight budget would starve the slow pages for good.
            return True, False, self.elapsed / max(self.ceiling, 1)
        return False, self.cause == "flag", self.elapsed / max(self.interval, 1)

    @property
    def changes_per_interval(self) -> float | None:
        """Only for a pinned page, since the estimate needs evenly spaced checks."""
        if self.cause != "pin" or not self.page.checks:
            return None
        return changes_per_interval(self.page.checks, self.page.changed_checks)

    @property
    def reason(self) -> str:
        early = self.cause == "policy" and self.due and 0 <= self.elapsed < self.interval
        nearer = " This run is nearer to the due time than the next one will be." if early else ""
        return f"{self._verdict()} {self.grounds}{nearer}"

    @property
    def grounds(self) -> str:
        return " ".join([self._evidence(), *self._notes()])

    def _verdict(self) -> str:
        if self.cause == "off":
            return "Due: scheduling is off, so every page is."
        if self.elapsed < 0:
            return "Due: its last check is dated in the future."
        ago, interval = describe_duration(self.elapsed), describe_duration(self.interval)
        if self.cause == "flag" and self.due:
            return f"Due: its date in a feed has changed since it was checked {ago} ago."
        if self.cause == "burst" and self.due:
            return f"Due: it was checked {ago} ago."
        rule = {
            "burst": f"HISTORY_MIN_INTERVAL is {interval}",
            "flag": f"although its date in a feed has changed, HISTORY_MIN_INTERVAL is {interval}",
            "pin": f"history_interval pins it to every {interval}",
            "policy": f"its interval is {interval}",
        }[self.cause]
        return f"{'Due' if self.due else 'Not due'}: it was checked {ago} ago, and {rule}."

    def _evidence(self) -> str:
        every = describe_duration(DAY / self.page.rate)
        if not self.page.checks:
            return f"It has been seen once, so it is taken to change as its host does: about every {every}."
        return (
            f"It had changed at {self.page.changed_checks} of {self.page.checks} checks, "
            f"and is taken to change about every {every}."
        )

    def _notes(self) -> list[str]:
        notes = []
        if (estimate := self.changes_per_interval) is not None:
            notes.append(f"Cho and Garcia-Molina's estimate is {estimate:.2f} changes an interval.")
        if self.burst is not None:
            notes.append(f"Its host has had a burst of changes since: {self.burst.reason}.")
        if self.cause != "policy":
            return notes
        if self.page.weight != 1:
            notes.append(f"Its history_weight is {self.page.weight:g}.")
        if self.flagged:
            notes.append("Its date in a feed has changed, but this host's dates mostly change for nothing.")
        if self.page.unannounced < 0.95:
            notes.append(f"A feed, relied on for {1 - self.page.unannounced:.0%} of changes, shows none.")
        if self.interval >= self.ceiling:
            notes.append("The interval is at the ceiling.")
        return notes
