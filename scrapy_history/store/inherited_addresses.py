"""Addresses that format 1 stored with something in them that is now redacted.

Keys and records' digests may be made of them, so they keep their spelling: otherwise their items would be
removed, and come back as new. That stores no secret which the store didn't hold.
"""

import json
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from scrapy_history.rules.http.url_keys import blanked
from scrapy_history.rules.http.urls import normalise_url, origin_of, redact_url
from scrapy_history.store import meta
from scrapy_history.store.bulk import batches
from scrapy_history.store.interning import digest, url_hash_of
from scrapy_history.store.legacy import Row

# The ids of those pages.
_NOTE = "inherited_addresses"
_PAGE = 5000


class Inherited:
    def __init__(self, urls: Iterable[str] = ()) -> None:
        self._known: set[bytes] = set()
        for url in urls:
            self._known.add(digest(url))
            if (normal := normalise_url(url)) != normalise_url(redact_url(url)):
                self._known.add(digest(normal))

    def spelling(self, url: str) -> str | None:
        """Under a new session id it is another address, but must still give the same key."""
        if not self._known:
            return None
        return next(
            (form for spell in (blanked, normalise_url) if digest(form := spell(url)) in self._known), None
        )


def _affected(tx: Connection) -> Iterator[Row]:
    sql = "SELECT id, url FROM pages WHERE id > ? AND method IS NOT NULL ORDER BY id LIMIT ?"
    after = 0
    while rows := tx.rows(sql, after, _PAGE):
        after = rows[-1][0]
        # Whether a user's name is a key may have shown only in the password, which is gone.
        yield from (row for row in rows if redact_url(row[1]) != row[1] or "@" in origin_of(row[1]))


def note_inherited(tx: Connection) -> None:
    """Part of the step to format 2. Pages are looked up by their address as it is redacted now."""
    pages: list[int] = []
    for rows in batches(_affected(tx), _PAGE):
        tx.update("pages", "address", "id", [(url_hash_of(url), page) for page, url in rows])
        pages += (page for page, _ in rows)
    if pages:
        meta.write(tx, _NOTE, json.dumps(pages))


def load_inherited(tx: Connection) -> Inherited:
    """Of every spider, since a renamed one goes on with the same items."""
    pages = json.loads(meta.read(tx, _NOTE) or "[]")
    sql = "SELECT url FROM pages WHERE method IS NOT NULL AND url IS NOT NULL AND id IN ?"
    return Inherited(url for (url,) in tx.among(sql, pages))
