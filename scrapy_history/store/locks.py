"""Named locks that end with their holder, however it dies.

They serve as leases, and as a run's sign of life. Unlike timed leases they need no clock, so a killed job
is known at once and a slow one is never taken for dead.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.database import NAMED_LOCKS, Database, lock_number

_POLL = 0.02
_HEARTBEAT = 0.5


class Locks:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._folder = None if db.postgres else Path(db.shown).with_name("locks")

    @contextmanager
    def hold(self, name: str, wait: float = 0, *, lease: bool = True) -> Iterator[bool]:
        """Yields whether the lock was had within `wait` seconds.

        On PostgreSQL a lock is lost with its session. This thread's writes then fail if it was a `lease`.
        Any other is a sign of life, and is taken again.
        """
        lock = self._lock(name)
        with ExitStack() as stack:
            stack.callback(lock.release)
            had = lock.take(wait)
            if had and isinstance(lock, _Advisory):
                stack.enter_context(_heartbeat(lock.confirm if lease else lock.renew))
                if lease:
                    stack.enter_context(self._db.leased(lock.confirm))
            yield had

    def is_held(self, name: str) -> bool:
        lock = self._lock(name)
        try:
            return not lock.take(0)
        finally:
            lock.release()

    def discard(self, name: str) -> None:
        """For a name that will never be locked again."""
        if self._folder is not None:
            with suppress(OSError):
                (self._folder / name).unlink()

    def _lock(self, name: str) -> "_Advisory | _File":
        return _Advisory(self._db, name) if self._folder is None else _File(self._db, self._folder / name)


def _within(wait: float, attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + wait
    while not attempt():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL)
    return True


class _File:
    def __init__(self, db: Database, path: Path) -> None:
        self._db = db
        self._path = path
        self._held = ExitStack()
        self.release = self._held.close

    def take(self, wait: float) -> bool:
        try:
            return _within(wait, self._try_read_only if self._db.read_only else self._try)
        except OSError as error:
            raise StoreError(f"The store {self._db.shown} can't be locked: {error}.") from None

    def _try(self) -> bool:
        lock = FileLock(self._path, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return False
        self._held.callback(lock.release)
        return True

    def _try_read_only(self) -> bool:
        """filelock opens its file for writing, which the lock that it takes doesn't need."""
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._held.enter_context(self._path.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except FileNotFoundError:
                pass
            except BlockingIOError:
                self.release()
                return False
        return True


class _Advisory:
    def __init__(self, db: Database, name: str) -> None:
        self._db = db
        self._name = name
        self._key = f"{NAMED_LOCKS}, {lock_number(name)}"
        self._held = ExitStack()
        self._session: Connection | None = None

    def take(self, wait: float) -> bool:
        with ExitStack() as stack:
            tx = stack.enter_context(self._db.session())
            if not _within(wait, partial(tx.value, f"SELECT pg_try_advisory_lock({self._key})")):
                return False
            self._held, self._session = stack.pop_all(), tx
        return True

    def confirm(self) -> None:
        """The lock lasts as long as its session."""
        try:
            if session := self._session:
                session.value("SELECT 1")
        except self._db.errors as error:
            raise self._db.failure(error, f"this job lost its lock {self._name!r}: ") from None

    def renew(self) -> None:
        try:
            self.confirm()
        except StoreError:
            self.release()
        if self._session is None:
            self.take(0)

    def release(self) -> None:
        session, self._session = self._session, None
        # A connection that broke has let go of the lock already.
        with suppress(StoreError), self._held:
            if session is not None:
                session.value(f"SELECT pg_advisory_unlock({self._key})")


@contextmanager
def _heartbeat(beat: Callable[[], None]) -> Iterator[None]:
    """Poolers, proxies and firewalls close a connection that stands idle."""
    stop = threading.Event()

    def run() -> None:
        while not stop.wait(_HEARTBEAT):
            with suppress(StoreError):
                beat()

    thread = threading.Thread(target=run, name="history-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
