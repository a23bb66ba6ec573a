"""Reading from the store without holding the reactor: questions wait together, and go to a thread as one."""

from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lookups(Generic[K, V]):
    """A failed look-up is reported, and answers None: the crawl goes on as if nothing were stored."""

    def __init__(
        self, load: Callable[[list[K]], Mapping[K, V]], on_failure: Callable[[Exception], None]
    ) -> None:
        self._load = load
        self._on_failure = on_failure
        self._asked: list[tuple[K, Deferred[V | None]]] = []
        self._busy = False

    async def get(self, key: K) -> V | None:
        answer: Deferred[V | None] = Deferred()
        self._asked.append((key, answer))
        if not self._busy:
            self._busy = True
            deferred_from_coro(self._answer_all())
        return await maybe_deferred_to_future(answer)

    async def _answer_all(self) -> None:
        while self._asked:
            asked, self._asked = self._asked, []
            try:
                found = await run_in_thread(self._load, [key for key, _ in asked])
            except Exception as error:
                self._on_failure(error)
                found = {}
            for key, answer in asked:
                if not answer.called:
                    answer.callback(found.get(key))
        self._busy = False
