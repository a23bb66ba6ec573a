"""Locks on files, which keep the processes of an SQLite store apart."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

_POLL = 0.02


def keep_trying(attempt: Callable[[], bool], wait: float, poll: float = _POLL) -> bool:
    """Whether it succeeded within `wait` seconds. It is tried at least once."""
    deadline = time.monotonic() + wait
    while not attempt():
        if time.monotonic() >= deadline:
            return False
        time.sleep(poll)
    return True


def lock_file(
    held: ExitStack, path: Path | str, wait: float, *, poll: float = _POLL, read_only: bool = False
) -> bool:
    """Whether the lock was had within `wait` seconds. It then lasts until `held` closes. Raises OSError."""
    return keep_trying(partial(_try_read_only if read_only else _try, held, path), wait, poll)


def _try(held: ExitStack, path: Path | str) -> bool:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return False
    held.callback(lock.release)
    return True


def _try_read_only(held: ExitStack, path: Path | str) -> bool:
    """filelock opens its file for writing, which the lock that it takes doesn't need."""
    if sys.platform != "win32":
        import fcntl

        with ExitStack() as opened:
            try:
                fcntl.flock(opened.enter_context(open(path, "rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except FileNotFoundError:
                pass
            except BlockingIOError:
                return False
            held.push(opened.pop_all())
    return True
