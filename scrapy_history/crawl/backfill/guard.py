"""Running the project's code so that it can only compute.

Python tells a profiler of each call before it is made, and an audit hook of each file that is opened. The
first that isn't known to be harmless ends the process, before it is made and before any handler can run.
"""

import builtins
import gc
import inspect
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn, TypeVar

from scrapy.crawler import Crawler

from scrapy_history.crawl.project_code import is_installed
from scrapy_history.errors import UsageError

T = TypeVar("T")

# The libraries whose Python code may run. What that code calls is checked like the pipeline's own.
_LIBRARIES = frozenset(
    """annotated_types attr attrs babel bs4 cssselect dateparser dateparser_data dateutil ftfy html_text
    idna itemadapter itemloaders jmespath jsonschema lxml lxml_html_clean parsel price_parser pydantic
    pydantic_core pytz referencing regex rfc3339_validator rfc3987 scrapy scrapy_history six slugify
    soupsieve text_unidecode typing_extensions typing_inspection tzlocal unidecode w3lib yaml
    zyte_common_items""".split()  # noqa: SIM905
)
# The standard library's modules that put work off, or that write where no call shows it.
_UNSEEN = frozenset(
    {"asyncio", "concurrent", "ctypes", "dbm", "multiprocessing", "queue", "shelve", "tempfile"}
)
# Their own calls are left alone.
_TRUSTED = frozenset({"importlib", "_frozen_importlib", "zipimport", "warnings", "linecache"})
# The built-in modules in which nothing has an effect outside the process.
_COMPUTING = frozenset(
    """abc ast binascii bisect blake2 builtins cmath codecs collections contextvars datetime decimal functools
    hashlib heapq imp itertools json locale marshal math md5 multibytecodec operator pydantic_core random re
    regex rpds sha1 sha2 sha256 sha3 sha512 sre stat statistics string struct sys time tokenize types typing
    unicodedata uuid warnings weakref zlib zoneinfo""".split()  # noqa: SIM905
)
# Of the others, what only reads. Opening a file is for the audit hook to judge.
_READING = frozenset(
    """__enter__ __exit__ _is_owned _path_normpath _path_splitroot_ex acquire allocate_lock close fspath
    get_ident getcwd getpid is_dir is_file listdir locked lstat open read readline readlines readlink reader
    release scandir seek stat tell text_encoding uname urandom""".split()  # noqa: SIM905
)
_READ_IN = frozenset({"csv", "io", "nt", "posix", "thread"})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CLOCKS = frozenset({"gmtime", "localtime", "now", "time", "time_ns", "today", "utcnow"})
_EVENTS = ("socket.", "subprocess.", "sqlite3.", "ctypes.", "mmap.")


class Guard:
    """For a process that exists only to backfill. `stop` gets the pipeline and what it was about to do."""

    def __init__(self, packages: Collection[str], stop: Callable[[str, str], NoReturn]) -> None:
        """`packages` are the project's and the pipelines' own, which may be installed like libraries."""
        self._packages, self._stop = frozenset(packages), stop
        self._running: tuple[int, str] | None = None
        self._importing: FrameType | None = None
        # By component, what it has read that may have been different on the day of the run.
        self.of_today: dict[str, str] = {}
        self._may_run = cache(self._may_run_module)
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
        return self._stop(path, "it waits for something")

    def _print(self, *values: Any, file: Any = None, **options: Any) -> None:
        """`print` calls its file's `write` from C, where a profiler hears nothing of it."""
        if self._is_guarding() and not (file is None or _is_no_file(file)):
            self._refuse("it prints to a file")
        self._plain_print(*values, file=file, **options)

    def _is_guarding(self) -> bool:
        return self._running is not None and self._running[0] == threading.get_ident()

    def _refuse(self, what: str) -> NoReturn:
        assert self._running is not None
        path, self._running = self._running[1], None
        sys.setprofile(None)
        self._stop(path, what)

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
            if not _is_harmless(called) and module != __name__:
                self._refuse(f"it calls {_home(called)}.{getattr(called, '__qualname__', called)}")
            # Other libraries ask the time for log records and for defaults.
            is_own = package in self._packages or package == "dateparser"
            if is_own and called.__name__ in _CLOCKS and _home(called).lstrip("_") in ("time", "datetime"):
                self._note("the clock")

    def _note(self, what: str) -> None:
        assert self._running is not None
        self.of_today.setdefault(self._running[1], what)

    def _may_run_module(self, module: str | None, file: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in sys.stdlib_module_names:
            return package not in _UNSEEN
        return package in _LIBRARIES or package in self._packages or not (file and is_installed(Path(file)))

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._is_guarding():
            if args[2] & _WRITING:
                self._refuse("it opens a file for writing")
            if self._importing is None and _is_users_data(args[0]):
                self._note(f"the file {os.path.basename(os.fsdecode(args[0]))}")
        if event.startswith(_EVENTS) and self._is_guarding():
            self._refuse(f"it calls {event}")


def _home(called: Any) -> str:
    """The module of a built-in function, or of the built-in class that has the method."""
    owner = getattr(called, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        return str(getattr(called, "__module__", None) or "builtins")
    kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    return next((kind for kind in kinds if _defines(kind, called.__name__)), kinds[0]).__module__


def _defines(kind: type, name: str) -> bool:
    """In C, that is: a subclass may have overridden it in Python and called `super()`."""
    member = vars(kind).get(name)
    return member is not None and not hasattr(getattr(member, "__func__", member), "__code__")


def _is_no_file(stream: object) -> bool:
    return isinstance(stream, io.StringIO | io.BytesIO) or stream is sys.stdout or stream is sys.stderr


def _is_users_data(name: Any) -> bool:
    """As opposed to source for a traceback, a library's own tables, and time zones."""
    if isinstance(name, int):
        return False
    path = Path(os.fsdecode(name))
    is_zone = "zoneinfo" in path.parts or path.name in ("localtime", "timezone")
    return not (path.suffix == ".py" or is_installed(path) or is_zone)


def _is_harmless(called: Any) -> bool:
    owner, home = getattr(called, "__self__", None), _home(called).partition(".")[0].lstrip("_")
    if _is_no_file(owner):
        return True
    return home in _COMPUTING or (home in _READ_IN and called.__name__ in _READING)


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
            and _is_users_data(args[0])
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
