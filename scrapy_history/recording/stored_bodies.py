"""Reading the bodies that are replayed, so that few large ones are in memory at once."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from scrapy.utils.asyncio import call_later, run_in_thread
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, DeferredLock

from scrapy_history import _compat
from scrapy_history.recording.session import Session
from scrapy_history.store.stored_pages import StoredResponse

_LARGE = 1_000_000
_AHEAD_IN_ALL = 16 * _LARGE
_PAUSE = 0.005
# A callback may be waiting for this very body, so the wait for room has an end.
_MOST_PAUSES = 200


class StoredBodies:
    """Small ones are read ahead, with their page's row. The rest are read when the answer needs them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        at_once = session.crawler.settings.getint("CONCURRENT_REQUESTS") or 1000  # 0 is no limit
        self._largest_ahead = min(_LARGE, _AHEAD_IN_ALL // at_once)
        self._turn = DeferredLock()
        # The C library keeps what a thread has freed for that thread, so large bodies are all read by one.
        self._reader = ThreadPoolExecutor(1, "history-large-bodies")

    def look_ahead(self, responses: Collection[StoredResponse]) -> dict[bytes, bytes | None]:
        """By hash, those that are there, with None for one that is left for `read`. Call it in a thread."""
        later = {each.sha256 for each in responses if each.size > self._largest_ahead}
        states = self._session.store.bodies.states(later) if later else {}
        there: dict[bytes, bytes | None] = {sha: None for sha, state in states.items() if state == "stored"}
        # One that is noted as damaged may have been mended, and reading it tells the user if not.
        damaged = {sha for sha, state in states.items() if state == "damaged"}
        return there | self._get({each.sha256 for each in responses} - later | damaged)

    async def read(self, response: StoredResponse, ahead: bytes | None) -> bytes | None:
        """None if it has gone meanwhile. Large ones come singly, as fast as the spider takes them."""
        if ahead is not None:
            return ahead
        if response.size <= _LARGE:
            return await self._read(self._get, response.sha256)
        await maybe_deferred_to_future(self._turn.acquire())
        try:
            await self._wait_for_room()
            return await self._read(self._get_large, response.sha256)
        finally:
            self._turn.release()

    async def _wait_for_room(self) -> None:
        """The first pause lets the body before reach the scraper."""
        session = self._session
        for _ in range(_MOST_PAUSES):
            over: Deferred[None] = Deferred()
            call_later(_PAUSE, over.callback, None)
            await maybe_deferred_to_future(over)
            if not (_compat.scraper_is_full(session.crawler) or session.writer.is_behind):
                return

    async def _read(self, get: Callable[[set[bytes]], dict[bytes, bytes]], sha256: bytes) -> bytes | None:
        with self._session:
            return (await run_in_thread(get, {sha256})).get(sha256)
        return None

    def _get_large(self, hashes: set[bytes]) -> dict[bytes, bytes]:
        return self._reader.submit(self._get, hashes).result()

    def _get(self, hashes: set[bytes]) -> dict[bytes, bytes]:
        found = {}
        for sha256, body in self._session.store.bodies.get_many(hashes).items() if hashes else ():
            if isinstance(body, bytes):
                found[sha256] = body
            elif body.reason == "damaged":
                self._session.warn_once("damaged", f"{body} Its page is fetched in full.")
        return found
