"""What a `skip_unchanged` callback last gave for each page."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.store.interning import Page, page_ids
from scrapy_history.store.store import Store


class Output(NamedTuple):
    """It holds while `input` is the same, and so is the hash of the body or that of the chosen `part`."""

    callback: str
    input: bytes
    sha256: bytes
    part: bytes
    data: str


_COLUMNS = ", ".join(Output._fields)


def load_outputs(store: Store, pages: Collection[bytes]) -> dict[bytes, dict[str, Output]]:
    found: dict[bytes, dict[str, Output]] = defaultdict(dict)
    with store.db.read() as tx:
        sql = f"SELECT identity, {_COLUMNS} FROM pages JOIN callback_outputs ON page = id WHERE identity IN ?"
        for row in tx.among(sql, pages):
            found[row[0]][row[1]] = Output._make(row[1:])
    return found


def keep_outputs(tx: Connection, spider: str | None, outputs: Sequence[tuple[Page, Output]]) -> None:
    if not outputs:
        return
    ids = page_ids(tx, spider, {page.identity: page for page, _ in outputs})
    rows = {(page.identity, output.callback): (ids[page.identity], *output) for page, output in outputs}
    updates = ", ".join(f"{name} = excluded.{name}" for name in Output._fields[1:])
    conflict = f"(page, callback) DO UPDATE SET {updates}"
    tx.insert("callback_outputs", f"page, {_COLUMNS}", list(rows.values()), conflict)
