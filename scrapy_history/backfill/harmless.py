"""Which modules, calls and files the guard lets the project's code use."""

import io
import os
import sys
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any

from scrapy_history.project.source_code import is_installed

# The libraries whose Python code may run. What that code calls is checked like the pipeline's own.
_LIBRARIES = frozenset(
    """annotated_types attr attrs babel bs4 cssselect dateparser dateparser_data dateutil frostwork ftfy
    html_text idna itemadapter itemloaders jmespath jsonschema lxml lxml_html_clean parsel price_parser
    pydantic pydantic_core pytz referencing regex rfc3339_validator rfc3987 scrapy scrapy_history six slugify
    soupsieve text_unidecode typing_extensions typing_inspection tzlocal unidecode w3lib yaml
    zyte_common_items""".split()  # noqa: SIM905
)
# The standard library's modules that put work off, or that write where no call shows it.
_UNSEEN = frozenset(
    {"asyncio", "concurrent", "ctypes", "dbm", "multiprocessing", "queue", "shelve", "tempfile"}
)
# The built-in modules in which nothing has an effect outside the process.
_COMPUTING = frozenset(
    """abc ast binascii bisect blake2 builtins cmath codecs collections contextvars datetime decimal frostwork
    functools hashlib heapq imp itertools json locale marshal math md5 multibytecodec operator pydantic_core
    random re regex rpds sha1 sha2 sha256 sha3 sha512 sre stat statistics string struct sys time tokenize
    types typing unicodedata uuid warnings weakref zlib zoneinfo""".split()  # noqa: SIM905
)
# Of the others, what only reads. Opening a file is for the audit hook to judge.
_READING = frozenset(
    """__enter__ __exit__ _is_owned _path_normpath _path_splitroot_ex acquire allocate_lock close fspath
    get_ident getcwd getpid is_dir is_file listdir locked lstat open read readline readlines readlink reader
    release scandir seek stat tell text_encoding uname urandom""".split()  # noqa: SIM905
)
_READ_IN = frozenset({"csv", "io", "nt", "posix", "thread"})
_CLOCKS = frozenset({"gmtime", "localtime", "now", "time", "time_ns", "today", "utcnow"})


def may_run(packages: Collection[str], module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return package not in _UNSEEN
    return package in _LIBRARIES or package in packages or not (file and is_installed(Path(file)))


def home_of(called: Any) -> str:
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


def is_no_file(stream: object) -> bool:
    return isinstance(stream, io.StringIO | io.BytesIO) or stream is sys.stdout or stream is sys.stderr


def is_users_data(name: Any) -> bool:
    """As opposed to source for a traceback, a library's own tables, and time zones."""
    if isinstance(name, int):
        return False
    path = Path(os.fsdecode(name))
    is_zone = "zoneinfo" in path.parts or path.name in ("localtime", "timezone")
    return not (path.suffix == ".py" or is_installed(path) or is_zone)


def is_harmless(called: Any) -> bool:
    owner, home = getattr(called, "__self__", None), home_of(called).partition(".")[0].lstrip("_")
    if is_no_file(owner):
        return True
    if called.__name__ == "sleep":  # a middleware's delay would make a backfill as slow as a crawl
        return False
    return home in _COMPUTING or (home in _READ_IN and called.__name__ in _READING)


def is_clock(called: Any) -> bool:
    return called.__name__ in _CLOCKS and home_of(called).lstrip("_") in ("time", "datetime")
