"""Spending HISTORY_BUDGET on the most urgent pages, although they are requested in any order."""

import threading
from collections.abc import Iterable

from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.scheduler import within_budget


class Budget:
    """Requests are reserved when the run opens. A page that a feed flags later can take one over."""

    def __init__(self, limit: int, decisions: Iterable[tuple[int, Decision]]) -> None:
        # One more than needed, so that a limit of 0 runs through the decisions too.
        chosen = within_budget((((page, each.urgency), each) for page, each in decisions), limit + 1)[:limit]
        self._lock = threading.Lock()
        self._reserved = dict(chosen)  # most urgent first
        self._free = limit - len(chosen)

    @property
    def reserved(self) -> set[int]:
        return set(self._reserved)

    def release(self, page: int) -> None:
        with self._lock:
            if self._reserved.pop(page, None) is not None:
                self._free += 1

    def spend(self, page: int, decision: Decision) -> bool:
        with self._lock:
            return self._spend(page, decision)

    def _spend(self, page: int, decision: Decision) -> bool:
        if self._reserved.pop(page, None) is not None:
            return True
        if self._free:
            self._free -= 1
            return True
        least = next(reversed(self._reserved.values()), None)
        if least is not None and decision.urgency[:2] > least[:2]:
            self._reserved.popitem()
            return True
        return False
