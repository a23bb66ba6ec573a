"""Small texts that are kept without the store's write lock, since that lock is often what has failed.

On SQLite each is a file in the store's directory, and on PostgreSQL a row of `meta`.
"""

from contextlib import suppress

from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.store import Store


def leave_memo(store: Store, name: str, text: str = "") -> None:
    """An empty one needs no room on a disk that is full."""
    if store.folder is not None:
        (draft := store.folder / f".{name}").write_text(text)
        draft.replace(store.folder / name)
        return
    with store.db.session() as tx:
        bulk.insert_row(tx, t.meta, {"name": name, "value": text}, "update")


def remove_memo(store: Store, name: str) -> None:
    if store.folder is not None:
        (store.folder / name).unlink(missing_ok=True)
        return
    with store.db.session() as tx:
        tx.execute(t.meta.delete().where(t.meta.c.name == name))


def read_memos(store: Store, prefix: str) -> dict[str, str]:
    if store.folder is None:
        with store.db.read() as tx:
            rows = tx.execute(t.meta.select().where(t.meta.c.name.like(f"{prefix}%")))
            return {row.name: row.value for row in rows}
    memos = {}
    for file in store.folder.glob(f"{prefix}*"):
        with suppress(FileNotFoundError):
            memos[file.name] = file.read_text()
    return memos
