"""Running the project's code so that it can only compute.

Python tells a profiler of each call before it is made, and an audit hook of each file that is opened. The
first that isn't known to be harmless ends the process, before it is made and before any handler can run.
"""

import builtins
import gc
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any, NoReturn, TypeVar

from scrapy.crawler import Crawler

from scrapy_history.backfill.harmless import (
    home_of,
    is_clock,
    is_harmless,
    is_no_file,
    is_users_data,
    may_run,
)
from scrapy_history.errors import UsageError

T = TypeVar("T")

# Their own calls are left alone.
_TRUSTED = frozenset({"importlib", "_frozen_importlib", "zipimport", "warnings", "linecache"})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = ("socket.", "subprocess.", "sqlite3.", "ctypes.", "mmap.")


class Guard:
    """For a process that exists only to backfill. `stop` gets the pipeline and what it was about to do."""

    def __init__(self, packages: Collection[str], stop: Callable[[str, str], NoReturn]) -> None:
        """`packages` are the project's and the pipelines' own, which may be installed like libraries."""
        self._packages, self.stop = frozenset(packages), stop
        self._running: tuple[int, str] | None = None
        self._importing: FrameType | None = None
        # By component: these may have been different on the day of the run.
        self.files_read: dict[str, str] = {}
        self.clock_readers: set[str] = set()
        self._may_run = cache(partial(may_run, self._packages))
        sys.dont_write_bytecode = True
        # Or else each log record would call on modules that the guard stops at.
        vars(logging).update(logMultiprocessing=False, logAsyncioTasks=False)
        sys.addaudithook(self._audit)
        self._plain_print, builtins.print = print, self._print

    def _call(self, path: str, function: Callable[..., T], *args: Any) -> T:
        # The collector would run the finalisers of other code's objects.
        collects, profile = gc.isenabled(), sys.getprofile()
        gc.disable()
        self._running = threading.get_ident(), path
        sys.setprofile(self._profile)
        try:
            return function(*args)
        finally:
            sys.setprofile(profile)
            self._running = None
            if collects:
                gc.enable()

    def run(self, path: str, function: Callable[..., Any], *args: Any) -> Any:
        """A coroutine too, if it never has to wait."""
        result = self._call(path, function, *args)
        if not inspect.iscoroutine(result):
            return result
        try:
            self._call(path, result.send, None)
        except StopIteration as end:
            return end.value
        return self.stop(path, "it waits for something")

    def _print(self, *values: Any, file: Any = None, **options: Any) -> None:
        """`print` calls its file's `write` from C, where a profiler hears nothing of it."""
        if self._is_guarding() and not (file is None or is_no_file(file)):
            self._refuse("it prints to a file")
        self._plain_print(*values, file=file, **options)

    def _is_guarding(self) -> bool:
        return self._running is not None and self._running[0] == threading.get_ident()

    def _refuse(self, what: str) -> NoReturn:
        assert self._running is not None
        path, self._running = self._running[1], None
        sys.setprofile(None)
        self.stop(path, what)

    def _profile(self, frame: FrameType, event: str, called: Any) -> None:
        module = str(frame.f_globals.get("__name__"))
        if self._importing is not None:
            # Import hooks and modules' bodies call all kinds of things. The audit hook still watches them.
            if event == "return" and frame is self._importing:
                self._importing = None
        elif event == "call":
            if frame.f_code.co_name == "_find_and_load":
                self._importing = frame
            elif not self._may_run(module, frame.f_globals.get("__file__")):
                self._refuse(f"it calls {module}.{frame.f_code.co_qualname}")
        elif event == "c_call" and (package := module.partition(".")[0]) not in _TRUSTED:
            if not is_harmless(called) and module != __name__:
                self._refuse(f"it calls {home_of(called)}.{getattr(called, '__qualname__', called)}")
            # Other libraries ask the time for log records and for defaults.
            is_own = package in self._packages or package == "dateparser"
            if is_own and is_clock(called):
                assert self._running is not None
                self.clock_readers.add(self._running[1])

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._is_guarding():
            if args[2] & _WRITING:
                self._refuse("it opens a file for writing")
            if self._importing is None and is_users_data(args[0]):
                assert self._running is not None
                self.files_read[self._running[1]] = os.path.basename(os.fsdecode(args[0]))
        if event.startswith(_EVENTS) and self._is_guarding():
            self._refuse(f"it calls {event}")


def with_spider(method: Callable[..., Any], crawler: Crawler) -> Callable[..., Any]:
    """As Scrapy calls it."""
    spider = inspect.signature(method).parameters.get("spider")
    if spider is not None and spider.default is spider.empty:
        return lambda *args: method(*args, crawler.spider)
    return method


@contextmanager
def sparing_files() -> Iterator[None]:
    """For importing pipelines, whose class bodies may open their output."""
    active = True

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if (
            active
            and event == "open"
            and args[2] & os.O_TRUNC
            and is_users_data(args[0])
            and os.path.isfile(args[0])
        ):
            raise UsageError(
                f"Importing the pipelines would empty the file {args[0]}. Open it in open_spider() instead."
            )

    sys.addaudithook(audit)
    try:
        yield
    finally:
        active = False
