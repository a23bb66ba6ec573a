"""Applying a long crawl's values while it runs."""

import threading

from scrapy.utils.asyncio import run_in_thread

from scrapy_history.recording.session import Session
from scrapy_history.rules.times import MINUTE, SECOND
from scrapy_history.store.settling.settle import settle_so_far

# An item can be written this long after its page was fetched; a slower one waits for the run's end.
_LAG = 10 * MINUTE
_LONGEST_NAP = 1.0


class Interim:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history-interim", daemon=True)

    def start(self) -> None:
        if self._session.config.settle_every:
            self._thread.start()

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            await run_in_thread(self._thread.join)

    def _run(self) -> None:
        session = self._session
        every = session.config.settle_every or 0
        tried_at = applied_to = session.process.plan.started_at
        # It naps and looks at the clock, because HISTORY_CLOCK need not keep pace with the system's.
        while not self._stopping.wait(min(_LONGEST_NAP, every / SECOND)) and session.recording:
            if (now := session.now()) - tried_at < every:
                continue
            try:
                if settle_so_far(session.store, session.process.run, applied_to - _LAG):
                    applied_to = now
            except Exception as error:
                session.log_failure("History couldn't apply this run's values so far.", error)
            tried_at = session.now()
