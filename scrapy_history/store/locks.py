"""Named locks that end with their holder, however it dies.

They serve as the lease on a dataset and as a run's sign of life. Unlike timed leases they need no clock,
so a killed job is known at once and a slow one is never taken for dead.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from scrapy_history.errors import StoreError
from scrapy_history.store.database import NAMED_LOCKS, Database, lock_number

_POLL = 0.02


class Locks:
    def __init__(self, db: Database, folder: Path | None) -> None:
        self._db = db
        self._folder = folder

    @contextmanager
    def hold(self, name: str, wait: float = 0, *, lease: bool = False) -> Iterator[bool]:
        """Yields whether the lock was had within `wait` seconds. Once a `lease` is lost, writes fail."""
        with ExitStack() as stack:
            if self._folder is None:
                yield self._advisory(stack, name, wait, lease)
            else:
                yield self._file(stack, self._folder / name, wait)

    def is_held(self, name: str) -> bool:
        with self.hold(name) as had:
            return not had

    def discard(self, name: str) -> None:
        """For a name that will never be locked again."""
        if self._folder is not None:
            with suppress(OSError):
                (self._folder / name).unlink()

    def _file(self, stack: ExitStack, path: Path, wait: float) -> bool:
        lock = FileLock(path, thread_local=False)
        try:
            lock.acquire(timeout=wait, poll_interval=_POLL)
        except Timeout:
            return False
        except OSError as error:
            raise StoreError(f"The store {self._db.shown} can't be locked: {error}.") from None
        stack.callback(lock.release)
        return True

    def _advisory(self, stack: ExitStack, name: str, wait: float, lease: bool) -> bool:
        key = f"{NAMED_LOCKS}, {lock_number(name)}"
        tx = stack.enter_context(self._db.session())
        deadline = time.monotonic() + wait
        while not tx.value(f"SELECT pg_try_advisory_lock({key})"):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL)

        def release() -> None:
            # A connection that broke has let go of the lock already.
            with suppress(*self._db.errors):
                tx.value(f"SELECT pg_advisory_unlock({key})")

        stack.callback(release)
        if lease:
            stack.enter_context(self._db.leased_through(tx))
        return True
