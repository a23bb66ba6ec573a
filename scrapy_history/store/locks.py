"""Named locks that end with their holder, however it dies: files on SQLite, advisory locks on PostgreSQL.

They keep jobs from doing the same work at once, and show that a run is alive. Unlike timed leases they need
no clock, so a killed job is known at once and a slow one is never taken for dead.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.database import NAMED_LOCKS, Database, advisory_key
from scrapy_history.store.file_locks import keep_trying, lock_file

# Held while bodies are pruned, forgotten, compacted or moved to the cold store.
BODIES_MAINTENANCE = "maintenance"
# Held while `forget` or `compact` keeps writers out for longer than they would otherwise wait.
BODIES_REWRITE = "rewrite"
ROWS_REWRITE = "rows-rewrite"

_RELEASE_POLL = 0.05
_HEARTBEAT = 0.5


class Locks:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._folder = None if db.postgres else Path(db.shown).with_name("locks")

    @contextmanager
    def hold(self, name: str, wait: float = 0, *, lease: bool = True) -> Iterator[bool]:
        """Yields whether the lock was had within `wait` seconds.

        On PostgreSQL a lock is lost with its session. This thread's writes then fail if it was a `lease`.
        Any other only shows that its holder is alive, and is taken again.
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

    @contextmanager
    def require(self, name: str, wait: float, if_busy: str) -> Iterator[None]:
        """Holds the lock, or raises a StoreError that says `if_busy`."""
        with self.hold(name, wait) as had:
            if not had:
                raise StoreError(if_busy)
            yield

    def is_held(self, name: str) -> bool:
        lock = self._lock(name)
        try:
            return not lock.take(0)
        finally:
            lock.release()

    def wait_for_release(self, name: str) -> bool:
        """Whether it was held."""
        waited = False
        while self.is_held(name):
            waited = True
            time.sleep(_RELEASE_POLL)
        return waited

    def discard(self, name: str) -> None:
        """For a name that will never be locked again."""
        if self._folder is not None:
            with suppress(OSError):
                (self._folder / name).unlink()

    def _lock(self, name: str) -> "_Advisory | _File":
        return _Advisory(self._db, name) if self._folder is None else _File(self._db, self._folder / name)


def hold_for_retention(db: Database, name: str) -> AbstractContextManager[None]:
    busy = (
        f"Another prune, forget, compact or move to the cold store is at work on {db.shown}. "
        "Run this again when it has ended."
    )
    return Locks(db).require(name, db.timeout, busy)


class _File:
    def __init__(self, db: Database, path: Path) -> None:
        self._db = db
        self._path = path
        self._held = ExitStack()
        self.release = self._held.close

    def take(self, wait: float) -> bool:
        try:
            return lock_file(self._held, self._path, wait, read_only=self._db.read_only)
        except OSError as error:
            raise StoreError(f"The store {self._db.shown} can't be locked: {error}.") from None


class _Advisory:
    def __init__(self, db: Database, name: str) -> None:
        self._db = db
        self._name = name
        self._key = advisory_key(NAMED_LOCKS, name)
        self._held = ExitStack()
        self._session: Connection | None = None
        # The heartbeat's thread shares the session with the holder's, and a Connection isn't thread-safe.
        self._using_session = threading.Lock()

    def take(self, wait: float) -> bool:
        with ExitStack() as stack:
            tx = stack.enter_context(self._db.session())
            attempt = f"SELECT pg_try_advisory_lock({self._key})"
            if not keep_trying(lambda: bool(tx.exec_driver_sql(attempt).scalar()), wait):
                return False
            self._held, self._session = stack.pop_all(), tx
        return True

    def confirm(self) -> None:
        """The lock lasts as long as its session."""
        try:
            with self._using_session:
                if self._session is not None:
                    self._session.exec_driver_sql("SELECT 1").scalar()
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
        with self._using_session:
            session, self._session = self._session, None
        # A connection that broke has let go of the lock already.
        with suppress(StoreError), self._held:
            if session is not None:
                session.exec_driver_sql(f"SELECT pg_advisory_unlock({self._key})").scalar()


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
