"""Opening a store from its address."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store import migrations
from scrapy_history.store.bodies import BodyStore, ColdStore
from scrapy_history.store.bodies.locks import wait_for_release
from scrapy_history.store.database import DEFAULT_TIMEOUT, ROWS_REWRITE, Database
from scrapy_history.store.locks import Locks

if TYPE_CHECKING:
    from sqlalchemy import URL

ROWS_FILE = "history.sqlite"
BODIES_FILE = "bodies.sqlite"
_FORMS = "Give a directory (for SQLite) or a URL like postgresql://user@host/database."
_UPGRADE_WAIT = 3600


class Store:
    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        create: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        cold: ColdStore | None = None,
    ) -> None:
        text = os.fspath(address)
        self.folder = None if "://" in text else _folder(text, create)
        if self.folder is None:
            url = postgresql_url(text)
            self.db = Database.postgresql(url, "rows", timeout)
            self.bodies_db = Database.postgresql(url, "bodies", timeout)
        else:
            self.db = Database.sqlite(self.folder / ROWS_FILE, timeout)
            self.bodies_db = Database.sqlite(self.folder / BODIES_FILE, timeout)
        self.db.outwait = partial(wait_for_release, self.db, ROWS_REWRITE)
        self.cold = cold
        self.shown = str(self.folder or self.db.shown)
        self.locks = Locks(self.db, self.folder and self.folder / "locks")
        try:
            self._upgrade(create)
        except BaseException:
            self.close()
            raise
        self.bodies = BodyStore(self.bodies_db, cold)

    def _upgrade(self, create: bool) -> None:
        found = migrations.stored_format(self.db)
        if found is None and not create:
            raise UsageError(_no_store(self.shown))
        if found != migrations.FORMAT:
            with self.locks.hold("format", _UPGRADE_WAIT) as had:
                if not had:
                    raise StoreError(f"Another job is still upgrading {self.shown}. Try again after it.")
                migrations.upgrade(self.db, self.bodies_db)

    def close(self) -> None:
        self.db.close()
        self.bodies_db.close()


def _no_store(shown: object) -> str:
    return f"There is no history in {shown}. Run a crawl or an import first, or check the store's address."


def _folder(text: str, create: bool) -> Path:
    if not text.strip() or "password=" in text:
        raise UsageError(f"The store's address is neither a directory nor a URL. {_FORMS}")
    folder = Path(text).expanduser().absolute()
    try:
        if folder.is_file():
            raise UsageError(f"The store's address {folder} is a file. {_FORMS}")
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        elif not (folder / ROWS_FILE).exists():
            raise UsageError(_no_store(folder))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The store's directory {folder} can't be used ({error}). "
            "Set HISTORY_STORE to a directory that this user may write to."
        ) from None
    return folder


def postgresql_url(text: str) -> "URL":
    """No message here repeats the address, which may hold a password."""
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UsageError(f"The store's address can't be read as a URL. {_FORMS}") from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise UsageError(f"A store can't be a {url.get_backend_name()}:// URL. {_FORMS}")
    if "@" in f"{url.host}{url.database}":
        raise UsageError("The store's URL has an @ in its password. Write it as %40.")
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise UsageError('A PostgreSQL store needs psycopg: pip install "psycopg[binary]".') from None
    return url
