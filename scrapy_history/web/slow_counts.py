"""Figures that take longer to count than a page may wait."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_KEPT = 200
_PAUSE_FACTOR = 20


@dataclass(frozen=True)
class Answer(Generic[T]):
    """`value` is None until the first count ends. `counted_at` is set unless it was counted just now."""

    value: T | None = None
    counted_at: datetime | None = None
    error: Exception | None = None


class _Count:
    def __init__(self, count: Callable[[], Any], earlier: Answer[Any], quick: float) -> None:
        self.answer = earlier
        self.done = Event()
        self.due = 0.0
        Thread(target=self._run, args=(count, quick), daemon=True).start()

    def _run(self, count: Callable[[], Any], quick: float) -> None:
        began, began_at = monotonic(), datetime.now(UTC)
        try:
            self.answer = Answer(count(), began_at)
        except Exception as error:
            self.answer = Answer(error=error)
        else:
            took = monotonic() - began
            self.due = monotonic() + _PAUSE_FACTOR * took if took > quick else 0
        self.done.set()


class SlowCounts:
    """A quick count is made for every page. A slow one goes on in a thread, and is shown with its time.

    It then pauses for twenty times as long as it took, which leaves the store to the crawls.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = Lock()
        self._counts: dict[Hashable, _Count] = {}

    def ask(self, question: Hashable, count: Callable[[], T]) -> Answer[T]:
        with self._lock:
            latest = last = self._counts.pop(question, None)
            if latest is None or (latest.done.is_set() and monotonic() >= latest.due):
                latest = _Count(count, last.answer if last else Answer(), self._seconds)
            self._counts[question] = latest
            if len(self._counts) > _KEPT:
                del self._counts[next(iter(self._counts))]
        just_now = latest is not last and latest.done.wait(self._seconds)
        answer = latest.answer
        if answer.error is not None:
            raise answer.error
        return replace(answer, counted_at=None) if just_now else answer
