"""Giving up on a PostgreSQL that has stopped answering, but not on one that is busy.

A frozen server still acknowledges TCP and runs none of its own timeouts, so the client must keep the time.
When a call has heard nothing for a while, the watchdog asks the server, over a connection of its own, what
that session is doing. If it isn't at work, or there is no answer, the call's socket is shut down.
"""

import socket
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg

# The least that libpq allows for connecting, and enough for a healthy server on a crowded machine.
SHORTEST = 2.0
_RETRY = 60
# A session that waits for us while we wait for it has lost its way to us. A standby may never come back.
# One that stalled just after its last answer is idle, though it has yet to wait for anything.
_AT_WORK = (
    "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s) "
    "AND NOT COALESCE(starts_with(state, 'idle'), false) "
    "AND wait_event_type IS DISTINCT FROM 'Client' AND wait_event IS DISTINCT FROM 'SyncRep'"
)


class Connection(psycopg.Connection[Any]):
    """psycopg does all its waiting in `wait`: for statements, COPY and commits alike."""

    watchdog: "Watchdog | None" = None
    backend: int | None = None
    silent_since: float | None = None
    seen_at_work = 0.0
    cut_because: str | None = None

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        self.silent_since = time.monotonic()
        if self.watchdog and (outage := self.watchdog.outage):
            self.cut(outage)
        try:
            return super().wait(self._listening(gen), *args, **options)
        except psycopg.Error:
            if self.cut_because:
                raise psycopg.OperationalError(self.cut_because) from None
            raise
        finally:
            self.silent_since = None

    def _listening(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A long transfer is no silence."""
        ready = None
        try:
            while True:
                if ready := (yield gen.send(ready)):
                    self.silent_since = time.monotonic()
        except StopIteration as end:
            return end.value

    def cut(self, cause: str) -> None:
        """Any thread may call this. The socket stays libpq's to close."""
        self.cut_because = cause
        with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(self.fileno())) as twin:
            twin.shutdown(socket.SHUT_RDWR)


class Watchdog:
    """During an `outage` every call fails at once. It ends when the server answers again."""

    def __init__(self, timeout: float, connect: Callable[[], Connection]) -> None:
        self.timeout = max(timeout, SHORTEST)
        self.outage: str | None = None
        self.cause = (
            f"the server didn't answer for {self.timeout:g} s. Check it and any pooler in front of it, "
            "or raise HISTORY_LOCK_TIMEOUT"
        )
        self._connect = connect
        self._watched: WeakSet[Connection] = WeakSet()
        # The garbage collector may call `close` in a thread that holds it.
        self._lock = threading.RLock()
        self._stop: threading.Event | None = None

    def watch(self, connection: Connection) -> None:
        connection.watchdog = self
        with self._lock:
            self._watched.add(connection)
        self._start()

    def note_outage(self) -> None:
        self.outage = self.cause
        self._start()

    def refuse_in_outage(self) -> None:
        """An outage outlasts `close`, after which a crawl still has something to write."""
        if outage := self.outage:
            self._start()
            raise psycopg.OperationalError(outage)

    def close(self) -> None:
        with self._lock:
            if self._stop:
                self._stop.set()
                self._stop = None

    def _start(self) -> None:
        with self._lock:
            if self._stop is None:
                self._stop = threading.Event()
                threading.Thread(
                    target=self._run, args=(self._stop,), name="history-watchdog", daemon=True
                ).start()

    def _run(self, stop: threading.Event) -> None:
        monitor = _Monitor(self._connect, max(self.timeout / 2, SHORTEST))
        monitor.connect_early()
        while not stop.wait(min(self.timeout / 8, 1)):
            self._check(monitor, stop)
        monitor.close()

    def _waiting(self) -> dict[Connection, float]:
        with self._lock:
            watched = list(self._watched)
        return {each: max(since, each.seen_at_work) for each in watched if (since := each.silent_since)}

    def _check(self, monitor: "_Monitor", stop: threading.Event) -> None:
        began = time.monotonic()
        silent = {each: since for each, since in self._waiting().items() if began - since > self.timeout / 2}
        if not silent and not self.outage:
            monitor.connect_early()
            return
        try:
            working = monitor.at_work([each.backend for each in silent if each.backend])
            self.outage = None
        except psycopg.Error:
            working = None
        for connection, since in silent.items() & self._waiting().items():
            if working and connection.backend in working:
                connection.seen_at_work = time.monotonic()
            elif time.monotonic() - since >= self.timeout:
                if working is None and not stop.is_set():
                    self.outage = self.cause
                connection.cut(self.cause)
        for connection in self._waiting() if self.outage else ():
            connection.cut(self.cause)


class _Monitor:
    """The watchdog's own connection, over which it asks what the other sessions are doing."""

    def __init__(self, connect: Callable[[], Connection], seconds: float) -> None:
        self._connect = connect
        self._seconds = seconds
        self._connection: Connection | None = None
        self._next_try = 0.0

    def connect_early(self) -> None:
        """It connects ahead of need, since a busy server may have no connection to spare."""
        if self._connection is None and time.monotonic() >= self._next_try:
            self._next_try = time.monotonic() + _RETRY
            with suppress(psycopg.Error):
                self.at_work([])

    def at_work(self, backends: list[int]) -> set[int]:
        is_new = self._connection is None
        connection = self._connection = self._connection or self._connect()
        deadline = threading.Timer(self._seconds, connection.cut, ["no answer"])
        deadline.daemon = True
        deadline.start()
        try:
            return {row[0] for row in connection.execute(_AT_WORK, [backends])}
        except psycopg.Error:
            self.close()
            if is_new or connection.cut_because:
                raise
        finally:
            deadline.cancel()
        return self.at_work(backends)  # it was closed while it stood idle

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
