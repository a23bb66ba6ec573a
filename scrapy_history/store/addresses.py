"""Telling a directory from a URL. No message here repeats an address, which may hold a password."""

import re
from typing import TYPE_CHECKING

from scrapy_history.errors import UsageError

if TYPE_CHECKING:
    from sqlalchemy import URL

FORMS = "Give a directory (for SQLite) or a URL like postgresql://user@host/database."
_PASSWORD = r"password\s*=|(^|[;\s])pwd\s*="
# Joining a URL to a path, or making a Path of it, leaves it one slash.
_NEVER_A_PATH = re.compile(rf"{_PASSWORD}|(^|[/\\])postgres(ql)?(\+\w+)?:", re.IGNORECASE)
_PLAINLY_A_PATH = re.compile(r"/(?!/)|\.\.?[/\\]|~|[a-z]:[/\\]|\\\\", re.IGNORECASE)
_LIKE_A_CONNECTION = re.compile(
    r"""
    :.*@                                  # user:password@host
    | ^\W*[a-z][\w+.-]+:[/\\]             # a scheme with one slash
    | ^\W*postgres(ql)?(\+\w+)?;?//       # or with no colon
    | ^\W*\w+\s*=.*[\s;]\w+\s*=           # libpq's pairs
    | ^\W*(host|dbname|service)\s*=
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def is_url(address: str) -> bool:
    """A mistyped one is refused, or it would become a directory named with its password."""
    if "://" in address:
        return True
    if _NEVER_A_PATH.search(address):
        hint = "If a directory of that name holds a history, rename it."
    elif _LIKE_A_CONNECTION.search(address) and not _PLAINLY_A_PATH.match(address):
        hint = "If it is a directory, give its full path."
    else:
        return False
    raise UsageError(
        "The address looks like a mistyped URL or a connection string, and isn't shown in case it holds a "
        f"password. A URL has :// in it, as in postgresql://user@host/database. {hint}"
    )


def postgresql_url(text: str) -> "URL":
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    unreadable = UsageError(f"The store's address can't be read as a URL. {FORMS}")
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise unreadable from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise UsageError(f"A store can't be a {url.get_backend_name()}:// URL. {FORMS}")
    if "@" in f"{url.host}{url.database}" or re.search(r"://[^:]*:[^@]*@[^=]*@", text):
        raise UsageError("The store's URL has an @ in its password. Write it as %40.")
    if re.search(_PASSWORD, f"{url.username} {url.host} {url.database}", re.IGNORECASE):
        raise unreadable
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise UsageError('A PostgreSQL store needs psycopg: pip install "psycopg[binary]".') from None
    return url
