"""What a `skip_unchanged` callback last gave for each page."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.interning import Page, page_ids
from scrapy_history.store.store import Store


class Output(NamedTuple):
    """It holds while `input` is the same, and so is the hash of the body or that of the chosen `part`."""

    callback: str
    input: bytes
    sha256: bytes
    part: bytes
    data: str


_OUTPUTS = bulk.text("""
    SELECT identity, callback, input, sha256, part, data
    FROM pages JOIN callback_outputs ON page = id WHERE identity IN :keys
""")


def load_outputs(store: Store, pages: Collection[bytes]) -> dict[bytes, dict[str, Output]]:
    found: dict[bytes, dict[str, Output]] = defaultdict(dict)
    with store.db.read() as tx:
        for identity, callback, *rest in bulk.among(tx, _OUTPUTS, pages):
            found[identity][callback] = Output(callback, *rest)
    return found


def keep_outputs(tx: Connection, spider: str | None, outputs: Sequence[tuple[Page, Output]]) -> None:
    if not outputs:
        return
    ids = page_ids(tx, spider, {page.identity: page for page, _ in outputs})
    rows = {(page.identity, output.callback): (ids[page.identity], *output) for page, output in outputs}
    bulk.insert(tx, t.callback_outputs, ("page", *Output._fields), list(rows.values()), "update")
