"""The thread that writes a crawl's batches, so that the reactor never waits for a disk."""

import threading
from collections.abc import Callable

from scrapy_history.store.recording.recorder import Batch, Recorder

# A batch is written at this weight, or this old; one entry weighs ENTRY_WEIGHT plus its size in bytes.
ENTRY_WEIGHT = 4_000
_BATCH = 8_000_000
_SECONDS = 2.0
_BACKLOG = 3 * _BATCH


class Writer:
    """Fill `batch` inside `with writer:`, and add to `weight`. After a failure, batches are thrown away."""

    def __init__(
        self, recorder: Recorder, now: Callable[[], int], on_failure: Callable[[Exception], None]
    ) -> None:
        self.batch = Batch()
        self.weight = 0
        self._recorder = recorder
        self._now = now
        self._on_failure = on_failure
        self._changed = threading.Condition()
        self._closing = False
        self._flushing = False
        self._failed = False
        self._thread = threading.Thread(target=self._run, name="history-writer", daemon=True)
        self._thread.start()

    def __enter__(self) -> Batch:
        self._changed.acquire()
        return self.batch

    def __exit__(self, *_: object) -> None:
        if self.weight >= _BATCH:
            self._changed.notify_all()
        self._changed.release()

    @property
    def is_behind(self) -> bool:
        return self.weight >= _BACKLOG

    def catch_up(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.is_behind)

    def flush(self) -> None:
        """Blocks until all that has been put in is written."""
        with self._changed:
            self._flushing = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._flushing)

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closing or self._flushing or self.weight >= _BATCH, _SECONDS
                )
                batch, weight, closing, flushing = self.batch, self.weight, self._closing, self._flushing
                self.batch, self.weight = Batch(), 0
                self._changed.notify_all()
            if weight and not self._failed:
                try:
                    self._recorder.write(batch, self._now())
                except Exception as error:
                    self._failed = True
                    self._on_failure(error)
            del batch  # its bodies may be large, and the next one long in coming
            if flushing:
                with self._changed:
                    self._flushing = False
                    self._changed.notify_all()
