"""Notes of crawls that couldn't begin their run. They need no lock, since a lock is the usual cause."""

import json
from contextlib import suppress
from typing import NamedTuple

from scrapy_history.errors import StoreError
from scrapy_history.store.interning import digest
from scrapy_history.store.store import Store

_PREFIX = "missed-"


class MissedRun(NamedTuple):
    spider: str
    at: int
    cause: str


def _name(spider: str) -> str:
    return _PREFIX + digest(spider).hex()


def note_missed_run(store: Store, missed: MissedRun) -> None:
    """If this fails too, the crawl's log has the first error, and in time the job is overdue."""
    name, text = _name(missed.spider), json.dumps(missed)
    with suppress(OSError, StoreError):
        if store.folder is not None:
            (draft := store.folder / f".{name}").write_text(text)
            draft.replace(store.folder / name)
            return
        with store.db.session() as tx:
            tx.run(
                "INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = ?", name, text, text
            )


def clear_missed_run(store: Store, spider: str) -> None:
    with suppress(OSError, StoreError):
        if store.folder is not None:
            (store.folder / _name(spider)).unlink(missing_ok=True)
            return
        with store.db.session() as tx:
            tx.run("DELETE FROM meta WHERE name = ?", _name(spider))


def missed_runs(store: Store) -> list[MissedRun]:
    texts = []
    if store.folder is None:
        with store.db.read() as tx:
            texts = tx.column("SELECT value FROM meta WHERE name LIKE ?", f"{_PREFIX}%")
    for file in store.folder.glob(f"{_PREFIX}*") if store.folder else ():
        with suppress(FileNotFoundError):
            texts.append(file.read_text())
    return sorted(MissedRun(*json.loads(text)) for text in texts)
