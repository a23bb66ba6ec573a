"""Opening a store from its address."""

import logging
import os
import sqlite3
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store import migrations, remains
from scrapy_history.store.addresses import FORMS, is_url, postgresql_url
from scrapy_history.store.bodies import BodyStore, ColdStore
from scrapy_history.store.connections import CACHE
from scrapy_history.store.database import DEFAULT_TIMEOUT, SCHEMA, Database
from scrapy_history.store.full_address import full_address
from scrapy_history.store.locks import ROWS_REWRITE, Locks
from scrapy_history.store.misplaced import misplaced_schema, move_into_schema
from scrapy_history.store.read_only import READ_ONLY, is_read_only, read_only_engine
from scrapy_history.store.roles import why_not_upgradable, why_unwritable

logger = logging.getLogger("scrapy_history")

ROWS_FILE = "history.sqlite"
BODIES_FILE = "bodies.sqlite"
BODIES_CURE = "Put it back from a backup. Without a bodies file, the next crawl starts a new one."
_UPGRADE_WAIT = 3600


class Store:
    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        create: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        cold: ColdStore | None = None,
        cache: int = CACHE,
    ) -> None:
        text = os.fspath(address)
        self.folder = None if is_url(text) else _folder(text, create)
        if self.folder is None:
            self.db = Database.postgresql(postgresql_url(text), "rows", timeout)
            self.bodies_db = self.db.with_write_lock("bodies")
        else:
            files = self.folder / ROWS_FILE, self.folder / BODIES_FILE
            read_only = is_read_only(self.folder, *files)
            self.db, self.bodies_db = (Database.sqlite(file, timeout, read_only, cache) for file in files)
        self.cold = cold
        self.shown = str(self.folder or self.db.shown)
        self.full_address = full_address(text)
        self.locks = Locks(self.db)
        self.db.wait_for_long_work = partial(self.locks.wait_for_release, ROWS_REWRITE)
        self.bodies_fault: str | None = None
        self.is_copy = False  # it shows the store as it was when it was opened
        self._temporary = ExitStack()
        try:
            self._upgrade(create)
            if self.folder is not None:
                self._match_bodies(heal=create and not self.db.read_only)
        except BaseException:
            self.close()
            raise
        self.bodies = BodyStore(self.bodies_db, cold)

    def insist_on_writing(self) -> None:
        """So that a job stops before its first request, rather than run and record nothing."""
        if cause := why_unwritable(self.db) if self.db.postgres else self.db.read_only and READ_ONLY:
            raise StoreError(f"Nothing can be recorded in the store {self.shown}: {cause}.")

    def _upgrade(self, create: bool) -> None:
        if self.db.read_only and not os.path.exists(self.db.shown):
            self.insist_on_writing()
        found = migrations.stored_format(self.db)
        elsewhere = misplaced_schema(self.db) if self.db.postgres and (create or not found) else None
        if found and elsewhere:
            message = "The schema %s holds a second history, which isn't used: this one is in %s."
            logger.warning(message, elsewhere, SCHEMA)
        if found is None and not (create or elsewhere):
            raise UsageError(_no_store(self.shown))
        if found == migrations.FORMAT:
            self._resume_upgrade()
            return
        if self.db.read_only:
            self._read_an_upgraded_copy()
            return
        if found and self.db.postgres and (cause := why_not_upgradable(self.db)):
            raise StoreError(f"The store {self.shown} is of an older format, and {cause}.")
        with self._upgrade_lock():
            if migrations.stored_format(self.db) is None:
                if elsewhere:
                    move_into_schema(self.db, elsewhere)
                else:
                    remains.warn_of_leftovers(self.db, self.bodies_db, self.folder)
            migrations.upgrade(self.db, self.bodies_db)
            if found:
                _finish_upgrade(self.db)

    def _resume_upgrade(self) -> None:
        if self.db.read_only or migrations.unfinished_upgrade(self.db) is None:
            return
        if not (self.db.postgres and why_unwritable(self.db)):
            with self.locks.hold("format") as had:
                if had:
                    _finish_upgrade(self.db)

    def _upgrade_lock(self) -> AbstractContextManager[None]:
        busy = f"Another job is still upgrading {self.shown}. Try again after it."
        return self.locks.require("format", _UPGRADE_WAIT, busy)

    def _read_an_upgraded_copy(self) -> None:
        timeout = self.db.timeout
        try:
            file = Path(
                self._temporary.enter_context(TemporaryDirectory(prefix="scrapy-history-")), ROWS_FILE
            )
            self.copy_rows_file(file)
            with closing(Database.sqlite(file, timeout)) as copy:
                migrations.upgrade(copy, self.bodies_db)
                _finish_upgrade(copy)
        except (StoreError, sqlite3.Error, OSError) as error:
            raise StoreError(
                f"The store {self.shown} is read-only and of an older format, so it is read from an upgraded "
                f"copy of its rows, which couldn't be made ({error}). Set TMPDIR to a directory with room."
            ) from None
        self.db = Database(read_only_engine(file, timeout), ROWS_FILE, self.db.shown, timeout, read_only=True)
        self.is_copy = True

    def copy_rows_file(self, file: Path) -> None:
        with self.db.session() as tx, closing(sqlite3.connect(file)) as target:
            tx.connection.backup(target)

    def _match_bodies(self, heal: bool) -> None:
        """Only a job that records heals: the user may be about to put the right file back."""
        db, bodies_db = self.db, self.bodies_db
        try:
            absent = not remains.has_bodies_tables(bodies_db)
            if not absent:
                lacking = remains.lacks_bodies(db, bodies_db, unused_too=heal)
                migrations.upgrade_bodies_file(bodies_db)
                if not lacking:
                    return
        except remains.ForeignBodiesError:
            raise
        except StoreError as error:
            if heal:
                raise StoreError(
                    f"{error} {remains.REPLACE}" if BODIES_FILE in str(error) else error
                ) from None
            self._note_fault(str(error))  # what is sound can still be read, and `verify` must run
            return
        fault = f"{bodies_db.shown} is {'missing or empty' if absent else f'older than {ROWS_FILE}'}"
        if heal:
            with self._upgrade_lock():
                migrations.create_bodies(bodies_db)
                lost = remains.mark_lacking_bodies_damaged(db, bodies_db)
            logger.warning(
                "%s, so %s stored pages are lost. Items keep their history, and pages are fetched in "
                "full and stored again. Put the file back from a backup, or `verify` names the lost ones "
                "until `prune --bodies` drops them.",
                *(fault, f"{lost:,}"),
            )
            return
        self._note_fault(f"{fault}.")
        if absent:
            bodies_db.close()
            self.bodies_db = remains.absent_bodies(Path(bodies_db.shown), db.timeout)

    def _note_fault(self, fault: str) -> None:
        self.bodies_fault = fault
        logger.warning("%s %s", fault, BODIES_CURE)

    def close(self) -> None:
        self.db.close()
        self.bodies_db.close()
        self._temporary.close()


def _finish_upgrade(db: Database) -> None:
    from scrapy_history.store.after_upgrade import finish_upgrade  # it builds on much that builds on Store

    finish_upgrade(db, Locks(db))


def _no_store(shown: object) -> str:
    return f"There is no history in {shown}. Run a crawl or an import first, or check the store's address."


def _folder(text: str, create: bool) -> Path:
    if not text.strip():
        raise UsageError(f"The store's address is neither a directory nor a URL. {FORMS}")
    folder = Path(text).expanduser().absolute()
    try:
        if folder.is_file():
            raise UsageError(f"The store's address {folder} is a file. {FORMS}")
        for name in (ROWS_FILE, BODIES_FILE):
            remains.refuse_if_displaced(folder / name)
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        elif not (folder / ROWS_FILE).exists():
            left = f" {BODIES_FILE} is there, but {ROWS_FILE} is missing: restore it if you have a backup."
            raise UsageError(_no_store(folder) + left * (folder / BODIES_FILE).exists())
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The store's directory {folder} can't be used ({error}). "
            "Set HISTORY_STORE to a directory that this user may write to."
        ) from None
    return folder
