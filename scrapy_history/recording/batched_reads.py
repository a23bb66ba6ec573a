"""Reading from the store without holding the reactor: queries wait together, and go to a thread as one."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from scrapy.utils.asyncio import CallLaterResult, call_later, run_in_thread
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_LINGER = 0.03


class BatchedReads(Generic[K, V]):
    """A failed look-up is reported, and answers None: the crawl goes on as if nothing were stored.

    A trip to a thread costs more than the reading, so queries linger briefly until there are `enough`.
    """

    def __init__(
        self,
        load: Callable[[list[K]], Mapping[K, V]],
        on_failure: Callable[[Exception], None],
        enough: Callable[[], float] = lambda: 1,
    ) -> None:
        self._load = load
        self._on_failure = on_failure
        self._enough = enough
        self._asked: list[tuple[K, Deferred[V | None]]] = []
        self._busy = False
        self._timer: CallLaterResult | None = None

    async def get(self, key: K) -> V | None:
        answer: Deferred[V | None] = Deferred()
        self._asked.append((key, answer))
        self._consider()
        return await maybe_deferred_to_future(answer)

    def _consider(self) -> None:
        if self._busy or not self._asked:
            return
        if len(self._asked) >= self._enough():
            if self._timer is not None:
                self._timer.cancel()
            self._send()
        elif self._timer is None:
            self._timer = call_later(_LINGER, self._send)

    def _send(self) -> None:
        asked, self._asked, self._timer, self._busy = self._asked, [], None, True
        deferred_from_coro(self._answer(asked))

    async def _answer(self, asked: list[tuple[K, Deferred[V | None]]]) -> None:
        try:
            found = await run_in_thread(self._load, [key for key, _ in asked])
        except Exception as error:
            self._on_failure(error)
            found = {}
        for key, answer in asked:
            if not answer.called:
                answer.callback(found.get(key))
        self._busy = False
        self._consider()
